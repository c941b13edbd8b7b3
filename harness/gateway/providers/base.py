"""The interface of a provider adapter, and the parsing helpers that the adapters share."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from harness.gateway.transcript import TokenCounts, TranscriptPart
from harness.utils.strict_json import reject_duplicate_keys

JsonObject = dict[str, Any]

MAX_EXTERNAL_NAME_LENGTH = 200
MALFORMED_JSON_ERRORS = (ValueError, TypeError, KeyError, AttributeError, IndexError, RecursionError, OverflowError)
"""The exceptions that parsing or traversing JSON of an unexpected shape can raise."""
ROUTING_KEYS = ("fallbacks", "context_window_fallbacks", "content_policy_fallbacks", "models", "api_base", "base_url")
"""Request keys that make a provider, or a company's API gateway, route to another model or server."""
CACHE_TTL_PATTERN = re.compile(r"_([0-9]{1,4}[mh])_")
TOOL_PAYLOAD_KEYS = frozenset({"input_schema", "parameters", "parametersJsonSchema", "schema", "args", "response"})
"""Keys that hold a tool's schema, arguments or result, which the provider does not interpret."""


@dataclass
class ModelResponse:
    """The state accumulated from one response, as its events are read."""

    models: list[str] = field(default_factory=list)
    tokens: TokenCounts | None = None
    is_complete: bool = False
    error: str | None = None
    """The first error object in the body, as text."""
    raw_usage: JsonObject = field(default_factory=dict)
    """The provider's usage object, where it arrives spread over several events."""
    fragments: dict[tuple[object, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    """Text fragments by content block and role."""

    def add_model(self, model: object) -> None:
        """Add `model` to `models`, unless it is empty or already listed."""
        if not model:
            return
        name = sanitize_external_name(model)
        if name not in self.models:
            self.models.append(name)

    def add_fragment(self, block_key: object, role: str, content: object) -> None:
        """Append `content`, unless it is empty, to the part that `block_key` and `role` identify."""
        if content:
            self.fragments[block_key, role].append(format_content(content))

    def build_parts(self) -> list[TranscriptPart]:
        """Join the fragments into one part for each content block and role."""
        return [TranscriptPart.from_text(role, "".join(texts)) for (_, role), texts in self.fragments.items()]


class ProviderAdapter(Protocol):
    """Parses the requests and responses of one API format. Methods may raise any of `MALFORMED_JSON_ERRORS`."""

    inference_path_pattern: re.Pattern[str]
    """Matches the allowed paths. Its group `token_count` matches if the call only counts tokens."""

    def iter_requested_models(self, path_match: re.Match[str], body: JsonObject) -> Iterable[object]:
        """Yield every model that the request names, the main one first."""

    def iter_provider_tools(self, body: JsonObject) -> Iterable[str]:
        """Yield the name of each feature of the request that makes the provider search, fetch or execute."""

    def iter_request_parts(self, body: JsonObject) -> Iterable[tuple[str, str]]:
        """Yield the role and text of each part of the request that the model did not write."""

    def read_response_event(self, response: ModelResponse, event: JsonObject) -> None:
        """Update `response` from `event`, which is one event of a stream or a complete response body."""

    def is_opening_event(self, event: JsonObject) -> bool:
        """Return whether a stream sends `event` before the model's first output, as a preamble or a keep-alive."""


def sanitize_external_name(name: object) -> str:
    """Truncate a name chosen by an agent or a provider, and replace characters that are unsafe in a ledger record."""
    return re.sub(r"[^\w.:/@+\[\]-]", "?", str(name)[:MAX_EXTERNAL_NAME_LENGTH], flags=re.ASCII)


def parse_request_body(raw_body: bytes) -> JsonObject:
    """Parse a JSON object, and case-fold its top-level keys.

    Raise `DuplicateKeyError` for a repeated key, because the provider might use the value that was not checked.
    Top-level keys that differ only in case count as repeated.
    """
    body = json.loads(raw_body.decode(), object_pairs_hook=reject_duplicate_keys)
    if not isinstance(body, dict):
        raise TypeError(f"the request body is a {type(body).__name__}, not an object")
    return reject_duplicate_keys([(key.casefold(), value) for key, value in body.items()])


def iter_nested_objects(root: object) -> Iterator[JsonObject]:
    """Yield every JSON object in `root`, at any depth, except those inside a tool's schema, arguments or result."""
    stack = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, list):
            stack += node
        elif isinstance(node, dict):
            yield node
            if node.get("type") != "tool_use":
                stack += [child for key, child in node.items() if key not in TOOL_PAYLOAD_KEYS]


def is_remote_url(value: object) -> bool:
    """Return whether `value` is a string that starts with `scheme://`. A `data:` URL does not."""
    return isinstance(value, str) and bool(re.match(r"\s*[a-zA-Z][\w+.-]*://", value))


def list_enabled_keys(body: JsonObject, keys: Iterable[str]) -> list[str]:
    """Return those of `keys` that `body` sets to anything but null, false or []. An empty object counts as set."""
    return [key for key in keys if body.get(key) not in (None, False, [])]


def format_content(content: object) -> str:
    """Return a string, a list of content blocks or any other JSON value as readable text."""
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(block, dict) for block in content):
        return "\n".join(str(block.get("text", f"[{block.get('type', 'data')}]")) for block in content)
    return json.dumps(content, ensure_ascii=False)


def get_token_count(usage: JsonObject | None, key: str) -> int:
    """Return `usage[key]`, or 0 if it is missing or negative."""
    return max(0, int((usage or {}).get(key) or 0))


def parse_cache_write_tiers(*breakdowns: JsonObject | None) -> dict[str, int]:
    """Return the non-zero token counts by retention, from objects with keys such as `ephemeral_1h_input_tokens`."""
    counts: Counter[str] = Counter()
    for breakdown in filter(None, breakdowns):
        for key in breakdown:
            if match := CACHE_TTL_PATTERN.search(key):
                counts[match[1]] += get_token_count(breakdown, key)
    return dict(+counts)


def parse_openai_usage(usage: JsonObject, input_key: str, output_key: str) -> TokenCounts:
    """Parse the usage object of either OpenAI format. Its input includes cached tokens, and its output reasoning."""
    input_details = usage.get(f"{input_key}_details")
    cached_count = get_token_count(input_details, "cached_tokens")
    cache_write_count = get_token_count(input_details, "cache_write_tokens")
    return TokenCounts(
        input=max(0, int(usage[input_key]) - cached_count - cache_write_count),
        cached=cached_count,
        cache_write=cache_write_count,
        cache_write_by_ttl=parse_cache_write_tiers((input_details or {}).get("cache_write_tokens_details")),
        output=get_token_count(usage, output_key),
    )
