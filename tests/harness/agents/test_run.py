"""Scripted agents in real sandboxes, behind the real gateway: isolation, faults and `prepare`."""

import pytest

from harness.errors import InfrastructureError, InvalidInputError
from harness.storage.attempts import read_attempts
from harness.storage.egress import Egress
from harness.storage.reasons import Termination
from tests.support.model_server import ModelReply, ModelServer, RawResponse, build_api_settings, build_chat_command
from tests.support.repos import SOLVER_COMMAND

pytestmark = pytest.mark.slow

DUMMY_KEY = "sk-stand-in-0123456789"
CHAT_COMMAND = build_chat_command()


def test_run_agent_sends_key_only_to_provider(task_trial, monkeypatch):
    monkeypatch.setenv("DUMMY_KEY", DUMMY_KEY)
    command = f"env; {CHAT_COMMAND} > reply.json; {SOLVER_COMMAND}"
    with ModelServer(lambda request: ModelReply(f"You sent {request.headers['authorization']}"), DUMMY_KEY) as provider:
        details = task_trial.run_agent(command=command, **build_api_settings(provider, key_env="DUMMY_KEY"))
    assert details.grade.outcome == "resolved"
    assert "You sent Bearer [redacted]" in details.diff
    assert "BAKEOFF_API_KEY=bakeoff-placeholder" in details.stdout
    assert task_trial.find_files_containing(DUMMY_KEY) == []


def test_run_agent_blocks_host_port_directly_and_through_proxy(task_trial):
    with ModelServer() as provider, ModelServer() as host_server:
        command = ""
        for curl_options in ("", "--noproxy ''", "--noproxy '' --proxytunnel"):
            command += f"{build_chat_command(host_server.url)} {curl_options} >&2 || echo failed; "
        details = task_trial.run_agent(command=f"{command}{CHAT_COMMAND} >&2", **build_api_settings(provider))
    assert details.stdout == "failed\n" * 3
    assert host_server.calls == []
    assert len(provider.calls) == 1
    assert details.transcript.list_refused_subjects("host") == ["127.0.0.1", "127.0.0.1"]


def test_run_agent_records_egress_before_provider_receives_request(task_trial):
    records_at_request = []

    def read_ledger_and_reply(request):
        records_at_request.extend(task_trial.trial.ledger.read_records(Egress))
        return ModelReply()

    with ModelServer(read_ledger_and_reply) as provider:
        api_settings = build_api_settings(provider, providers="vendor.example")
        sections = {"policy": {"source_may_go_to": "vendor.example"}}
        task_trial.run_agent(sections, command=CHAT_COMMAND, recipient="vendor", **api_settings)

    [egress] = records_at_request
    assert egress.tasks == (task_trial.task.id,)
    assert egress.recipient == "vendor"
    assert egress.hosts == ("127.0.0.1", "vendor.example")


@pytest.mark.parametrize(("key", "expected_code"), [("", "key_not_set"), ("sk-wrong-0123456789", "key_refused")])
def test_missing_or_refused_key_starts_no_attempt(task_trial, monkeypatch, key, expected_code):
    monkeypatch.setenv("DUMMY_KEY", key)
    with ModelServer(key=DUMMY_KEY) as provider, pytest.raises(InvalidInputError) as raised:
        task_trial.run_agent(command=CHAT_COMMAND, **build_api_settings(provider, key_env="DUMMY_KEY"))
    assert raised.value.code == expected_code
    assert read_attempts(task_trial.trial.ledger) == {}


def test_key_revoked_during_attempt_is_fatal_error(task_trial):
    with ModelServer(lambda request: RawResponse(401)) as provider, pytest.raises(InfrastructureError) as raised:
        task_trial.run_agent(command=f"{CHAT_COMMAND}; exit 0", **build_api_settings(provider))
    assert raised.value.code == "key_refused"

    [attempt] = read_attempts(task_trial.trial.ledger).values()
    assert attempt.outcome == "error"
    assert attempt.starts == 1


def test_provider_outage_is_retryable_error_despite_exit_code_0(task_trial):
    command = f"{CHAT_COMMAND} && {{ {SOLVER_COMMAND}; }}; exit 0"
    with ModelServer(lambda request: RawResponse(503)) as provider:
        api_settings = build_api_settings(provider, retries=0)
        details = task_trial.run_agent(command=command, **api_settings)
        assert details.grade.outcome == "error"
        assert details.grade.reason == Termination.PROVIDER_FAULT

        provider.script = lambda request: ModelReply()
        assert task_trial.run_agent(command=command, **api_settings).grade.outcome == "resolved"


def test_unknown_model_id_is_error(task_trial):
    with ModelServer(lambda request: RawResponse(404, [b'{"error": "no such model"}'])) as provider:
        details = task_trial.run_agent(command=CHAT_COMMAND, **build_api_settings(provider))
    assert details.grade.outcome == "error"
    assert details.grade.reason == Termination.PROVIDER_REFUSED
    assert "no such model" in details.explain_failure()


def test_throttled_time_does_not_count_towards_timeout(task_trial):
    rate_limit_responses = iter([RawResponse(429, headers={"retry-after": "3"})])
    command = f"{CHAT_COMMAND} && {SOLVER_COMMAND}"
    with ModelServer(lambda request: next(rate_limit_responses, ModelReply())) as provider:
        details = task_trial.run_agent(command=command, timeout="2.5s", **build_api_settings(provider))

    capture = details.attempt.capture
    assert details.grade.outcome == "resolved"
    assert capture.stopped_by is None
    assert capture.usage.throttled_seconds >= 3
    assert capture.seconds < 3


def test_prepare_is_untimed_precedes_statement_and_is_excluded_from_diff(task_trial):
    prepare = 'mkdir .index; ls src /bakeoff > .index/all; echo "[$BAKEOFF_STATEMENT]" > ~/seen; sleep 1.2'
    command = f"cat .index/all ~/seen; echo new > .index/cache; {SOLVER_COMMAND}"
    details = task_trial.run_agent(command=command, prepare=prepare, timeout="1s")
    assert details.stdout == "/bakeoff:\n\nsrc:\nbase.sh\n[]\n"
    assert details.attempt.capture.stopped_by is None
    assert task_trial.list_changed_paths(details) == ["src/feature_1.sh"]


def test_prepare_failure_is_error_with_explanation(task_trial):
    details = task_trial.run_agent(command=SOLVER_COMMAND, prepare="echo no indexer >&2; exit 4")
    assert details.grade.outcome == "error"
    assert details.grade.reason == Termination.PREPARE_FAILED
    assert "no indexer" in details.explain_failure()


def test_prepare_timeout_is_error_for_agent_with_gateway(task_trial):
    host_tools = {"search": {"command": "true"}}
    details = task_trial.run_agent(command="true", prepare="sleep 30", prepare_timeout="1s", host_tools=host_tools)
    assert details.grade.outcome == "error"
    assert details.grade.reason == Termination.PREPARE_FAILED
