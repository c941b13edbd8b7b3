"""Measure what the gateway and LiteLLM's proxy add to the time to the first byte, against one scripted provider.

Usage: python -m bench.gateway [--litellm EXECUTABLE] [--rounds 200]
"""

import argparse
import json
import multiprocessing
import os
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from harness.gateway.config import GatewayConfig
from harness.gateway.server import Gateway
from harness.protocol.agent import Agent
from harness.protocol.api import Spending
from tests.support.cloud_server import write_cloud_credentials
from tests.support.model_server import ModelReply, ModelRequest, ModelServer, RawResponse, render_reply

LOOPBACK_ADDRESS = "127.0.0.1"
PROVIDER_PATH = "/v1/chat/completions"
GATEWAY_PATH = "/api/chat/completions"
ROUTE_SETTINGS_BY_NAME = {
    "bakeoff": {"key_env": "BENCH_KEY"},
    "bakeoff with SigV4": {"cloud": "bedrock", "region": "us-east-1"},
}
LITELLM_MASTER_KEY = "sk-bakeoff-benchmark-0123456789"
LITELLM_OFFLINE_ENV = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False", "LITELLM_LOG": "ERROR"}
STARTUP_POLL_SECONDS = 0.2

MESSAGE_TEXT = "x = compute(1, 2)\n" * 55
MESSAGE_COUNTS = (1, 401)
REQUEST_GAP_SECONDS = 0.02
"""The pause after each request, so that a server's work after its reply does not slow the next request."""

STREAM_COUNT = 64
STREAM_SECONDS = 1.0
SLOW_STREAM_MARKER = "slowly"


class Endpoint(NamedTuple):
    """The loopback port and the path at which a server accepts chat completion requests."""

    port: int
    path: str


class NullGatewayDriver:
    """A `GatewayDriver` that records nothing and has no spending cap."""

    def record_egress(self, hosts: tuple[str, ...]) -> None:
        """Do nothing."""

    def charge(self, cost: float) -> bool:
        """Allow further spending."""
        return True


def delay_after_first_chunk(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the first chunk at once, and the others after `STREAM_SECONDS`."""
    first_chunk, *remaining_chunks = chunks
    yield first_chunk
    time.sleep(STREAM_SECONDS)
    yield from remaining_chunks


def build_provider_response(request: ModelRequest) -> RawResponse:
    """Return the default reply, as a slow stream if `request` contains `SLOW_STREAM_MARKER`."""
    response = render_reply(request, ModelReply())
    if SLOW_STREAM_MARKER.encode() in request.data:
        return RawResponse(200, delay_after_first_chunk(response.chunks), response.headers)
    return response


def serve_gateway(listener: socket.socket, provider_url: str, route_settings: dict[str, str], directory: Path) -> None:
    """Serve a gateway to `provider_url` on `listener`, with dummy credentials in `directory`, until it is killed."""
    os.environ.update(write_cloud_credentials(directory, provider_url), BENCH_KEY="a-key-for-the-benchmark")
    api = {"kind": "openai", "url": provider_url} | route_settings
    agent = Agent.model_validate({"side": "challenger", "command": "true", "model": "m", "api": api})
    with Gateway(GatewayConfig(agent, Spending(), Path()), NullGatewayDriver()) as gateway:
        gateway.serve_listener(listener)
        threading.Event().wait()


def start_forked_process(stack: ExitStack, target: Callable[..., None], *arguments: object) -> None:
    """Call `target(*arguments)` in a forked process, which is killed when `stack` closes."""
    process = multiprocessing.get_context("fork").Process(target=target, args=arguments, daemon=True)
    process.start()
    stack.callback(process.kill)


def start_litellm(stack: ExitStack, executable: str, provider_url: str) -> int:
    """Start LiteLLM's proxy until `stack` closes, and return its port once it listens. Exit if it does not start."""
    with socket.create_server((LOOPBACK_ADDRESS, 0)) as unused_listener:
        port: int = unused_listener.getsockname()[1]

    model = {"model_name": "m", "litellm_params": {"model": "openai/m", "api_base": provider_url, "api_key": "none"}}
    config = {"model_list": [model], "general_settings": {"master_key": LITELLM_MASTER_KEY}}
    config_path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "config.yaml")
    config_path.write_text(json.dumps(config))

    command = [executable, "--config", str(config_path), "--host", LOOPBACK_ADDRESS, "--port", str(port)]
    env = os.environ | LITELLM_OFFLINE_ENV
    proxy = stack.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL))
    stack.callback(proxy.terminate)

    while proxy.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK_ADDRESS, port)) == 0:
                return port
        time.sleep(STARTUP_POLL_SECONDS)
    raise SystemExit(f"{executable} exited with {proxy.returncode} before it listened on port {port}.")


def start_servers(stack: ExitStack, litellm_executable: str | None) -> dict[str, Endpoint]:
    """Start the provider, the gateway and optionally LiteLLM, each in its own process. Return the endpoints by name."""
    provider = ModelServer(build_provider_response)
    start_forked_process(stack, provider.serve_forever)
    endpoints = {"direct": Endpoint(provider.server_port, PROVIDER_PATH)}
    for name, route_settings in ROUTE_SETTINGS_BY_NAME.items():
        listener = socket.create_server((LOOPBACK_ADDRESS, 0))
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        start_forked_process(stack, serve_gateway, listener, provider.url, route_settings, directory)
        endpoints[name] = Endpoint(listener.getsockname()[1], GATEWAY_PATH)
    if litellm_executable:
        endpoints["LiteLLM"] = Endpoint(start_litellm(stack, litellm_executable, provider.url), PROVIDER_PATH)
    return endpoints


def build_request_body(message_count: int, text: str) -> bytes:
    """Return a streaming request of `message_count` messages with alternating roles, each containing `text`."""
    roles = ("user", "assistant")
    messages = [{"role": roles[index % 2], "content": text} for index in range(message_count)]
    return json.dumps({"model": "m", "stream": True, "messages": messages}).encode()


def measure_first_byte(connection: HTTPConnection, path: str, body: bytes) -> float:
    """Post `body`, read the entire reply, and return the milliseconds until its first byte."""
    headers = {"content-type": "application/json", "authorization": f"Bearer {LITELLM_MASTER_KEY}"}
    started_at = time.perf_counter()
    connection.request("POST", path, body, headers)
    response = connection.getresponse()
    first_byte = response.read(1)
    elapsed_seconds = time.perf_counter() - started_at

    assert b"Done." in first_byte + response.read(), response.status
    return elapsed_seconds * 1000


def measure_added_latency(endpoints: dict[str, Endpoint], body: bytes, round_count: int) -> str:
    """Describe the provider's median time to the first byte, and what each proxy adds to it."""
    connections = {name: HTTPConnection(LOOPBACK_ADDRESS, endpoint.port) for name, endpoint in endpoints.items()}
    latencies: dict[str, list[float]] = {name: [] for name in endpoints}
    for _ in range(round_count):
        for name, endpoint in endpoints.items():
            latencies[name].append(measure_first_byte(connections[name], endpoint.path, body))
            time.sleep(REQUEST_GAP_SECONDS)

    medians = {name: statistics.median(samples) for name, samples in latencies.items()}
    direct_median = medians.pop("direct")
    overheads = [f"{name} adds {median - direct_median:.2f} ms" for name, median in medians.items()]
    return f"direct {direct_median:.2f} ms; {', '.join(overheads)}"


def measure_concurrent_streams(endpoint: Endpoint) -> str:
    """Open `STREAM_COUNT` slow streams at once, and describe the total time and the slowest first byte."""
    body = build_request_body(1, SLOW_STREAM_MARKER)

    def measure_stream(_index: int) -> float:
        return measure_first_byte(HTTPConnection(LOOPBACK_ADDRESS, endpoint.port), endpoint.path, body)

    started_at = time.perf_counter()
    with ThreadPoolExecutor(STREAM_COUNT) as executor:
        max_latency = max(executor.map(measure_stream, range(STREAM_COUNT)))
    elapsed_seconds = time.perf_counter() - started_at
    return f"all ended after {elapsed_seconds:.2f} s, slowest first byte {max_latency:.0f} ms"


def main() -> None:
    """Print the latencies for each request size, then the result of concurrent streams for each server."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm")
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()

    with ExitStack() as stack:
        endpoints = start_servers(stack, options.litellm)
        for message_count in MESSAGE_COUNTS:
            body = build_request_body(message_count, MESSAGE_TEXT)
            print(f"request of {len(body) // 1000} kB: {measure_added_latency(endpoints, body, options.rounds)}")
        for name, endpoint in endpoints.items():
            print(f"{STREAM_COUNT} streams of {STREAM_SECONDS:g} s, {name}: {measure_concurrent_streams(endpoint)}")


if __name__ == "__main__":
    main()
