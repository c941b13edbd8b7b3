"""Fixtures that add a task from a task file."""

import pytest
import yaml

from harness.runner.grading import PatchGrader
from harness.workspace.factory import WorkspaceFactory
from suites.custom_tasks.add import AddTaskResult, add_custom_task
from tests.support.metrics import create_scored_repo
from tests.support.trials import TrialBuilder


@pytest.fixture(scope="session")
def repo(tmp_path_factory):
    return create_scored_repo(tmp_path_factory.mktemp("custom_tasks") / "repo", fresh_count=1)


@pytest.fixture
def builder(repo, tmp_path):
    return TrialBuilder.from_repo(tmp_path / "trial", repo)


@pytest.fixture
def grader(builder):
    trial = builder.open_trial()
    return PatchGrader(trial, WorkspaceFactory.from_trial(trial))


@pytest.fixture
def add_task(builder, tmp_path):
    """Return a function that writes a task file, with `files` beside it, and adds the task to the builder's trial."""

    def write_and_add_task(definition, files=None, **options) -> AddTaskResult:
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        (tmp_path / "task.yaml").write_text(yaml.safe_dump(definition))
        return add_custom_task(builder.open_trial(), tmp_path / "task.yaml", **options)

    return write_and_add_task
