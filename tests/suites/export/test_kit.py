"""The contents of an exported kit."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.runner.grading import PatchGrader
from harness.storage.tasks import read_tasks
from harness.trial import Trial
from suites.egress.audit import audit_paths
from tests.suites.export.kits import create_split_trial, export_kit
from tests.support.cli import run_bakeoff_json
from tests.support.repos import GitRepo, create_sample_repo


def read_kit_contents(kit_directory: Path) -> bytes:
    """Return the concatenation of the kit's files and of its decompressed git objects."""
    contents = [path.read_bytes() for path in kit_directory.rglob("*") if path.is_file()]
    for git_directory in kit_directory.glob("history/*"):
        contents.append(
            subprocess.check_output(["git", "-C", git_directory, "cat-file", "--batch-all-objects", "--batch"])
        )
    return b"".join(contents)


def create_repo_with_lfs_file(directory: Path, contents: bytes) -> GitRepo:
    """Create a sample repository whose data.bin is a Git LFS pointer to `contents`."""
    checksum = hashlib.sha256(contents).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{checksum}\nsize {len(contents)}\n"
    repo = create_sample_repo(directory, files={".gitattributes": "*.bin filter=lfs\n", "data.bin": pointer})
    object_path = directory / ".git/lfs/objects" / checksum[:2] / checksum[2:4] / checksum
    object_path.parent.mkdir(parents=True)
    object_path.write_bytes(contents)
    return repo


@pytest.fixture
def kit_directory(builder, tasks, tmp_path) -> Path:
    """A kit that `suite export` wrote for the recipient `vendor`, and that was then moved."""
    output_directory = tmp_path / "new/kit"
    result = builder.run_command_json("suite", "export", "--to", "vendor", "--out", output_directory, in_process=True)
    assert result["tasks"] == [task.id for task in tasks[:2]]
    return output_directory.rename(tmp_path / "moved")


def test_kit_holds_dev_tasks_and_no_private_value(kit_directory, trial, tasks, tmp_path):
    contents = read_kit_contents(kit_directory)
    private_values = ["our-private-prompt", "ours", "rival", "borrowed", "140000", str(tmp_path.parent), "feature 3"]
    private_values += [task.id for task in tasks[2:]]
    assert [value for value in private_values if value.encode() in contents] == []
    assert "answer of feature 2" in (kit_directory / "tasks" / tasks[1].id / "oracle/tests/test_2.sh").read_text()

    audit_result = audit_paths(trial, [kit_directory])
    assert audit_result.leaks == []
    assert audit_result.read_errors == {}
    assert audit_result.canaries[0]["recipient"] == "vendor"


@pytest.mark.slow
def test_kit_runs_after_move_with_empty_cache(kit_directory, tmp_path):
    env = {"BAKEOFF_CACHE": str(tmp_path / "empty-cache")}
    result = run_bakeoff_json(kit_directory, "run", "--agent", "theirs", env=env)
    assert [attempt["outcome"] for attempt in result["attempts"]] == ["resolved", "resolved"]


@pytest.mark.slow
def test_kit_of_default_split_holds_only_60_oldest_tasks(tmp_path):
    task_count = 187
    repo = create_sample_repo(tmp_path / "repo")
    repo.import_features(task_count)
    trial = create_split_trial(tmp_path, repo, dev_count=None)
    assert len(read_tasks(trial.ledger)) == task_count

    kit_directory = export_kit(trial)

    assert len(read_tasks(Trial(kit_directory).ledger)) == 60
    contents = read_kit_contents(kit_directory)
    feature_numbers = range(1, task_count + 1)
    exported_numbers = [number for number in feature_numbers if f"answer of feature {number} is".encode() in contents]
    assert exported_numbers == list(range(1, 61))


@pytest.mark.slow
def test_kit_holds_tags_submodules_lfs_files_and_environments(tmp_path, monkeypatch):
    library = GitRepo(tmp_path / "library")
    library.commit("Start", {"code.txt": "library"})
    repo = create_repo_with_lfs_file(tmp_path / "repo", b"large content")
    repo.run_git("submodule", "add", library.directory, "library")
    repo.commit("Use the library", {})
    repo.run_git("tag", "-a", "v1", "-m", "One")
    repo.add_feature(1)
    repo.run_git("tag", "-a", "v2", "-m", "Two")
    monkeypatch.setenv("PRIVATE_INDEX", "reachable")
    settings = {"setup": '[ "$PRIVATE_INDEX" ] && echo built > /env/dependency', "setup_env": ["PRIVATE_INDEX"]}
    kit_directory = export_kit(create_split_trial(tmp_path, repo, settings), with_environments=True)

    shutil.rmtree(repo.directory)
    shutil.rmtree(library.directory)
    monkeypatch.delenv("PRIVATE_INDEX")
    monkeypatch.setenv("BAKEOFF_CACHE", str(tmp_path / "empty-cache"))
    kit = Trial(kit_directory)
    [task] = read_tasks(kit.ledger).values()
    grader = PatchGrader(kit)
    with grader.workspace_factory.open_workspace(task) as workspace:
        result = workspace.run("git tag; cat /env/dependency data.bin library/code.txt", timeout=60)

    assert result.stdout == b"v1\nbuilt\nlarge contentlibrary"
    assert grader.grade_patch(task, kit.blobs.get(task.solution)).outcome == "resolved"


@pytest.mark.slow
def test_kit_names_local_image_by_digest_and_not_by_host_path(tmp_path):
    image_directory = tmp_path / "rootfs"
    image_directory.mkdir()
    (image_directory / "file").touch()
    repo = create_sample_repo(tmp_path / "repo", older_count=1)

    kit_directory = export_kit(create_split_trial(tmp_path, repo, {"image": str(image_directory)}))

    assert Trial(kit_directory).protocol.get_repository("sample").image == str(kit_directory / "images/rootfs")
    assert "rootfs (sha256:" in (kit_directory / "README.md").read_text()
    assert str(tmp_path).encode() not in read_kit_contents(kit_directory)
