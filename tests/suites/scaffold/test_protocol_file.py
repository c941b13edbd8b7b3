"""Tests of how `init` treats its sources and the trial directory."""

from datetime import date

import pytest

from harness.errors import InvalidInputError
from harness.trial import Trial
from suites.scaffold.protocol_file import add_repositories
from tests.support.cli import run_bakeoff_json
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return create_sample_repo(tmp_path_factory.mktemp("source") / "repo", older_count=1)


def test_init_command_lists_undetected_repositories(tmp_path, repo):
    result = run_bakeoff_json(tmp_path / "trial", "init", repo.directory, in_process=True)

    assert result["undetected"] == ["repo"]


def test_add_repositories_extends_edited_protocol(tmp_path, repo):
    add_repositories(tmp_path / "trial", [str(repo.directory)], None)
    path = tmp_path / "trial/protocol.yaml"
    edited_text = path.read_text().replace("    public: false", "    # Ask the lead.\n    public: true")
    path.write_text(edited_text)

    results = add_repositories(tmp_path / "trial", [str(repo.directory), str(repo.directory / "src")], None)

    assert [(result.name, result.is_new) for result in results] == [("repo", False), ("src", True)]
    assert Trial(tmp_path / "trial").protocol.repositories["src"].package == "src"
    head, separator, tail = edited_text.partition("\nsandbox:")
    assert path.read_text().startswith(head)
    assert path.read_text().endswith(separator + tail)


def test_add_repositories_refuses_changes_that_ledger_forbids(tmp_path, repo):
    builder = TrialBuilder.from_repo(tmp_path / "trial", repo).add_synthetic_tasks(dev_count=1, held_out_count=1)
    with pytest.raises(InvalidInputError) as raised_after_split:
        add_repositories(builder.directory, [str(repo.directory / "src")], date(2020, 1, 1))

    builder.register()
    protocol_text = (builder.directory / "protocol.yaml").read_text()
    with pytest.raises(InvalidInputError) as raised_after_seal:
        add_repositories(builder.directory, [str(repo.directory / "src")], None)

    assert raised_after_split.value.code == "suite_already_split"
    assert raised_after_seal.value.code == "trial_sealed"
    assert (builder.directory / "protocol.yaml").read_text() == protocol_text


def test_add_repositories_refuses_directory_inside_repository(repo):
    with pytest.raises(InvalidInputError) as raised:
        add_repositories(repo.directory, [str(repo.directory)], None)

    assert raised.value.code == "trial_inside_repository"


def test_add_repositories_rejects_source_that_is_not_repository(tmp_path):
    with pytest.raises(InvalidInputError) as raised:
        add_repositories(tmp_path / "trial", [str(tmp_path)], None)

    assert raised.value.code == "not_a_git_repository"


def test_add_repositories_merges_equivalent_source_paths(tmp_path, repo):
    sources = [f"{repo.directory}{suffix}" for suffix in ("", "/.", "/.git")]

    add_repositories(tmp_path / "trial", sources, None)

    assert list(Trial(tmp_path / "trial").protocol.repositories) == ["repo"]


def test_add_repositories_rejects_uncommitted_package(tmp_path, repo):
    (repo.directory / "new").mkdir()

    with pytest.raises(InvalidInputError) as raised:
        add_repositories(tmp_path / "trial", [str(repo.directory / "new")], None)

    assert raised.value.code == "package_not_committed"
