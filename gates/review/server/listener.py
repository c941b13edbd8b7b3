"""Bind an application to a socket, and run it."""

import asyncio
import ipaddress
import re
import signal
import socket
import ssl
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from gates.review.server.app import ReviewApp
from gates.review.server.links import get_or_create_link_paths
from gates.review.state import get_current_review_set
from harness.errors import InvalidInputError
from harness.trial import Trial
from harness.utils.filesystem import acquire_file_lock

PUBLIC_URL_PATTERN = re.compile(r"https?://[\w.:\[\]-]+(/[^\s?#]*)?")
LISTEN_BACKLOG = 1024
SHUTDOWN_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class ReviewServerConfig:
    """The server's address and TLS files. Construction raises `InvalidInputError` if they are inconsistent."""

    host: str
    port: int
    public_url: str | None = None
    """The base URL of the reviewers' links, if it differs from the server's address, as behind a proxy."""
    tls_certificate_path: Path | None = None
    tls_key_path: Path | None = None
    """The private key, if the certificate file does not contain it."""

    def __post_init__(self) -> None:
        if self.public_url and not PUBLIC_URL_PATTERN.fullmatch(self.public_url):
            raise InvalidInputError(
                f"`--url` is {self.public_url!r}, which is not an HTTP or HTTPS URL without a query.",
                "Use the form https://review.example.com.",
                code="invalid_public_url",
            )
        if self.tls_key_path and not self.tls_certificate_path:
            raise InvalidInputError(
                "`--tls-key` was given without `--tls-cert`.", "Pass both options.", code="tls_certificate_missing"
            )

    @property
    def is_ipv6(self) -> bool:
        """Whether `host` is an IPv6 address."""
        return ":" in self.host

    def create_tls_context(self) -> ssl.SSLContext | None:
        """Return the TLS context, or None if there is no certificate. Raise `InvalidInputError` if it is unusable."""
        if not self.tls_certificate_path:
            return None

        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.tls_certificate_path, self.tls_key_path)
        except OSError as error:
            paths = " and ".join(str(path) for path in (self.tls_certificate_path, self.tls_key_path) if path)
            reason = "no PEM certificate with its key was found" if isinstance(error, ssl.SSLError) else error.strerror
            raise InvalidInputError(
                f"Cannot load {paths}: {reason}.",
                "Pass a PEM certificate chain to `--tls-cert`, and its private key to `--tls-key`.",
                code="invalid_tls_certificate",
            ) from None
        return context

    def create_listening_socket(self) -> socket.socket:
        """Return a socket that listens on `host` and `port`. Raise `InvalidInputError` if it cannot be bound."""
        family = socket.AF_INET6 if self.is_ipv6 else socket.AF_INET
        try:
            return socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            raise InvalidInputError(
                f"Cannot listen on host {self.host}, port {self.port}: {error.strerror}.",
                "Pass a different `--port` or `--host`.",
                code="address_unavailable",
            ) from None

    def get_base_url(self, listening_socket: socket.socket) -> str:
        """Return the URL that links start with, without a trailing slash. A wildcard address becomes the host name."""
        if self.public_url:
            return self.public_url.rstrip("/")

        bound_address, port, *_ = listening_socket.getsockname()
        if ipaddress.ip_address(bound_address).is_unspecified:
            host = socket.gethostname()
        elif self.is_ipv6:
            host = f"[{self.host}]"
        else:
            host = self.host
        scheme = "https" if self.tls_certificate_path else "http"
        return f"{scheme}://{host}:{port}"


def serve_reviews(
    trial: Trial,
    config: ReviewServerConfig,
    on_listening: Callable[[dict[str, str]], None],
    warn: Callable[[str], None],
) -> None:
    """Serve the current review set until SIGINT or SIGTERM, creating any missing links.

    `on_listening` receives each reviewer's link, by name, once the server accepts connections. `warn` receives messages
    that reviewers must not see. Raise `InvalidInputError` if `config` is unusable, or the trial already has a server.
    """
    review_set = get_current_review_set(trial.ledger).review_set

    def prepare_application() -> tuple[web.Application, dict[str, str]]:
        application = ReviewApp(trial, review_set, config.public_url, warn).create_application()
        return application, get_or_create_link_paths(trial, review_set)

    serve_private_links(config, trial.state_directory / "review-server.lock", prepare_application, on_listening, warn)


def serve_private_links(
    config: ReviewServerConfig,
    lock_path: Path,
    prepare_application: Callable[[], tuple[web.Application, dict[str, str]]],
    on_listening: Callable[[dict[str, str]], None],
    warn: Callable[[str], None],
) -> None:
    """Hold the lock `lock_path`, and serve an application until SIGINT or SIGTERM.

    `prepare_application` returns it, and the URL path of each link by name. It is called only once the socket is bound,
    so that a server that cannot start creates no link. See `serve_reviews` for the other parameters and the errors.
    """
    tls_context = config.create_tls_context()
    with ExitStack() as stack:
        try:
            stack.enter_context(acquire_file_lock(lock_path, blocking=False))
        except BlockingIOError:
            raise InvalidInputError(
                "A review server is already running for this trial.",
                "Use that server, or stop it.",
                code="review_server_running",
            ) from None

        listening_socket = stack.enter_context(config.create_listening_socket())
        bound_address = ipaddress.ip_address(listening_socket.getsockname()[0])
        if not tls_context and not bound_address.is_loopback:
            warn("Without TLS, links and held-out code cross the network unencrypted. See docs/gate-2.md.")

        application, link_paths = prepare_application()
        base_url = config.get_base_url(listening_socket)
        links = {name: base_url + path for name, path in link_paths.items()}
        asyncio.run(_serve_until_signal(application, listening_socket, tls_context, lambda: on_listening(links)))


async def _serve_until_signal(
    application: web.Application,
    listening_socket: socket.socket,
    tls_context: ssl.SSLContext | None,
    on_started: Callable[[], None],
) -> None:
    shutdown_requested = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, shutdown_requested.set)

    # The access log is disabled, because request paths contain the tokens.
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=SHUTDOWN_TIMEOUT_SECONDS)
    await runner.setup()
    try:
        await web.SockSite(runner, listening_socket, ssl_context=tls_context, backlog=LISTEN_BACKLOG).start()
        on_started()
        await shutdown_requested.wait()
    finally:
        await runner.cleanup()
