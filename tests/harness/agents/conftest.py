"""A trial with one task, on which each test runs one agent."""

import pytest

from harness.agents.attempt_details import AttemptDetails
from harness.runner.driver import AttemptRequest, run_attempts
from harness.storage.tasks import read_tasks
from tests.support.trials import TrialBuilder

AGENT_NAME = "a"


class SingleTaskTrial:
    """A test's private copy of the trial. `trial` is reopened each time that the agent is configured."""

    def __init__(self, builder):
        self.builder = builder
        self.directory = builder.directory
        self.trial = builder.open_trial()
        [self.task] = read_tasks(self.trial.ledger).values()

    def configure_agent(self, sections=None, other_agents=None, **settings):
        """Make the challenger `a` with `settings` the only agent besides `other_agents`, and return the trial.

        `sections` replace top-level keys of the protocol.
        """
        agents = {AGENT_NAME: {"side": "challenger"} | settings} | (other_agents or {})
        self.trial = self.builder.update_protocol(agents=agents, **(sections or {})).open_trial()
        return self.trial

    def run_agent(self, sections=None, **settings):
        """Call `configure_agent`, run the agent on the task, and return the attempt's details."""
        self.configure_agent(sections, **settings)
        [attempt] = run_attempts(self.trial, [AttemptRequest(self.task, AGENT_NAME, 1)], purpose="run").attempts
        return AttemptDetails.from_blobs(self.trial.blobs, attempt)

    @staticmethod
    def list_changed_paths(details):
        """Return the paths in the diff of `details`."""
        return [line.rpartition(" b/")[2] for line in details.diff.splitlines() if line.startswith("diff --git")]

    def find_files_containing(self, text):
        """Return the files in the trial directory that contain `text`."""
        return [path for path in self.directory.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.fixture(scope="session")
def mined_single_task_builder(tmp_path_factory):
    return TrialBuilder.from_sample_repo(tmp_path_factory.mktemp("agents"), suite={"dev": 1}).mine_tasks()


@pytest.fixture
def task_trial(mined_single_task_builder, tmp_path):
    return SingleTaskTrial(mined_single_task_builder.copy_to(tmp_path / "trial"))
