"""An agent's files, variables, host tools, services and preset, in real sandboxes."""

import pytest

from harness.storage.reasons import Termination
from tests.support.model_server import ModelServer, RawResponse
from tests.support.repos import SOLVER_COMMAND

pytestmark = pytest.mark.slow


def test_agent_files_and_variables_are_available_and_excluded_from_diff(task_trial):
    (task_trial.directory / "notes.md").write_text("Be brief.\n")
    (task_trial.directory / "skills").mkdir()
    (task_trial.directory / "skills/git").write_text("A skill.\n")
    files = {"AGENTS.md": "notes.md", "run_tests.sh": "notes.md", "~/.config/skills": "skills"}
    command = f'cat AGENTS.md ~/.config/skills/git; echo "$STYLE"; echo more >> AGENTS.md; git add -A; {SOLVER_COMMAND}'

    details = task_trial.run_agent(command=command, files=files, env={"STYLE": "terse ${BAKEOFF_MODEL}"}, model="m1")
    assert details.stdout == "Be brief.\nA skill.\nterse m1\n"
    assert details.grade.outcome == "resolved"
    assert task_trial.list_changed_paths(details) == ["src/feature_1.sh"]


def test_host_tool_receives_arguments_stdin_host_environment_and_base_commit(task_trial, monkeypatch):
    monkeypatch.setenv("TRACKER_USER", "lead")
    host_tools = {
        "show": {"command": 'printf "<%s>" "$TRACKER_USER" "$BAKEOFF_BASE_COMMIT"'},
        "count": {"command": "wc -c"},
        "slow": {"command": "sleep 30", "timeout": "200ms"},
    }
    command = "show '$(touch ran); a b' '' '*'; echo; printf abc | count -; slow; echo $? \"[$TRACKER_USER]\""

    details = task_trial.run_agent(command=command, host_tools=host_tools)
    assert details.stdout == f"<lead><{task_trial.task.base_commit}><$(touch ran); a b><><*>\n3 -\n124 []\n"
    assert not (task_trial.directory / "ran").exists()
    assert [call.name for call in details.transcript.events] == ["show", "count", "slow"]
    assert [call.status for call in details.transcript.events] == [0, 0, None]


def test_host_tool_output_has_key_of_other_agent_redacted(task_trial, monkeypatch):
    monkeypatch.setenv("RIVAL_KEY", "the-rivals-key")
    host_tools = {"show": {"command": "printenv RIVAL_KEY"}}
    with ModelServer() as provider:
        api = {"kind": "openai", "url": provider.url, "key_env": "RIVAL_KEY"}
        other_agents = {"rival": {"side": "incumbent", "command": "true", "model": "m", "api": api}}
        details = task_trial.run_agent(other_agents=other_agents, command="show", host_tools=host_tools)
    assert details.stdout == "[redacted]\n"


def test_host_tool_start_failure_is_error(task_trial):
    details = task_trial.run_agent(command="search x", host_tools={"search": {"command": "./missing"}})
    assert details.grade.outcome == "error"
    assert details.grade.reason == Termination.HOST_TOOL_FAULT


def test_service_is_reachable_from_prepare_and_command(task_trial):
    def send_base_commit(request):
        return RawResponse(chunks=[request.headers["bakeoff-base-commit"].encode()])

    command = 'curl -sS "$BAKEOFF_SERVICE_URL_CODE_SEARCH/q"'
    with ModelServer(send_base_commit) as service:
        details = task_trial.run_agent(prepare=command, command=command, services={"code-search": {"url": service.url}})
    assert details.stdout == task_trial.task.base_commit
    assert len(service.calls) == 2


def test_custom_preset_merges_files_passes_arguments_and_drops_byproducts(task_trial):
    (task_trial.directory / "custom.yaml").write_text(
        f'command: |\n  cat ~/settings.json; echo "$1"; touch .scratch; {SOLVER_COMMAND}\n'
        'files: {~/settings.json: \'{"model": "${BAKEOFF_MODEL}", "depth": 1}\'}\n'
        "byproducts: /.scratch\n"
    )
    (task_trial.directory / "tuned.json").write_text('{"depth": 2}')
    files = {"~/settings.json": "tuned.json"}

    details = task_trial.run_agent(preset="custom.yaml", model="m1", arguments=["a; b"], files=files)
    assert details.stdout == '{"model": "m1", "depth": 2}a; b\n'
    assert task_trial.list_changed_paths(details) == ["src/feature_1.sh"]
