"""Cache files that vanish or change give an `error`, never a loss, and are rebuilt."""

import os
import shutil

import pytest

from harness.errors import InfrastructureError
from harness.git.changes import apply_patch
from harness.runner.driver import AttemptRequest, run_attempts
from harness.sandbox.base import SandboxError
from harness.sandbox.bubblewrap import BubblewrapFork
from harness.storage.attempts import AttemptGraded
from harness.storage.tasks import read_tasks
from harness.utils.cache import get_cache_directory
from harness.workspace.factory import WorkspaceBase, WorkspaceFactory
from tests.support.repos import SOLVER_COMMAND, create_sample_repo
from tests.support.trials import copy_trial, create_mined_trial, create_trial

pytestmark = pytest.mark.slow

SETTINGS = {"setup": "echo dependency > /env/tool", "build": "echo built > output"}
READ_COMMAND = "cat src/base.sh /env/tool output"
EXPECTED_OUTPUT = b"echo base\ndependency\nbuilt\n"


def remove_files(pattern):
    paths = list(get_cache_directory().glob(pattern))
    assert paths
    for path in paths:
        path.unlink()


def overwrite_files(pattern):
    """Change the content of the matching files, and not their size."""
    paths = list(get_cache_directory().glob(pattern))
    assert paths
    for path in paths:
        path.write_bytes(b"#" * path.stat().st_size)


DAMAGES = {
    "snapshot_file_removed": lambda: remove_files("snapshots/*/files/src/base.sh"),
    "environment_file_overwritten": lambda: overwrite_files("environments/*/env/tool"),
    "build_output_removed": lambda: remove_files("builds/*/workspace/output"),
    "cache_removed": lambda: shutil.rmtree(get_cache_directory(), ignore_errors=True),
}


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BAKEOFF_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def factory_and_base(tmp_path):
    repo = create_sample_repo(tmp_path / "repo")
    head = repo.run_git("rev-parse", "HEAD")
    trial = create_trial(tmp_path / "trial", repo, SETTINGS)
    return WorkspaceFactory.from_trial(trial), WorkspaceBase("sample", head, head)


@pytest.fixture(scope="module")
def mined_trial(tmp_path_factory):
    agents = {"solver": {"side": "challenger", "command": SOLVER_COMMAND, "simulated": True}}
    trial, _ = create_mined_trial(tmp_path_factory.mktemp("mined"), agents=agents)
    return trial


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_under_fork_raises_and_next_fork_is_intact(factory_and_base, damage):
    factory, base = factory_and_base

    with pytest.raises(SandboxError) as raised, factory.open_workspace(base):
        DAMAGES[damage]()
    with factory.open_workspace(base) as workspace:
        result = workspace.run(READ_COMMAND, timeout=60)

    assert raised.value.code == "cache_damaged"
    assert result.stdout == EXPECTED_OUTPUT


def test_fork_raises_if_entry_was_damaged_and_rebuilt_under_it(factory_and_base):
    factory, base = factory_and_base

    with pytest.raises(SandboxError), factory.open_workspace(base):
        with pytest.raises(SandboxError), factory.open_workspace(base):
            DAMAGES["build_output_removed"]()
        with factory.open_workspace(base) as workspace:
            result = workspace.run(READ_COMMAND, timeout=60)

    assert result.stdout == EXPECTED_OUTPUT


@pytest.mark.parametrize("phase", ["agent", "grading"])
def test_attempt_records_error_and_then_resolves(mined_trial, tmp_path, monkeypatch, phase):
    trial = copy_trial(mined_trial, tmp_path)
    [task] = read_tasks(trial.ledger).values()
    run_command = BubblewrapFork.run_command
    pending_markers = ["BAKEOFF_STATEMENT" if phase == "agent" else "run_tests.sh"]

    def damage_once_and_run(fork, command_line, **options):
        if pending_markers and pending_markers[0] in command_line:
            pending_markers.clear()
            remove_files("snapshots/*/files/run_tests.sh")
        return run_command(fork, command_line, **options)

    monkeypatch.setattr(BubblewrapFork, "run_command", damage_once_and_run)

    run_attempts(trial, [AttemptRequest(task, "solver", 1)], purpose="run", jobs=1)

    assert [record.outcome for record in trial.ledger.read_records(AttemptGraded)] == ["error", "resolved"]


def test_mirror_without_objects_is_cloned_again(factory_and_base):
    factory, base = factory_and_base
    shutil.rmtree(factory.get_mirror("sample").directory / "objects")

    new_factory = WorkspaceFactory(factory.repositories, factory.sandbox_settings)

    assert new_factory.get_base_tree(base).read_text("src/base.sh") == "echo base\n"


def test_apply_patch_does_not_blame_patch_for_missing_mirror(factory_and_base):
    factory, base = factory_and_base
    tree = factory.get_base_tree(base)
    os.rename(tree.git_directory / "HEAD", tree.git_directory / "moved")

    with pytest.raises(InfrastructureError):
        apply_patch(tree, b"--- a/src/base.sh\n+++ b/src/base.sh\n@@ -1 +1 @@\n-other\n+new\n")
