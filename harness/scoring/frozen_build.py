"""One side of a comparison: a tree that is built once, frozen, and forked for each run of the score command.

No side can access another side's files, and none can carry a result from one round to the next.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness.git.changes import FileChanges, create_directories
from harness.git.trees import list_parent_directories
from harness.sandbox.base import WORKSPACE_PATH, CommandResult, ForkSpec, Mount
from harness.sandbox.local_backend import open_local_sandbox
from harness.utils.cache import create_scratch_directory
from harness.utils.filesystem import remove_tree, restore_owner_permissions
from harness.workspace.factory import WorkspaceFactory, WorkspaceSource
from harness.workspace.workspace import Workspace

BYTECODE_DIRECTORY_NAME = "__pycache__"


@dataclass(frozen=True)
class FrozenBuild:
    """A built tree, from which forks are created."""

    workspace_factory: WorkspaceFactory
    fork_spec: ForkSpec
    workspace_template: Workspace
    build_result: CommandResult | None
    """None if the repository has no build command."""
    modified_base_files: FileChanges
    """The files of the base commit whose content differs after the changes and the build."""
    is_local: bool = False
    """Whether forks are created on this machine even if the factory uses a cluster."""

    @contextmanager
    def open_workspace(self, mounts: Sequence[Mount] = ()) -> Iterator[Workspace]:
        """Yield a new fork with `mounts`, and delete it on exit."""
        factory = self.workspace_factory
        bypasses_cluster = self.is_local and factory.ray_address
        sandbox = open_local_sandbox(factory.sandbox_settings) if bypasses_cluster else factory.sandbox
        with sandbox.create_fork(replace(self.fork_spec, mounts=mounts)) as fork:
            yield replace(self.workspace_template, fork=fork)

    def run_command(
        self, command: str, mounts: Sequence[Mount] = (), *, env: Mapping[str, str] | None = None, warm_up: bool = False
    ) -> CommandResult:
        """Run `command` in a new fork. With `warm_up`, add the Python bytecode that it writes to the frozen tree."""
        with self.open_workspace(mounts) as workspace:
            result = workspace.run_in_package(command, env)
            if warm_up:
                upper_directory = workspace.fork.get_upper_directory(WORKSPACE_PATH)
                _move_bytecode(upper_directory, self.fork_spec.layers[WORKSPACE_PATH][-1])
            return result

    def list_differing_base_files(self, other: FrozenBuild) -> list[str]:
        """Return the sorted paths of the base commit whose content differs between this build and `other`."""
        unmodified = object()  # None stands for a deleted file.
        return [
            path
            for path in sorted(self.modified_base_files | other.modified_base_files)
            if self.modified_base_files.get(path, unmodified) != other.modified_base_files.get(path, unmodified)
        ]


@contextmanager
def build_and_freeze_tree(
    workspace_factory: WorkspaceFactory,
    source: WorkspaceSource,
    changes: FileChanges,
    timeout: float,
) -> Iterator[FrozenBuild]:
    """Apply `changes` to `source`, run its build command, and yield the frozen tree, which is deleted on exit.

    `timeout` applies to the commands in its forks, and not to the build.
    """
    fork_spec, _ = workspace_factory.prepare_fork_spec(source, with_build_outputs=False)
    with create_scratch_directory() as layer_directory:
        with workspace_factory.open_workspace(source, changes=changes, with_build_outputs=False) as workspace:
            repository = workspace.repository
            build_result = workspace.run_in_package(repository.build) if repository.build else None
            built_changes = workspace.read_changes() if build_result else changes
            frozen_spec = workspace.freeze_layers(fork_spec, layer_directory)

        yield FrozenBuild(
            workspace_factory=workspace_factory,
            fork_spec=frozen_spec,
            workspace_template=replace(workspace, repository=repository.model_copy(update={"test_timeout": timeout})),
            build_result=build_result,
            modified_base_files={
                path: file for path, file in built_changes.items() if workspace.base_tree.has_file(path)
            },
        )


def _move_bytecode(upper_directory: Path, layer: Path) -> None:
    """Move the bytecode caches of a warm-up into `layer`. Otherwise every round would time Python's compiler."""
    restore_owner_permissions(upper_directory)
    for directory, subdirectory_names, _ in os.walk(upper_directory):
        bytecode_directory = Path(directory, BYTECODE_DIRECTORY_NAME)
        if BYTECODE_DIRECTORY_NAME not in subdirectory_names or os.path.islink(bytecode_directory):
            continue
        subdirectory_names.remove(BYTECODE_DIRECTORY_NAME)
        relative_path = str(bytecode_directory.relative_to(upper_directory))
        create_directories(layer, [*list_parent_directories(relative_path), relative_path])
        remove_tree(layer / relative_path)
        bytecode_directory.rename(layer / relative_path)
