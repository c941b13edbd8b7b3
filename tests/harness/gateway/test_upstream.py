"""Keys, headers, query parameters and proxies of an endpoint."""

from harness.storage.reasons import Termination
from tests.support.model_server import ModelServer


def test_upstream_caches_token_until_it_is_refused(start_gateway, tmp_path):
    token_path = tmp_path / "token"
    gateway = start_gateway(api={"key_env": None, "key_command": "echo run >> runs; cat token"})

    token_path.write_text("first-token\n")
    gateway.provider.key = "first-token"
    assert gateway.send_chat().status == 200
    assert gateway.send_chat().status == 200

    token_path.write_text("second-token\n")
    gateway.provider.key = "second-token"
    assert gateway.send_chat().status == 200
    assert (tmp_path / "runs").read_text() == "run\nrun\n"

    gateway.provider.key = "revoked"
    gateway.send_chat()
    assert gateway.meter.fault.reason == Termination.KEY_REFUSED
    assert gateway.meter.fault.is_fatal


def test_upstream_applies_key_header_headers_and_query_of_named_api(start_gateway, monkeypatch):
    def build_apis(provider):
        api = {
            "kind": "openai",
            "url": f"{provider.url}/d",
            "key_env": "TEST_KEY",
            "key_header": "API-Key",
            "headers": {"X-Team": "t ${TEAM}"},
            "query": {"api-version": "9"},
        }
        return {"cloud": api}

    monkeypatch.setenv("TEAM", "team-secret")
    gateway = start_gateway(apis=build_apis)
    body = {"model": "m1", "messages": []}
    gateway.send_request("/apis/cloud/chat/completions?api-version=1", body, {"x-team": "other"})

    [request] = gateway.provider.calls
    assert request.path == "/v1/d/chat/completions?api-version=9"
    assert request.headers["api-key"] == gateway.key
    assert request.headers["x-team"] == "t team-secret"


def test_upstream_reaches_external_api_through_host_proxy(start_gateway, monkeypatch):
    with ModelServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        gateway = start_gateway(api={"url": "http://api.vendor.invalid/v1"})
        assert gateway.send_chat().status == 200
    assert [request.path for request in proxy.calls] == ["http://api.vendor.invalid/v1/chat/completions"]
