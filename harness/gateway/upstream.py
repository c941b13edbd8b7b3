"""The gateway's HTTP client: one event loop for the process, with the connections and limits that attempts share."""

import asyncio
import atexit
import functools
import re
import ssl
import threading
import urllib.request
from collections.abc import Coroutine, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from harness.errors import InvalidInputError
from harness.gateway.credentials import EndpointCredentials
from harness.gateway.faults import GatewayFaultError, InfrastructureFault
from harness.gateway.redaction import redact_secrets
from harness.protocol.api import Api, Endpoint, is_loopback_host, parse_host
from harness.storage.reasons import Termination

CONNECT_TIMEOUT_SECONDS = 30
READ_TIMEOUT_SECONDS = 900
NETWORK_ERRORS = (aiohttp.ClientError, OSError)
HOP_BY_HOP_HEADER_PATTERN = re.compile(
    r"host|connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect"
    r"|content-length|content-encoding|accept-encoding|(set-)?cookie"
)
"""Matches the headers that are forwarded in neither direction."""
RESERVED_HEADER_PATTERN = re.compile(
    r"authorization|.*api-key|forwarded|x-forwarded-.*|x-(http-)?method.*|x-(original|rewrite)-ur[il]"
    r"|bakeoff-.*|x-portkey-.*|x-litellm-.*|helicone-.*|x-amz-(date|security-token|content-sha256)|x-goog-user-project"
)
"""Matches the headers that an agent may not set: credentials, and those that reroute a proxy or an API gateway."""
URL_VERSION_SUFFIX_PATTERN = re.compile(r"/v1\w*$|/publishers/\w+$")
PATH_VERSION_PREFIX_PATTERN = re.compile(r"^/v1\w*(/publishers/\w+)?(?=/)")


class UpstreamClient:
    """The client for one API or service. All attempts in the process share it, and thus its cached token."""

    def __init__(self, endpoint: Endpoint, working_directory: Path, session: aiohttp.ClientSession) -> None:
        self.endpoint = endpoint
        self.credentials = EndpointCredentials(endpoint, working_directory)
        self._session = session
        self._ssl_context = _create_ssl_context(endpoint.ca_file) if endpoint.ca_file else None
        self._proxy_url = _find_proxy_url(endpoint.url)

    async def send_request(
        self,
        method: str,
        path: str,
        query: str,
        agent_headers: Mapping[str, str],
        gateway_headers: Mapping[str, str],
        body: bytes,
    ) -> aiohttp.ClientResponse:
        """Send a request to `path` under the endpoint's URL, and return the response with its body unread.

        `agent_headers` are filtered, and `gateway_headers` override them. A redirect is never followed.
        """
        headers = CIMultiDict((name, value) for name, value in agent_headers.items() if _is_allowed_agent_header(name))
        url = self._build_url(path, query)
        signature_headers = self.credentials.sign_request(method, str(url), body)
        headers.update({**gateway_headers, **signature_headers, "accept-encoding": "identity"})
        return await self._session.request(
            method,
            url,
            headers=headers,
            data=body or None,
            allow_redirects=False,
            proxy=self._proxy_url,
            ssl=self._ssl_context or True,
        )

    def build_response_headers(self, response: aiohttp.ClientResponse) -> list[tuple[str, str]]:
        """Return the headers of `response` to send to the agent, with secrets redacted."""
        headers = []
        for raw_name, raw_value in response.raw_headers:
            name = raw_name.decode("latin-1")
            if not HOP_BY_HOP_HEADER_PATTERN.fullmatch(name.lower()):
                value = redact_secrets(raw_value, self.credentials.secrets).decode("latin-1")
                headers.append((name, value))
        return headers

    def build_key_refused_fault(self, status: int) -> InfrastructureFault:
        """Return the fatal fault for a response with `status` that rejected the key."""
        return InfrastructureFault(
            Termination.KEY_REFUSED,
            f"{self.endpoint.url} refused the key from {self.credentials.key_source} (HTTP {status}).",
            f"{self.credentials.renewal_step}, then run the same command again.",
            is_fatal=True,
        )

    def _build_url(self, path: str, query: str) -> URL:
        """Join `path` and the agent's `query` to the endpoint's URL. The endpoint's `query` overrides the agent's."""
        endpoint = self.endpoint
        dropped_parameters = set(endpoint.query)
        if isinstance(endpoint, Api):
            dropped_parameters.add("key")
            # Some clients append the API version to their base URL, and others expect it to be included.
            if endpoint.kind != "other" and URL_VERSION_SUFFIX_PATTERN.search(endpoint.url):
                path = PATH_VERSION_PREFIX_PATTERN.sub("", path)

        parameters = [pair for pair in query.split("&") if unquote(pair.partition("=")[0]) not in dropped_parameters]
        parameters.append(urlencode(endpoint.query))
        merged_query = "&".join(filter(None, parameters))

        url = str(URL(endpoint.url)).rstrip("/") + path
        if merged_query:
            url += f"?{merged_query}"
        return URL(url, encoded=True)


class TokenRefresher:
    """Allows one call to replace its token once, after the upstream has rejected it."""

    def __init__(self, upstream: UpstreamClient) -> None:
        self.refresh_count = 0
        self._upstream = upstream

    def handle_authentication_failure(self, status: int, sent_headers: dict[str, str]) -> None:
        """Expire the token in `sent_headers`, so that the caller can retry with a new one.

        Raise `GatewayFaultError` if this call has already done so, or if the endpoint's key is static.
        """
        if self.refresh_count or not self._upstream.credentials.is_renewable:
            raise GatewayFaultError(self._upstream.build_key_refused_fault(status))
        self._upstream.credentials.invalidate_token(sent_headers)
        self.refresh_count += 1


def describe_network_error(error: BaseException) -> str:
    """Return a noun phrase for `error`. It avoids `str(error)`, which can contain headers or a proxy's password."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "a certificate that is not trusted (see `ca_file`)"
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"no connection ({error.os_error.strerror})"
    if isinstance(error, TimeoutError):
        return "a timeout"
    return f"a broken connection ({type(error).__name__})"


def _is_allowed_agent_header(name: str) -> bool:
    name = name.lower()
    return not HOP_BY_HOP_HEADER_PATTERN.fullmatch(name) and not RESERVED_HEADER_PATTERN.fullmatch(name)


def _find_proxy_url(url: str) -> str | None:
    """Return the proxy that the host's environment sets for `url`. A loopback address is never proxied."""
    host = parse_host(url)
    if is_loopback_host(host) or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(urlsplit(url).scheme)


def _create_ssl_context(ca_file: Path) -> ssl.SSLContext:
    """Return a context that trusts the system's certificates and those in `ca_file`."""
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(ca_file)
    except OSError:
        raise InvalidInputError(
            f"{ca_file} contains no readable certificate.", "Set `ca_file` to a PEM file.", code="invalid_ca_file"
        ) from None
    return context


class ConnectionPool:
    """An event loop in a daemon thread, with the HTTP session, clients and concurrency limits that run on it."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="gateway", daemon=True).start()
        self._session = self.run_coroutine(_create_session())
        self._upstreams: dict[tuple[str, Path], UpstreamClient] = {}
        self._semaphores: dict[tuple[str, int], asyncio.Semaphore] = {}
        atexit.register(lambda: self.run_coroutine(self._session.close()))

    def run_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` on the event loop, and block until it returns. Call this only from another thread."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def get_upstream(self, endpoint: Endpoint, working_directory: Path) -> UpstreamClient:
        """Return the shared client for `endpoint`, creating it on first use."""
        cache_key = (endpoint.model_dump_json(), working_directory)
        if cache_key in self._upstreams:
            return self._upstreams[cache_key]
        # If two threads get here at once, `setdefault` gives both the same client.
        return self._upstreams.setdefault(cache_key, UpstreamClient(endpoint, working_directory, self._session))

    def get_semaphore(self, api: Api) -> asyncio.Semaphore:
        """Return the semaphore that limits all attempts to `api.concurrency` requests in flight to `api.url`."""
        return self._semaphores.setdefault((api.url, api.concurrency), asyncio.Semaphore(api.concurrency))


async def _create_session() -> aiohttp.ClientSession:
    """Create the session. This is a coroutine because aiohttp requires a running event loop."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT_SECONDS, sock_read=READ_TIMEOUT_SECONDS),
        skip_auto_headers=("user-agent", "content-type"),
    )


_pool_creation_lock = threading.Lock()
_get_cached_pool = functools.cache(ConnectionPool)


def get_connection_pool() -> ConnectionPool:
    """Return the process's connection pool. The first call starts its thread."""
    with _pool_creation_lock:
        return _get_cached_pool()
