"""A fork on Podman or Docker. Each command runs in a new container: an empty image with the fork's mounts."""

import csv
import io
import os
import re
import secrets
import select
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import override

from harness.sandbox.base import (
    HOME_PATH,
    WORKSPACE_PATH,
    CommandCancelledError,
    CommandResult,
    CommandSupervisor,
    ForkSpec,
    Mount,
    cancellation_event,
)
from harness.sandbox.change_tracking import ChangeTracker
from harness.sandbox.container.ownership import chown_root_files, chown_temporarily, prepare_unprivileged_spec
from harness.sandbox.container.runtime import ContainerRuntime
from harness.sandbox.local_fork import LocalFork
from harness.sandbox.monitor import MIN_CHECK_INTERVAL_SECONDS
from harness.sandbox.overlay_modes import format_overlay_options
from harness.sandbox.resource_usage import ProcfsReader
from harness.sandbox.syscalls import open_pidfd

CONTROL_PATH = "/bakeoff-control"
CONTAINER_START_TIMEOUT_SECONDS = 300
CONTAINER_STOP_TIMEOUT_SECONDS = 2
PID_LOOKUP_DELAY_SECONDS = 3 * MIN_CHECK_INTERVAL_SECONDS
"""A shorter command does not justify the cost of `inspect`."""
COMMAND_START_MARKER = b"+"
COMMAND_EXIT_MARKER = b"\0bakeoff: ended\0"
SHELL_VARIABLE_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
CONTAINER_ISOLATION_OPTIONS = (
    "--rm",
    "--interactive",
    "--pull=never",
    "--read-only",
    "--log-driver=none",
    "--hostname=sandbox",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    "--security-opt=label=disable",
)
ENGINE_SPECIFIC_OPTIONS = {
    "podman": ("--read-only-tmpfs=false", "--http-proxy=false", "--systemd=false"),
    "docker": ("--init=false",),
}
# The container's PID 1. When its stdin closes, because the driver stops it or dies, it kills every other process.
# The start and exit markers distinguish the command's exit code from the engine's.
INIT_PROCESS_SCRIPT = rf"""[ $$ = 1 ] || exit 125
exec 3<&0 4>&2 </dev/null 2>/dev/null
{{ read _ <&3; while :; do kill -9 -1; done; }} >/dev/null 4>&- &
printf +
(exec /bin/sh {CONTROL_PATH}/command 2>&4 3<&- 4>&-)
code=$?
printf '\000bakeoff: ended\000' >&4
exit $code
"""


class ContainerFork(LocalFork):
    """A `Fork` that starts one container for each command."""

    def __init__(self, runtime: ContainerRuntime, spec: ForkSpec, directory: Path, is_full_copy: bool) -> None:
        if runtime.needs_chown:
            spec = prepare_unprivileged_spec(spec, directory, is_full_copy)
        self.runtime = runtime
        super().__init__(spec, directory, is_full_copy)
        self.is_procfs_visible = False
        """Whether the /proc of one of this fork's containers has been reached from the host."""

        self.control_directory = directory / "control"
        """Holds the scripts and account files, and is mounted read-only at `CONTROL_PATH`."""
        self.control_directory.mkdir()
        (self.control_directory / "init").write_text(INIT_PROCESS_SCRIPT)
        self._write_account_file("passwd", f"agent:x:{runtime.uid}:{runtime.gid}::{HOME_PATH}:/bin/bash\n")
        self._write_account_file("group", f"agent:x:{runtime.gid}:\n")
        self.create_mount_points()

    def run_command(
        self,
        command_line: str,
        *,
        env: Mapping[str, str],
        cwd: str,
        timeout: float,
        supervisor: CommandSupervisor | None = None,
    ) -> CommandResult:
        """Run `command_line`, as `Fork.run_command` specifies."""
        with self._prepare_container(["/bin/sh", "-c", command_line], env, cwd) as container_name, ExitStack() as stack:
            client = stack.enter_context(self._start_client(container_name))
            assert client.stdout and client.stderr
            stdout_descriptor = client.stdout.fileno()
            stderr_descriptor = client.stderr.fileno()
            pidfd = open_pidfd(client.pid)
            stack.callback(os.close, pidfd)

            try:
                has_started = _wait_for_start_marker(stdout_descriptor)
                procfs_reader = ProcfsReader(_ProcfsLocator(self, container_name).find_procfs_path)
                monitor = self.create_monitor(timeout, supervisor, procfs_reader)
                termination = None
                if has_started:
                    termination = monitor.wait_for_exit(pidfd, stdout_descriptor, stderr_descriptor)
                elapsed_seconds = monitor.get_elapsed_seconds()
            finally:
                remaining_stdout, remaining_stderr = self._stop_container(client, container_name)

        stdout = bytes(monitor.output.get(stdout_descriptor, b"")) + remaining_stdout
        stderr = bytes(monitor.output.get(stderr_descriptor, b"")) + remaining_stderr
        before_marker, exit_marker, after_marker = stderr.rpartition(COMMAND_EXIT_MARKER)
        stderr = before_marker + after_marker
        if not termination and not exit_marker:
            self.runtime.engine.remove_containers(container_name)
            engine_message = "" if has_started else stderr.decode(errors="replace").strip()
            raise self.runtime.engine.create_error(engine_message or "the container was killed by another process")

        exit_code = None if termination else client.returncode
        max_bytes = self.spec.limits.output
        return CommandResult(
            exit_code, stdout[:max_bytes], stderr[:max_bytes], elapsed_seconds, termination, monitor.cpu_seconds
        )

    def run_interactive_command(self, command: Sequence[str], *, env: Mapping[str, str]) -> int:
        """Run `command` on the caller's standard streams, and return its exit code."""
        has_terminal = sys.stdin.isatty() and sys.stdout.isatty()
        with self._prepare_container(command, env, WORKSPACE_PATH) as container_name:
            try:
                argv = self._build_run_command(container_name, "command", allocate_terminal=has_terminal)
                return subprocess.run(argv).returncode
            finally:
                self.runtime.engine.remove_containers(container_name)

    @override
    def _start_change_tracking(self) -> ChangeTracker:
        if self.runtime.needs_chown:
            chown_root_files(self.get_upper_directory(WORKSPACE_PATH))
        return super()._start_change_tracking()

    def _write_account_file(self, name: str, agent_entry: str) -> None:
        """Copy the root's /etc/`name` to the control directory, with `agent_entry` as the entry of `agent`."""
        root_entries = (self.spec.root.etc_directory / name).read_text()
        other_entries = re.sub(r"(?m)^agent:.*\n", "", root_entries)
        (self.control_directory / name).write_text(agent_entry + other_entries)

    @contextmanager
    def _prepare_container(self, command: Sequence[str], env: Mapping[str, str], cwd: str) -> Iterator[str]:
        """Write the command script, give the container's user the writable directories, and yield a container name."""
        self._write_command_script(command, env, cwd)
        with ExitStack() as stack:
            if self.runtime.needs_chown:
                mount_sources = [mount.source for mount in self.spec.mounts if mount.writable]
                directories = [*self.writable_directories, self.control_directory, *mount_sources]
                if self.spec.has_real_tree:  # chowning it back would change the ctime of every file
                    directories.remove(self.get_upper_directory(WORKSPACE_PATH))
                    chown_root_files(self.get_upper_directory(WORKSPACE_PATH))
                stack.enter_context(chown_temporarily(directories))
            driver_id = self.directory.parent.name
            yield f"{driver_id}-{secrets.token_hex(6)}"

    def _write_command_script(self, command: Sequence[str], env: Mapping[str, str], cwd: str) -> None:
        """Write `command` and its environment to a file, which other users cannot read, unlike an argv."""
        lines = [self.build_ulimit_script(limit_processes=self.runtime.is_rootless)]
        for name, value in self.merge_variables(env).items():
            if SHELL_VARIABLE_PATTERN.fullmatch(name):
                lines.append(f"export {name}={shlex.quote(value)}")
        lines.append(f"cd {shlex.quote(cwd)} || exit")
        lines.append(f"exec {shlex.join(command)}")
        (self.control_directory / "command").write_bytes(os.fsencode("\n".join(lines)))

    def _build_run_command(self, container_name: str, script_name: str, allocate_terminal: bool = False) -> list[str]:
        """Return the argv of a container that runs `script_name` from the control directory."""
        runtime = self.runtime
        options = [
            *CONTAINER_ISOLATION_OPTIONS,
            *ENGINE_SPECIFIC_OPTIONS[runtime.engine.name],
            f"--name={container_name}",
            f"--label={runtime.container_label}",
            f"--user={runtime.uid}:{runtime.gid}",
            f"--network={'host' if self.spec.network else 'none'}",
            "--userns=keep-id" if runtime.is_rootless else f"--pids-limit={self.spec.limits.processes}",
        ]
        if allocate_terminal:
            options.append("--tty")
        options += [self._format_overlay_mount(mount_point) for mount_point in self.overlay_layers]
        options += [_format_bind_mount(mount) for mount in self.list_bind_mounts() + self._list_control_mounts()]

        image_name = runtime.get_or_import_empty_image(self.spec.root)
        # `env -i` discards the variables that the engine adds, which include the user's proxy settings.
        entry_command = ["/bin/sh", "-c", f"PATH=/usr/bin:/bin; exec env -i /bin/sh {CONTROL_PATH}/{script_name}"]
        return [runtime.engine.executable, "run", *options, image_name, *entry_command]

    def _format_overlay_mount(self, mount_point: str) -> str:
        upper_directory = self.get_upper_directory(mount_point)
        work_directory = self.get_overlay_work_directory(mount_point)
        overlay_options = format_overlay_options(self.spec.layers[mount_point], upper_directory, work_directory)
        volume_fields = ["volume-opt=type=overlay", "volume-opt=device=overlay", f"volume-opt=o={overlay_options}"]
        return _format_mount_option(["type=volume", f"destination={mount_point}", *volume_fields])

    def _list_control_mounts(self) -> list[Mount]:
        """Return the mounts of the control directory, and of the files in /etc that the engine would generate."""
        etc_sources = (mount.source for mount in self.spec.mounts if mount.target == "/etc")
        etc_directory = next(etc_sources, self.spec.root.etc_directory)
        return [
            Mount(self.control_directory, CONTROL_PATH),
            Mount(self.control_directory / "passwd", "/etc/passwd"),
            Mount(self.control_directory / "group", "/etc/group"),
            Mount(etc_directory / "hosts", "/etc/hosts"),
            Mount(etc_directory / "resolv.conf", "/etc/resolv.conf"),
        ]

    def _start_client(self, container_name: str) -> subprocess.Popen[bytes]:
        """Start the engine's `run` process, with unbuffered pipes to the container's init script."""
        return subprocess.Popen(
            self._build_run_command(container_name, "init"),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def _stop_container(self, client: subprocess.Popen[bytes], container_name: str) -> tuple[bytes, bytes]:
        """Stop the container by closing its stdin, or else by force, and return its unread stdout and stderr."""
        with suppress(subprocess.TimeoutExpired):
            return client.communicate(timeout=CONTAINER_STOP_TIMEOUT_SECONDS)
        try:
            self.runtime.engine.remove_containers(container_name)
        finally:
            client.kill()
        return client.communicate()


class _ProcfsLocator:
    """Finds the /proc of one container, and sets `fork.is_procfs_visible` when it succeeds."""

    def __init__(self, fork: ContainerFork, container_name: str) -> None:
        self._fork = fork
        self._container_name = container_name
        self._init_pid = 0
        self._started_at = time.monotonic()

    def find_procfs_path(self) -> str | None:
        if not self._init_pid and time.monotonic() - self._started_at > PID_LOOKUP_DELAY_SECONDS:
            engine = self._fork.runtime.engine
            process = engine.run_command("inspect", "--type=container", "--format={{.State.Pid}}", self._container_name)
            self._init_pid = 0 if process.returncode else int(process.stdout)

        procfs_path = self._fork.find_procfs_path(self._init_pid) if self._init_pid else None
        if procfs_path:
            self._fork.is_procfs_visible = True
        return procfs_path


def _format_bind_mount(mount: Mount) -> str:
    fields = ["type=bind", f"source={mount.source}", f"destination={mount.target}"]
    if not mount.writable:
        fields.append("readonly")
    return _format_mount_option(fields)


def _format_mount_option(fields: Sequence[str]) -> str:
    """Return a `--mount` option, whose value the engines parse as one CSV row."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="").writerow(fields)
    return f"--mount={buffer.getvalue()}"


def _wait_for_start_marker(stdout_descriptor: int) -> bool:
    """Return whether the container starts. Waiting here excludes the engine's startup from the command's timeout."""
    deadline = time.monotonic() + CONTAINER_START_TIMEOUT_SECONDS
    poller = select.poll()
    poller.register(stdout_descriptor, select.POLLIN)
    while not poller.poll(MIN_CHECK_INTERVAL_SECONDS * 1000):
        if cancellation_event.is_set():
            raise CommandCancelledError
        if time.monotonic() > deadline:
            return False
    return os.read(stdout_descriptor, len(COMMAND_START_MARKER)) == COMMAND_START_MARKER
