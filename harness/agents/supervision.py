"""Supervision of a running agent: the time that its clock excludes, and when it must be terminated."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from harness.sandbox.base import ANSI_ESCAPE_PATTERN, CommandActivity, CommandResult
from harness.storage.reasons import Termination

if TYPE_CHECKING:
    from harness.gateway.server import Gateway

IDLE_TIMEOUT_SECONDS = 10
"""How long an agent may do nothing but repeat a prompt."""
IDLE_CPU_FRACTION = 0.05
"""The fraction of `IDLE_TIMEOUT_SECONDS` that an idle agent may spend on the CPU."""
OUTPUT_TAIL_BYTES = 500
MIN_PROMPT_REPEATS = 3

YES_NO_PATTERN = rb"[\[(]y(?:es)?/no?[^\n\])]{0,20}[\])]"
INPUT_PROMPT_PATTERN = re.compile(
    rb"(?i)(%s[\s:?>]*|press (enter|return|any key)[^\n\"]{0,40}\s*"
    rb"|(password|passphrase|token|key|code|choice|answer|username)[^\n\"]{0,30}: ?|\? ?)\Z" % YES_NO_PATTERN
)
NO_TERMINAL_ERROR_PATTERN = re.compile(
    rb"EOFError: EOF when reading a line|/dev/tty'?: No such device|No such device or address: '/dev/tty'"
    rb"|(?i:raw mode is not supported|(?<!warning: )(stdin|input)[\w ]* is not a (tty|terminal))"
)


def has_trailing_prompt(streams: Iterable[bytes]) -> bool:
    """Return whether any of `streams` ends with a prompt for input, ignoring ANSI escape sequences."""
    tails = (ANSI_ESCAPE_PATTERN.sub(b"", stream[-OUTPUT_TAIL_BYTES:]) for stream in streams)
    return any(INPUT_PROMPT_PATTERN.search(tail) for tail in tails)


def has_repeated_prompt(streams: Iterable[bytes]) -> bool:
    """Return whether any of `streams` ends with three yes/no prompts that have the same text between them.

    An agent does that when it treats the end of stdin as an invalid answer.
    """
    for stream in streams:
        texts_after_prompts = re.split(YES_NO_PATTERN, stream[-OUTPUT_TAIL_BYTES:], flags=re.IGNORECASE)[1:]
        if len(texts_after_prompts) >= MIN_PROMPT_REPEATS:
            first_text, second_text, partial_text = texts_after_prompts[-MIN_PROMPT_REPEATS:]
            if first_text == second_text and second_text.startswith(partial_text):
                return True
    return False


def needs_interactive_input(command_result: CommandResult, has_changes: bool) -> bool:
    """Return whether the agent ended because it needed input.

    Its stdin is empty, so an agent that prompts does not always block: it may also exit or crash.
    """
    streams = (command_result.stdout, command_result.stderr)
    has_prompt = has_trailing_prompt(streams)
    if command_result.stopped_by:
        timed_out_at_prompt = command_result.stopped_by == Termination.TIMEOUT and has_prompt
        return timed_out_at_prompt or has_repeated_prompt(streams)

    if command_result.ok and has_changes:
        return False
    if not command_result.ok and NO_TERMINAL_ERROR_PATTERN.search(command_result.stderr[-OUTPUT_TAIL_BYTES:]):
        return True
    ends_with_question = any(stream.rstrip().endswith(b"?") for stream in streams)
    return has_prompt or (ends_with_question and not has_changes)


class AgentSupervisor:
    """The `CommandSupervisor` of one command of an agent."""

    def __init__(self, gateway: Gateway | None) -> None:
        self._gateway = gateway
        self._initial_throttled_seconds = gateway.meter.compute_throttled_seconds() if gateway else 0.0
        self._first_prompt_sample: CommandActivity | None = None
        self._output_bytes = 0

    def get_excluded_seconds(self) -> float:
        """Return how long the provider has throttled this command."""
        if not self._gateway:
            return 0.0
        return self._gateway.meter.compute_throttled_seconds() - self._initial_throttled_seconds

    def get_stop_reason(self, activity: CommandActivity) -> Termination | None:
        """Return the gateway's stop reason, or `WAITING_FOR_INPUT` once the agent does nothing but repeat a prompt.

        A silent agent is left to run: its stdin is empty, so it cannot be blocked on a read.
        """
        if self._gateway and self._gateway.meter.stop_reason:
            return self._gateway.meter.stop_reason

        has_new_output = activity.output_bytes != self._output_bytes
        self._output_bytes = activity.output_bytes
        if not has_repeated_prompt(activity.output_tails):
            self._first_prompt_sample = None
            return None
        if self._first_prompt_sample is None or self._has_progressed(self._first_prompt_sample, activity):
            self._first_prompt_sample = activity
            return None

        idle_seconds = activity.seconds - self._first_prompt_sample.seconds
        return Termination.WAITING_FOR_INPUT if has_new_output and idle_seconds > IDLE_TIMEOUT_SECONDS else None

    def _has_progressed(self, previous: CommandActivity, current: CommandActivity) -> bool:
        """Return whether the agent has a request in flight, or has had CPU load since `previous`."""
        if self._gateway and self._gateway.has_active_requests:
            return True
        return current.cpu_seconds - previous.cpu_seconds > IDLE_CPU_FRACTION * IDLE_TIMEOUT_SECONDS
