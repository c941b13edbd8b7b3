"""The Gemini API, served directly or by Vertex AI.

It accepts each key in camelCase or snake_case, and a single object in place of a list.
"""

import re
from collections.abc import Iterator
from typing import Any

from harness.gateway.providers.base import (
    JsonObject,
    ModelResponse,
    format_content,
    get_token_count,
    iter_nested_objects,
)
from harness.gateway.transcript import TokenCounts
from harness.utils.strict_json import reject_duplicate_keys

CLIENT_TOOL_KEYS = ("functiondeclarations", "computeruse")
"""The normalized keys of the tools that the agent executes itself."""


class GeminiAdapter:
    """The `ProviderAdapter` for the Gemini API."""

    inference_path_pattern = re.compile(
        r"(/v1(alpha|beta1?)?)?(/publishers/google)?/models/(?P<model>[\w.@-]+):"
        r"(generateContent|streamGenerateContent|embedContent|batchEmbedContents|(?P<token_count>countTokens))"
    )

    def iter_requested_models(self, path_match: re.Match[str], body: JsonObject) -> Iterator[object]:
        yield path_match["model"]
        for request in _flatten_requests(body):
            if "model" in request:
                yield request["model"].removeprefix("models/")

    def iter_provider_tools(self, body: JsonObject) -> Iterator[str]:
        for request in _flatten_requests(body):
            for tool in _to_list(request.get("tools")):
                for key, value in tool.items():
                    if value is not None and _normalize_key(key) not in CLIENT_TOOL_KEYS:
                        yield key
            if request.get("cachedcontent"):  # Cached content can include tools.
                yield "cachedContent"

        for node in iter_nested_objects(body):
            if "fileuri" in map(_normalize_key, node):
                yield "url_source"

    def iter_request_parts(self, body: JsonObject) -> Iterator[tuple[str, str]]:
        request = _flatten_requests(body)[0]
        for instruction in _to_list(request.get("systeminstruction")):
            yield "system", format_content(_to_list(instruction.get("parts")))

        for content in _to_list(request.get("contents")):
            if content.get("role") == "model":
                continue
            for part in _to_list(content.get("parts")):
                function_response = part.get("functionResponse") or part.get("function_response")
                if function_response:
                    tool_result = function_response.get("response") or {}
                    yield "tool result", format_content(tool_result.get("output", tool_result))
                else:
                    yield "user", format_content([part])

    def read_response_event(self, response: ModelResponse, event: JsonObject) -> None:
        response.add_model(event.get("modelVersion", "").removeprefix("models/"))
        if "blockReason" in event.get("promptFeedback", {}):
            response.is_complete = True

        for candidate in event.get("candidates") or ():
            if candidate.get("finishReason"):
                response.is_complete = True
            for part in candidate.get("content", {}).get("parts") or ():
                _add_response_part(response, part)

        usage = event.get("usageMetadata") or {}
        if "promptTokenCount" in usage:
            response.tokens = _parse_usage(usage)

    def is_opening_event(self, event: JsonObject) -> bool:
        contents = [candidate.get("content") or {} for candidate in event.get("candidates") or ()]
        return not any(any(part.values()) for content in contents for part in content.get("parts") or ())


def _add_response_part(response: ModelResponse, part: JsonObject) -> None:
    role = "thinking" if part.get("thought") else "assistant"
    response.add_fragment(0, role, part.get("text"))

    function_call = part.get("functionCall")
    if function_call:
        arguments = format_content(function_call.get("args", {}))
        response.add_fragment(len(response.fragments), "tool call", f"{function_call['name']} {arguments}")


def _parse_usage(usage: JsonObject) -> TokenCounts:
    cached_count = get_token_count(usage, "cachedContentTokenCount")
    uncached_count = max(0, get_token_count(usage, "promptTokenCount") - cached_count)
    return TokenCounts(
        input=uncached_count + get_token_count(usage, "toolUsePromptTokenCount"),
        cached=cached_count,
        output=get_token_count(usage, "candidatesTokenCount") + get_token_count(usage, "thoughtsTokenCount"),
    )


def _normalize_key(key: str) -> str:
    return key.replace("_", "").lower()


def _to_list(value: Any) -> list[JsonObject]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _flatten_requests(body: JsonObject) -> list[JsonObject]:
    """Return `body` and the requests nested in it, with normalized top-level keys.

    Raise `DuplicateKeyError` if a request has two spellings of one key.
    """
    request = reject_duplicate_keys([(_normalize_key(key), value) for key, value in body.items()])
    requests = [request]
    for nested_body in _to_list(request.get("generatecontentrequest")) + _to_list(request.get("requests")):
        requests += _flatten_requests(nested_body)
    return requests
