"""A split trial with private settings that no export may hold."""

import pytest

from harness.storage.tasks import Task, read_tasks
from harness.trial import Trial
from tests.support.tasks import record_feature_tasks
from tests.support.trials import TrialBuilder, build_scripted_agent

AGENTS = {
    "ours": build_scripted_agent("incumbent", "false", env={"HOUSE_STYLE": "our-private-prompt"}),
    "theirs": build_scripted_agent("challenger", recipient="vendor", timeout="5m"),
    "borrowed": {"side": "challenger", "harness": "ours", "recipient": "vendor", "simulated": True},
    "rival": build_scripted_agent("challenger"),
}


@pytest.fixture(scope="package")
def template_builder(tmp_path_factory) -> TrialBuilder:
    """Tasks 0 and 1 are dev, 2 and 3 are held out, and 4 is fresh."""
    sections = {"agents": AGENTS, "suite": {"dev": 2}, "costs": {"challenger_per_year": 140000}}
    builder = TrialBuilder.from_sample_repo(tmp_path_factory.mktemp("export"), older_count=4, fresh_count=1, **sections)
    record_feature_tasks(builder.open_trial(), builder.repo)
    return builder.split_tasks()


@pytest.fixture
def builder(template_builder: TrialBuilder, tmp_path) -> TrialBuilder:
    return template_builder.copy_to(tmp_path / "trial")


@pytest.fixture
def trial(builder: TrialBuilder) -> Trial:
    return builder.open_trial()


@pytest.fixture
def tasks(trial: Trial) -> list[Task]:
    return list(read_tasks(trial.ledger).values())
