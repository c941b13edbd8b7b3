"""Linux system calls that `os` lacks when Python is built for old systems, as conda-forge's is."""

import ctypes
import os
import signal

SYS_PIDFD_SEND_SIGNAL = 424
SYS_PIDFD_OPEN = 434
MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)


def open_pidfd(pid: int) -> int:
    """Return a file descriptor for process `pid`. It is immune to PID reuse, and becomes readable at exit."""
    return _invoke_syscall(SYS_PIDFD_OPEN, pid, 0)


def kill_by_pidfd(pidfd: int) -> None:
    """Send SIGKILL to the process behind `pidfd`. Raises `ProcessLookupError` if it no longer exists."""
    _invoke_syscall(SYS_PIDFD_SEND_SIGNAL, pidfd, signal.SIGKILL, 0, 0)


def create_memfd() -> int:
    """Return the file descriptor of a new anonymous in-memory file, which is closed on exec."""
    return _check_return_value(_libc.memfd_create(b"bakeoff", MFD_CLOEXEC))


def _invoke_syscall(number: int, *arguments: int) -> int:
    return _check_return_value(_libc.syscall(ctypes.c_long(number), *map(ctypes.c_long, arguments)))


def _check_return_value(return_value: int) -> int:
    """Return `return_value`, or raise the `OSError` for errno if it is negative."""
    if return_value < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return return_value
