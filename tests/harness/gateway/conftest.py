"""A gateway on a loopback port, in front of a mock provider."""

import http.client
import json
import socket
from contextlib import ExitStack

import pytest

from harness.gateway import retries
from harness.gateway.config import GatewayConfig
from harness.gateway.server import Gateway
from harness.protocol.agent import Agent
from harness.protocol.api import Spending
from tests.support.model_server import ModelReply, ModelServer

API_KEY = "sk-real-0123456789abcdef"
TASK_CONTEXT = {"task": "t1", "base_commit": "abc123"}


class GatewayUnderTest:
    """A running gateway, with an HTTP client for it. It is also the gateway's `GatewayDriver`."""

    key = API_KEY

    def __init__(self, exit_stack, provider, config):
        self.provider = provider
        self.config = config
        self.egress_records = []
        """For each call of `record_egress`: its hosts, and the number of requests that the provider had by then."""
        self.trial_cost = 0
        self._gateway_stack = exit_stack.enter_context(ExitStack())
        gateway = self._gateway_stack.enter_context(Gateway(config, self))
        self.meter = gateway.meter

        listener = socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        gateway.serve_listener(listener)

    def record_egress(self, hosts):
        self.egress_records.append((hosts, len(self.provider.calls)))

    def charge(self, cost):
        self.trial_cost += cost
        return self.trial_cost < self.config.spending.trial

    def open_response(self, path, body=None, headers=None, method="POST"):
        """Send a request, and return the response with its body unread. A dict `body` is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        connection.request(method, path, data, {"connection": "close"} | (headers or {}))
        return connection.getresponse()

    def send_request(self, *arguments, **options):
        """Call `open_response`, and read the response's body into its attribute `data`."""
        response = self.open_response(*arguments, **options)
        response.data = response.read()
        return response

    def send_chat(self, **body):
        """Send a chat request for the pinned model, with `body` merged into it."""
        return self.send_request("/api/chat/completions", {"model": "m1", "messages": []} | body)

    def close(self):
        """Close the gateway, so that every call is recorded, and return the transcript. It is idempotent."""
        self._gateway_stack.close()
        return self.meter.build_transcript()

    def compute_usage(self):
        """Close the gateway, and return the attempt's usage."""
        return self.close().compute_usage(self.config.agent.pinned_models)


@pytest.fixture
def start_gateway(tmp_path, monkeypatch):
    """A function that starts a provider that runs `script`, and a gateway for an agent with the model `m1`.

    `api` and `agent_settings` override the agent's settings. A callable setting is called with the provider,
    as is `build_api`, whose result replaces all of the API's settings.
    """
    monkeypatch.setenv("TEST_KEY", API_KEY)
    monkeypatch.setattr(retries, "INITIAL_RETRY_DELAY_SECONDS", 0.001)
    monkeypatch.setattr(retries, "INITIAL_RATE_LIMIT_DELAY_SECONDS", 0.001)

    def start(
        script=lambda request: ModelReply(), kind="openai", api=None, spending=None, build_api=None, **agent_settings
    ):
        provider = exit_stack.enter_context(ModelServer(script))
        api_settings = {"kind": kind, "url": provider.url, "key_env": "TEST_KEY"} | (api or {})
        if build_api:
            api_settings = build_api(provider)
        settings = {"side": "challenger", "command": "x", "model": "m1", "api": api_settings}
        for name, value in agent_settings.items():
            settings[name] = value(provider) if callable(value) else value

        agent = Agent.model_validate(settings)
        config = GatewayConfig(agent, Spending.model_validate(spending or {}), tmp_path, TASK_CONTEXT)
        return GatewayUnderTest(exit_stack, provider, config)

    with ExitStack() as exit_stack:
        yield start
