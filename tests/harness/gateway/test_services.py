"""Forwarding of requests to an agent's services."""

import time

import pytest

from harness.storage.reasons import Termination
from tests.support.model_server import RawResponse


def start_search_service(start_gateway, **settings):
    """Start a gateway with the service `search`, which takes 0.6 s for a path that contains "slow"."""

    def handle_search(request):
        if "slow" in request.path:
            time.sleep(0.6)
        return RawResponse(chunks=[b"results"])

    def build_services(provider):
        return {"search": {"url": f"{provider.url}/index"} | settings}

    return start_gateway(handle_search, services=build_services)


def test_service_receives_base_commit_that_agent_cannot_override(start_gateway):
    gateway = start_search_service(start_gateway)
    headers = {"bakeoff-base-commit": "HEAD"}
    response = gateway.send_request("/services/search/q?text=a%20b", headers=headers, method="GET")

    [request] = gateway.provider.calls
    assert response.data == b"results"
    assert request.path == "/v1/index/q?text=a%20b"
    assert request.headers["bakeoff-base-commit"] == "abc123"
    assert [event.status for event in gateway.close().events] == [200]


def test_service_path_traversal_is_refused(start_gateway):
    gateway = start_search_service(start_gateway)
    assert gateway.send_request("/services/search/../x").status == 403
    assert [event.kind for event in gateway.close().events] == ["refusal"]


@pytest.mark.slow
def test_service_timeout_returns_504(start_gateway):
    gateway = start_search_service(start_gateway, timeout="300ms")
    assert gateway.send_request("/services/search/slow").status == 504
    assert [event.status for event in gateway.close().events] == [None]


def test_service_token_is_refreshed_once_after_401(start_gateway, tmp_path):
    gateway = start_search_service(start_gateway, key_command="cat token")
    for token in ("first-token", "second-token"):
        (tmp_path / "token").write_text(token)
        gateway.provider.key = token
        assert gateway.send_request("/services/search/q").status == 200

    gateway.provider.key = "revoked"
    assert gateway.send_request("/services/search/q").status == 403
    assert gateway.meter.fault.reason == Termination.KEY_REFUSED
