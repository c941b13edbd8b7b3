"""Conversion of a transcript to Harbor's Agent Trajectory Interchange Format (ATIF)."""

import json
from collections.abc import Iterable
from typing import Any

from harness.gateway.transcript import ModelCall, Transcript, TranscriptPart

ATIF_VERSION = "ATIF-v1.8"
SOURCE_BY_REQUEST_ROLE = {"system": "system", "user": "user"}
NO_CALL_MESSAGE = "The agent made no model call through the gateway."

type JsonObject = dict[str, Any]


def build_atif_steps(transcript: Transcript) -> list[JsonObject]:
    """Return a step for each prompt message and each model call, and at least one step, as the format requires.

    A tool's result, which the next request carries, becomes an observation of the latest step that called a tool.
    """
    steps: list[JsonObject] = []
    tool_step: JsonObject | None = None
    for call_index, call in enumerate(transcript.calls):
        for part in call.parts:
            if part.role == "tool result" and tool_step:
                observation = tool_step.setdefault("observation", {"results": []})
                observation["results"].append({"content": part.text})
            elif part.role in (*SOURCE_BY_REQUEST_ROLE, "tool result") and part.text:
                steps.append({"source": SOURCE_BY_REQUEST_ROLE.get(part.role, "user"), "message": part.text})

        steps.append(_build_agent_step(call, call_index))
        if steps[-1]["tool_calls"]:
            tool_step = steps[-1]

    steps = steps or [{"source": "system", "message": NO_CALL_MESSAGE}]
    return [{"step_id": number, **step} for number, step in enumerate(steps, start=1)]


def _build_agent_step(call: ModelCall, call_index: int) -> JsonObject:
    """The cost goes under `extra`, because the format's own field is in US dollars and prices are in any currency."""
    tool_parts = [part for part in call.parts if part.role == "tool call"]
    tool_calls = [_build_tool_call(part, f"call-{call_index}-{index}") for index, part in enumerate(tool_parts)]
    metrics: JsonObject = {"extra": {"cost": call.cost, "seconds": call.seconds}}
    if tokens := call.tokens:
        metrics["prompt_tokens"] = tokens.input + tokens.cached + tokens.cache_write
        metrics["cached_tokens"] = tokens.cached
        metrics["completion_tokens"] = tokens.output
    return {
        "source": "agent",
        "model_name": next(iter(call.answered_by), call.model),
        "message": _join_texts(call.parts, ("assistant", "error")),
        "reasoning_content": _join_texts(call.parts, ("thinking",)) or None,
        "tool_calls": tool_calls or None,
        "metrics": metrics,
        "llm_call_count": 1,
    }


def _build_tool_call(part: TranscriptPart, tool_call_id: str) -> JsonObject:
    """Arguments that are not a JSON object, such as a patch or truncated text, are kept as the argument `input`."""
    function_name, _, argument_text = part.text.partition(" ")
    try:
        arguments = json.loads(argument_text or "{}", parse_constant=str)
    except ValueError, RecursionError:
        arguments = None
    if not isinstance(arguments, dict):
        arguments = {"input": argument_text}
    return {"tool_call_id": tool_call_id, "function_name": function_name, "arguments": arguments}


def _join_texts(parts: Iterable[TranscriptPart], roles: tuple[str, ...]) -> str:
    return "\n\n".join(part.text for part in parts if part.role in roles)
