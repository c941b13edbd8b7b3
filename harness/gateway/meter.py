"""Accounting for one attempt: its transcript, spending and throttled time, and whether it must be terminated."""

import asyncio
import time
from dataclasses import dataclass, field

from harness.gateway.call_results import CallResult
from harness.gateway.config import GatewayConfig, GatewayDriver
from harness.gateway.faults import TRIAL_BUDGET_FAULT, InfrastructureFault
from harness.gateway.request_policy import RequestRefusedError
from harness.gateway.transcript import Refusal, TokenCounts, Transcript, TranscriptEvent, TranscriptPart
from harness.storage.reasons import Termination

MAX_TRANSCRIPT_EVENTS = 20_000
MAX_TRANSCRIPT_CHARACTERS = 32 * 1024**2
PROVIDER_STALL_SECONDS = 300
TOKENS_PER_PRICE_UNIT = 1e6


@dataclass(eq=False)
class ThrottleInterval:
    """The time from a call's arrival to the start of its successful try, by the monotonic clock."""

    started_at: float = field(default_factory=time.monotonic)
    ended_at: float | None = None


class AttemptMeter:
    """The mutable state of one attempt's gateway. The event loop writes it, and the attempt's thread reads it."""

    def __init__(self, config: GatewayConfig, driver: GatewayDriver) -> None:
        self.config = config
        self.fault: InfrastructureFault | None = None
        self.stop_reason: Termination | None = None
        """Why the sandbox must be terminated. No HTTP status makes every agent exit by itself."""
        self.throttle_intervals: list[ThrottleInterval] = []
        self.call_results: list[CallResult] = []
        self.last_received_at: dict[object, float] = {}
        """For each call in flight, when it was sent or last received data."""
        self._driver = driver
        self._started_at = time.monotonic()
        self._events: list[TranscriptEvent] = []
        self._total_cost = 0.0
        self._has_trial_budget = True
        self._egress_futures: dict[tuple[str, ...], asyncio.Future[None]] = {}
        self._seen_part_hashes: set[int] = set()
        self._character_count = 0

    def get_elapsed_seconds(self, since: float = 0) -> float:
        """Return the seconds since the gateway started, less `since`, rounded to milliseconds."""
        return round(time.monotonic() - self._started_at - since, 3)

    def build_transcript(self) -> Transcript:
        """Return the events recorded so far, in order of arrival."""
        return Transcript(events=tuple(sorted(self._events, key=lambda event: event.at)))

    def record_event(self, event: TranscriptEvent) -> None:
        """Add `event` to the transcript. At `MAX_TRANSCRIPT_EVENTS`, request the agent's termination."""
        self._events.append(event)
        if len(self._events) >= MAX_TRANSCRIPT_EVENTS:
            self.stop_reason = self.stop_reason or Termination.REQUESTS

    def record_refusal(self, error: RequestRefusedError) -> None:
        """Add a `Refusal` event for `error`."""
        self.record_event(Refusal(at=self.get_elapsed_seconds(), why=error.kind, what=error.subject))

    def record_fault(self, fault: InfrastructureFault) -> None:
        """Request the agent's termination. `self.fault` keeps the first fatal fault, or else the first fault."""
        if self.fault is None or (fault.is_fatal and not self.fault.is_fatal):
            self.fault = fault
        self.stop_reason = self.fault.reason

    def limit_transcript_parts(self, parts: list[TranscriptPart]) -> tuple[TranscriptPart, ...]:
        """Count `parts` towards `MAX_TRANSCRIPT_CHARACTERS`. Return them, or a placeholder once that is exceeded."""
        self._character_count += sum(len(part.text) for part in parts)
        if self._character_count > MAX_TRANSCRIPT_CHARACTERS:
            return (TranscriptPart(role="system", text="[the transcript is full]"),)
        return tuple(parts)

    def deduplicate_parts(self, request_parts: list[tuple[str, str]]) -> list[TranscriptPart]:
        """Return the non-empty (role, text) pairs that no earlier request had at the same index, and remember them.

        Each request repeats the entire conversation, and the transcript stores each part once.
        """
        new_parts = []
        for index, (role, text) in enumerate(request_parts):
            part_hash = hash((index, role, text))
            if text and part_hash not in self._seen_part_hashes:
                new_parts.append(TranscriptPart.from_text(role, text))
            self._seen_part_hashes.add(part_hash)
        return new_parts

    def compute_throttled_seconds(self) -> float:
        """Return the length of the union of the throttle intervals. An open interval extends to the present."""
        now = time.monotonic()
        total_seconds = 0.0
        covered_until = 0.0
        for interval in sorted(self.throttle_intervals, key=lambda interval: interval.started_at):
            ended_at = interval.ended_at or now
            total_seconds += max(0.0, ended_at - max(interval.started_at, covered_until))
            covered_until = max(covered_until, ended_at)
        return total_seconds

    async def record_egress(self, hosts: tuple[str, ...]) -> None:
        """Wait until the driver has recorded egress to `hosts`. The driver is called once for each `hosts`."""
        if hosts not in self._egress_futures:
            self._egress_futures[hosts] = asyncio.ensure_future(asyncio.to_thread(self._driver.record_egress, hosts))
        await asyncio.shield(self._egress_futures[hosts])

    def require_budget(self) -> None:
        """If the attempt's or the trial's cap is spent, request termination and raise `RequestRefusedError`."""
        attempt_cap = self.config.spending.per_attempt
        if attempt_cap is not None and self._total_cost >= attempt_cap:
            self.stop_reason = self.stop_reason or Termination.BUDGET
            raise RequestRefusedError("budget", "spending.per_attempt")
        if not self._has_trial_budget:
            self.record_fault(TRIAL_BUDGET_FAULT)
            raise RequestRefusedError("budget", "spending.trial")

    def compute_cost(self, tokens: TokenCounts | None, models: list[str]) -> float | None:
        """Return the cost of `tokens` at the price of the first of `models` that has one, or None if it is unknown."""
        if tokens == TokenCounts():
            return 0.0
        prices = self.config.spending.prices
        price = next((prices[model] for model in models if model in prices), None)
        if tokens is None or price is None:
            return None

        cached_price = price.input if price.cached is None else price.cached
        cache_write_price = price.input if price.cache_write is None else price.cache_write
        input_cost = tokens.input * price.input + tokens.cached * cached_price + tokens.cache_write * cache_write_price
        for ttl, token_count in tokens.cache_write_by_ttl.items():
            input_cost += token_count * (price.cache_write_by_ttl.get(ttl, cache_write_price) - cache_write_price)
        return (input_cost + tokens.output * price.output) / TOKENS_PER_PRICE_UNIT

    async def charge(self, cost: float) -> None:
        """Add `cost` to the attempt's spending, and to the trial's if the trial has a cap."""
        self._total_cost += cost
        if cost and self.config.spending.trial is not None:
            self._has_trial_budget = await asyncio.to_thread(self._driver.charge, cost)

    def detect_provider_stall(self, timeout: float) -> InfrastructureFault | None:
        """After the agent exceeded `timeout`, return a fault if a call in flight had long received no data."""
        now = time.monotonic()
        receive_times = self.last_received_at.copy().values()  # The event loop may still be changing the dict.
        stalled_seconds = now - min(receive_times, default=now)
        if stalled_seconds < min(timeout / 2, PROVIDER_STALL_SECONDS):
            return None
        cause = f"The provider had sent no data for {stalled_seconds:.0f} s when the agent's `timeout` expired."
        return InfrastructureFault(Termination.PROVIDER_FAULT, cause)
