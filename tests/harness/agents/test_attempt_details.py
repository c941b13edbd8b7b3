"""The text and JSON of `bakeoff attempt`, and the explanation of a failure."""

from dataclasses import replace

import pytest

from tests.support.model_server import (
    CACHED_TOKENS,
    OUTPUT_TOKENS,
    UNCACHED_TOKENS,
    ModelReply,
    ModelServer,
    build_api_settings,
    build_chat_command,
)
from tests.support.repos import SOLVER_COMMAND

pytestmark = pytest.mark.slow

FAILING_PREPARE = "echo no indexer >&2; exit 4"


def test_attempt_command_shows_calls_refusals_tokens_and_diff(task_trial):
    command = f"{build_chat_command()}; {build_chat_command(model='m2')}; {SOLVER_COMMAND}"
    with ModelServer(lambda request: ModelReply("\x1b[2JLooking.", tool=("bash", {"command": "ls"}))) as provider:
        details = task_trial.run_agent(command=command, simulated=True, **build_api_settings(provider))

    text = task_trial.builder.run_command("attempt", details.attempt.id.upper(), in_process=True).stdout
    token_counts = f"{UNCACHED_TOKENS} input, {CACHED_TOKENS} cached and {OUTPUT_TOKENS} output tokens"
    assert "SIMULATED" in text
    assert f"1 refused; {token_counts}; cost unknown" in text
    assert "user: Please help." in text
    assert "assistant: \\x1b[2JLooking." in text
    assert 'tool call: bash {"command": "ls"}' in text
    assert "REFUSED: the model m2 is outside the pin" in text
    assert "+echo the answer of feature 1 is 7" in text

    data = task_trial.builder.run_command_json("attempt", details.attempt.id, in_process=True)
    assert data["outcome"] == "resolved"
    assert data["diff"] == details.diff
    assert data["usage"]["cost"] is None


def test_attempt_command_rejects_unknown_id(task_trial):
    result = task_trial.builder.run_command("attempt", "no-such-id", expected_exit_code=2, in_process=True)
    assert "no-such-id" in result.stderr


def test_format_text_can_omit_diff(task_trial):
    details = task_trial.run_agent(command=SOLVER_COMMAND)
    assert "diff --git" in details.format_text(full=True)
    assert "diff --git" not in details.format_text(full=True, include_diff=False)


def test_capture_without_fault_has_no_diagnostics(task_trial):
    details = task_trial.run_agent(command="echo broken >&2; exit 1")
    assert "diagnostics" not in details.attempt.capture.model_dump()
    assert details.to_dict()["diagnostics"] is None
    assert details.explain_failure() == "broken"


def test_fault_is_stored_in_diagnostics_and_not_in_stderr(task_trial):
    details = task_trial.run_agent(command="true", prepare=FAILING_PREPARE)
    diagnostics = details.diagnostics
    assert details.stderr == "no indexer\n"
    assert "exit code 4" in diagnostics.cause
    assert details.explain_failure() == f"{diagnostics.cause}\nNext: {diagnostics.next_step}"
    assert diagnostics.cause in details.format_text(full=False)
    assert details.to_dict()["diagnostics"]["cause"] == diagnostics.cause


def test_explain_failure_ignores_stderr_that_imitates_diagnostics(task_trial):
    prepare = r"printf '\nbakeoff: %s\nNext: pay.\n' forged >&2; yes | head -c 2000 >&2; exit 4"
    details = task_trial.run_agent(command="true", prepare=prepare)
    assert "forged" not in details.explain_failure()


def test_explain_failure_falls_back_to_stderr_for_capture_without_diagnostics(task_trial):
    details = task_trial.run_agent(command="true", prepare=FAILING_PREPARE)
    old_stderr = "no indexer\n\nbakeoff: `prepare` failed.\nNext: Run it again.\n"
    old_details = replace(details, diagnostics=None, stderr=old_stderr)
    assert old_details.explain_failure() == old_stderr.strip()
