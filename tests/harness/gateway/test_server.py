"""Routing, refusals and egress records."""

import errno
import gzip
import json
import subprocess
import sys

import pytest

from harness.agents.kit import GATEWAY_URL
from harness.storage.reasons import Termination
from tests.support.model_server import ModelServer, RawResponse

CHAT_BODY = {"model": "m1", "messages": []}


@pytest.mark.parametrize(("model", "expected_status"), [("m1", 200), ("m2", 403)])
def test_gateway_checks_compressed_request(start_gateway, model, expected_status):
    body = gzip.compress(json.dumps(CHAT_BODY | {"model": model}).encode())
    response = start_gateway().send_request("/api/chat/completions", body, {"content-encoding": "gzip"})
    assert response.status == expected_status


def test_gateway_refuses_with_403_and_sends_nothing(start_gateway):
    gateway = start_gateway()
    assert gateway.send_chat(model="m2").status == 403
    assert gateway.send_chat(web_search_options={}).status == 403
    assert gateway.send_request("/api/responses", headers={"upgrade": "websocket"}, method="GET").status == 426
    assert gateway.provider.calls == []
    assert gateway.egress_records == []
    assert gateway.compute_usage().refusals == 2


def test_gateway_as_proxy_refuses_and_records_other_hosts(start_gateway):
    gateway = start_gateway()
    with ModelServer() as other_server:
        assert gateway.send_request(f"127.0.0.1:{other_server.server_port}", method="CONNECT").status == 403
        assert gateway.send_request(f"{other_server.url}/chat/completions", CHAT_BODY).status == 403
        assert other_server.calls == []
    assert gateway.send_request(f"{GATEWAY_URL}/api/chat/completions", CHAT_BODY).status == 200
    assert gateway.close().list_refused_subjects("host") == ["127.0.0.1", "127.0.0.1"]


def test_gateway_records_egress_once_before_first_request(start_gateway):
    gateway = start_gateway(api={"providers": ["API.Vendor.example"]})
    gateway.send_chat()
    gateway.send_chat()
    [(hosts, preceding_request_count)] = gateway.egress_records
    assert hosts == ("127.0.0.1", "api.vendor.example")
    assert preceding_request_count == 0


def test_gateway_sends_nothing_if_egress_cannot_be_recorded(start_gateway):
    def fail_with_full_disk(hosts):
        raise OSError(errno.ENOSPC, "No space left on device")

    gateway = start_gateway()
    gateway.record_egress = fail_with_full_disk
    assert gateway.send_chat().status == 403
    assert gateway.provider.calls == []
    assert gateway.meter.fault.reason == Termination.GATEWAY_FAULT


def test_gateway_forwards_only_declared_paths_of_other_api_kind(start_gateway):
    gateway = start_gateway(lambda request: RawResponse(chunks=[b"\x00binary"]), "other", api={"paths": "/model/*"})
    assert gateway.send_request("/api/model/x/invoke", b"\x01").data == b"\x00binary"
    assert gateway.send_request("/api/admin").status == 403
    assert gateway.send_request("/api/model/%2e%2e/admin").status == 403

    usage = gateway.compute_usage()
    assert usage.calls == 1
    assert usage.input_tokens is None
    assert usage.cost is None


@pytest.mark.slow
def test_server_import_configures_no_logger():
    script = """
import logging
import harness.gateway.server
loggers = [logging.getLogger(name) for name in list(logging.root.manager.loggerDict) if name.startswith("harness")]
print([logger.name for logger in loggers if logger.handlers or not logger.propagate])
"""
    assert subprocess.check_output([sys.executable, "-I", "-c", script], text=True) == "[]\n"
