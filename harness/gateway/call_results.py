"""The faults that show only in all of a try's model calls together. Neither the diff nor its grade is an input."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.gateway.faults import InfrastructureFault
from harness.gateway.provider_errors import ErrorKind, ProviderError
from harness.storage.reasons import Termination

MIN_HANG_SECONDS = 0.75
"""An agent that disconnects after a shorter silence has cancelled its call, and has not timed out."""


@dataclass(frozen=True)
class CallResult:
    """How one model call ended. The fields are those of `ModelCallState`."""

    start_offset: float
    endpoint: tuple[str, str, str | None]
    is_complete: bool
    error: ProviderError | None
    abandoned_after_seconds: float | None
    longest_silence_seconds: float

    @property
    def is_delivered(self) -> bool:
        """Whether the agent received a complete response without an error."""
        return self.is_complete and not self.error and self.abandoned_after_seconds is None


def detect_client_timeout(results: Sequence[CallResult]) -> InfrastructureFault | None:
    """Return a fault if the agent disconnected from a silent provider, and no later call was delivered.

    A silence that is shorter than one that the agent waited through is not its timeout, and is ignored.
    """
    delivered_results = [result for result in results if result.is_delivered]
    last_delivered_offset = max((result.start_offset for result in delivered_results), default=-1)
    min_silence_seconds = max([MIN_HANG_SECONDS, *(result.longest_silence_seconds for result in delivered_results)])
    for result in results:
        silence_seconds = result.abandoned_after_seconds or 0
        if result.start_offset > last_delivered_offset and silence_seconds >= min_silence_seconds:
            cause = f"The agent disconnected after the provider had sent no data for {silence_seconds:.0f} s."
            return InfrastructureFault(Termination.PROVIDER_FAULT, cause)
    return None


def detect_all_calls_rejected(results: Sequence[CallResult]) -> InfrastructureFault | None:
    """Return a fault if the provider rejected every call as invalid, as it does for a wrong `url` or model id.

    A context overflow or a content policy block is the agent's failure, so either makes the result None.
    """
    errors = [result.error for result in results if result.error and result.error.kind is ErrorKind.INVALID_REQUEST]
    if not results or len(errors) < len(results):
        return None
    return InfrastructureFault(
        Termination.PROVIDER_REFUSED,
        f"The provider rejected every call, last with {errors[-1].description}",
        "Check the agent's `model` and `api.url`.",
    )
