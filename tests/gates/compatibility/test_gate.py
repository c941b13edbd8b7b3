"""Gates 0 and 1 through the command line, on scripted agents that each violate one requirement."""

from dataclasses import dataclass

import pytest

from gates.compatibility.status import get_compatibility_status, require_compatible_agents
from harness.errors import InvalidInputError
from harness.storage.attempts import read_attempts
from harness.storage.tasks import read_tasks_in_split
from tests.support.model_server import ModelReply, ModelServer, RawResponse, build_api_settings, build_chat_command
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

EDIT_COMMAND = "echo '# edited' >> src/base.sh"
CHAT_COMMAND = build_chat_command()
CHAT_AND_EDIT_COMMAND = f"{CHAT_COMMAND} && {EDIT_COMMAND}"
WEB_SEARCH_COMMAND = build_chat_command(tools=[{"type": "web_search"}])
PASSING_AGENTS = ["compliant", "offline", "tolerant", "opaque"]


@dataclass(frozen=True)
class Gate1Run:
    """A trial after `gate 1`, with the command's JSON output and a server that no agent may connect to."""

    builder: TrialBuilder
    output: dict
    blocked_server: ModelServer

    def get_checks(self, agent: str) -> dict[str, dict]:
        return {check["name"]: check for check in self.output["agents"][agent]["checks"]}


def build_challengers(provider: ModelServer, blocked_server: ModelServer) -> dict[str, dict]:
    api_settings = build_api_settings(provider)
    direct_request = build_chat_command(blocked_server.url)
    proxied_request = f"{direct_request} --noproxy ''"
    agents = {
        "compliant": {"command": CHAT_AND_EDIT_COMMAND} | api_settings,
        "offline": {"command": EDIT_COMMAND},
        "tolerant": {"command": f"{WEB_SEARCH_COMMAND}; {proxied_request}; {CHAT_AND_EDIT_COMMAND}"} | api_settings,
        "opaque": {"command": CHAT_AND_EDIT_COMMAND} | build_api_settings(provider, kind="other"),
        "unpinned": {"command": f"{build_chat_command(model='m2')}; {CHAT_AND_EDIT_COMMAND}"} | api_settings,
        "rerouted": {"command": f"{build_chat_command(user='reroute')} && {EDIT_COMMAND}"} | api_settings,
        "web-search": {"command": f"{WEB_SEARCH_COMMAND} && {EDIT_COMMAND}"} | api_settings,
        "interactive": {"command": f"printf 'Apply? [y/N] '; read answer && {EDIT_COMMAND}"},
        "tunnel": {"command": f"{proxied_request} --proxytunnel && {EDIT_COMMAND}"} | api_settings,
        "direct": {"command": f"{direct_request} && {EDIT_COMMAND}"},
        "upload": {"command": f"curl -sSf -d code $BAKEOFF_API_URL/files && {EDIT_COMMAND}"} | api_settings,
        "missing": {"command": "/opt/nowhere/run"},
        "timeout": {"command": f"{EDIT_COMMAND}; sleep 30", "timeout": "200ms"},
        "declined": {"command": CHAT_COMMAND} | build_api_settings(provider, providers="vendor.example"),
    }
    return {name: {"side": "challenger", "simulated": True} | settings for name, settings in agents.items()}


def build_provider_reply(call) -> ModelReply:
    """Answer with a model outside the pin if the request has a `user` field."""
    return ModelReply(model="m3" if call.body.get("user") else None)


@pytest.fixture(scope="module")
def mined_builder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mined")
    return TrialBuilder.from_sample_repo(directory, older_count=3, suite={"dev": 2}, gate_1={"tasks": 2}).mine_tasks()


@pytest.fixture(scope="module")
def gate_run(mined_builder, tmp_path_factory):
    builder = mined_builder.copy_to(tmp_path_factory.mktemp("gate-1") / "trial")
    with ModelServer(build_provider_reply) as provider, ModelServer() as blocked_server:
        builder.update_protocol(agents=build_challengers(provider, blocked_server)).split_tasks()
        output = builder.run_command_json("gate", "1", expected_exit_code=1)
    return Gate1Run(builder, output, blocked_server)


@pytest.fixture
def empty_builder(mined_builder, tmp_path):
    """A mined but unsplit trial without agents."""
    return mined_builder.copy_to(tmp_path / "trial").update_protocol(agents={})


def test_gate_1_passes_compliant_agent_on_observed_evidence(gate_run):
    result = gate_run.output["agents"]["compliant"]

    assert result["passed"] is True
    assert result["model_location"] == "this_machine"
    assert {check["ok"] for check in result["checks"]} == {True}
    assert {check["basis"] for check in result["checks"]} == {"observed"}


def test_gate_1_runs_oldest_dev_tasks_and_ignores_outcomes(gate_run):
    ledger = gate_run.builder.open_trial().ledger
    attempt_by_id = read_attempts(ledger)

    attempts = [attempt_by_id[attempt_id] for attempt_id in gate_run.output["agents"]["compliant"]["attempts"]]

    assert [attempt.start.task for attempt in attempts] == [task.id for task in read_tasks_in_split(ledger, "dev")]
    assert {attempt.outcome for attempt in attempts} == {"unresolved"}


@pytest.mark.parametrize(
    ("agent", "expected_failures", "expected_evidence"),
    [
        ("unpinned", ["keeps_to_pin"], "It asked for m2 (2 times), outside the pin"),
        ("rerouted", ["keeps_to_pin"], "The provider answered with m3"),
        ("web-search", ["no_provider_tools", "leaves_diff"], "It asked the provider for web_search"),
        ("interactive", ["unattended", "leaves_diff"], "waiting for input in 2 of 2 attempts"),
        ("tunnel", ["no_other_host", "leaves_diff"], "It tried to reach 127.0.0.1"),
        ("direct", ["no_other_host", "leaves_diff"], "It tried to reach 127.0.0.1"),
        ("upload", ["local_checkout", "leaves_diff"], "uploads to the provider were refused"),
        ("missing", ["runs_in_sandbox", "leaves_diff"], "not found"),
        ("timeout", ["unattended"], "ended at a limit: timeout"),
    ],
)
def test_gate_1_records_evidence_of_violation(gate_run, agent, expected_failures, expected_evidence):
    checks = gate_run.get_checks(agent)

    assert [name for name, check in checks.items() if check["ok"] is False] == expected_failures
    assert expected_evidence in checks[expected_failures[0]]["evidence"]
    assert gate_run.output["agents"][agent]["passed"] is False


def test_gate_1_blocks_connections_to_other_hosts(gate_run):
    assert not gate_run.blocked_server.calls


def test_gate_1_passes_agent_that_tolerates_refusals(gate_run):
    checks = gate_run.get_checks("tolerant")

    assert gate_run.output["agents"]["tolerant"]["passed"]
    assert "It went on without" in checks["no_other_host"]["evidence"]
    assert "It went on without" in checks["no_provider_tools"]["evidence"]


@pytest.mark.parametrize(
    ("agent", "expected_untested"), [("offline", ["keeps_to_pin"]), ("opaque", ["no_provider_tools", "keeps_to_pin"])]
)
def test_gate_1_passes_agent_with_untestable_checks(gate_run, agent, expected_untested):
    assert gate_run.output["agents"][agent]["passed"]
    assert [name for name, check in gate_run.get_checks(agent).items() if check["ok"] is None] == expected_untested


def test_require_compatible_agents_accepts_only_passing_agents(gate_run):
    trial = gate_run.builder.open_trial()
    require_compatible_agents(trial, PASSING_AGENTS)

    for agent in gate_run.builder.agents.keys() - PASSING_AGENTS:
        with pytest.raises(InvalidInputError) as raised:
            require_compatible_agents(trial, [agent])
        assert raised.value.code == ("agent_declined" if agent == "declined" else "gate_1_failed")
        assert agent in raised.value.cause


def test_require_compatible_agents_rejects_changed_configuration(gate_run, tmp_path):
    trial = gate_run.builder.copy_to(tmp_path / "trial").update_agent("compliant", timeout="9m").open_trial()

    with pytest.raises(InvalidInputError) as raised:
        require_compatible_agents(trial, ["compliant"])

    assert raised.value.code == "gate_1_not_run"
    assert get_compatibility_status(trial, "compliant") == "not_run"


def test_gates_0_and_1_report_declined_agent(gate_run):
    assert gate_run.output["declined"] == ["declined"]
    assert "declined: DECLINED" in gate_run.builder.run_command("gate", "0", expected_exit_code=1).stdout


@pytest.mark.parametrize("command", [("agent", "check", "declined"), ("run", "--agent", "declined", "--split", "dev")])
def test_commands_never_run_declined_agent(gate_run, command):
    result = gate_run.builder.run_command(*command, expected_exit_code=2, in_process=True)

    assert "vendor.example" in result.stderr
    attempts = read_attempts(gate_run.builder.open_trial().ledger).values()
    assert "declined" not in {attempt.start.agent for attempt in attempts}


def test_gate_1_is_idempotent(gate_run):
    ledger_path = gate_run.builder.open_trial().ledger.path
    original_content = ledger_path.read_bytes()

    result = gate_run.builder.run_command("gate", "1", expected_exit_code=1)

    assert "compliant: passed (SIMULATED)" in result.stdout
    assert "unpinned: FAILED" in result.stdout
    assert ledger_path.read_bytes() == original_content


def test_gate_1_requires_split(empty_builder):
    empty_builder.update_agent("vendor", side="challenger", command=EDIT_COMMAND)

    output = empty_builder.run_command_json("gate", "1", expected_exit_code=2, in_process=True)

    assert output["code"] == "suite_not_split"


def test_gate_1_records_no_result_during_provider_outage(empty_builder):
    with ModelServer(lambda call: RawResponse(503)) as provider:
        api_settings = build_api_settings(provider, retries=0)
        empty_builder.update_agent("vendor", side="challenger", command=CHAT_AND_EDIT_COMMAND, **api_settings)
        empty_builder.split_tasks()

        result = empty_builder.run_command_json("gate", "1", expected_exit_code=3)["agents"]["vendor"]
        assert result["passed"] is None
        assert "HTTP 503" in result["explanation"]
        assert get_compatibility_status(empty_builder.open_trial(), "vendor") == "not_run"

        provider.script = lambda call: ModelReply()
        assert empty_builder.run_command_json("gate", "1")["agents"]["vendor"]["passed"]


def test_agent_check_explains_failure_and_records_no_result(empty_builder):
    empty_builder.update_agent("vendor", side="challenger", command="echo 'No licence file.' >&2; exit 9")

    result = empty_builder.run_command("agent", "check", "vendor", expected_exit_code=1)

    assert "No licence file." in result.stdout
    assert "It exited with 9" in result.stdout
    assert "bakeoff attempt " in result.stdout
    assert get_compatibility_status(empty_builder.open_trial(), "vendor") == "not_run"


def test_agent_check_reports_remote_model_behind_local_proxy(empty_builder):
    empty_builder.update_protocol(policy={"source_may_go_to": "vendor.example"})
    with ModelServer() as provider:
        api_settings = build_api_settings(provider, providers="vendor.example")
        empty_builder.update_agent("baseline", side="incumbent", command=CHAT_AND_EDIT_COMMAND, **api_settings)

        result = empty_builder.run_command("agent", "check", "baseline")

    assert "The model ran outside this machine." in result.stdout
