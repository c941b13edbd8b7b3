"""Turns a task into a running fork. Its root, environment, snapshot and build outputs are each prepared once."""

import copy
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from harness.git.attributes import convert_to_working_tree
from harness.git.changes import FileChanges
from harness.git.mirror import RepositoryMirror
from harness.git.trees import GitTree
from harness.protocol.repository import Repository, lookup_repository
from harness.protocol.sandbox import SandboxSettings
from harness.sandbox.backends import build_repository_host_root, open_sandbox
from harness.sandbox.base import (
    ENVIRONMENT_PATH,
    WORKSPACE_PATH,
    Fork,
    ForkSpec,
    Mount,
    RootFilesystem,
    Sandbox,
    SandboxError,
)
from harness.sandbox.overlay_layers import apply_changes_to_copy, write_layer
from harness.sandbox.services import collect_service_variables
from harness.trial import Trial
from harness.utils.cache import get_cache_directory, get_cache_generation, get_or_build_entry
from harness.utils.hashing import hash_values
from harness.workspace.environments import DependencyEnvironment, EnvironmentBuilder, PreparationError
from harness.workspace.git_directories import build_index_refresh_script
from harness.workspace.images.pins import get_or_pin_image_digest
from harness.workspace.images.root import build_image_root
from harness.workspace.images.sources import ImageSource
from harness.workspace.snapshots import FULL_COPY_MARKER_FILE, get_or_build_snapshot
from harness.workspace.toolchain_pins import PinnedToolchain, find_pinned_toolchain
from harness.workspace.workspace import Workspace

INDEX_REFRESH_TIMEOUT_SECONDS = 900


class WorkspaceSource(Protocol):
    """What determines a workspace's initial content. `Task` and `WorkspaceBase` implement it."""

    @property
    def repository(self) -> str:
        """The repository's name in the protocol."""

    @property
    def base_commit(self) -> str:
        """The commit that is checked out."""

    @property
    def environment_commit(self) -> str:
        """The commit at which `setup` runs."""


@dataclass(frozen=True)
class WorkspaceBase:
    """A `WorkspaceSource` that is not a task."""

    repository: str
    base_commit: str
    environment_commit: str


class PreparedForkSpec(NamedTuple):
    """The specification of a task's fork."""

    spec: ForkSpec
    prepared_layers: list[Path]
    """The workspace layers that come from `setup` and `build`, not from the snapshot."""


class WorkspaceFactory:
    """Opens workspaces of `repositories`, and memoizes what it prepares for them. Threads may share it.

    No fork sees `private_directories` or the cache, whatever is mounted. `get_image_digest` returns the pinned digest
    of a repository's image, or None to use the image's current digest. `find_toolchain` returns a repository's pinned
    toolchain, or None to use the tools on PATH.
    """

    def __init__(
        self,
        repositories: Mapping[str, Repository],
        sandbox_settings: SandboxSettings,
        private_directories: Sequence[Path] = (),
        get_image_digest: Callable[[str], str | None] = lambda repository: None,
        ray_address: str | None = None,
        find_toolchain: Callable[[str], PinnedToolchain | None] = lambda repository: None,
    ) -> None:
        self.repositories = repositories
        self.sandbox_settings = sandbox_settings
        self.private_directories = private_directories
        self.get_image_digest = get_image_digest
        self.ray_address = ray_address
        self._find_toolchain = find_toolchain
        self._open_forks: set[int] = set()
        self._results: dict[Hashable, Any] = {}
        self._result_locks: dict[Hashable, threading.Lock] = {}

    @classmethod
    def from_trial(cls, trial: Trial) -> WorkspaceFactory:
        """Return a factory for the trial's protocol. It pins each image in the trial's ledger at its first use."""
        return cls(
            trial.protocol.repositories,
            trial.protocol.sandbox,
            [trial.state_directory],
            partial(get_or_pin_image_digest, trial),
            trial.ray_address,
            partial(find_pinned_toolchain, trial),
        )

    @property
    def sandbox(self) -> Sandbox:
        """The sandbox back end, opened on first access."""
        return self._compute_once("sandbox", lambda: open_sandbox(self.sandbox_settings, self.ray_address))

    def get_repository(self, name: str) -> Repository:
        """Return the settings of the repository `name`, or raise `InvalidInputError`."""
        return lookup_repository(name, self.repositories)

    def require_working_sandbox(self, repositories: Iterable[str]) -> None:
        """Raise a `BakeoffError` if this machine cannot fork, or an image is missing. Call it before recording work."""
        for name in sorted(repositories):
            self.sandbox.require_available(self.get_root(name))

    def get_root(self, repository: str) -> RootFilesystem:
        """Return the root file system of the repository's forks, with every source repository in it masked."""
        return self._compute_once(("root", repository), lambda: self._build_masked_root(repository))

    def get_mirror(self, repository: str) -> RepositoryMirror:
        """Return the repository's mirror, cloning it if it is not cached."""
        source = self.get_repository(repository).source
        return self._compute_once(("mirror", source), lambda: RepositoryMirror(source))

    def get_base_tree(self, task: WorkspaceSource) -> GitTree:
        """Return the tree of the task's base commit."""
        return self.get_mirror(task.repository).get_tree(task.base_commit)

    def create_environment_builder(self, repository: str) -> EnvironmentBuilder:
        """Return a builder of the repository's environments."""
        return EnvironmentBuilder(
            self.get_repository(repository),
            self.get_mirror(repository),
            self.get_root(repository),
            self.sandbox,
            self.sandbox_settings,
        )

    def get_or_build_environment(self, task: WorkspaceSource) -> DependencyEnvironment | None:
        """Return the task's environment, or None if it has no `setup`. Raise `PreparationError` if `setup` fails."""
        if not self.get_repository(task.repository).setup:
            return None

        def build_environment() -> DependencyEnvironment:
            builder = self.create_environment_builder(task.repository)
            return builder.get_or_build_environment(task.environment_commit)

        return self._compute_once(("environment", task.repository, task.environment_commit), build_environment)

    def prepare_fork_spec(self, task: WorkspaceSource, with_build_outputs: bool) -> PreparedForkSpec:
        """Build the layers of the task's fork that are not cached. Raise `PreparationError` if a step fails."""
        base = WorkspaceBase(task.repository, task.base_commit, task.environment_commit)
        needs_build = with_build_outputs and bool(self.get_repository(task.repository).build)
        prepare_spec = self._prepare_built_spec if needs_build else self._prepare_unbuilt_spec
        return self._compute_once((base, needs_build), lambda: prepare_spec(base))

    @contextmanager
    def open_workspace(
        self,
        task: WorkspaceSource,
        *,
        mounts: Sequence[Mount | Path] = (),
        changes: FileChanges | None = None,
        with_build_outputs: bool = True,
        has_real_tree: bool = False,
    ) -> Iterator[Workspace]:
        """Yield a new fork of `task` with `changes` applied, and delete it on exit.

        A `Path` in `mounts` is mounted read-only at the same path. Grading sets `with_build_outputs` to false, because
        a stale output of the base commit could pass a test. Agents get `has_real_tree`, whose cost grows with the
        repository. `changes` have the content of blobs, which is converted as in a checkout.
        """
        self._get_verified_toolchain(task.repository)
        spec, prepared_layers = self.prepare_fork_spec(task, with_build_outputs)
        fork_mounts = [Mount(mount, str(mount)) if isinstance(mount, Path) else mount for mount in mounts]
        if fork_mounts:
            fork_mounts += self._create_mask_mounts(fork_mounts)
        base_tree = self.get_base_tree(task)

        with self._open_fork(replace(spec, mounts=fork_mounts, has_real_tree=has_real_tree)) as fork:
            open_unchanged_workspace = None
            if changes:
                write_changes = apply_changes_to_copy if fork.is_full_copy or has_real_tree else write_layer
                files = convert_to_working_tree(base_tree, changes)
                write_changes(fork.get_upper_directory(WORKSPACE_PATH), base_tree, files)
                open_unchanged_workspace = partial(self.open_workspace, task, with_build_outputs=with_build_outputs)

            if has_real_tree:
                _refresh_git_indexes(fork, base_tree)

            repository = self.get_repository(task.repository)
            yield Workspace(fork, repository, base_tree, prepared_layers, open_unchanged_workspace, has_real_tree)

    def count_open_workspaces(self) -> int:
        """Return how many workspaces of this factory are open now, in any thread."""
        return len(self._open_forks)

    @contextmanager
    def _open_fork(self, spec: ForkSpec) -> Iterator[Fork]:
        with self.sandbox.create_fork(spec) as fork:
            self._open_forks.add(id(fork))
            try:
                yield fork
            finally:
                self._open_forks.remove(id(fork))

    def _compute_once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the memoized result of `compute`.

        A `PreparationError` is memoized too: many tasks share an environment, and would each wait for it to fail.
        Results have paths in the cache, so all but the sandbox are computed again once damage is found there.
        """
        if key != "sandbox":
            key = (key, get_cache_generation())
        with self._result_locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                try:
                    self._results[key] = compute()
                except PreparationError as error:
                    self._results[key] = error

        result: T | PreparationError = self._results[key]
        if isinstance(result, PreparationError):
            raise copy.copy(result)  # threads must not share one exception's traceback
        return result

    def _get_verified_toolchain(self, repository: str) -> PinnedToolchain | None:
        """Return the repository's pinned toolchain, if any. Raise `InvalidInputError` if the host now differs."""
        toolchain = self._compute_once(("toolchain", repository), lambda: self._find_toolchain(repository))
        if toolchain:
            toolchain.require_unchanged()
        return toolchain

    def _build_masked_root(self, repository: str) -> RootFilesystem:
        """Mask the source repositories, which are often in a system directory such as /usr/src/app."""
        root = self._build_root(repository)
        source_paths = [Path(settings.source) for settings in self.repositories.values()]
        mask_mounts = self._create_mask_mounts(root.mounts, source_paths)
        return replace(root, mounts=(*root.mounts, *mask_mounts))

    def _build_root(self, repository: str) -> RootFilesystem:
        settings = self.get_repository(repository)
        toolchain = self._get_verified_toolchain(repository)
        if not settings.image:
            return build_repository_host_root(settings, toolchain.executables if toolchain else None)

        image = ImageSource(settings.image, self.sandbox_settings.backend)
        image_digest = self.get_image_digest(repository) or image.resolve_digest()
        return build_image_root(image, image_digest, self.get_mirror(repository), settings.toolchain)

    def _create_mask_mounts(self, mounts: Sequence[Mount], extra_directories: Sequence[Path] = ()) -> list[Mount]:
        """Return mounts of an empty directory over each private or extra directory that `mounts` would expose."""
        directories = (*self.private_directories, get_cache_directory(), *extra_directories)
        hidden_directories = [directory.resolve() for directory in directories if directory.is_dir()]

        mask_mounts = []
        for mount in mounts:
            for relative_path in _list_paths_to_mask(mount.source.resolve(), hidden_directories):
                empty_directory = get_or_build_entry("roots", "empty", lambda _: None)
                mask_mounts.append(Mount(empty_directory, str(mount.target / relative_path)))
        return mask_mounts

    def _prepare_unbuilt_spec(self, base: WorkspaceBase) -> PreparedForkSpec:
        repository = self.get_repository(base.repository)
        environment = self.get_or_build_environment(base)
        root = self.get_root(base.repository)
        snapshot_layers = get_or_build_snapshot(self.get_mirror(base.repository), base.base_commit)

        prepared_layers = []
        if environment and any(environment.workspace_layer.iterdir()):
            prepared_layers.append(environment.workspace_layer)
        layers = {WORKSPACE_PATH: [*prepared_layers, *snapshot_layers]}
        env = collect_service_variables(repository.services)
        if environment:
            layers[ENVIRONMENT_PATH] = [environment.env_layer]
            env["PATH"] = f"{ENVIRONMENT_PATH}/bin:{root.env['PATH']}"

        spec = ForkSpec(root, layers, self.sandbox_settings, env=env | repository.env)
        return PreparedForkSpec(spec, prepared_layers)

    def _prepare_built_spec(self, base: WorkspaceBase) -> PreparedForkSpec:
        """Add the outputs of `build` to the unbuilt specification, as one more layer at each mount point."""
        spec, prepared_layers = self.prepare_fork_spec(base, with_build_outputs=False)
        repository = self.get_repository(base.repository)
        key = hash_values(repository.build, repository.package, repr(spec.layers), dict(spec.env), spec.root.identity)
        entry_path = get_or_build_entry("builds", key, partial(self._run_build, base, spec))

        is_full_copy = (entry_path / FULL_COPY_MARKER_FILE).exists()
        layers = {}
        for mount_point, lower_layers in spec.layers.items():
            build_layer = entry_path / mount_point.strip("/")
            layers[mount_point] = [build_layer] if is_full_copy else [*lower_layers, build_layer]
        return PreparedForkSpec(replace(spec, layers=layers), [*prepared_layers, layers[WORKSPACE_PATH][-1]])

    def _run_build(self, base: WorkspaceBase, spec: ForkSpec, entry_path: Path) -> None:
        """Run `build` in a fork, and move the fork's upper directories into `entry_path`."""
        with self.open_workspace(base, with_build_outputs=False) as workspace:
            result = workspace.run_in_package(workspace.repository.build or "")
            if not result.ok:
                raise PreparationError("build", result.format_log(), result.stopped_by)

            workspace.freeze_layers(spec, entry_path)
            if workspace.fork.is_full_copy:
                (entry_path / FULL_COPY_MARKER_FILE).touch()


def _refresh_git_indexes(fork: Fork, base_tree: GitTree) -> None:
    script = build_index_refresh_script(base_tree)
    result = fork.run_command(script, env={}, cwd=WORKSPACE_PATH, timeout=INDEX_REFRESH_TIMEOUT_SECONDS)
    if result.stopped_by:
        raise SandboxError(
            f"Cannot refresh the fork's git index: {result.format_log()}",
            "Raise that limit under `sandbox`, then run the same command again.",
            code="index_refresh_failed",
        )


def _list_paths_to_mask(mount_source: Path, hidden_directories: Sequence[Path]) -> list[Path]:
    """Return the hidden directories in `mount_source`, relative to it, except those below another that it masks."""
    contained_directories = [directory for directory in hidden_directories if directory.is_relative_to(mount_source)]
    subdirectories = {directory for directory in contained_directories if directory != mount_source}
    return [
        directory.relative_to(mount_source)
        for directory in contained_directories
        if subdirectories.isdisjoint(directory.parents)
    ]
