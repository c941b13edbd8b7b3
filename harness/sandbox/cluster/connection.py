"""The driver's connection to a running Ray cluster."""

import logging
import os
import re
import signal
import socket
import threading
from contextlib import chdir
from functools import cache
from typing import Any

from harness.errors import InfrastructureError, InvalidInputError
from harness.utils.cache import create_scratch_directory

ADDRESS_PATTERN = re.compile(r"(?:ray://)?\[?(?P<host>[\w.:-]+?)\]?:(?P<port>\d{1,5})")
CONNECT_TIMEOUT_SECONDS = 10


@cache
def connect_to_ray(address: str) -> Any:
    """Connect this process to the cluster at `address`, and return the `ray` module. Sets two RAY_* variables.

    Raises `InvalidInputError` if `address` is malformed or Ray is not installed, and `InfrastructureError` if the
    cluster is unreachable.
    """
    if address != "auto":
        _require_reachable_address(address)

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Under `uv run`, Ray would upload the working directory, which holds the trial's oracles.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    try:
        import ray  # lazy: an optional dependency, which reads the variables above on import
    except OSError as error:
        raise _build_connection_error(address, error) from None
    except ImportError:
        raise InvalidInputError(
            "Ray is not installed.",
            "Run `pip install '.[ray]'` in bakeoff's directory, with Python 3.14.",
            code="ray_not_installed",
        ) from None

    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        # Workers put the driver's working directory first on their import path.
        with create_scratch_directory() as empty_directory, chdir(empty_directory):
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ImportError, ray.exceptions.RayError) as error:
        raise _build_connection_error(address, error) from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, sigterm_handler)  # `ray.init` installs its own handler
    return ray


def _require_reachable_address(address: str) -> None:
    """Fail immediately unless `address` accepts a TCP connection. Ray itself would retry for minutes."""
    match = ADDRESS_PATTERN.fullmatch(address)
    if not match:
        raise InvalidInputError(
            f"{address!r} is not the address of a Ray cluster.",
            "Specify HOST:PORT, ray://HOST:PORT or auto.",
            code="invalid_ray_address",
        )
    try:
        socket.create_connection((match["host"], int(match["port"])), timeout=CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise _build_connection_error(address, error) from None


def _build_connection_error(address: str, error: Exception) -> InfrastructureError:
    return InfrastructureError(
        f"Cannot join the Ray cluster at {address}: {error}",
        "Check that `ray status --address ADDRESS` works here. From outside the cluster, use ray://HOST:10001.",
        code="ray_cluster_unreachable",
    )
