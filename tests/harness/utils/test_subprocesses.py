"""The shared wrapper for child processes."""

import logging
import os

import psutil
import pytest

from harness.errors import InfrastructureError, InvalidInputError
from harness.utils.subprocesses import MAX_STDERR_CHARACTERS, run_subprocess
from tests.support.processes import wait_until

URL_WITH_PASSWORD = "https://user:url-password@host.example/repo"


def test_run_subprocess_passes_stdin_env_and_cwd(tmp_path):
    env = {"PATH": os.environ["PATH"], "VALUE": "from env"}

    result = run_subprocess(["sh", "-c", "cat; echo $VALUE; pwd -P"], stdin=b"from stdin\n", env=env, cwd=tmp_path)

    assert result.stdout.decode().splitlines() == ["from stdin", "from env", str(tmp_path.resolve())]


def test_run_subprocess_starts_new_session():
    result = run_subprocess(["cut", "-d", " ", "-f", "6", "/proc/self/stat"])

    assert int(result.stdout) != os.getsid(0)


@pytest.mark.parametrize("allowed_exit_codes", [(0, 3), None])
def test_run_subprocess_returns_allowed_exit_code(allowed_exit_codes):
    assert run_subprocess(["sh", "-c", "exit 3"], allowed_exit_codes=allowed_exit_codes).returncode == 3


@pytest.mark.parametrize(
    ("command", "timeout", "expected_fragment"),
    [
        (["sh", "-c", "echo the reason >&2; exit 1"], None, "the reason"),
        (["sh", "-c", "exit 7"], None, "exit code 7"),
        (["bakeoff-no-such-program"], None, "bakeoff-no-such-program"),
        (["sleep", "30"], 0.05, "0.05 s"),
    ],
    ids=["stderr", "no_stderr", "missing_program", "timeout"],
)
def test_run_subprocess_reports_failure(command, timeout, expected_fragment):
    with pytest.raises(InfrastructureError) as raised:
        run_subprocess(command, timeout=timeout)

    assert raised.value.code == "subprocess_failed"
    assert expected_fragment in raised.value.cause


def test_run_subprocess_passes_end_of_stderr_to_build_error():
    stderr = "x" * MAX_STDERR_CHARACTERS + "end"

    with pytest.raises(InvalidInputError) as raised:
        run_subprocess(
            ["sh", "-c", "cat >&2; exit 1"],
            stdin=stderr.encode(),
            build_error=lambda message: InvalidInputError(message, "Next step.", code="example_condition"),
        )

    assert raised.value.cause == stderr[-MAX_STDERR_CHARACTERS:]


def test_run_subprocess_distinguishes_missing_cwd_from_missing_program(tmp_path):
    with pytest.raises(FileNotFoundError):
        run_subprocess(["true"], cwd=tmp_path / "missing")


def test_run_subprocess_strips_url_credentials_from_error_and_log(caplog):
    caplog.set_level(logging.DEBUG, logger="harness.utils.subprocesses")

    with pytest.raises(InfrastructureError) as raised:
        run_subprocess(["sh", "-c", f"echo {URL_WITH_PASSWORD} >&2; exit 1"])

    for text in (raised.value.cause, caplog.text):
        assert "https://host.example/repo" in text
        assert "url-password" not in text


@pytest.mark.slow
def test_run_subprocess_kills_descendants_at_timeout(tmp_path):
    with pytest.raises(InfrastructureError):
        run_subprocess(["sh", "-c", "sleep 60 & echo $! > pid; wait"], cwd=tmp_path, timeout=0.5)
    pid = int((tmp_path / "pid").read_text())

    def has_exited():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_until(has_exited, timeout=5)
