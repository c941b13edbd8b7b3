"""The OpenAI Responses API."""

import re
from collections.abc import Iterator

from harness.gateway.providers.base import (
    JsonObject,
    ModelResponse,
    format_content,
    is_remote_url,
    iter_nested_objects,
    list_enabled_keys,
    parse_openai_usage,
)
from harness.gateway.providers.openai_chat import SEARCH_KEYS, SEARCH_MODEL_PATTERN

# An allowlist, so that a tool that the provider adds later is refused. `tool_search` searches only the request's tools.
CLIENT_TOOL_TYPES = frozenset(
    {
        "function",
        "custom",
        "namespace",
        "local_shell",
        "apply_patch",
        "tool_search",
        "clock",
        "computer",
        "computer_use_preview",
    }
)
# A stored prompt can include tools, and the result of a background request does not pass through the gateway.
PROVIDER_TOOL_KEYS = (*SEARCH_KEYS, "prompt", "background")
TOOL_ARGUMENT_KEYS = ("arguments", "input", "action", "operation")
TERMINAL_EVENT_TYPES = ("response.completed", "response.incomplete", "response.failed")


class OpenAIResponsesAdapter:
    """The `ProviderAdapter` for the Responses API."""

    inference_path_pattern = re.compile(r"(/v1)?/responses(/compact|(?P<token_count>/input_tokens))?")

    def iter_requested_models(self, path_match: re.Match[str], body: JsonObject) -> Iterator[object]:
        yield body.get("model")

    def iter_provider_tools(self, body: JsonObject) -> Iterator[str]:
        yield from list_enabled_keys(body, PROVIDER_TOOL_KEYS)
        if SEARCH_MODEL_PATTERN.search(body["model"]):
            yield body["model"]

        searched_fields = {key: body.get(key) for key in ("tools", "input", "tool_choice")}
        for node in iter_nested_objects(searched_fields):
            for tool in node.get("tools") or ():
                if not _is_client_tool(tool):
                    yield tool["type"]
            if is_remote_url(node.get("image_url")) or is_remote_url(node.get("file_url")):
                yield "url_source"

    def iter_request_parts(self, body: JsonObject) -> Iterator[tuple[str, str]]:
        yield "system", format_content(body.get("instructions") or "")

        items = body.get("input") or ()
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        for item in items:
            if "output" in item:
                yield "tool result", format_content(item["output"])
            elif item.get("role", "assistant") != "assistant" and "content" in item:
                role = "user" if item["role"] == "user" else "system"
                yield role, format_content(item["content"])

    def read_response_event(self, response: ModelResponse, event: JsonObject) -> None:
        event_type = event.get("type")
        if event_type == "response.output_item.done":
            _add_output_item(response, len(response.fragments), event["item"])
            return
        if event_type is not None and "response" not in event:
            return

        body = event.get("response") or event
        response.add_model(body.get("model"))
        if event_type in TERMINAL_EVENT_TYPES:
            response.is_complete = True
        if body.get("error") or body.get("status") == "failed" or event_type == "response.failed":
            response.error = response.error or format_content(body.get("error") or {"status": "failed"})
        if body.get("usage"):
            response.tokens = parse_openai_usage(body["usage"], "input_tokens", "output_tokens")
        if not response.fragments:  # The last event of a stream repeats the items that were already read.
            for index, item in enumerate(body.get("output") or ()):
                _add_output_item(response, index, item)

    def is_opening_event(self, event: JsonObject) -> bool:
        return not event["type"].endswith((".delta", ".done"))


def _is_client_tool(tool: JsonObject) -> bool:
    """Return whether the agent, and not the provider, executes `tool`."""
    if tool["type"] == "shell":
        environment = tool.get("environment") or {}
        return bool(environment.get("type", "local") == "local")
    if tool["type"] == "video_read":
        return tool.get("execution") == "client"
    return tool["type"] in CLIENT_TOOL_TYPES


def _add_output_item(response: ModelResponse, index: int, item: JsonObject) -> None:
    if item["type"] == "message":
        response.add_fragment(index, "assistant", item["content"])
    elif item["type"] == "reasoning":
        response.add_fragment(index, "thinking", item.get("summary"))
    elif item["type"].endswith("_call"):
        tool_name = item.get("name", item["type"])
        arguments = next((item[key] for key in TOOL_ARGUMENT_KEYS if key in item), "")
        response.add_fragment(index, "tool call", f"{tool_name} {format_content(arguments)}")
