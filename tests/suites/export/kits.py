"""Set-up for tests that export a kit."""

from pathlib import Path

from harness.trial import Trial
from suites.export.exporter import ExportRequest, export_dev_tasks
from tests.support.repos import GitRepo
from tests.support.tasks import record_feature_tasks
from tests.support.trials import TrialBuilder


def create_split_trial(
    parent_directory: Path, repo: GitRepo, repository_settings=None, dev_count=1, **sections
) -> Trial:
    """Return a trial in `parent_directory`/trial, with the features of `repo` as its split tasks."""
    directory = parent_directory / "trial"
    builder = TrialBuilder.from_repo(directory, repo, repository_settings, suite={"dev": dev_count}, **sections)
    record_feature_tasks(builder.open_trial(), repo)
    return builder.split_tasks().open_trial()


def export_kit(trial: Trial, **options) -> Path:
    """Export a kit to the sibling `kit` of the trial's directory, and return its path."""
    kit_directory = trial.directory.with_name("kit")
    export_dev_tasks(trial, ExportRequest("theirs", ["theirs"], kit_directory, **options))
    return kit_directory
