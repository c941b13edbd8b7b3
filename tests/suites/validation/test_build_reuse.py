"""Reuse of a build during validation."""

from contextlib import ExitStack

import pytest

from harness.git.trees import REGULAR_FILE_MODE, GitFile
from harness.workspace.factory import WorkspaceBase, WorkspaceFactory
from suites.validation import build_reuse
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("output_path", "expected_build_count"), [("output", 2), ("/tmp/output", 4)])
def test_build_is_reused_only_if_its_outputs_are_in_the_layers(
    tmp_path, monkeypatch, output_path, expected_build_count
):
    monkeypatch.setattr(build_reuse, "MIN_REUSED_BUILD_SECONDS", 0)
    repo = create_sample_repo(tmp_path / "repo", files={"input": "base\n"})
    (tmp_path / "tools").mkdir()  # Its mount point is usually under /tmp too.
    build_command = f"cat input /proc/sys/kernel/random/uuid > {output_path}"
    settings = {"build": build_command, "toolchain": [str(tmp_path / "tools")]}
    factory = WorkspaceFactory.from_trial(TrialBuilder.from_repo(tmp_path / "trial", repo, settings).open_trial())
    commit = repo.run_git("rev-parse", "HEAD")
    changes = {"input": GitFile(REGULAR_FILE_MODE, b"changed\n")}

    outputs = []
    with ExitStack() as stack:
        base = WorkspaceBase("sample", commit, commit)
        runner = build_reuse.BuildReusingTestRunner(factory, base, {}, build_stack=stack)
        for side in ({}, changes, {}, changes):
            with runner.fork(side) as fork:
                result = fork.workspace.run_in_package(f"cat {output_path}; echo polluted > {output_path}")
                outputs.append(result.stdout.split())

    assert [output[0] for output in outputs] == [b"base", b"changed", b"base", b"changed"]
    assert len({output[1] for output in outputs}) == expected_build_count
