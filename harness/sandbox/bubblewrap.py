"""The bubblewrap backend. Bubblewrap's options contain environment values, so they must never be logged."""

import json
import logging
import os
import pty
import select
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from harness.sandbox.base import (
    SANDBOX_UID,
    WORKSPACE_PATH,
    CommandResult,
    CommandSupervisor,
    ForkSpec,
    RootFilesystem,
    SandboxError,
)
from harness.sandbox.cache_guard import guard_cache_files
from harness.sandbox.local_fork import LocalFork
from harness.sandbox.overlay_modes import OverlayMode, detect_overlay_mode, wrap_with_overlay_mount
from harness.sandbox.resource_usage import ProcfsReader
from harness.sandbox.syscalls import create_memfd, kill_by_pidfd, open_pidfd
from harness.utils.cache import create_scratch_directory

logger = logging.getLogger(__name__)

MAX_ERROR_CHARACTERS = 500
DRIVER_LIVENESS_SCRIPT = 'while read _ _ _state _ < /proc/1/stat && [ "$_state" != S ]; do :; done; printf + || exit'
"""Waits for the init process to sleep, which is when --die-with-parent takes effect, and prints the start marker.

If the driver died before that, the write fails and the command never runs.
"""


class BubblewrapSandbox:
    """A `Sandbox` that runs each command under bubblewrap. By default, `mode` is the fastest that works.

    The constructor kills processes that dead drivers left, and raises `SandboxError` if bubblewrap is unusable.
    """

    def __init__(self, mode: OverlayMode | None = None) -> None:
        executable = shutil.which("bwrap")
        if executable is None:
            raise SandboxError(
                "bubblewrap is not installed.",
                "Run `apt-get install bubblewrap`, or scripts/setup.",
                code="bubblewrap_not_installed",
            )
        self.executable = executable
        self.mode = mode or detect_overlay_mode(executable)
        _kill_orphaned_processes(executable)

    def require_available(self, root: RootFilesystem) -> None:
        """Do nothing: detecting the overlay mode has already started a sandbox."""

    @contextmanager
    def create_fork(self, spec: ForkSpec) -> Iterator[BubblewrapFork]:
        """Yield a new fork. On exit, a background thread deletes it."""
        cleanup_stack = ExitStack()
        try:
            mount_namespace_stack = cleanup_stack.enter_context(ExitStack())
            directory = cleanup_stack.enter_context(create_scratch_directory())
            logger.debug("Creating a bubblewrap fork in %s with overlay mode %s", directory, self.mode)
            with guard_cache_files(spec, directory):
                yield BubblewrapFork(self, spec, directory, mount_namespace_stack)
        finally:
            # The caller need not wait for the deletion, or for the filesystem sync that unmounting an overlay causes.
            threading.Thread(target=cleanup_stack.close, daemon=False).start()


class BubblewrapFork(LocalFork):
    """A `Fork` that starts one bubblewrap process for each command.

    `mount_namespace_stack` keeps the last command's mount namespace open, which defers the unmounting of its overlays
    until the next command starts or the fork is deleted.
    """

    def __init__(
        self, sandbox: BubblewrapSandbox, spec: ForkSpec, directory: Path, mount_namespace_stack: ExitStack
    ) -> None:
        super().__init__(spec, directory, is_full_copy=sandbox.mode == "copy")
        self.sandbox = sandbox
        self._mount_namespace_stack = mount_namespace_stack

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
        self._mount_namespace_stack.close()
        with self._start_bubblewrap(command_line, env, cwd) as (process, status_pipe):
            assert process.stdout and process.stderr
            stdout_descriptor = process.stdout.fileno()
            stderr_descriptor = process.stderr.fileno()
            init_pid = _read_init_pid(status_pipe)

            with self._track_process_tree(process, init_pid) as pidfd:
                procfs_reader = ProcfsReader(lambda: self.find_procfs_path(init_pid))
                monitor = self.create_monitor(timeout, supervisor, procfs_reader)
                monitor.streams_with_start_marker.add(stdout_descriptor)
                termination = monitor.wait_for_exit(pidfd, stdout_descriptor, stderr_descriptor)
                elapsed_seconds = monitor.get_elapsed_seconds()

            max_output_bytes = self.spec.limits.output
            stdout = monitor.drain_stream(stdout_descriptor)[:max_output_bytes]
            stderr = monitor.drain_stream(stderr_descriptor)[:max_output_bytes]
            if not termination and b"exit-code" not in status_pipe.read():
                message = stderr.decode(errors="replace").strip() or "bubblewrap was killed by another process"
                raise SandboxError(f"The sandbox failed: {message[-MAX_ERROR_CHARACTERS:]}", "Run `bakeoff doctor`.")

        exit_code = None if termination else process.returncode
        return CommandResult(exit_code, stdout, stderr, elapsed_seconds, termination, monitor.cpu_seconds)

    def run_interactive_command(self, command: Sequence[str], *, env: Mapping[str, str]) -> int:
        """Run `command` on the caller's standard streams, and return its exit code."""
        self._mount_namespace_stack.close()
        argv = ["env", "-i", *self._build_launcher(), *self._build_options(env, WORKSPACE_PATH)]
        argv += [*self._build_shell_command('exec "$@"'), "sh", *command]
        if sys.stdin.isatty() and sys.stdout.isatty():
            # A separate pseudo-terminal prevents the command from injecting input into the user's terminal.
            return os.waitstatus_to_exitcode(pty.spawn(argv))
        return subprocess.run(argv, start_new_session=True).returncode

    def _build_launcher(self) -> list[str]:
        """Return the argv up to and including `bwrap`."""
        launcher = [self.sandbox.executable]
        if self.sandbox.mode == "mount_first":
            for mount_point, layers in self.overlay_layers.items():
                upper_directory = self.get_upper_directory(mount_point)
                work_directory = self.get_overlay_work_directory(mount_point)
                launcher = wrap_with_overlay_mount(layers, upper_directory, work_directory, launcher)
        return launcher

    def _build_options(self, env: Mapping[str, str], cwd: str) -> list[str]:
        options = ["--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL"]
        options += ["--uid", str(SANDBOX_UID), "--gid", str(SANDBOX_UID), "--hostname", "sandbox"]
        if self.spec.network:
            options.append("--share-net")

        options += ["--proc", "/proc", "--dev", "/dev"]
        for link_path, link_target in self.spec.root.symlinks:
            options += ["--symlink", link_target, link_path]
        options += self._build_overlay_options()
        for mount in self.list_bind_mounts():
            options += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
        options += ["--remount-ro", "/dev", "--remount-ro", "/"]

        options += ["--chdir", cwd, "--clearenv"]
        for name, value in self.merge_variables(env).items():
            options += ["--setenv", name, value]
        return options

    def _build_overlay_options(self) -> list[str]:
        options = []
        for mount_point, layers in self.overlay_layers.items():
            upper_directory = str(self.get_upper_directory(mount_point))
            if self.sandbox.mode == "native":
                for layer in layers:
                    options += ["--overlay-src", str(layer)]
                work_directory = str(self.get_overlay_work_directory(mount_point))
                options += ["--overlay", upper_directory, work_directory, mount_point]
            elif self.sandbox.mode == "mount_first":
                options += ["--bind", upper_directory, mount_point]
        return options

    def _build_shell_command(self, command_line: str) -> list[str]:
        """Return the argv that applies the ulimits and then runs `command_line`."""
        return ["/bin/sh", "-c", f"{self.build_ulimit_script()}; {command_line}"]

    @contextmanager
    def _start_bubblewrap(
        self, command_line: str, env: Mapping[str, str], cwd: str
    ) -> Iterator[tuple[subprocess.Popen[bytes], BinaryIO]]:
        """Yield the bubblewrap process, and the pipe on which it reports its status as JSON lines."""
        options = self._build_options(env, cwd)
        with ExitStack() as stack:
            # The options are passed in a file, because every user can read the environment values in an argv.
            options_file = stack.enter_context(open(create_memfd(), "w+b"))
            options_file.write(os.fsencode("\0".join(options) + "\0"))
            options_file.seek(0)

            status_pipe, status_writer = _create_status_pipe()
            stack.enter_context(status_pipe)
            try:
                argv = [*self._build_launcher(), "--new-session"]
                argv += ["--args", str(options_file.fileno()), "--json-status-fd", str(status_writer)]
                argv += self._build_shell_command(f"{DRIVER_LIVENESS_SCRIPT}; {command_line}")
                process = subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    pass_fds=(options_file.fileno(), status_writer),
                    env={},
                    cwd=self.directory,
                    start_new_session=True,
                )
            finally:
                os.close(status_writer)
            stack.enter_context(process)
            yield process, status_pipe

    @contextmanager
    def _track_process_tree(self, process: subprocess.Popen[bytes], init_pid: int) -> Iterator[int]:
        """Yield a pidfd for the bubblewrap `process`. On exit, kill every process in the sandbox and wait for it."""
        with ExitStack() as stack:
            init_pidfd = None
            try:
                pidfd = open_pidfd(process.pid)
                stack.callback(os.close, pidfd)
                with suppress(OSError):
                    init_pidfd = open_pidfd(init_pid)
                    stack.callback(os.close, init_pidfd)
                    namespace_descriptor = os.open(f"/proc/{init_pid}/ns/mnt", os.O_RDONLY)
                    self._mount_namespace_stack.callback(os.close, namespace_descriptor)
                yield pidfd
            finally:
                if init_pidfd is not None:
                    _kill_pid_namespace(init_pidfd)
                process.wait()


def _create_status_pipe() -> tuple[BinaryIO, int]:
    """Return a pipe's reader, and a write descriptor that is also open for reading, so that it never gets SIGPIPE.

    SIGPIPE would kill bubblewrap, and leave its child blocked forever.
    """
    read_descriptor, write_descriptor = os.pipe()
    with open(write_descriptor, "wb"):
        return open(read_descriptor, "rb"), os.open(f"/proc/self/fd/{write_descriptor}", os.O_RDWR)


def _read_init_pid(status_pipe: BinaryIO) -> int:
    """Return the host PID of the sandbox's init process, or 0 if bubblewrap exited without starting one."""
    status_line = status_pipe.readline()
    return int(json.loads(status_line)["child-pid"]) if status_line else 0


def _kill_pid_namespace(init_pidfd: int) -> None:
    """Kill a PID namespace's init process and wait for its exit, which the kernel completes after all the others."""
    with suppress(ProcessLookupError):
        kill_by_pidfd(init_pidfd)
    poller = select.poll()
    poller.register(init_pidfd, select.POLLIN)
    poller.poll()


def _kill_orphaned_processes(bubblewrap_executable: str) -> None:
    """Kill the blocked bubblewrap children that remain when a driver is killed while a sandbox is starting.

    Their working directory is a fork directory that has since been deleted from this cache.
    """
    # Creating a scratch directory also deletes those of dead drivers.
    with create_scratch_directory() as scratch_directory:
        scratch_prefix = f"{scratch_directory.parents[1].resolve()}/"

    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            cwd = os.readlink(f"/proc/{pid}/cwd")
            is_in_deleted_fork = cwd.startswith(scratch_prefix) and cwd.endswith(" (deleted)")
            if is_in_deleted_fork and os.path.samefile(f"/proc/{pid}/exe", bubblewrap_executable):
                logger.debug("Killing the orphaned bubblewrap process %s", pid)
                os.kill(int(pid), signal.SIGKILL)
