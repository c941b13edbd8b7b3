"""Recording and charging of a model call, once it has ended."""

from contextlib import suppress
from dataclasses import dataclass, field

from harness.gateway.call_results import MIN_HANG_SECONDS, CallResult
from harness.gateway.clouds.routes import is_same_model
from harness.gateway.faults import InfrastructureFault
from harness.gateway.meter import AttemptMeter
from harness.gateway.provider_errors import ProviderError
from harness.gateway.providers.base import MALFORMED_JSON_ERRORS, ModelResponse
from harness.gateway.request_policy import AdmittedRequest
from harness.gateway.response_reader import ResponseReader
from harness.gateway.transcript import ModelCall, TokenCounts, TranscriptPart
from harness.storage.reasons import Termination

MAX_RECORDED_PATH_LENGTH = 200


@dataclass
class ModelCallState:
    """A model call in progress. The relay updates it with each try."""

    api_name: str
    path: str
    request: AdmittedRequest
    start_offset: float
    """The seconds from the gateway's start to the request's arrival."""
    status: int | None = None
    """The HTTP status of the latest try, or None while that try has no response."""
    failures: list[str] = field(default_factory=list)
    """A description of each failed try."""
    reader: ResponseReader | None = None
    """Set once a successful response is being sent to the agent."""
    error: ProviderError | None = None
    """The error that ended the latest try, if any."""
    error_body: bytes = b""
    """The body of an error response that was sent to the agent."""
    abandoned_after_seconds: float | None = None
    """If the agent disconnected before the response was complete: how long the provider had been silent by then."""
    longest_silence_seconds: float = 0
    """The longest wait for the provider's next data."""

    @property
    def endpoint(self) -> tuple[str, str, str | None]:
        """The API's name, the path and the model."""
        return self.api_name, self.path, self.request.model


async def record_model_call(meter: AttemptMeter, call: ModelCallState) -> None:
    """Add `call` to the transcript, and charge its cost. Under a spending cap, an unknown cost is a fatal fault."""
    response = call.reader.response if call.reader else ModelResponse()
    tokens = _get_billed_tokens(call, response)
    reported_models = _list_reported_models(meter, call, response)
    cost = meter.compute_cost(tokens, [*reported_models, call.request.model or ""])

    parts = meter.deduplicate_parts(_list_request_parts(call.request)) + response.build_parts()
    error_message = response.error or call.error_body.decode(errors="replace")
    if error_message:
        parts.append(TranscriptPart.from_text("error", error_message))

    meter.record_event(
        ModelCall(
            at=call.start_offset,
            seconds=meter.get_elapsed_seconds(since=call.start_offset),
            api=call.api_name,
            path=call.path[:MAX_RECORDED_PATH_LENGTH],
            model=call.request.model,
            answered_by=reported_models,
            status=call.status,
            faults=tuple(call.failures),
            tokens=tokens,
            cost=cost,
            bytes_sent=len(call.request.raw_body),
            bytes_received=call.reader.bytes_received if call.reader else len(call.error_body),
            parts=meter.limit_transcript_parts(parts),
        )
    )

    meter.call_results.append(
        CallResult(
            start_offset=call.start_offset,
            endpoint=call.endpoint,
            is_complete=response.is_complete or bool(call.reader and not call.request.adapter),
            error=call.error,
            abandoned_after_seconds=call.abandoned_after_seconds,
            longest_silence_seconds=call.longest_silence_seconds,
        )
    )

    if cost is None and response.is_complete and not response.error and meter.config.spending.has_cap:
        url = meter.config.agent.all_apis[call.api_name].url
        cause = f"{url} reports no token counts, so the caps under `spending` cannot be enforced."
        meter.record_fault(InfrastructureFault(Termination.COST_UNKNOWN, cause, "Remove the caps.", is_fatal=True))
    await meter.charge(cost or 0.0)


def _list_reported_models(meter: AttemptMeter, call: ModelCallState, response: ModelResponse) -> tuple[str, ...]:
    """Return the models that `response` names. On a cloud, the requested model keeps its pinned id."""
    requested_model = call.request.model
    if not requested_model or not meter.config.agent.all_apis[call.api_name].cloud:
        return tuple(response.models)
    return tuple(requested_model if is_same_model(requested_model, name) else name for name in response.models)


def _get_billed_tokens(call: ModelCallState, response: ModelResponse) -> TokenCounts | None:
    """Return the tokens that `call` is charged for, or None if they are unknown.

    A call that the provider failed or never answered is charged only for the tokens that the provider reported.
    """
    if call.request.is_token_count:
        return TokenCounts()
    is_unanswered = not call.reader and (call.abandoned_after_seconds or 0) >= MIN_HANG_SECONDS
    has_failed = is_unanswered or response.error or (call.error and not call.reader)
    return response.tokens or (TokenCounts() if has_failed else None)


def _list_request_parts(request: AdmittedRequest) -> list[tuple[str, str]]:
    """Return the role and text of the request's parts, up to the first that is malformed."""
    parts: list[tuple[str, str]] = []
    if request.adapter and not request.is_token_count:
        with suppress(*MALFORMED_JSON_ERRORS):
            for role, text in request.adapter.iter_request_parts(request.body):
                parts.append((str(role), text))
    return parts
