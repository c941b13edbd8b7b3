"""Everyday git and file operations give the same output in an agent's fork and in a real clone."""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness.git.changes import apply_patch, format_patch
from harness.protocol.repository import Repository
from harness.protocol.sandbox import SandboxSettings
from harness.workspace.factory import WorkspaceBase, WorkspaceFactory
from tests.support.engines import (
    PROJECT_ROOT,
    isolate_container_engine,
    wrap_as_unprivileged_user,
)
from tests.support.repos import GitRepo

pytestmark = pytest.mark.slow

ATTRIBUTES = """
*.bat text eol=crlf
*.id ident
*.utf16 text working-tree-encoding=UTF-16LE-BOM eol=lf
*.md text=auto
"""
LFS_CONTENT = b"large content\n"
PATCH = r"--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-{1}\n+patched\n"
RENAME = "perl -e 'rename shift, shift or die $!'"
LIST_FILES = r"find . -name .git -prune -o -type f -exec cksum {} + -o -printf '%y %p %l\n' | sort"
OPERATIONS = {
    # These come first, because `git status` refreshes a stale index.
    "diff_index": "git diff-index --name-status HEAD; git diff-files --name-status; git -C library diff-files",
    "apply_index": f"printf -- '{PATCH.format('src/old.txt', 'old')}' | git apply --index",
    "apply_index_in_top_layer": f"printf -- '{PATCH.format('src/new.txt', 'new')}' | git apply --index",
    "list_files": LIST_FILES,
    "history": "git log --format='%H %s'; git describe --tags --dirty; git branch --show-current",
    "move_directory": "git mv docs manual",
    "rename_directory": f"{RENAME} src/nested src/renamed",
    "rename_build_output": f"{RENAME} out/objects out/stale && ls out",
    "replace_directory_with_file": "rm -r data && echo file > data",
    "replace_file_with_directory": "rm plain.txt && mkdir plain.txt && echo inner > plain.txt/inner",
    "overwrite_with_equal_size": "mv first.txt second.txt",
    # git compares ctimes in whole seconds.
    "edit_and_restore_mtime": "sleep 1.1; cp -p third.txt .git/old; echo 3 > third.txt; touch -r .git/old third.txt",
    "write_through_hard_link": "ln linked.txt alias.txt && echo more >> alias.txt && cat linked.txt",
    "change_mode_and_symlink": "chmod +x run.sh && ln -s run.sh link && stat -c '%a %n' run.sh",
    "touch_converted_files": "touch same.bat same.id same.utf16 legacy.md",
    "edit_converted_files": r"printf 'two\r\n' | tee -a edit.bat edit.id new.md; printf 'x\0\n\0' >> edit.utf16",
    "edit_submodule": "echo edited >> library/code.txt; echo new > library/inner/new.txt",
    "inspect_submodule": "git submodule status --recursive | cut -d' ' -f1-3; git -C library diff; git diff library",
    "stash": "echo stashed >> kept.txt && git stash -q -- kept.txt && cat kept.txt && git stash pop -q",
    "install_hook": "echo 'echo hook' > .git/hooks/pre-commit && chmod +x .git/hooks/pre-commit",
    "commit": "git checkout -qb work && git add -A && git commit -qm Work && git show --raw --format=%T",
    "list_files_again": LIST_FILES,
}
SEPARATOR = "=== "
SCRIPT = "exec 2>&1\n" + "".join(
    f"echo '{SEPARATOR}{name}'; ({command}); echo exit $?; {'' if index < 2 else 'git status --porcelain=v2'}\n"
    for index, (name, command) in enumerate(OPERATIONS.items())
)
BUILD_COMMAND = "mkdir -p out/objects && echo built > out/objects/main"


def create_repository(directory):
    """Create a repository whose snapshot has three layers, with attributes and submodules that change between them."""
    inner = GitRepo(directory / "inner")
    inner.commit("Start", {"inner.txt": "inner\n"})
    library = GitRepo(directory / "library")
    library.run_git("submodule", "add", "-q", inner.directory, "inner")
    library.commit("Start", {"code.txt": "code\n", "unconverted.bat": "one\n"})

    repo = GitRepo(directory / "repo")
    for path in ("library", "removed", "vendored"):
        repo.run_git("submodule", "add", "-q", library.directory if path == "library" else inner.directory, path)
    paths = ["docs/a/b.txt", "src/nested/c.txt", "data/d.txt", "plain.txt", "linked.txt", "kept.txt", "run.sh"]
    files = {path: f"{path}\n" for path in paths}
    files |= {"src/old.txt": "old\n", "first.txt": "1\n", "second.txt": "2\n", "third.txt": "0\n"}
    files |= {"legacy.md": "one\r\n", ".gitignore": "out\n"}
    files |= {f"{name}.{suffix}": "$Id$\n" for name in ("same", "edit") for suffix in ("bat", "id")}
    repo.commit("Start", files)
    for number in range(7):
        repo.commit(f"Wait {number}", {})

    repo.run_git("rm", "-qf", "removed", "vendored")
    utf16_files = dict.fromkeys(("same.utf16", "edit.utf16"), "\ufeffone\n".encode("utf-16-le"))
    repo.commit("Add attributes", {".gitattributes": ATTRIBUTES, "vendored/inner.txt": "inner\n", **utf16_files})
    library.commit("Extend", {"more.txt": "more\n"})
    repo.run_git("submodule", "update", "-q", "--init", "--recursive", "--remote")
    repo.commit("Update the library", {"src/new.txt": "new\n"})
    repo.run_git("tag", "v1")
    return repo


def open_factory(repo, backend="bubblewrap", **settings):
    """Return a factory for `repo`, and the base of a workspace at its HEAD."""
    repository = Repository(source=str(repo.directory), test="true {junit}", **settings)
    ray_address = os.environ["BAKEOFF_TEST_RAY"] if backend == "ray" else None
    sandbox_settings = SandboxSettings() if ray_address else SandboxSettings(backend=backend)
    head = repo.run_git("rev-parse", "HEAD")
    factory = WorkspaceFactory({"sample": repository}, sandbox_settings, ray_address=ray_address)
    return factory, WorkspaceBase("sample", head, head)


def split_output(output):
    return dict(section.split("\n", 1) for section in output.decode().split(SEPARATOR)[1:])


def list_backends():
    if os.environ.get("BAKEOFF_TEST_RAY"):
        return ["ray"]
    return ["bubblewrap", "podman", *(["docker"] if os.environ.get("BAKEOFF_TEST_DOCKER") else [])]


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return create_repository(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def clone(repo, tmp_path_factory):
    """A real clone in which the operations have run, and their output by name."""
    clone = GitRepo(tmp_path_factory.mktemp("clone") / "clone")
    directory = clone.directory = clone.directory.with_name("checkout")
    repo.run_git("clone", "-q", "--recurse-submodules", repo.directory, directory)
    clone.run_git("config", "user.name", "agent")
    clone.run_git("config", "user.email", "agent@localhost")
    env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    script = f"{BUILD_COMMAND}\n{SCRIPT}"
    process = subprocess.run(["sh", "-c", script], cwd=directory, env=env, capture_output=True, check=True)
    return clone, split_output(process.stdout)


@pytest.mark.parametrize("backend", list_backends())
def test_operations_and_captured_diff_match_clone(repo, clone, backend):
    clone_repo, expected_outputs = clone
    with isolate_container_engine(backend):
        factory, base = open_factory(repo, backend, build=BUILD_COMMAND)
        with factory.open_workspace(base, has_real_tree=True) as workspace:
            untouched_changes = workspace.read_changes()
            outputs = split_output(workspace.run(SCRIPT, timeout=120).stdout)
            changes = workspace.read_changes()
        with factory.open_workspace(base, changes=changes) as workspace:
            graded_files = workspace.run(LIST_FILES, timeout=60).stdout.decode()

    assert not untouched_changes
    for name in OPERATIONS:
        assert "exit 0" in expected_outputs[name], name
        assert outputs[name] == expected_outputs[name], name

    submodule_paths = {"library/code.txt", "library/inner/new.txt"}
    committed_paths = clone_repo.run_git("diff", "--no-renames", "--name-only", "HEAD~", "HEAD").split()
    assert changes.keys() == {*committed_paths, *submodule_paths}
    for path, file in changes.items():
        if file and path not in submodule_paths:
            assert factory.get_mirror("sample").compute_blob_id(file.data) == clone_repo.run_git(
                "rev-parse", f":{path}"
            )
    assert apply_patch(workspace.base_tree, format_patch(workspace.base_tree, changes)) == changes

    # A checkout differs from the agent's files where git normalizes them, and has no ignored files.
    differences = set(graded_files.splitlines()) - set(expected_outputs["list_files_again"].splitlines())
    assert {line.split("./")[1].strip() for line in differences if "./out" not in line} == {"new.md", "edit.id"}


def test_overlay_has_current_index_and_converted_files(repo, clone):
    _, expected_outputs = clone
    factory, base = open_factory(repo, build=BUILD_COMMAND)

    with factory.open_workspace(base) as workspace:
        outputs = split_output(workspace.run(SCRIPT.partition(f"echo '{SEPARATOR}history")[0], timeout=60).stdout)
        workspace.run(OPERATIONS["touch_converted_files"], timeout=60)
        changes = workspace.read_changes()

    assert outputs == {name: expected_outputs[name] for name in list(OPERATIONS)[:4]}
    assert changes.keys() == {"src/old.txt", "src/new.txt"}


def test_fork_has_no_later_commit_of_downgraded_submodule(tmp_path):
    library = GitRepo(tmp_path / "library")
    first_commit = library.commit("Start", {"code.txt": "old\n"})
    later_commit = library.commit("Fix", {"code.txt": "fixed\n"})
    repo = GitRepo(tmp_path / "repo")
    repo.run_git("submodule", "add", "-q", library.directory, "library")
    repo.commit("Start", {})
    repo.run_git("-C", "library", "checkout", "-q", first_commit)
    repo.commit("Downgrade", {})
    factory, base = open_factory(repo)

    with factory.open_workspace(base, has_real_tree=True) as workspace:
        objects = workspace.run("git -C library cat-file --batch-all-objects --batch", timeout=60).stdout

    assert first_commit.encode() in objects
    assert later_commit.encode() not in objects
    assert b"fixed" not in objects


def test_lfs_rule_in_nested_attributes_file_is_resolved(tmp_path):
    checksum = hashlib.sha256(LFS_CONTENT).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{checksum}\nsize {len(LFS_CONTENT)}\n"
    repo = GitRepo(tmp_path / "repo")
    repo.commit("Start", {"a/b/.gitattributes": "*.bin filter=lfs -text\n", "a/b/data.bin": pointer})
    object_path = repo.directory / ".git/lfs/objects" / checksum[:2] / checksum[2:4] / checksum
    object_path.parent.mkdir(parents=True)
    object_path.write_bytes(LFS_CONTENT)
    factory, base = open_factory(repo)

    with factory.open_workspace(base, has_real_tree=True) as workspace:
        result = workspace.run("cat a/b/data.bin; git status --short", timeout=60)

    assert result.stdout == LFS_CONTENT


def test_unavailable_submodule_is_empty_directory(tmp_path):
    repo = GitRepo(tmp_path / "repo")
    repo.commit("Start", {".gitmodules": '[submodule "absent"]\npath = absent\nurl = ./missing\n'})
    repo.run_git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},absent")
    repo.run_git("commit", "-qm", "Add the submodule")
    repo.run_git("commit", "-qm", "Wait", "--allow-empty")
    factory, base = open_factory(repo)

    with factory.open_workspace(base, has_real_tree=True) as workspace:
        result = workspace.run("ls -A absent && git status --short", timeout=60)

    assert result.format_log() == "(exit code 0)"


@pytest.mark.skipif(os.getuid() != 0, reason="The entire suite is already running as an unprivileged user.")
@pytest.mark.exhaustive
def test_conformance_passes_as_unprivileged_user():
    command = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", __file__, "-k", "not podman"]
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        argv = wrap_as_unprivileged_user(command, Path(home))
        process = subprocess.run(argv, cwd=PROJECT_ROOT, capture_output=True, text=True)

    assert process.returncode == 0, process.stdout + process.stderr
