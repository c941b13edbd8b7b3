"""The Anthropic Messages API, served directly or by Vertex AI."""

import re
from collections.abc import Iterator

from harness.gateway.providers.base import (
    JsonObject,
    ModelResponse,
    format_content,
    get_token_count,
    is_remote_url,
    iter_nested_objects,
    list_enabled_keys,
    parse_cache_write_tiers,
)
from harness.gateway.transcript import TokenCounts

# An allowlist, so that a tool that the provider adds later is refused. `tool_search` searches only the request's tools.
CLIENT_TOOL_PATTERN = re.compile(
    r"custom|(bash|text_editor|computer|memory|wait|(computer|browser)_toolset)_\d+|tool_search_\w+"
)
PROVIDER_TOOL_KEYS = ("mcp_servers", "container", "web_search_options")
ROLE_BY_DELTA_KEY = {"text": "assistant", "thinking": "thinking", "partial_json": "tool call"}


class AnthropicAdapter:
    """The `ProviderAdapter` for the Messages API. On Vertex AI, the model is in the path."""

    inference_path_pattern = re.compile(
        r"(/v1)?/messages(?P<token_count>/count_tokens)?|/models/(?P<model>[\w.@-]+):(rawPredict|streamRawPredict)"
    )

    def iter_requested_models(self, path_match: re.Match[str], body: JsonObject) -> Iterator[object]:
        if path_match["model"]:
            yield path_match["model"]
        if "model" in body or not path_match["model"]:
            yield body.get("model")

    def iter_provider_tools(self, body: JsonObject) -> Iterator[str]:
        yield from list_enabled_keys(body, PROVIDER_TOOL_KEYS)

        tools = list(body.get("tools") or ())
        for block in iter_nested_objects([body.get("system"), body.get("messages")]):
            if block.get("type") == "tool_definition":
                tools.append(block["definition"])
            elif block.get("type") == "url" and is_remote_url(block.get("url")):
                yield "url_source"

        for tool in tools:
            if not CLIENT_TOOL_PATTERN.fullmatch(tool.get("type") or "custom"):
                yield tool["type"]

    def iter_request_parts(self, body: JsonObject) -> Iterator[tuple[str, str]]:
        yield "system", format_content(body.get("system") or "")
        for message in body["messages"]:
            if message["role"] == "assistant":
                continue
            content = message["content"]
            blocks = [{"text": content}] if isinstance(content, str) else content
            for block in blocks:
                if block.get("type") == "tool_result":
                    yield "tool result", format_content(block.get("content") or "")
                else:
                    yield message["role"], format_content([block])

    def read_response_event(self, response: ModelResponse, event: JsonObject) -> None:
        match event.get("type"):
            case "content_block_start":
                _add_content_block(response, event["index"], event["content_block"])
            case "content_block_delta":
                for key, role in ROLE_BY_DELTA_KEY.items():
                    response.add_fragment(event["index"], role, event["delta"].get(key))
            case "message_stop":
                response.is_complete = True
            case "ping":
                pass
            case _:
                _read_message_event(response, event)

    def is_opening_event(self, event: JsonObject) -> bool:
        return event.get("type") in ("message_start", "content_block_start", "ping")


def _read_message_event(response: ModelResponse, event: JsonObject) -> None:
    """Read a `message_start` or `message_delta` event, or a complete message."""
    message = event.get("message") or event
    response.add_model(message.get("model"))

    usage = message.get("usage") or {}
    response.raw_usage |= {key: value for key, value in usage.items() if value is not None}
    # The output count in `message_start` is not final.
    if event.get("type") != "message_start" and "input_tokens" in response.raw_usage:
        response.tokens = _parse_usage(response.raw_usage)

    for index, block in enumerate(message.get("content") or ()):
        _add_content_block(response, index, block)


def _parse_usage(usage: JsonObject) -> TokenCounts:
    # Provider-side compaction is billed, but is not included in the top-level counts.
    compactions = [iteration for iteration in usage.get("iterations") or () if iteration.get("type") == "compaction"]

    def count_billed_tokens(key: str) -> int:
        return sum(get_token_count(billed_usage, key) for billed_usage in [usage, *compactions])

    return TokenCounts(
        input=count_billed_tokens("input_tokens"),
        cached=count_billed_tokens("cache_read_input_tokens"),
        cache_write=count_billed_tokens("cache_creation_input_tokens"),
        cache_write_by_ttl=parse_cache_write_tiers(*(item.get("cache_creation") for item in [usage, *compactions])),
        output=count_billed_tokens("output_tokens"),
    )


def _add_content_block(response: ModelResponse, index: int, block: JsonObject) -> None:
    response.add_fragment(index, "assistant", block.get("text"))
    response.add_fragment(index, "thinking", block.get("thinking"))
    if block.get("type") == "tool_use":
        response.add_fragment(index, "tool call", f"{block['name']} ")
        response.add_fragment(index, "tool call", block.get("input"))
