"""The guarantees of every backend. conftest.py explains the markers that select the backends."""

import os
import pickle
import secrets
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from harness.agents.kit import BRIDGE_COMMAND, BRIDGE_MOUNT_POINT, KIT_MOUNT_POINT, get_or_build_bridge_directory
from harness.sandbox.base import (
    ENVIRONMENT_PATH,
    WORKSPACE_PATH,
    CommandCancelledError,
    Mount,
    SandboxError,
    cancellation_event,
)
from harness.sandbox.overlay_layers import flatten_layers
from harness.sandbox.unix_sockets import listen_on_unix_socket
from harness.storage.reasons import Termination
from harness.utils.cache import SCRATCH_DIRECTORY_NAME, create_scratch_directory, get_cache_directory
from tests.support.engines import PROJECT_ROOT, run_in_workspace
from tests.support.processes import find_processes, wait_until

MB = 1024**2


def generate_sleep_duration():
    """Return a long, unique argument for `sleep`, by which `find_processes` can identify the process."""
    return f"60.{secrets.randbelow(10**9)}"


def build_python_command(source):
    return f"python3 -S - <<'END'\n{source}\nEND"


def read_workspace_files(backend, fork, destination):
    """Flatten the fork's workspace into `destination`, and return the text of each file by relative path."""
    lower_layers = [] if fork.is_full_copy else backend.layers[WORKSPACE_PATH]
    flatten_layers([*lower_layers, fork.get_upper_directory(WORKSPACE_PATH)], destination)
    return {str(path.relative_to(destination)): path.read_text() for path in destination.rglob("*") if path.is_file()}


@pytest.mark.overlay_dependent
@pytest.mark.uid_dependent
def test_fork_merges_layers_and_isolates_writes(backend, tmp_path):
    edit_script = """
        set -e
        echo appended >> inherited
        rm overridden
        rm -r replaced; mkdir replaced; echo new > replaced/new
        mv moved renamed; chmod +x renamed/inner
        echo x > /env/tool
    """
    with backend.create_fork() as fork:
        assert run_in_workspace(fork, edit_script).ok
        second_fork_output = backend.check_output("echo *; cat overridden inherited /env/tool")
        files = read_workspace_files(backend, fork, tmp_path)

    assert second_fork_output.splitlines() == [
        "inherited moved overridden replaced",
        "upper/overridden",
        "lower/inherited",
        "env/tool",
    ]
    assert files == {
        "inherited": "lower/inherited\nappended\n",
        "replaced/new": "new\n",
        "renamed/inner": "lower/moved/inner\n",
    }


@pytest.mark.overlay_dependent
def test_fork_keeps_files_between_commands_and_shares_them_with_host(backend):
    write_script = "set -e; echo a > ~/a; echo b > /tmp/b; echo c >> host_file; : > /dev/shm/d; : > /var/tmp/e"
    with backend.create_fork() as fork:
        (fork.exchange_directory / "input").write_text("input\n")
        (fork.get_upper_directory(WORKSPACE_PATH) / "host_file").write_text("host\n")
        assert run_in_workspace(fork, write_script).ok
        assert run_in_workspace(fork, "cat /bakeoff/input ~/a /tmp/b host_file > /bakeoff/output").ok
        assert (fork.exchange_directory / "output").read_text() == "input\na\nb\nhost\nc\n"

    wait_until(lambda: not fork.exchange_directory.exists())


@pytest.mark.parametrize("exit_code", [pytest.param(0, marks=pytest.mark.engine_independent), 125, 137])
def test_run_command_preserves_exit_code_and_output_bytes(backend, exit_code):
    result = backend.run_command(f"cat; printf 'a\\0\\377\\r\\n'; printf 'no newline' >&2; exit {exit_code}")

    assert result.exit_code == exit_code
    assert result.stdout == b"a\0\xff\r\n"
    assert result.stderr == b"no newline"
    assert result.stopped_by is None


def test_run_command_reports_killed_process_group_as_exit_code(backend):
    result = backend.run_command("kill -9 0; kill -9 $$")

    assert result.exit_code == 137
    assert result.stopped_by is None


@pytest.mark.uid_dependent
def test_fork_isolates_user_and_processes(backend):
    output = backend.check_output("id -u; id -un; hostname; grep CapEff /proc/self/status; ls -d /proc/[0-9]* | wc -l")
    uid, user_name, hostname, capabilities, process_count = output.splitlines()

    assert uid != "0"
    assert user_name == "agent"
    assert hostname == "sandbox"
    assert capabilities == "CapEff:\t0000000000000000"
    assert int(process_count) < 8


@pytest.mark.uid_dependent
def test_fork_gets_only_specified_variables(backend, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    monkeypatch.setenv("http_proxy", "http://hunter2.invalid")
    special_value = "two\nlines '$(x)' \"é\""

    with backend.create_fork() as fork:
        echo_result = run_in_workspace(fork, 'echo "$FORK_VARIABLE$SPECIAL"', env={"SPECIAL": special_value})
        environments = run_in_workspace(fork, "env; cat /proc/[0-9]*/environ").stdout

    assert echo_result.stdout.decode() == f"1{special_value}\n"
    assert b"HOME=/home/agent" in environments
    assert b"hunter2" not in environments


def test_fork_hides_host_files_and_has_read_only_root(backend, tmp_path):
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/file").write_text("mounted")
    (tmp_path / "private").write_text("private")
    hidden_paths = [
        tmp_path / "private",
        get_cache_directory(),
        PROJECT_ROOT / "pyproject.toml",
        "/etc/shadow",
        Path.home() / ".profile",
    ]
    # Each command but the last prints only if the isolation fails.
    commands = [f"test -e '{path}' && echo '{path}'" for path in hidden_paths]
    commands.append("for path in / /usr /etc /opt/toolchain /mounted; do touch $path/x 2>/dev/null && echo $path; done")
    commands.append("python3 -c 'import pip' 2>/dev/null && echo pip")
    commands.append("cat /mounted/file")

    assert backend.check_output("; ".join(commands), mounts=[Mount(tmp_path / "agent", "/mounted")]) == "mounted"


def test_fork_creates_mount_point_inside_read_only_root(backend, tmp_path):
    (tmp_path / "tool").write_text("mounted")
    mounts = [Mount(tmp_path / "tool", "/usr/local/agent/tool")]

    assert backend.check_output("cat /usr/local/agent/tool; test -x /usr/bin/env", mounts=mounts) == "mounted"


@pytest.mark.slow
def test_fork_has_private_loopback_unless_network_is_enabled(backend):
    with socket.create_server(("127.0.0.1", 0)) as host_listener:
        address = host_listener.getsockname()
        connect_source = f"import socket\nprint(socket.socket().connect_ex({address}) == 0)\n"
        loopback_source = (
            f"listener = socket.create_server({address})\n"
            f"socket.create_connection(('localhost', {address[1]}))\n"
            "print(socket.if_nameindex()[0][1])"
        )
        is_connected, interface = backend.check_output(build_python_command(connect_source + loopback_source)).split()

        assert is_connected == "False"
        assert interface == "lo"
        if backend.name != "docker":  # the test daemon runs in a separate network namespace
            assert backend.check_output(build_python_command(connect_source), network=True) == "True"


UPPERCASE_PORT = 8999
UPPERCASE_CLIENT_SOURCE = f"""
import socket
connection = socket.create_connection(('127.0.0.1', {UPPERCASE_PORT}))
connection.sendall(b'ab' * 10**6)
connection.shutdown(socket.SHUT_WR)
print(connection.makefile().read() == 'AB' * 10**6)
"""


def serve_uppercase(unix_listener):
    """Receive a listener as the gateway does, and reply to its first connection with the request in upper case."""
    bridge_connection, _ = unix_listener.accept()
    _, descriptors, _, _ = socket.recv_fds(bridge_connection, bufsize=1, maxfds=1)
    with bridge_connection, socket.socket(fileno=descriptors[0]) as fork_listener:
        bridge_connection.sendall(b"+")
        connection, _ = fork_listener.accept()
        with connection, connection.makefile("rb") as request:
            connection.sendall(request.read().upper())


@pytest.mark.slow
def test_fork_passes_listening_socket_to_host(backend):
    bridge_command = f"{BRIDGE_COMMAND} open {KIT_MOUNT_POINT}/socket {UPPERCASE_PORT}"
    with create_scratch_directory() as scratch_directory:
        kit_directory = scratch_directory / "kit"
        kit_directory.mkdir()
        mounts = [Mount(kit_directory, KIT_MOUNT_POINT), Mount(get_or_build_bridge_directory(), BRIDGE_MOUNT_POINT)]
        with backend.create_fork(mounts=mounts) as fork, listen_on_unix_socket(kit_directory / "socket") as listener:
            threading.Thread(target=serve_uppercase, args=[listener], daemon=True).start()
            result = run_in_workspace(fork, f"{bridge_command} && {build_python_command(UPPERCASE_CLIENT_SOURCE)}")

    assert result.stdout == b"True\n", result.format_log()


@pytest.mark.parametrize(
    ("last_command", "timeout", "expected_termination"),
    [
        pytest.param("exit 0", 60, None, id="exit"),
        pytest.param("sleep 600", 1, Termination.TIMEOUT, id="timeout", marks=pytest.mark.slow),
    ],
)
def test_run_command_kills_detached_children(backend, last_command, timeout, expected_termination):
    duration = generate_sleep_duration()
    script = f"""
        echo before
        setsid sh -c 'trap "" TERM HUP; : > /tmp/started; exec sleep {duration}' &
        until test -e /tmp/started; do :; done
        {last_command}
    """

    result = backend.run_command(script, timeout=timeout)

    assert not find_processes(duration)
    assert result.stdout == b"before\n"
    assert result.stopped_by is expected_termination


def test_fork_reaps_orphaned_processes(backend):
    script = "pid=$(sh -c 'sleep 0 & echo $!'); while test -e /proc/$pid; do sleep 0.05; done"

    assert backend.check_output(script, timeout=10) == ""


def build_workload_command(source):
    """Return a command that runs the Python `source`, and then holds its resources for 30 seconds."""
    return build_python_command(f"import mmap, os, tempfile, time\nMB = 2**20\n{source}\ntime.sleep(30)")


CHILD_PROCESSES_TEMPLATE = """
for _ in range({child_count}):
    try:
        if os.fork() == 0:
            buffer = b'x' * {megabytes} * MB
            time.sleep(30)
            os._exit(0)
    except OSError:
        pass
"""
SHARED_MEMORY_SOURCE = """
mapping = mmap.mmap(-1, 200 * MB)
for _ in range(200):
    mapping.write(b'x' * MB)
"""
MEMFD_SOURCE = """
import ctypes
for _ in range(50):
    os.write(ctypes.CDLL(None).memfd_create(b'test', 0), b'x' * 4 * MB)
"""
UNLINKED_FILES_SOURCE = """
files = [tempfile.TemporaryFile() for _ in range(4)]
for file in files:
    file.write(b'x' * 4 * MB)
"""
# Every workload is bounded, so that a limit that fails does not exhaust the machine.
LIMIT_CASES = [
    pytest.param(Termination.MEMORY, build_workload_command("buffer = b'x' * 200 * MB"), id="private_memory"),
    pytest.param(
        Termination.MEMORY,
        build_workload_command(CHILD_PROCESSES_TEMPLATE.format(child_count=4, megabytes=50)),
        id="child_memory",
        marks=pytest.mark.engine_independent,
    ),
    pytest.param(
        Termination.MEMORY,
        build_workload_command(SHARED_MEMORY_SOURCE),
        id="shared_memory",
        marks=pytest.mark.engine_independent,
    ),
    pytest.param(
        Termination.MEMORY, build_workload_command(MEMFD_SOURCE), id="memfds", marks=pytest.mark.engine_independent
    ),
    pytest.param(
        Termination.PROCESSES,
        build_workload_command(CHILD_PROCESSES_TEMPLATE.format(child_count=80, megabytes=0)),
        id="processes",
        marks=pytest.mark.uid_dependent,
    ),
    pytest.param(
        Termination.DISK,
        "for n in 1 2 3 4; do head -c 3000000 /dev/zero > /tmp/$n; done; sleep 30",
        id="multiple_files",
        marks=pytest.mark.engine_independent,
    ),
    pytest.param(
        Termination.DISK,
        "mkdir -m 300 d; for n in 1 2 3 4; do head -c 3000000 /dev/zero > d/$n; done; sleep 30",
        id="unreadable_directory",
        marks=[pytest.mark.engine_independent, pytest.mark.overlay_dependent, pytest.mark.uid_dependent],
    ),
    pytest.param(
        Termination.DISK,
        build_workload_command(UNLINKED_FILES_SOURCE),
        id="unlinked_files",
        marks=pytest.mark.engine_independent,
    ),
    pytest.param(Termination.OUTPUT, "yes | head -c 50000000", id="stdout"),
    pytest.param(Termination.OUTPUT, "yes | head -c 50000000 >&2", id="stderr", marks=pytest.mark.engine_independent),
]


@pytest.mark.slow
@pytest.mark.parametrize(("expected_termination", "command_line"), LIMIT_CASES)
def test_run_command_terminates_at_resource_limit(backend, expected_termination, command_line):
    result = backend.run_command(command_line, timeout=20, memory=128 * MB, processes=50, disk=8 * MB, output=MB)

    assert result.stopped_by is expected_termination, result.format_log(300)
    assert result.exit_code is None
    assert len(result.stdout) <= MB
    assert len(result.stderr) <= MB


@pytest.mark.engine_independent
def test_fork_limits_size_of_single_file(backend):
    with backend.create_fork(disk=2 * MB) as fork:
        assert not run_in_workspace(fork, "head -c 50000000 /dev/zero > large").ok
        assert (fork.get_upper_directory(WORKSPACE_PATH) / "large").stat().st_size < 5 * MB


@pytest.mark.slow
@pytest.mark.overlay_dependent
@pytest.mark.engine_independent
def test_limits_exclude_layers_and_count_shared_pages_once(backend, monkeypatch):
    large_layer = backend.layers[ENVIRONMENT_PATH][0].with_name("large")
    large_layer.mkdir(exist_ok=True)
    (large_layer / "file").write_bytes(b"x" * 2 * MB)
    monkeypatch.setitem(backend.layers, ENVIRONMENT_PATH, [large_layer])
    source = "import os, time\nbuffer = b'x' * 40 * 2**20\nfor _ in range(3): os.fork()\ntime.sleep(0.8)"

    assert backend.run_command(build_python_command(source), memory=128 * MB, disk=MB).ok


@pytest.mark.slow
def test_supervisor_observes_activity_extends_timeout_and_terminates(backend):
    class PromptSupervisor:
        def get_excluded_seconds(self):
            return 100

        def get_stop_reason(self, activity):
            if activity.cpu_seconds > 0.3 and activity.output_tails == (b"", b"prompt"):
                return Termination.WAITING_FOR_INPUT
            return None

    result = backend.run_command("printf prompt >&2; while :; do :; done", timeout=0.1, supervisor=PromptSupervisor())

    assert result.stopped_by is Termination.WAITING_FOR_INPUT


@pytest.mark.slow
@pytest.mark.engine_independent
@pytest.mark.uid_dependent
def test_fork_is_deleted_despite_unreadable_and_deep_directories(backend):
    nesting_command = build_python_command("import os\nfor _ in range(2500): os.mkdir('d'); os.chdir('d')")
    script = f"mkdir -p a/b; : > a/b/c; chmod 0 a/b a; mkfifo /tmp/pipe; cd /tmp; {nesting_command}"
    with backend.create_fork() as fork:
        assert run_in_workspace(fork, script).ok

    wait_until(lambda: not fork.exchange_directory.parent.exists())


def test_run_command_raises_sandbox_error_if_sandbox_cannot_start(backend, tmp_path):
    with pytest.raises(SandboxError):
        backend.run_command("true", mounts=[Mount(tmp_path / "missing", "/mounted")])


def test_cancellation_event_kills_running_command(backend):
    duration = generate_sleep_duration()

    def cancel_once_started():
        wait_until(lambda: find_processes(duration))
        cancellation_event.set()

    threading.Thread(target=cancel_once_started).start()
    try:
        with pytest.raises(CommandCancelledError):
            backend.run_command(f"sleep {duration}")
    finally:
        cancellation_event.clear()

    assert not find_processes(duration)


DRIVER_SOURCE = """
import pickle, sys
from tests.support.engines import open_sandbox_backend
backend_name, spec, command_line = pickle.load(sys.stdin.buffer)
with open_sandbox_backend(backend_name).create_fork(spec) as fork:
    fork.run_command(command_line, env={}, cwd="/", timeout=60)
"""
SCRATCH_CLEANUP_SOURCE = """
from harness.utils.cache import create_scratch_directory
with create_scratch_directory():
    pass
"""


def has_engine_client(directory):
    """Return whether a `podman run` or `docker run` process has `directory` in its argv."""
    return any(str(directory) in " ".join(process.info["cmdline"]) for process in find_processes("run"))


@pytest.mark.slow
@pytest.mark.overlay_dependent
@pytest.mark.uid_dependent
def test_fork_dies_with_driver_and_is_deleted_by_next_process(backend):
    duration = generate_sleep_duration()
    scratch_root = get_cache_directory() / SCRATCH_DIRECTORY_NAME
    existing_directories = set(scratch_root.iterdir())

    with subprocess.Popen([sys.executable, "-c", DRIVER_SOURCE], stdin=subprocess.PIPE, cwd=PROJECT_ROOT) as driver:
        driver.stdin.write(pickle.dumps((backend.name, backend.build_spec(), f"setsid sleep {duration} & wait")))
        driver.stdin.close()
        wait_until(lambda: find_processes(duration))
        driver.kill()
    wait_until(lambda: not find_processes(duration))

    [driver_directory] = set(scratch_root.iterdir()) - existing_directories
    wait_until(lambda: not has_engine_client(driver_directory))
    subprocess.run([sys.executable, "-c", SCRATCH_CLEANUP_SOURCE], cwd=PROJECT_ROOT, check=True)

    assert not driver_directory.exists()
    assert driver_directory.name not in Path("/proc/self/mountinfo").read_text()


def test_run_interactive_command_uses_caller_streams(backend, capfd):
    if backend.name == "ray":
        pytest.skip("`bakeoff shell` has no --ray option.")

    with backend.create_fork() as fork:
        command = ["sh", "-c", 'echo "$0 $VARIABLE $PWD"; exit 3', "a b"]
        exit_code = fork.run_interactive_command(command, env={"VARIABLE": "c"})

    assert exit_code == 3
    assert capfd.readouterr().out == "a b c /workspace\n"


def test_run_command_keeps_variables_out_of_argv_and_logs(backend, caplog):
    duration = generate_sleep_duration()
    secret = secrets.token_hex(8)
    process_listings = []

    class ProcessListingSupervisor:
        def get_excluded_seconds(self):
            return 0

        def get_stop_reason(self, activity):
            if not find_processes(duration):
                return None
            process_listings.append(os.fsdecode(subprocess.check_output(["ps", "-ewwo", "args"])))
            return Termination.CANCELLED

    with caplog.at_level("DEBUG", logger="harness"):
        result = backend.run_command(f"sleep {duration}", env={"TOKEN": secret}, supervisor=ProcessListingSupervisor())

    assert result.stopped_by is Termination.CANCELLED
    assert secret not in process_listings[0]
    assert secret not in caplog.text
