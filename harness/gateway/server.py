"""The HTTP server that routes one attempt's requests to model APIs, services and host tools."""

import asyncio
import logging
import socket
from http import HTTPStatus
from typing import Any, Self, override
from urllib.parse import urlsplit

from aiohttp import web

from harness.errors import BakeoffError
from harness.gateway.config import GATEWAY_PORT, GatewayConfig, GatewayDriver
from harness.gateway.faults import GatewayFaultError, InfrastructureFault
from harness.gateway.host_tools import handle_host_tool_call
from harness.gateway.meter import AttemptMeter
from harness.gateway.relay import ModelCallRelay
from harness.gateway.request_policy import RequestRefusedError, admit_request
from harness.gateway.services import handle_service_call
from harness.gateway.upstream import get_connection_pool
from harness.protocol.api import is_loopback_host
from harness.storage.reasons import Termination

logger = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 64 * 1024**2
MAX_HEADER_BYTES = 64 * 1024
MAX_CONNECTIONS = 256
MAX_CONCURRENT_TOOL_CALLS = 8
LISTEN_BACKLOG = 512
BRIDGE_HANDSHAKE_TIMEOUT_SECONDS = 60
SHUTDOWN_GRACE_SECONDS = 2
"""How long responses in flight may continue after the agent has exited. Their token counts arrive last."""


class Gateway:
    """The gateway of one attempt, as a context manager that closes it.

    Call its methods from the attempt's thread. Requests are handled on the connection pool's event loop.
    """

    def __init__(self, config: GatewayConfig, driver: GatewayDriver) -> None:
        self.meter = AttemptMeter(config, driver)
        self._agent = config.agent
        self._pool = get_connection_pool()
        self._api_clients = {
            name: self._pool.get_upstream(api, config.working_directory) for name, api in self._agent.all_apis.items()
        }
        self._service_clients = {
            name: self._pool.get_upstream(service, config.working_directory)
            for name, service in self._agent.services.items()
        }
        self._tool_semaphore = asyncio.Semaphore(MAX_CONCURRENT_TOOL_CALLS)
        self._request_tasks: set[asyncio.Task[Any]] = set()
        self._bridge_tasks: list[asyncio.Task[None]] = []
        self._listeners: list[asyncio.Server] = []
        self._http_server = self._pool.run_coroutine(self._create_http_server())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.run_coroutine(self._close())

    @property
    def listener_count(self) -> int:
        """The number of listening sockets that the gateway has started to serve."""
        return len(self._listeners)

    @property
    def has_active_requests(self) -> bool:
        """Whether any request is being handled."""
        return bool(self._request_tasks)

    def serve_listener(self, listener: socket.socket) -> None:
        """Start serving HTTP on the listening socket `listener`, and take ownership of it."""
        self._pool.run_coroutine(self._serve_listener(listener))

    def accept_bridge(self, unix_socket: socket.socket) -> None:
        """In the background, accept one connection on `unix_socket`, and serve the listener that the bridge sends.

        `unix_socket` is closed after that connection, so the agent cannot connect to it.
        """

        async def start_bridge_task() -> None:
            self._bridge_tasks.append(asyncio.create_task(self._receive_listener(unix_socket)))

        self._pool.run_coroutine(start_bridge_task())

    async def _create_http_server(self) -> web.Server:
        return web.Server(
            self._handle_request,
            access_log=None,
            logger=_configure_silent_logger(),
            max_field_size=MAX_HEADER_BYTES,
            max_line_size=MAX_HEADER_BYTES,
        )

    async def _receive_listener(self, unix_socket: socket.socket) -> None:
        with unix_socket:
            unix_socket.setblocking(False)
            connection, _ = await asyncio.get_running_loop().sock_accept(unix_socket)

        with connection:
            connection.settimeout(BRIDGE_HANDSHAKE_TIMEOUT_SECONDS)
            _, descriptors, _, _ = await asyncio.to_thread(socket.recv_fds, connection, bufsize=1, maxfds=1)
            await self._serve_listener(socket.socket(fileno=descriptors[0]))
            connection.sendall(b"+")

    async def _serve_listener(self, listener: socket.socket) -> None:
        def create_protocol() -> asyncio.Protocol:
            if len(self._http_server.connections) >= MAX_CONNECTIONS:
                return _RejectingProtocol()
            return self._http_server()

        server = await asyncio.get_running_loop().create_server(create_protocol, sock=listener, backlog=LISTEN_BACKLOG)
        self._listeners.append(server)

    async def _close(self) -> None:
        for listener in self._listeners:
            listener.close()
        if self._request_tasks:
            await asyncio.wait(self._request_tasks, timeout=SHUTDOWN_GRACE_SECONDS)

        remaining_tasks = [*self._bridge_tasks, *self._request_tasks]
        for task in remaining_tasks:
            task.cancel()
        await asyncio.gather(*remaining_tasks, return_exceptions=True)

        for connection in self._http_server.connections:
            connection.force_close()

    async def _handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        """Route `request`. Record any exception as a refusal or a fault, and respond to it with 403."""
        task = asyncio.current_task()
        assert task
        self._request_tasks.add(task)
        task.add_done_callback(self._request_tasks.discard)

        try:
            return await self._dispatch_request(request)
        except RequestRefusedError as error:
            self.meter.record_refusal(error)
            response = _build_forbidden_response(f"{error}.")
            if error.kind == "host":
                response.force_close()
            return response
        except GatewayFaultError as error:
            fault = error.fault
        except BakeoffError as error:
            fault = InfrastructureFault(Termination.GATEWAY_FAULT, error.cause, error.next_step, is_fatal=True)
        except Exception as error:  # A bug in the gateway must not count as the agent's loss.
            logger.debug("A request handler raised %s", type(error).__name__)
            fault = InfrastructureFault(Termination.GATEWAY_FAULT, f"The gateway failed, with {type(error).__name__}.")

        self.meter.record_fault(fault)
        return _build_forbidden_response("the attempt is being ended, through no fault of the agent's.")

    async def _dispatch_request(self, request: web.BaseRequest) -> web.StreamResponse:
        if self.meter.stop_reason:
            return _build_forbidden_response("the attempt is being ended.")
        _reject_proxy_request(request)
        if request.headers.get("upgrade", "").lower() == "websocket":
            return web.Response(status=HTTPStatus.UPGRADE_REQUIRED, text="bakeoff: use HTTP.")

        prefix, name, path = _parse_route(request.rel_url.raw_path)
        body = await _read_body(request, path)
        if prefix in ("api", "apis") and name in self._api_clients:
            return await self._call_model(name, request, path, body)
        if prefix == "services" and name in self._service_clients:
            return await handle_service_call(self.meter, name, self._service_clients[name], request, path, body)
        if prefix == "tools" and name in self._agent.host_tools:
            return await self._call_host_tool(name, body)
        raise RequestRefusedError("path", request.rel_url.raw_path)

    async def _call_model(self, api_name: str, request: web.BaseRequest, path: str, body: bytes) -> web.StreamResponse:
        api = self._agent.all_apis[api_name]
        admitted_request = admit_request(api, self._agent.pinned_models, request.method, path, body)
        self.meter.require_budget()
        await self.meter.record_egress(api.hosts)
        relay = ModelCallRelay(self.meter, api_name, self._api_clients[api_name], request, path, admitted_request)
        return await relay.forward_request(self._pool.get_semaphore(api))

    async def _call_host_tool(self, name: str, body: bytes) -> web.Response:
        # A tool could print a key that no request has used yet, so load all keys first.
        upstreams = [*self._api_clients.values(), *self._service_clients.values()]
        for upstream in upstreams:
            await upstream.credentials.load_auth_headers()
        secrets = {secret for upstream in upstreams for secret in upstream.credentials.secrets}

        async with self._tool_semaphore:
            return await handle_host_tool_call(self.meter, name, body, secrets)


class _RejectingProtocol(asyncio.Protocol):
    """Closes a connection as soon as it is accepted."""

    @override
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


def _configure_silent_logger() -> logging.Logger:
    """Return a logger that discards aiohttp's reports of malformed requests, which are not the user's errors."""
    silent_logger = logger.getChild("aiohttp")
    silent_logger.propagate = False
    if not silent_logger.handlers:
        silent_logger.addHandler(logging.NullHandler())
    return silent_logger


def _reject_proxy_request(request: web.BaseRequest) -> None:
    """Refuse a request that uses the gateway as an HTTP proxy, unless its target is the gateway itself."""
    raw_target = request.raw_path
    if raw_target.startswith("/"):
        return
    target = urlsplit(raw_target if "://" in raw_target else f"//{raw_target}")
    host = target.hostname or "(none)"
    is_gateway = is_loopback_host(host) and target.netloc.endswith(f":{GATEWAY_PORT}")
    if request.method == "CONNECT" or not is_gateway:
        raise RequestRefusedError("host", host)


def _parse_route(request_path: str) -> tuple[str, str, str]:
    """Split `/PREFIX/NAME/PATH` into (PREFIX, NAME, "/PATH"). In `/api/PATH`, NAME is empty."""
    prefix, slash, remainder = request_path[1:].partition("/")
    if prefix == "api":
        return prefix, "", slash + remainder
    name, slash, remainder = remainder.partition("/")
    return prefix, name, slash + remainder


async def _read_body(request: web.BaseRequest, path: str) -> bytes:
    try:
        return await request.clone(client_max_size=MAX_REQUEST_BYTES).read()
    except Exception:  # The body is too large, wrongly encoded or truncated. The agent causes all of these.
        raise RequestRefusedError("unreadable", path) from None


def _build_forbidden_response(message: str) -> web.Response:
    """Return a 403 with a body that the clients of every API can parse.

    The status is not 400, because some agents respond to that by retrying with fewer features.
    """
    error = {"type": "permission_error", "code": 403, "status": "PERMISSION_DENIED", "message": f"bakeoff: {message}"}
    return web.json_response({"type": "error", "error": error}, status=HTTPStatus.FORBIDDEN)
