"""Bedrock's Converse API. The model is in the path, from which the route copies it to the parsed body."""

import re
from collections.abc import Iterator

from harness.gateway.providers.anthropic import AnthropicAdapter
from harness.gateway.providers.base import (
    JsonObject,
    ModelResponse,
    format_content,
    get_token_count,
    iter_nested_objects,
    sanitize_external_name,
)
from harness.gateway.transcript import TokenCounts

CLIENT_TOOL_KEYS = ("toolSpec", "cachePoint")
OPENING_EVENT_NAMES = ("messageStart", "contentBlockStart")
PROVIDER_FEATURE_KEYS = {"systemTool": "systemTool", "s3Location": "url_source"}


class ConverseAdapter:
    """The `ProviderAdapter` for the Converse API. An event of a stream is an object with one key, the event's name."""

    inference_path_pattern = re.compile(r"/converse|(?P<token_count>/messages/count_tokens)")

    def iter_requested_models(self, path_match: re.Match[str], body: JsonObject) -> Iterator[object]:
        yield body.get("model")

    def iter_provider_tools(self, body: JsonObject) -> Iterator[str]:
        for tool in (body.get("toolconfig") or {}).get("tools") or ():
            yield from (key for key in tool if key not in CLIENT_TOOL_KEYS)
        # These fields reach the model as part of its own request format.
        yield from AnthropicAdapter().iter_provider_tools(body.get("additionalmodelrequestfields") or {})
        for message in body.get("messages") or ():
            blocks = [block for block in message.get("content") or () if "toolUse" not in block]
            for node in iter_nested_objects(blocks):
                yield from (name for key, name in PROVIDER_FEATURE_KEYS.items() if key in node)

    def iter_request_parts(self, body: JsonObject) -> Iterator[tuple[str, str]]:
        yield "system", format_content([block for block in body.get("system") or () if "text" in block])
        for message in body["messages"]:
            for block in message["content"] if message["role"] != "assistant" else ():
                if "toolResult" in block:
                    results = block["toolResult"]["content"]
                    yield "tool result", "\n".join(format_content(item.get("text", item)) for item in results)
                elif "cachePoint" not in block:
                    yield message["role"], format_content([block])

    def read_response_event(self, response: ModelResponse, event: JsonObject) -> None:
        if start := event.get("contentBlockStart"):
            _add_content_block(response, start["contentBlockIndex"], start["start"])
        if delta := event.get("contentBlockDelta"):
            _add_content_block(response, delta["contentBlockIndex"], delta["delta"])
        for index, block in enumerate(event.get("output", {}).get("message", {}).get("content") or ()):
            _add_content_block(response, index, block)

        metadata = event.get("metadata") or event
        response.add_model(metadata.get("trace", {}).get("promptRouter", {}).get("invokedModelId"))
        if "usage" in metadata:
            response.tokens = _parse_usage(metadata["usage"])
            response.is_complete = True

    def is_opening_event(self, event: JsonObject) -> bool:
        return any(name in event for name in OPENING_EVENT_NAMES)


def _add_content_block(response: ModelResponse, index: int, block: JsonObject) -> None:
    reasoning = block.get("reasoningContent", {})
    response.add_fragment(index, "thinking", reasoning.get("reasoningText", reasoning).get("text"))
    response.add_fragment(index, "assistant", block.get("text"))
    tool_use = block.get("toolUse", {})
    if "name" in tool_use:
        response.add_fragment(index, "tool call", f"{tool_use['name']} ")
    response.add_fragment(index, "tool call", tool_use.get("input"))


def _parse_usage(usage: JsonObject) -> TokenCounts:
    return TokenCounts(
        input=get_token_count(usage, "inputTokens"),
        cached=get_token_count(usage, "cacheReadInputTokens"),
        cache_write=get_token_count(usage, "cacheWriteInputTokens"),
        cache_write_by_ttl={
            sanitize_external_name(detail["ttl"]): get_token_count(detail, "inputTokens")
            for detail in usage.get("cacheDetails") or ()
        },
        output=get_token_count(usage, "outputTokens"),
    )
