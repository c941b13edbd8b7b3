"""The stored evidence of one attempt, as JSON data and as text."""

import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self

from harness.agents.attempt_diagnostics import AttemptDiagnostics
from harness.gateway.request_policy import REFUSAL_MESSAGES
from harness.gateway.transcript import (
    HostCall,
    ModelCall,
    Refusal,
    Transcript,
    TranscriptEvent,
    TranscriptPart,
    read_transcript,
)
from harness.oracles.base import Grade
from harness.oracles.failures import format_failure_preview, format_failures
from harness.storage.attempts import Attempt, AttemptCaptured, AttemptUsage
from harness.storage.blobs import BlobStore
from harness.storage.reasons import INFRASTRUCTURE_TERMINATIONS

MAX_PREVIEW_LINES = 12
MAX_PREVIEW_WIDTH = 200
CONTINUATION_INDENT = " " * 8
CAPTURE_JSON_FIELDS = {"exit_code", "stopped_by", "seconds", "usage"}


@dataclass(frozen=True)
class AttemptDetails:
    """An attempt with the content of its blobs."""

    attempt: Attempt
    grade: Grade | None
    transcript: Transcript
    diff: str
    stdout: str
    stderr: str
    diagnostics: AttemptDiagnostics | None = None

    @classmethod
    def from_blobs(cls, blobs: BlobStore, attempt: Attempt) -> Self:
        """Read the blobs of `attempt`. If it has no capture, its transcript, diff and output are empty."""
        grade = Grade.model_validate_json(blobs.get(attempt.grade.details)) if attempt.grade else None
        capture = attempt.capture
        if capture is None:
            return cls(attempt, grade, Transcript(), diff="", stdout="", stderr="")

        diagnostics = None
        if capture.diagnostics:
            diagnostics = AttemptDiagnostics.model_validate_json(blobs.get(capture.diagnostics))
        return cls(
            attempt=attempt,
            grade=grade,
            transcript=read_transcript(blobs, capture.usage),
            diff=blobs.get_text(capture.diff),
            stdout=blobs.get_text(capture.stdout),
            stderr=blobs.get_text(capture.stderr),
            diagnostics=diagnostics,
        )

    def to_dict(self) -> dict[str, object]:
        """Return the object that `bakeoff attempt --json` prints."""
        capture = self.attempt.capture
        grade_fields = self.grade.model_dump(mode="json") if self.grade else {}
        capture_fields = capture.model_dump(mode="json", include=CAPTURE_JSON_FIELDS) if capture else {}
        return {
            **grade_fields,
            **self.attempt.to_summary(),
            "simulated": self.attempt.start.simulated,
            **capture_fields,
            "diagnostics": self.diagnostics.model_dump(mode="json") if self.diagnostics else None,
            "transcript": self.transcript.model_dump(mode="json")["events"],
            "diff": self.diff,
            "stdout": self.stdout,
            "stderr": self.stderr,
        }

    def format_text(self, full: bool, *, include_diff: bool = True) -> str:
        """Return a header and each non-empty section. Unless `full` is true, long messages and logs are truncated."""
        transcript_lines = [line for event in self.transcript.events for line in _iter_event_lines(event, full)]
        sections = {
            "Diagnostics": self._format_diagnostics(),
            "Transcript": "\n".join(transcript_lines),
            "Standard output": _format_log(self.stdout, full),
            "Standard error": _format_log(self.stderr, full),
        }
        if self.grade:
            sections["Failed tests"] = _format_log("\n".join(self.grade.failed_tests), full)
            sections["Failures"] = _format_failures(self.grade, full)
        if self.grade and self.grade.outcome != "resolved":
            sections["Grading log"] = _format_log(self.grade.log, full)
        if include_diff:
            sections["Diff"] = self.diff or "(empty)"

        blocks = ["\n".join(self._iter_header_lines())]
        blocks += [f"== {title} ==\n{body.rstrip()}" for title, body in sections.items() if body.strip()]
        return "\n\n".join(blocks)

    def explain_failure(self) -> str:
        """Return a short explanation of a failure: the cause of an error, or else the end of the agent's output."""
        capture = self.attempt.capture
        if self.attempt.outcome != "error":
            explanation = _format_log(self.stderr.strip() or self.stdout.strip(), full=False)
        elif self.diagnostics and self.diagnostics.cause:
            explanation = ""
        elif capture and capture.stopped_by in INFRASTRUCTURE_TERMINATIONS:
            # Release 0.2.0 stored no diagnostics, and appended the cause to stderr.
            explanation = _format_log(self.stderr.strip(), full=False)
        else:
            explanation = self.grade.detail if self.grade else ""
        return "\n".join(filter(None, [explanation, self._format_diagnostics()]))

    def _format_diagnostics(self) -> str:
        return self.diagnostics.format_text() if self.diagnostics else ""

    def _iter_header_lines(self) -> Iterator[str]:
        start = self.attempt.start
        simulated_marker = "  SIMULATED" if start.simulated else ""
        yield f"Attempt {start.attempt}: {start.agent} on {start.task}, run {start.run}{simulated_marker}"

        grade = self.grade
        if grade is None:
            yield "Outcome: unfinished"
        else:
            reason = "" if grade.reason.value == grade.outcome else f" ({grade.reason})"
            yield f"Outcome: {grade.outcome}{reason}. {grade.detail}".rstrip()
            if grade.protected_paths_touched:
                yield f"Dropped before grading: {', '.join(grade.protected_paths_touched)}"

        if self.attempt.capture:
            yield _describe_timing(self.attempt.capture)
            yield _describe_usage(self.attempt.capture.usage)


def _describe_timing(capture: AttemptCaptured) -> str:
    exit_status = f"stopped: {capture.stopped_by}" if capture.stopped_by else f"exit code {capture.exit_code}"
    description = f"Time: {capture.seconds:.1f} s, {exit_status}"
    if capture.usage.throttled_seconds:
        description += f"; {capture.usage.throttled_seconds:.1f} s throttled, not counted"
    return description


def _describe_usage(usage: AttemptUsage) -> str:
    tokens = "tokens unknown"
    if usage.input_tokens is not None:
        tokens = (
            f"{usage.input_tokens:,} input, {usage.cached_tokens:,} cached and {usage.output_tokens:,} output tokens"
        )

    if usage.cost is not None:
        cost = f"{usage.cost:.4f}"
    elif usage.known_cost:
        cost = f"unknown (at least {usage.known_cost:.4f})"
    else:
        cost = "unknown"
    return f"Model: {usage.calls} calls, {usage.refusals} refused; {tokens}; cost {cost}"


def _iter_event_lines(event: TranscriptEvent, full: bool) -> Iterator[str]:
    timestamp = f"[{event.at:7.1f} s]"
    if isinstance(event, Refusal):
        yield f"{timestamp} REFUSED: {REFUSAL_MESSAGES[event.why].format(event.what)}"
        return

    if isinstance(event, ModelCall):
        yield f"{timestamp} {_describe_model_call(event)}"
        yield from (f"    provider's fault: {fault}" for fault in event.faults)
    else:
        yield f"{timestamp} {_describe_host_call(event)}"
    for part in event.parts:
        yield _format_part(part, full)


def _describe_model_call(call: ModelCall) -> str:
    description = call.model or call.path
    other_models = [model for model in call.answered_by if model != call.model]
    if other_models:
        description += f", answered by {', '.join(other_models)}"

    if not call.status:
        description += ", no answer"
    elif call.status != HTTPStatus.OK:
        description += f", HTTP {call.status}"

    tokens = call.tokens
    token_counts = "tokens unknown"
    if tokens:
        token_counts = f"{tokens.input + tokens.cache_write:,} in, {tokens.cached:,} cached, {tokens.output:,} out"
    return f"{description}: {token_counts}, {call.seconds:.1f} s"


def _describe_host_call(call: HostCall) -> str:
    kind = call.kind.replace("_", " ")
    status = "no answer" if call.status is None else f"status {call.status}"
    return f"{kind} {call.name} {shlex.join(call.request)}: {status}, {call.seconds:.1f} s"


def _format_part(part: TranscriptPart, full: bool) -> str:
    """Return the indented role and text of `part`. Unless `full` is true, keep only its first lines."""
    lines = part.text.strip().splitlines()
    if not full:
        max_line_count = 1 if part.role == "system" else MAX_PREVIEW_LINES
        omitted_count = len(lines) - max_line_count
        lines = [_truncate_line(line) for line in lines[:max_line_count]]
        if omitted_count > 0:
            lines.append(f"[{omitted_count} more lines]")
    text = textwrap.indent("\n".join(lines), CONTINUATION_INDENT).lstrip()
    return f"    {part.role}: {text}"


def _format_failures(grade: Grade, full: bool) -> str:
    """Return the message and output of each stored failure if `full` is true, and otherwise a preview."""
    return format_failures(grade.failures) if full else format_failure_preview(grade.failures)


def _format_log(text: str, full: bool) -> str:
    """Return `text` if `full` is true, and otherwise only its last lines."""
    if full:
        return text
    lines = text.splitlines()
    tail_lines = [_truncate_line(line) for line in lines[-MAX_PREVIEW_LINES:]]
    omitted_count = len(lines) - len(tail_lines)
    if omitted_count:
        tail_lines.insert(0, f"[{omitted_count} earlier lines]")
    return "\n".join(tail_lines)


def _truncate_line(line: str) -> str:
    return line if len(line) <= MAX_PREVIEW_WIDTH else f"{line[:MAX_PREVIEW_WIDTH]}…"
