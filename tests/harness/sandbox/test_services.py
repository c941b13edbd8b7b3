"""Services that start inside a fork before each command."""

import pytest

from harness.errors import InfrastructureError, InvalidInputError
from harness.git.trees import REGULAR_FILE_MODE, GitFile
from harness.runner.driver import AttemptRequest, run_attempts
from harness.workspace.factory import WorkspaceBase, WorkspaceFactory
from suites.mining.miner import mine_tasks
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder

INITIAL_SCHEMA = "create table stock (amount int);"
CONSTRAINED_SCHEMA = "create table stock (amount int check (amount >= 0));"
CONSTRAINT_TEST_SCRIPT = (
    "psql -qf schema.sql && psql -qc 'insert into stock values (1)' && ! psql -qc 'insert into stock values (-1)'\n"
)


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    """A repository with one task, and a service script that prints to stdout before it becomes ready."""
    files = {"serve.sh": 'echo starting; : > "$BAKEOFF_SERVICE_DIR/ready"; sleep 60\n'}
    return create_sample_repo(tmp_path_factory.mktemp("services") / "repo", older_count=1, files=files)


def open_trial_with_service(directory, repo, **service_settings):
    """Return a trial whose repository has the service `queue`. `service_settings` override its defaults."""
    service = {"start": "sh serve.sh", "ready": 'test -e "$BAKEOFF_SERVICE_DIR/ready"'} | service_settings
    return TrialBuilder.from_repo(directory, repo, {"services": {"queue": service}}).open_trial()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_postgres_service_gives_agent_and_tests_separate_databases(tmp_path):
    repo = create_sample_repo(tmp_path / "repo", files={"schema.sql": f"{INITIAL_SCHEMA}\n"})
    changed_files = {"schema.sql": f"{CONSTRAINED_SCHEMA}\n", "tests/test_stock.sh": CONSTRAINT_TEST_SCRIPT}
    repo.commit("Refuse negative stock", changed_files)
    # The table that the agent creates would fail the tests, if they shared its database.
    create_table_command = 'psql "$DATABASE_URL" -v ON_ERROR_STOP=1 -f schema.sql'
    agent_command = f"{create_table_command} && echo '{CONSTRAINED_SCHEMA}' > schema.sql; wait"
    agents = {"agent": {"side": "challenger", "command": agent_command, "simulated": True}}
    services = {"PostgreSQL": {"user": "app", "database": "app-test", "port": 5433}}
    env = {"PGDATABASE": "app-test"}
    repository_settings = {"services": services, "env": env, "test": "sh run_tests.sh {junit}"}
    trial = TrialBuilder.from_repo(tmp_path / "trial", repo, repository_settings, agents=agents).open_trial()

    [task] = mine_tasks(trial).tasks
    [attempt] = run_attempts(trial, [AttemptRequest(task, "agent", 1)], purpose="run").attempts

    assert attempt.outcome == "resolved"
    assert trial.blobs.get(attempt.capture.stdout) == b"CREATE TABLE\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("service_settings", "expected_log"),
    [
        pytest.param({"start": "echo no such port; exit 4"}, "no such port\n(exit code 4)", id="exit"),
        pytest.param({"start": "sleep 60", "timeout": "50ms"}, "not ready after 0.05 s", id="timeout"),
    ],
)
def test_service_startup_failure_stops_mining_with_service_log(service_settings, expected_log, repo, tmp_path):
    trial = open_trial_with_service(tmp_path, repo, **service_settings)

    with pytest.raises(InfrastructureError) as raised:
        mine_tasks(trial)

    assert "queue" in raised.value.cause
    assert expected_log in raised.value.cause


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "expected_exit_code", "expected_stdout"),
    [
        pytest.param({}, 0, b"address\n", id="unchanged"),
        pytest.param({"serve.sh": GitFile(REGULAR_FILE_MODE, b"exit 1")}, 1, b"", id="broken_service"),
    ],
)
def test_command_fails_only_if_changes_break_service(changes, expected_exit_code, expected_stdout, repo, tmp_path):
    workspace_factory = WorkspaceFactory.from_trial(open_trial_with_service(tmp_path, repo, env={"QUEUE": "address"}))
    head = workspace_factory.get_mirror("sample").resolve_commit("HEAD")

    with workspace_factory.open_workspace(WorkspaceBase("sample", head, head), changes=changes) as workspace:
        result = workspace.run("echo $QUEUE", timeout=60)

    assert result.exit_code == expected_exit_code
    assert result.stdout == expected_stdout


def test_protocol_rejects_unknown_service_without_commands(repo, tmp_path):
    builder = TrialBuilder.from_repo(tmp_path, repo, {"services": "kafka"})

    with pytest.raises(InvalidInputError) as raised:
        _ = builder.open_trial().protocol

    assert "kafka" in raised.value.cause
    assert "postgres, redis" in raised.value.cause


@pytest.mark.parametrize(
    "services",
    [
        {"postgres": {"user": "a; b"}},
        {"redis": {"port": "http"}},
        {"queue": {"start": "a", "ready": "b", "port": 5000}},
    ],
    ids=["shell syntax", "not a port", "not built in"],
)
def test_invalid_service_option_is_rejected(tmp_path, repo, services):
    builder = TrialBuilder.from_repo(tmp_path, repo, {"services": services})

    with pytest.raises(InvalidInputError, match="services"):
        _ = builder.open_trial().protocol
