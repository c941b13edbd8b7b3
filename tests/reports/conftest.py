"""Trials that the report's tests share. A test that changes one must copy it first."""

import shutil
from functools import cache

import pytest

from gates.resolution.run import RunAgentsRequest, run_agents
from harness.storage.tasks import read_tasks
from reports.publish import publish_report
from tests.support.reports import SCENARIOS, create_gate_3_trial
from tests.support.trials import TrialBuilder, build_scripted_agent, resolve_first


@pytest.fixture(scope="session")
def get_scenario(tmp_path_factory):
    """A function that returns the builder of the trial with a given name in `SCENARIOS`."""
    return cache(lambda name: SCENARIOS[name](tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def published_trial(tmp_path_factory):
    """The builder of a small finished trial, with its report and bundle in `report/`."""
    directory = tmp_path_factory.mktemp("published")
    builder = create_gate_3_trial(directory, resolve_first(3), resolve_first(4), fresh_count=8, run_count=1)
    publish_report(builder.open_trial(), include_pdf=False, include_bundle=True)
    return builder


@pytest.fixture
def unpublished_trial(published_trial, tmp_path):
    """The builder of a private copy of `published_trial`, without its report."""
    builder = published_trial.copy_to(tmp_path / "trial")
    shutil.rmtree(builder.directory / "report")
    return builder


@pytest.fixture(scope="session")
def sandboxed_trial(tmp_path_factory):
    """The builder of a trial whose one task was really attempted. The incumbent fails, and outputs HTML tags."""
    agents = {
        "ours": {
            "side": "incumbent",
            "command": "echo '<script>output</script>'; echo '<b>' > src/note",
            "simulated": True,
        },
        "theirs": build_scripted_agent("challenger"),
    }
    builder = TrialBuilder.from_sample_repo(tmp_path_factory.mktemp("sandboxed"), agents=agents).mine_tasks()
    trial = builder.open_trial()
    run_agents(trial, RunAgentsRequest(list(agents), task_ids=list(read_tasks(trial.ledger))))
    return builder
