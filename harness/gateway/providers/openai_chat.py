"""The OpenAI Chat Completions API, and the Completions and Embeddings APIs, which have the same format."""

import json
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

SEARCH_KEYS = ("web_search_options", "search_parameters", "enable_search", "plugins", "data_sources", "mcp_servers")
"""Request keys that enable provider-side search, at OpenAI or at a compatible provider."""
SEARCH_MODEL_PATTERN = re.compile(r"-search-(preview|api)|-deep-research|:online$")
CLIENT_TOOL_TYPES = ("function", "custom")
URL_KEYS = ("url", "image_url", "file_data", "file_id")
TRANSCRIPT_ROLE_BY_API_ROLE = {"tool": "tool result", "developer": "system"}


class OpenAIChatAdapter:
    """The `ProviderAdapter` for the Chat Completions API."""

    inference_path_pattern = re.compile(r"(/v1)?/(chat/completions|completions|embeddings)")

    def iter_requested_models(self, path_match: re.Match[str], body: JsonObject) -> Iterator[object]:
        yield body.get("model")

    def iter_provider_tools(self, body: JsonObject) -> Iterator[str]:
        yield from list_enabled_keys(body, SEARCH_KEYS)
        if SEARCH_MODEL_PATTERN.search(body["model"]):
            yield body["model"]

        for tool in body.get("tools") or ():
            if tool.get("type") not in CLIENT_TOOL_TYPES:
                yield tool.get("type") or next(iter(tool))

        for block in iter_nested_objects(body.get("messages")):
            if any(is_remote_url(block.get(key)) for key in URL_KEYS):
                yield "url_source"

    def iter_request_parts(self, body: JsonObject) -> Iterator[tuple[str, str]]:
        if "prompt" in body:
            yield "user", format_content(body["prompt"])
        for message in body.get("messages") or ():
            if message["role"] != "assistant":
                role = TRANSCRIPT_ROLE_BY_API_ROLE.get(message["role"], message["role"])
                yield role, format_content(message.get("content") or "")

    def read_response_event(self, response: ModelResponse, event: JsonObject) -> None:
        response.add_model(event.get("model"))
        if event.get("usage"):
            response.tokens = parse_openai_usage(event["usage"], "prompt_tokens", "completion_tokens")
        for choice in event.get("choices") or ():
            _read_choice(response, choice)

    def is_opening_event(self, event: JsonObject) -> bool:
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            if choice.get("text") or any(value for key, value in delta.items() if key != "role"):
                return False
        return True


def _read_choice(response: ModelResponse, choice: JsonObject) -> None:
    if choice.get("finish_reason"):
        response.is_complete = True

    choice_index = choice.get("index")
    message = choice.get("delta") or choice.get("message") or {}
    response.add_fragment(choice_index, "thinking", message.get("reasoning_content"))
    response.add_fragment(choice_index, "assistant", message.get("content") or choice.get("text"))

    for position, tool_call in enumerate(message.get("tool_calls") or ()):
        function = tool_call.get("function") or tool_call.get("custom") or {}
        block_key = (choice_index, tool_call.get("index", position))
        if function.get("name"):
            response.add_fragment(block_key, "tool call", f"{function['name']} ")
        response.add_fragment(block_key, "tool call", function.get("arguments") or function.get("input"))


def add_usage_option(body: JsonObject, raw_body: bytes) -> bytes | None:
    """Return `raw_body` with `stream_options.include_usage` set, without which a stream reports no token counts.

    Return None if the request is not streamed, or already sets the option.
    """
    stream_options = body.get("stream_options") or {}
    if not body.get("stream") or stream_options.get("include_usage"):
        return None
    if "stream_options" in body:
        return json.dumps(body | {"stream_options": stream_options | {"include_usage": True}}).encode()
    closing_brace_index = raw_body.rindex(b"}")
    return raw_body[:closing_brace_index] + b',"stream_options":{"include_usage":true}}'
