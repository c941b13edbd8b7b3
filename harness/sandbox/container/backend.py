"""The container backend: capability probing, fork creation, and cleanup after dead drivers."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.protocol.sandbox import SandboxSettings
from harness.sandbox.base import WORKSPACE_PATH, CommandActivity, ForkSpec, RootFilesystem, SandboxError
from harness.sandbox.cache_guard import guard_cache_files
from harness.sandbox.container.fork import ContainerFork
from harness.sandbox.container.runtime import ContainerRuntime
from harness.sandbox.overlay_layers import is_opaque_directory, write_whiteouts
from harness.storage.reasons import Termination
from harness.utils.cache import SCRATCH_DIRECTORY_NAME, create_scratch_directory, get_cache_directory

logger = logging.getLogger(__name__)

CONTAINER_PROBE_SCRIPT = "rmdir replaced && mkdir replaced && : > created && echo written && sleep 30"
PROBE_TIMEOUT_SECONDS = 20
REMOUNT_TIMEOUT_SECONDS = 60


class ContainerSandbox:
    """A `Sandbox` on the engine `engine_name`. The constructor removes the containers that dead drivers left."""

    def __init__(self, engine_name: str) -> None:
        self.runtime = ContainerRuntime(engine_name)
        self._supports_overlays: bool | None = None
        self._probe_lock = threading.Lock()
        self._remove_orphaned_containers()

    def require_available(self, root: RootFilesystem) -> None:
        """Raise `SandboxError` if no fork can start on `root`."""
        self.detect_overlay_support(root)

    def detect_overlay_support(self, root: RootFilesystem) -> bool:
        """Return whether forks can be overlays. Raises `SandboxError` if they cannot be full copies either.

        The first successful call runs probe containers, and clears the overlay work directories of dead drivers.
        """
        with self._probe_lock:
            if self._supports_overlays is not None:
                return self._supports_overlays

            supports_overlays = self._probe_fork(root, is_full_copy=False)
            if not supports_overlays and not self._probe_fork(root, is_full_copy=True):
                raise SandboxError(
                    f"bakeoff cannot access the files and processes of {self.runtime.engine.name}'s containers.",
                    "Run bakeoff on the engine's own Linux machine. With rootless Docker, use bubblewrap.",
                    code="containers_not_observable",
                )
            self._supports_overlays = supports_overlays
            if supports_overlays:
                self._clear_orphaned_work_directories(root)
            return supports_overlays

    @contextmanager
    def create_fork(self, spec: ForkSpec) -> Iterator[ContainerFork]:
        """Yield a new fork, and delete it on exit."""
        is_full_copy = not self.detect_overlay_support(spec.root)
        with create_scratch_directory() as directory, ExitStack() as stack:
            stack.enter_context(guard_cache_files(spec, directory))
            logger.debug("Creating a container fork in %s with is_full_copy=%s", directory, is_full_copy)
            fork = ContainerFork(self.runtime, spec, directory, is_full_copy)
            if fork.spec.layers != spec.layers:  # it uses chowned copies
                stack.enter_context(guard_cache_files(fork.spec, directory))
            try:
                yield fork
            finally:
                for mount_point in spec.layers:
                    self._clear_work_directory(fork.get_overlay_work_directory(mount_point), spec.root)

    def _probe_fork(self, root: RootFilesystem, is_full_copy: bool) -> bool:
        """Return whether a test fork has every feature that forks need. A full copy that fails to start raises."""
        with create_scratch_directory() as layers_directory, create_scratch_directory() as fork_directory:
            bottom_layer = layers_directory / "bottom"
            top_layer = layers_directory / "top"
            (bottom_layer / "replaced").mkdir(parents=True)
            top_layer.mkdir()
            spec = ForkSpec(root, {WORKSPACE_PATH: [bottom_layer, top_layer]}, SandboxSettings())

            try:
                if not is_full_copy:
                    write_whiteouts(top_layer, ["deleted"])
                fork = ContainerFork(self.runtime, spec, fork_directory, is_full_copy)
                result = fork.run_command(
                    CONTAINER_PROBE_SCRIPT,
                    env={},
                    cwd=WORKSPACE_PATH,
                    timeout=PROBE_TIMEOUT_SECONDS,
                    supervisor=_ProbeSupervisor(fork),
                )
            except (SandboxError, OSError) as error:
                if is_full_copy:
                    raise
                logger.debug("The engine cannot mount overlays: %s", error)
                return False
            self._clear_work_directory(fork.get_overlay_work_directory(WORKSPACE_PATH), root)

            upper_directory = fork.get_upper_directory(WORKSPACE_PATH)
            processes_are_visible = result.stopped_by == Termination.CANCELLED
            writes_are_visible = (upper_directory / "created").exists()
            replacement_is_recorded = is_full_copy or is_opaque_directory(upper_directory / "replaced")
            return processes_are_visible and writes_are_visible and replacement_is_recorded

    def _remove_orphaned_containers(self) -> None:
        """Remove the containers of dead drivers. A container's name is its driver's id, a hyphen and a suffix."""
        engine = self.runtime.engine
        # Creating a scratch directory deletes those of dead drivers, which `_is_driver_alive` relies on.
        with create_scratch_directory():
            label_filter = f"label={self.runtime.container_label}"
            names = engine.run_checked_command("ps", "--all", "--filter", label_filter, "--format", "{{.Names}}")
            orphaned_names = [name for name in names.split() if not _is_driver_alive(name.rpartition("-")[0])]
            if orphaned_names:
                engine.remove_containers(*orphaned_names)

    def _clear_orphaned_work_directories(self, root: RootFilesystem) -> None:
        for work_directory in (get_cache_directory() / SCRATCH_DIRECTORY_NAME).glob("*/*/work-*"):
            driver_id = work_directory.parents[1].name
            if not _is_driver_alive(driver_id):
                self._clear_work_directory(work_directory, root)

    def _clear_work_directory(self, work_directory: Path, root: RootFilesystem) -> None:
        """Make an overlay's work directory deletable by this user.

        Deleting a file in a fork leaves a file there that the engine owns. Only mounting the overlay again removes it.
        """
        if self.runtime.needs_chown or self.runtime.is_rootless:
            return
        kernel_directory = work_directory / "work"
        with suppress(OSError):
            kernel_directory.rmdir()
        if not kernel_directory.exists():
            return

        with (
            create_scratch_directory() as empty_layer,
            create_scratch_directory() as fork_directory,
            suppress(SandboxError, OSError),
        ):
            spec = ForkSpec(root, {WORKSPACE_PATH: [empty_layer]}, SandboxSettings())
            fork = ContainerFork(self.runtime, spec, fork_directory, is_full_copy=False)
            work_directory.replace(fork.get_overlay_work_directory(WORKSPACE_PATH))
            fork.run_command("true", env={}, cwd="/", timeout=REMOUNT_TIMEOUT_SECONDS)


@dataclass
class _ProbeSupervisor:
    """Cancels the probe once it has printed and its processes are visible from the host.

    Enforcing limits requires that visibility, which a remote engine does not provide.
    """

    fork: ContainerFork

    def get_excluded_seconds(self) -> float:
        return 0

    def get_stop_reason(self, activity: CommandActivity) -> Termination | None:
        if self.fork.is_procfs_visible and activity.output_bytes:
            return Termination.CANCELLED
        return None


def _is_driver_alive(driver_id: str) -> bool:
    """Return whether the scratch directory named `driver_id` still has its lock file."""
    return (get_cache_directory() / SCRATCH_DIRECTORY_NAME / driver_id / "lock").exists()
