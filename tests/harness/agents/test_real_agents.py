"""Real agents, installed by `agent install` and run in the sandbox against a mock provider, with a dummy key.

By default only Codex runs. Set BAKEOFF_TEST_PRESETS=all for every preset on every API kind that it supports.
"""

import json
import os

import pytest

from harness.agents.preset import list_preset_names, load_preset
from harness.errors import InfrastructureError
from harness.storage.attempts import read_attempts
from tests.support.cloud_server import (
    AWS_SECRET_KEY,
    AWS_SESSION_TOKEN,
    AZURE_TOKEN,
    GOOGLE_TOKEN,
    SETTINGS_BY_CLOUD,
    render_cloud_reply,
    write_cloud_credentials,
)
from tests.support.model_server import OUTPUT_TOKENS, ModelReply, ModelServer, RawResponse, render_stream_error

pytestmark = pytest.mark.slow

DUMMY_KEY = "sk-stand-in-0123456789"
SOLUTION = "echo the answer of feature 1 is 7"
POSIX_EDIT_COMMAND = f"echo '{SOLUTION}' > src/feature_1.sh"
BASH_EDIT_COMMAND = f"[[ -d src ]] && {POSIX_EDIT_COMMAND}"  # Models write bash, so a preset must run it.
MODEL_BY_API_KIND = {"anthropic": "claude-opus-5-5", "openai": "gpt-6.2-astra", "gemini": "gemini-2.5-pro"}
RATE_LIMIT_ERROR = {"type": "rate_limit_error", "code": "rate_limit_exceeded", "message": "Please try again in 0.1s."}
SPEND_LIMIT_ERROR = {"type": "invalid_request_error", "message": "You have reached your specified API usage limits."}
TOOL_CALLS_BY_PRESET = {
    "claude-code": [("Bash", {"command": "grep -r 'echo b' src"}), ("Bash", {"command": BASH_EDIT_COMMAND})],
    "codex": [  # Its newer models call tools from JavaScript.
        ("exec", f"text(await tools.exec_command({{cmd: {command!r}}}))")
        for command in ("rg 'echo b' src", BASH_EDIT_COMMAND)
    ],
    "gemini-cli": [("grep_search", {"pattern": "echo b"}), ("run_shell_command", {"command": BASH_EDIT_COMMAND})],
    "opencode": [("grep", {"pattern": "echo b"}), ("bash", {"command": BASH_EDIT_COMMAND, "description": "Fix"})],
    "mini-swe-agent": [  # It always runs /bin/sh.
        ("bash", {"command": command})
        for command in ("grep -r 'echo b' src", POSIX_EDIT_COMMAND, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    ],
}
"""For each agent, a search with its usual tool, followed by the edit."""


def list_tested_presets():
    """Return the (preset, API kind) pairs to test."""
    if not os.environ.get("BAKEOFF_TEST_PRESETS"):
        return [("codex", "openai")]
    return [(preset, kind) for preset in list_preset_names() for kind in load_preset(preset).apis]


def build_aider_edit(request):
    """Return the edit as text, in the format that the request asks for, because aider has no tools."""
    is_full_file_format = b"*file listing*" in request.data
    edit = SOLUTION if is_full_file_format else f"<<<<<<< SEARCH\n=======\n{SOLUTION}\n>>>>>>> REPLACE"
    return ModelReply(f"src/feature_1.sh\n```\n{edit}\n```\n")


def build_provider_script(preset):
    """Return a script that sends a rate limit as a status and then in a stream, and makes the agent solve the task."""
    responses = [RawResponse(429, headers={"retry-after": "0.1"}), RATE_LIMIT_ERROR]
    responses += [ModelReply(tool=tool_call) for tool_call in TOOL_CALLS_BY_PRESET.get(preset, ())]

    def get_response(request):
        if responses and responses[0] is RATE_LIMIT_ERROR:
            error = responses.pop(0)
            return render_stream_error(request, error) if request.is_streaming else RawResponse(429)
        if responses:
            return responses.pop(0)
        return build_aider_edit(request) if preset == "aider" else ModelReply()

    return get_response


@pytest.mark.parametrize(("preset", "kind"), list_tested_presets())
def test_preset_searches_and_resolves_task_despite_rate_limit(task_trial, preset, kind):
    builder = task_trial.builder
    with ModelServer(build_provider_script(preset), key=DUMMY_KEY) as provider:
        api = {"kind": kind, "url": provider.url, "key_env": "DUMMY_KEY"}
        task_trial.configure_agent(preset=preset, model=MODEL_BY_API_KIND[kind], api=api, timeout="2m", simulated=True)
        assert builder.run_command_json("agent", "install", "a")["version"] == load_preset(preset).version
        check_result = builder.run_command_json("agent", "check", "a", "--anyway", env={"DUMMY_KEY": DUMMY_KEY})

    attempt = builder.run_command_json("attempt", check_result["id"], in_process=True)
    assert attempt["outcome"] == "resolved", attempt["stderr"]
    assert read_attempts(task_trial.trial.ledger)[check_result["id"]].starts == 1
    assert attempt["exit_code"] == 0, attempt["stderr"]
    assert attempt["stopped_by"] is None, attempt["stderr"]
    assert attempt["diff"].count("diff --git") == 1
    if preset in TOOL_CALLS_BY_PRESET:
        parts = [part for event in attempt["transcript"] for part in event.get("parts", ())]
        assert "echo base" in next(part["text"] for part in parts if part["role"] == "tool result")
    successful_call_count = len(provider.calls) - 2
    assert attempt["usage"]["output_tokens"] == OUTPUT_TOKENS * successful_call_count
    assert task_trial.find_files_containing(DUMMY_KEY) == []


@pytest.mark.parametrize(("preset", "kind"), list_tested_presets())
def test_spend_limit_stops_run_of_preset(task_trial, preset, kind):
    responses = iter(ModelReply(tool=tool_call) for tool_call in TOOL_CALLS_BY_PRESET.get(preset, ())[:2])
    spend_limit_response = RawResponse(400, [json.dumps({"type": "error", "error": SPEND_LIMIT_ERROR}).encode()])
    with ModelServer(lambda request: next(responses, spend_limit_response)) as provider:
        api = {"kind": kind, "url": provider.url}
        settings = {"preset": preset, "model": MODEL_BY_API_KIND[kind], "api": api, "timeout": "2m", "simulated": True}
        task_trial.configure_agent(**settings)
        task_trial.builder.run_command_json("agent", "install", "a", in_process=True)
        with pytest.raises(InfrastructureError) as raised:
            task_trial.run_agent(**settings)
    assert raised.value.code == "key_refused"

    [attempt] = read_attempts(task_trial.trial.ledger).values()
    assert attempt.outcome == "error"
    assert attempt.starts == 1


@pytest.mark.skipif(not os.environ.get("BAKEOFF_TEST_PRESETS"), reason="Set BAKEOFF_TEST_PRESETS=all.")
@pytest.mark.parametrize(
    ("preset", "kind", "cloud", "model"),
    [
        ("claude-code", "anthropic", "bedrock", "us.anthropic.claude-opus-5-5-v1:0"),
        ("claude-code", "anthropic", "vertex", "claude-opus-5-5@20260901"),
        ("claude-code", "anthropic", "azure", "claude-opus-5-5"),
        ("gemini-cli", "gemini", "vertex", "gemini-2.5-pro"),
        ("codex", "openai", "azure", "gpt-6.2-astra"),
    ],
)
def test_preset_resolves_task_on_cloud(task_trial, tmp_path, preset, kind, cloud, model):
    replies = iter(ModelReply(tool=tool_call, model=model) for tool_call in TOOL_CALLS_BY_PRESET[preset])

    def get_response(request):
        is_agent_turn = b"tools" in request.data
        final_reply = ModelReply(model=model)
        return render_cloud_reply(request, next(replies, final_reply) if is_agent_turn else final_reply)

    with ModelServer(get_response) as provider:
        url = provider.url.removesuffix("/v1")
        env = write_cloud_credentials(tmp_path, f"{url}/token")
        api = {"kind": kind, "cloud": cloud, "url": url} | SETTINGS_BY_CLOUD[cloud]
        task_trial.configure_agent(preset=preset, model=model, api=api, timeout="4m", simulated=True)
        task_trial.builder.run_command_json("agent", "install", "a")
        check_result = task_trial.builder.run_command_json("agent", "check", "a", "--anyway", env=env)

    attempt = task_trial.builder.run_command_json("attempt", check_result["id"], in_process=True)
    assert attempt["outcome"] == "resolved", attempt["stderr"]
    assert attempt["usage"]["output_tokens"] >= OUTPUT_TOKENS * 3
    assert [event for event in attempt["transcript"] if "subject" in event] == []
    for secret in (AWS_SECRET_KEY, AWS_SESSION_TOKEN, GOOGLE_TOKEN, AZURE_TOKEN):
        assert task_trial.find_files_containing(secret) == []
