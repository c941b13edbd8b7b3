"""A running fork of one task: its commands, its services and its changes."""

import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from harness.git.changes import FileChanges
from harness.git.trees import GitTree
from harness.protocol.repository import Repository
from harness.sandbox.base import WORKSPACE_PATH, CommandResult, CommandSupervisor, Fork, ForkSpec
from harness.sandbox.services import build_service_startup_script, prepend_service_startup, strip_services_ready_marker
from harness.utils.cache import create_scratch_directory
from harness.utils.filesystem import restore_owner_permissions
from harness.workspace.capture import CaptureResult, capture_layer_changes
from harness.workspace.environments import PreparationError

logger = logging.getLogger(__name__)

MAX_SERVICE_START_COUNT = 2


@dataclass(frozen=True)
class Workspace:
    """A fork of one task. `WorkspaceFactory.open_workspace` creates it."""

    fork: Fork
    repository: Repository
    base_tree: GitTree
    prepared_layers: Sequence[Path]
    """The layers that come from `setup` and `build`. Their files are not captured as changes."""
    open_unchanged_workspace: Callable[[], AbstractContextManager[Workspace]] | None = None
    """If this workspace started with changes, opens another fork of the same task without them."""
    has_real_tree: bool = False

    @property
    def exchange_directory(self) -> Path:
        """The host directory through which files are passed to and from the fork."""
        return self.fork.exchange_directory

    def run(
        self,
        command_line: str,
        *,
        timeout: float,
        env: Mapping[str, str] | None = None,
        cwd: str = WORKSPACE_PATH,
        supervisor: CommandSupervisor | None = None,
    ) -> CommandResult:
        """Start the repository's services, if it has any, and run a shell line.

        Raise `PreparationError` if the services do not start. If they fail only because of this workspace's initial
        changes, return their failure as the result instead.
        """
        services = self.repository.services
        run_command = partial(self.fork.run_command, env=env or {}, cwd=cwd, timeout=timeout, supervisor=supervisor)
        if not services:
            return run_command(command_line)

        for start_number in range(1, MAX_SERVICE_START_COUNT + 1):
            combined_result = run_command(prepend_service_startup(services, command_line))
            command_result = strip_services_ready_marker(combined_result)
            if command_result:
                return command_result
            logger.debug("Services did not become ready (start %d of %d)", start_number, MAX_SERVICE_START_COUNT)

        if self.open_unchanged_workspace is None:
            raise PreparationError("services", combined_result.format_log(), combined_result.stopped_by)
        with self.open_unchanged_workspace() as unchanged_workspace:
            unchanged_workspace.run("true", timeout=timeout)  # raises unless the changes are what broke the services
        return combined_result

    def attach(self, command: Sequence[str], *, env: Mapping[str, str]) -> int:
        """Start the repository's services, run `command` on the caller's terminal, and return its exit code."""
        services = self.repository.services
        if services:
            command = ["/bin/sh", "-c", f'{build_service_startup_script(services)} && exec "$@"', "sh", *command]
        return self.fork.run_interactive_command(command, env=env)

    def run_in_package(
        self, command_line: str, env: Mapping[str, str] | None = None, timeout: float = math.inf
    ) -> CommandResult:
        """Run one of the repository's commands in its `package` directory, within `timeout` and its `test_timeout`.

        If a diff removed that directory, the command fails; that is not an infrastructure error.
        """
        package_env = {"BAKEOFF_PACKAGE": os.path.join(WORKSPACE_PATH, self.repository.package), **(env or {})}
        package_command_line = f'cd "$BAKEOFF_PACKAGE" || exit; {command_line}'
        return self.run(package_command_line, env=package_env, timeout=min(timeout, self.repository.test_timeout))

    def freeze_layers(self, fork_spec: ForkSpec, layer_directory: Path) -> ForkSpec:
        """Move the fork's writes into `layer_directory`, and return its `fork_spec` with them as the top layers.

        The fork must not be used afterwards.
        """
        layers = {}
        for mount_point, lower_layers in fork_spec.layers.items():
            upper_directory = self.fork.get_upper_directory(mount_point)
            restore_owner_permissions(upper_directory)
            top_layer = upper_directory.rename(layer_directory / mount_point.strip("/"))
            layers[mount_point] = [top_layer] if self.fork.is_full_copy else [*lower_layers, top_layer]
        return replace(fork_spec, layers=layers)

    def capture_changes(self) -> CaptureResult:
        """Compare the working tree with the base commit, regardless of the state of the fork's git directory."""
        if self.has_real_tree:
            with create_scratch_directory() as directory:
                deleted_paths = self.fork.export_changed_files(directory)
                return capture_layer_changes(directory, False, self.base_tree, self.prepared_layers, deleted_paths)

        upper_directory = self.fork.get_upper_directory(WORKSPACE_PATH)
        return capture_layer_changes(upper_directory, self.fork.is_full_copy, self.base_tree, self.prepared_layers)

    def read_changes(self) -> FileChanges:
        """Return the changes of `capture_changes`, without the list of omitted paths."""
        return self.capture_changes().changes
