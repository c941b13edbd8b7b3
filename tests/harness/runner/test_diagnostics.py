"""The network checks of `bakeoff doctor`."""

import os
import shutil
import ssl
import subprocess

import pytest

from harness.runner.diagnostics import run_network_checks
from tests.support.model_server import ModelServer


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to create a certificate")
def test_network_checks_suggest_ca_file_only_for_untrusted_certificate(tmp_path, monkeypatch):
    pem_path = tmp_path / "server.pem"
    openssl_command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*openssl_command, "-keyout", pem_path, "-out", pem_path], check=True, capture_output=True)
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ssl_context.load_cert_chain(pem_path)
    tls_server = ModelServer()
    tls_server.socket = ssl_context.wrap_socket(tls_server.socket, server_side=True)

    # Remove the host's index and proxy settings, so that only the two servers below are contacted.
    for name in os.environ.keys() - {"PATH", "BAKEOFF_CACHE"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    with tls_server, ModelServer() as plain_server:
        untrusted_url = tls_server.url.replace("http:", "https:")
        non_tls_url = plain_server.url.replace("http:", "https:")
        monkeypatch.setenv("PIP_INDEX_URL", untrusted_url)
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", non_tls_url)
        fix_by_url = {check.detail.partition(": ")[0]: check.fix for check in run_network_checks()}
    assert "SSL_CERT_FILE" in fix_by_url[untrusted_url]
    assert "SSL_CERT_FILE" not in fix_by_url[non_tls_url]
