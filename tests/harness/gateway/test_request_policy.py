"""Which requests are admitted to a model API."""

import json

import pytest

from harness.gateway.request_policy import RequestRefusedError, admit_request
from harness.protocol.api import Api

PINNED_MODELS = ("m1", "side")
MESSAGES = [{"role": "user", "content": "Fix it"}]
REQUEST_BY_FORMAT = {
    "messages": ("anthropic", "/v1/messages", {"model": "m1", "messages": MESSAGES}),
    "chat": ("openai", "/chat/completions", {"model": "m1", "messages": MESSAGES}),
    "responses": ("openai", "/responses", {"model": "m1", "input": MESSAGES}),
    "gemini": ("gemini", "/v1beta/models/m1:generateContent", {"contents": [{"parts": [{"text": "Fix it"}]}]}),
}
SEARCH_TOOL = {"type": "web_search"}
URL = "https://example.invalid/x"
ANTHROPIC_TOOLS = (
    "web_search_20250305",
    "web_fetch_20260318",
    "code_execution_20250825",
    "mcp_toolset",
    "advisor_20260301",
)
OPENAI_TOOLS = ("web_search", "web_search_preview", "code_interpreter", "mcp", "file_search", "image_generation", "new")
GEMINI_TOOLS = ("googleSearch", "google_search", "googleSearchRetrieval", "urlContext", "codeExecution", "mcpServers")


def find_refusal(api_format, overrides, path=None):
    """Return the error for a valid request with `overrides` merged into it, or None. Bytes replace the body."""
    kind, default_path, body = REQUEST_BY_FORMAT[api_format]
    raw_body = overrides if isinstance(overrides, bytes) else json.dumps(body | overrides).encode()
    try:
        admit_request(Api(kind=kind, url="http://localhost"), PINNED_MODELS, "POST", path or default_path, raw_body)
    except RequestRefusedError as error:
        return error
    return None


def build_tools(*tool_types):
    return {"tools": [{"type": tool_type} for tool_type in tool_types]}


def build_message(block, key="messages"):
    return {key: [{"role": "user", "content": [block]}]}


@pytest.mark.parametrize(
    ("api_format", "overrides"),
    [
        *(("messages", build_tools("custom", tool_type)) for tool_type in ANTHROPIC_TOOLS),
        ("messages", {"mcp_servers": [{"url": URL}]}),
        ("messages", {"container": "c1"}),
        ("messages", build_message({"type": "document", "source": {"type": "url", "url": URL}})),
        (
            "messages",
            build_message({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": SEARCH_TOOL}}),
        ),
        ("chat", {"web_search_options": {}}),
        ("chat", {"Web_Search_Options": {}}),
        ("chat", {"plugins": [{"id": "web"}]}),
        ("chat", build_tools("web_search")),
        ("chat", {"tools": [{"googleSearch": {}}]}),
        ("chat", build_message({"type": "image_url", "image_url": {"url": URL}})),
        *(("responses", build_tools("function", tool_type)) for tool_type in OPENAI_TOOLS),
        ("responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        (
            "responses",
            {"input": [{"type": "additional_tools", "tools": [{"type": "namespace", "tools": [SEARCH_TOOL]}]}]},
        ),
        ("responses", {"prompt": {"id": "stored"}}),
        ("responses", {"background": True}),
        ("responses", build_message({"type": "input_file", "file_url": URL}, "input")),
        *(("gemini", {"tools": [{"functionDeclarations": []}, {tool_key: {}}]}) for tool_key in GEMINI_TOOLS),
        ("gemini", {"tools": {"googleSearch": {}}}),
        ("gemini", {"cached_content": "cachedContents/1"}),
        ("gemini", {"generateContentRequest": {"tools": [{"urlContext": {}}]}}),
        ("gemini", {"contents": [{"parts": [{"file_data": {"file_uri": URL}}]}]}),
    ],
)
def test_admit_request_refuses_provider_tool(api_format, overrides):
    assert find_refusal(api_format, overrides).kind == "provider_tool"


@pytest.mark.parametrize(
    ("api_format", "overrides"),
    [
        ("messages", {"tools": [{"name": "web_search", "input_schema": {}}, {"type": "text_editor_20250728"}]}),
        ("messages", build_message({"type": "tool_use", "name": "open", "input": {"type": "url", "url": URL}})),
        ("messages", {"model": "side"}),
        ("chat", build_message({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}})),
        ("chat", build_message({"type": "text", "text": URL})),
        ("responses", {"tools": [{"type": "tool_search", "execution": "client"}, {"type": "local_shell"}]}),
        ("responses", {"tools": [{"type": "function", "parameters": {"properties": {"tools": {"type": "array"}}}}]}),
        ("responses", {"background": False}),
        ("gemini", {"tools": [{"functionDeclarations": [{"name": "read", "parameters": {"file_uri": {}}}]}]}),
    ],
)
def test_admit_request_admits_client_tool(api_format, overrides):
    assert find_refusal(api_format, overrides) is None


@pytest.mark.parametrize(
    ("api_format", "overrides", "path", "expected_subject"),
    [
        ("chat", {"model": "m2"}, None, "m2"),
        ("messages", {"model": "m2"}, None, "m2"),
        ("gemini", {}, "/v1beta/models/m2:generateContent", "m2"),
        ("gemini", {"requests": [{"model": "models/m2"}]}, None, "m2"),
        ("messages", {}, "/models/m2:rawPredict", "m2"),
        ("messages", {"fallbacks": "default"}, None, "[fallbacks]"),
        ("responses", {"model": None}, None, "?none?"),
    ],
)
def test_admit_request_refuses_model_outside_pin(api_format, overrides, path, expected_subject):
    refusal = find_refusal(api_format, overrides, path)
    assert refusal.kind == "model"
    assert refusal.subject == expected_subject


@pytest.mark.parametrize(
    "raw_body",
    [
        b"",
        b"[]",
        b"\xff",
        pytest.param(b"[" * 100_000, id="deeply_nested"),
        b'{"model": "m2", "model": "m1"}',
        b'{"Model": "m2", "model": "m1"}',
    ],
)
def test_admit_request_refuses_malformed_or_ambiguous_body(raw_body):
    assert find_refusal("chat", raw_body).kind == "unreadable"


@pytest.mark.parametrize("path", ["/files", "/responses/r1", "/responses/../files", "/batches", "/v1/messages", "/"])
def test_admit_request_refuses_non_inference_path(path):
    assert find_refusal("responses", {}, path).kind == "path"
