"""Refusal of an export that would hold a confidential task or a secret."""

import pytest

from harness.storage.egress import Egress
from harness.storage.tasks import read_tasks
from harness.trial import Trial
from suites.export.inspection import ExportRefusedError
from tests.suites.export.kits import create_split_trial, export_kit
from tests.support.repos import create_sample_repo
from tests.support.trials import build_scripted_agent

pytestmark = pytest.mark.slow

GITHUB_TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3


def assert_export_refused(trial: Trial, expected_code: str) -> ExportRefusedError:
    """Assert that exporting a kit raises `expected_code` and writes nothing. Return the error."""
    head_hash = trial.ledger.read_head_hash()
    with pytest.raises(ExportRefusedError) as raised:
        export_kit(trial)
    assert raised.value.code == expected_code
    assert trial.ledger.read_head_hash() == head_hash
    assert not trial.directory.with_name("kit").exists()
    return raised.value


def test_export_refuses_later_test_in_deleted_file(tmp_path):
    repo = create_sample_repo(tmp_path / "repo")
    repo.commit("Draft", {"draft.txt": '[ "$(. src/feature_2.sh)" = "the answer of feature 2 is 14" ]\n'})
    repo.commit("Remove the draft", {"draft.txt": None})
    repo.add_feature(1)
    repo.add_feature(2)
    trial = create_split_trial(tmp_path, repo)
    _, later_task_id = read_tasks(trial.ledger)

    error = assert_export_refused(trial, "export_contains_later_tasks")

    assert later_task_id in error.cause
    assert "draft.txt" in error.cause


def test_export_refuses_dev_statement_that_quotes_later_task(trial, tasks):
    statement = trial.blobs.put(f"Like this one:\n{trial.blobs.get_text(tasks[3].solution)}{tasks[3].id}")
    trial.ledger.append(tasks[0].model_copy(update={"statement": statement, "statement_by": "person"}))

    error = assert_export_refused(trial, "export_contains_later_tasks")

    assert f"{tasks[3].id}: its id" in error.cause
    assert tasks[0].id in error.cause


def test_export_refuses_commit_of_later_task_without_text(trial, tasks):
    empty_blobs = dict.fromkeys(("statement", "solution", "oracle_patch"), trial.blobs.put(""))
    trial.ledger.append(tasks[3].model_copy(update={"commit": tasks[0].commit, **empty_blobs}))

    error = assert_export_refused(trial, "export_contains_later_tasks")

    assert f"{tasks[3].id}: its own commit" in error.cause


def test_export_refuses_secret_in_history_until_accepted(tmp_path):
    env_file = f"GH={GITHUB_TOKEN}\nURL=https://user:password@host\n"
    repo = create_sample_repo(tmp_path / "repo", files={"deploy.env": env_file})
    repo.commit("Remove the secret", {"deploy.env": None})
    repo.add_feature(1)
    trial = create_split_trial(tmp_path, repo)

    error = assert_export_refused(trial, "export_contains_secrets")
    assert "GitHub Token" in error.cause
    assert "deploy.env" in error.cause
    assert GITHUB_TOKEN not in str(error)

    secret_id = error.next_step.split()[-1]
    export_kit(trial, accepted_secret_ids=[secret_id])
    assert "Accepted: GitHub Token" in trial.blobs.get_text(trial.ledger.find_last_record(Egress).note)


@pytest.mark.parametrize(
    "repository_settings",
    [
        {"env": {"DB_PASSWORD": "tr0ub4dor"}},
        {"env": {"INDEX_TOKEN": "8f14e45fceea167a"}},
        {"test": "INDEX=https://ci:tr0ub4dor@index.test sh run_tests.sh {junit}"},
        {"env": {"SETTING": "the-key-of-the-api"}},
    ],
    ids=["password", "token", "URL credentials", "value of key_env"],
)
def test_export_refuses_secret_in_protocol(template_builder, tmp_path, monkeypatch, repository_settings):
    monkeypatch.setenv("INCUMBENT_KEY", "the-key-of-the-api")
    api = {"kind": "openai", "url": "https://api.test", "key_env": "INCUMBENT_KEY"}
    agents = {
        "ours": build_scripted_agent("incumbent", model="m", api=api),
        "theirs": build_scripted_agent("challenger"),
    }
    trial = create_split_trial(tmp_path, template_builder.repo, repository_settings, agents=agents)

    error = assert_export_refused(trial, "export_contains_secrets")

    assert "in protocol.yaml" in error.cause
