"""The log of one attempt's requests to the gateway. This module must not import aiohttp.

A transcript is private, so it is stored as a blob. Its field names and role names are stored, and never change.
"""

from typing import Literal, Self

from harness.storage.attempts import AttemptUsage
from harness.storage.blobs import BlobStore
from harness.storage.ledger import FrozenModel

MAX_PART_CHARACTERS = 20_000

RefusalKind = Literal["model", "provider_tool", "path", "host", "budget", "unreadable"]


class TokenCounts(FrozenModel):
    """The billed tokens of one call. The four counts do not overlap."""

    input: int = 0
    """Input tokens that were neither read from the provider's cache nor written to it."""
    cached: int = 0
    cache_write: int = 0
    cache_write_by_ttl: dict[str, int] = {}
    """The parts of `cache_write` whose retention, such as `1h`, the provider reported."""
    output: int = 0


class TranscriptPart(FrozenModel):
    """One message or content block of a conversation, independent of the API format."""

    role: str
    """`system`, `user`, `assistant`, `thinking`, `tool call`, `tool result` or `error`."""
    text: str

    @classmethod
    def from_text(cls, role: str, text: str) -> Self:
        """Create a part from `text`, truncated to `MAX_PART_CHARACTERS` and with lone surrogates replaced."""
        excess_count = len(text) - MAX_PART_CHARACTERS
        if excess_count > 0:
            text = f"{text[:MAX_PART_CHARACTERS]}\n[{excess_count:,} more characters]"
        return cls(role=role, text=text.encode(errors="replace").decode())


class ModelCall(FrozenModel):
    """An admitted request to a model API, including the gateway's retries of it."""

    kind: Literal["model_call"] = "model_call"
    at: float
    """The seconds from the gateway's start to the request's arrival."""
    seconds: float
    api: str
    """The API's name in the agent's `apis`, or "" for its `api`."""
    path: str
    model: str | None
    """The model that the request named."""
    answered_by: tuple[str, ...]
    """The models that the response named."""
    status: int | None
    """The HTTP status of the last try, or None if that try got no response."""
    faults: tuple[str, ...]
    """A description of each failed try."""
    tokens: TokenCounts | None
    cost: float | None
    bytes_sent: int
    bytes_received: int
    parts: tuple[TranscriptPart, ...]
    """The parts of the request that no earlier request had, followed by those of the response."""


class Refusal(FrozenModel):
    """A request that the gateway refused to send."""

    kind: Literal["refusal"] = "refusal"
    at: float
    why: RefusalKind
    what: str
    """The offending model, tool, path, host or cap."""


class HostCall(FrozenModel):
    """A call to a host tool or a service."""

    kind: Literal["host_tool", "service"]
    at: float
    seconds: float
    name: str
    request: tuple[str, ...]
    """A tool's arguments, or a service request's method and path."""
    status: int | None
    """The exit code or the HTTP status. None after a timeout or a fault."""
    parts: tuple[TranscriptPart, ...] = ()


TranscriptEvent = ModelCall | Refusal | HostCall


class Transcript(FrozenModel):
    """The events of one attempt, in order of arrival."""

    events: tuple[TranscriptEvent, ...] = ()

    @property
    def calls(self) -> list[ModelCall]:
        """The events that are model calls."""
        return [event for event in self.events if isinstance(event, ModelCall)]

    def list_refused_subjects(self, kind: RefusalKind) -> list[str]:
        """Return the subject of each refusal of this `kind`, including repeats."""
        return [event.what for event in self.events if isinstance(event, Refusal) and event.why == kind]

    def compute_usage(self, pinned_models: tuple[str, ...], throttled_seconds: float = 0) -> AttemptUsage:
        """Sum the calls' tokens and costs.

        A total is None if it is unknown for any call. It is also None if there was no call, because the agent may
        have used a model that is not behind the gateway.
        """
        calls = self.calls
        token_counts = [call.tokens for call in calls if call.tokens]
        costs = [call.cost for call in calls if call.cost is not None]
        has_all_tokens = bool(calls) and len(token_counts) == len(calls)
        has_all_costs = bool(calls) and len(costs) == len(calls)
        models = tuple(dict.fromkeys(model for call in calls for model in call.answered_by))

        return AttemptUsage(
            calls=len(calls),
            input_tokens=sum(tokens.input + tokens.cache_write for tokens in token_counts) if has_all_tokens else None,
            cached_tokens=sum(tokens.cached for tokens in token_counts) if has_all_tokens else None,
            output_tokens=sum(tokens.output for tokens in token_counts) if has_all_tokens else None,
            cost=sum(costs) if has_all_costs else None,
            known_cost=sum(costs),
            models=models,
            models_outside_pin=tuple(model for model in models if model not in pinned_models),
            refusals=sum(isinstance(event, Refusal) for event in self.events),
            throttled_seconds=round(throttled_seconds, 3),
        )


def read_transcript(blobs: BlobStore, usage: AttemptUsage) -> Transcript:
    """Read the transcript that `usage` refers to, or return an empty one if it refers to none."""
    if not usage.transcript:
        return Transcript()
    return Transcript.model_validate_json(blobs.get(usage.transcript))
