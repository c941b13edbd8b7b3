"""Execution of an agent's shell lines in a workspace, with its package, files and gateway available."""

import os
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from harness.agents import kit
from harness.agents.host_programs import HostPrograms
from harness.agents.install import InstalledPackage, find_installed_package, get_install_directory
from harness.agents.launch import AgentLaunchConfig
from harness.agents.preset import Preset
from harness.agents.supervision import AgentSupervisor
from harness.errors import InvalidInputError
from harness.gateway.config import GATEWAY_PORT
from harness.git.changes import write_files
from harness.sandbox.base import CommandResult, Mount, SandboxError
from harness.sandbox.unix_sockets import listen_on_unix_socket
from harness.utils.cache import create_scratch_directory
from harness.workspace.workspace import Workspace

if TYPE_CHECKING:
    from harness.gateway.server import Gateway

MAX_BRIDGE_LOG_BYTES = 500


class AgentShell:
    """Runs the `prepare` line and the command of one attempt, in a workspace that was opened with `mounts`.

    The kit directory is created only if the agent needs one, and is removed when `exit_stack` closes.
    """

    def __init__(self, launch: AgentLaunchConfig, exit_stack: ExitStack) -> None:
        agent = launch.agent
        self.mounts: list[Mount | Path] = list(launch.mounts)
        self._programs_by_tool = launch.programs_by_tool
        self._agent = agent
        self._env = kit.build_agent_variables(agent, launch.preset)
        self._has_home_files = bool(launch.home_files)
        self._run_count = 0

        if launch.preset and launch.package:
            _require_same_package(launch.preset, launch.package)
            self.mounts.append(Mount(get_install_directory(launch.preset), kit.PACKAGE_MOUNT_POINT))

        if self._has_home_files or kit.uses_gateway(agent):
            self._kit_directory = exit_stack.enter_context(create_scratch_directory()) / "kit"
            self._kit_directory.mkdir()
            kit_files = {f"home/{path}": file for path, file in launch.home_files.items()}
            kit_files |= kit.build_host_tool_scripts(agent)
            write_files(self._kit_directory, kit_files.items())
            self.mounts.append(Mount(self._kit_directory, kit.KIT_MOUNT_POINT))

        if kit.uses_gateway(agent):
            self.mounts.append(Mount(kit.get_or_build_bridge_directory(), kit.BRIDGE_MOUNT_POINT))

    def run_command(
        self, workspace: Workspace, gateway: Gateway | None, command: str, timeout: float, env: Mapping[str, str]
    ) -> CommandResult:
        """Run the shell line `command` under supervision, with `env` added to the agent's variables.

        Raise `SandboxError` if the bridge to `gateway` does not start, and `InvalidInputError` if a host tool's program
        changes before the command ends.
        """
        _require_same_programs(self._programs_by_tool)
        self._run_count += 1
        script_lines = []
        if gateway:  # Each run has its own network namespace, and so needs a new bridge.
            socket_name = f"bridge-{self._run_count}"
            gateway.accept_bridge(listen_on_unix_socket(self._kit_directory / socket_name))
            script_lines.append(f"{kit.BRIDGE_COMMAND} open {kit.KIT_MOUNT_POINT}/{socket_name} {GATEWAY_PORT} || exit")
        if self._has_home_files and self._run_count == 1:
            script_lines.append(f'cp -R {kit.KIT_MOUNT_POINT}/home/. "$HOME" || exit')
        if self._agent.host_tools:
            script_lines.append(f'PATH="{kit.KIT_MOUNT_POINT}/bin:$PATH"')
        script = "\n".join([*script_lines, command])

        result = workspace.run(script, env={**self._env, **env}, timeout=timeout, supervisor=AgentSupervisor(gateway))
        _require_same_programs(self._programs_by_tool)
        if gateway and gateway.listener_count < self._run_count:
            raise SandboxError(
                f"The gateway's bridge did not start: {result.format_log(MAX_BRIDGE_LOG_BYTES)}",
                "Run `bakeoff doctor`.",
                code="bridge_not_started",
            )
        return result


def build_agent_command(launch: AgentLaunchConfig) -> str:
    """Return the shell script that starts the agent: its `command`, or its preset's with its `arguments`."""
    if launch.preset is None:
        return launch.agent.command or ""

    # Agents run their model's commands in $SHELL, and models write bash.
    script_lines = ['SHELL=$(command -v bash || echo "$SHELL")']
    if launch.preset.programs:
        script_lines.append(f'PATH="{kit.PACKAGE_MOUNT_POINT}/runtime/bin:$PATH"')
    script_lines.append(f"set -- {shlex.join(launch.agent.arguments)}")
    script_lines.append(launch.preset.command)
    return "\n".join(script_lines)


def _require_same_programs(programs_by_tool: Mapping[str, HostPrograms]) -> None:
    """Raise `InvalidInputError` if a host tool's program was modified after it was hashed."""
    for name, programs in programs_by_tool.items():
        if HostPrograms.from_paths(programs.paths) != programs:
            raise InvalidInputError(
                f"A program of the host tool {name} changed while this command ran, so the try does not count.",
                "Finish or undo the edit, then run the command again.",
                code="host_tool_changed",
            )


def _require_same_package(preset: Preset, expected_package: InstalledPackage) -> None:
    """Raise `InvalidInputError` unless this machine's cache has the package that the driver hashed."""
    if find_installed_package(preset) != expected_package:
        raise InvalidInputError(
            f"{os.uname().nodename} lacks the driver's copy of {expected_package.name}.",
            f"Copy agents/{get_install_directory(preset).name} from the driver's cache to that machine's cache.",
            code="package_mismatch",
        )
