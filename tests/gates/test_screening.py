"""Gate 0, evaluated on protocols in memory."""

import pytest
from pydantic import ValidationError

from gates.screening import screen_agents
from harness.protocol.model import Protocol

MODEL_TERMS = {"trains_on_code": False, "model_commitment_months": 12}
COMPLIANT_TERMS = {"runs_in_our_sandbox": True, "non_interactive": True, "uploads_repository": False} | MODEL_TERMS
POLICY = {"source_may_go_to": ["api.vendor.example"], "contract_months": 12}
UNLISTED_SERVICE = {"services": {"search": {"url": "https://elsewhere.example"}}}


def build_api(url="https://api.vendor.example/v1", **settings):
    return {"kind": "openai", "url": url, **settings}


def build_protocol(policy=POLICY, incumbent_settings=None, **vendor_settings):
    """Return a protocol with the incumbent `baseline`, and the challenger `vendor`, which complies by default."""
    vendor = {"side": "challenger", "api": build_api(), "terms": COMPLIANT_TERMS}
    if "harness" not in vendor_settings:
        vendor["command"] = "x"
    agents = {
        "baseline": {"side": "incumbent", "command": "x"} | (incumbent_settings or {}),
        "vendor": vendor | vendor_settings,
    }
    repositories = {"service": {"source": ".", "test": "x"}}
    return Protocol.model_validate({"repositories": repositories, "agents": agents, "policy": policy})


def list_failed_checks(protocol, agent="vendor"):
    screening = screen_agents(protocol)[agent]
    assert screening.passed == (not screening.decline_reasons)
    return [check.name for check in screening.checks if not check.ok]


def test_screen_agents_admits_compliant_challenger():
    assert list_failed_checks(build_protocol()) == []


def test_screen_agents_requires_no_terms_of_incumbent():
    assert list_failed_checks(build_protocol(), "baseline") == []


@pytest.mark.parametrize("term", COMPLIANT_TERMS)
def test_screen_agents_declines_noncompliant_term(term):
    value = 11.5 if term == "model_commitment_months" else not COMPLIANT_TERMS[term]
    assert list_failed_checks(build_protocol(terms=COMPLIANT_TERMS | {term: value})) == [term]


@pytest.mark.parametrize("term", COMPLIANT_TERMS)
def test_screen_agents_declines_missing_term(term):
    assert list_failed_checks(build_protocol(terms=COMPLIANT_TERMS | {term: None})) == [term]


@pytest.mark.parametrize(
    "settings",
    [
        {"api": build_api("https://api.vendor.example.elsewhere.example")},
        {"api": build_api("http://localhost.elsewhere.example")},
        {"api": build_api("http://10.0.0.5")},
        {"api": build_api("http://127.0.0.1:4000", providers=["elsewhere.example"])},
        {"apis": {"embeddings": build_api("https://elsewhere.example")}},
        UNLISTED_SERVICE,
        {"host_tools": {"search": {"command": "x", "providers": "elsewhere.example"}}},
    ],
)
def test_screen_agents_declines_unlisted_host_on_either_side(settings):
    protocol = build_protocol(incumbent_settings=settings, **settings)
    assert list_failed_checks(protocol, "baseline") == ["source_destinations"]
    assert list_failed_checks(protocol, "vendor") == ["source_destinations"]


@pytest.mark.parametrize(
    "pattern", ["API.Vendor.Example", "https://api.vendor.example/v1", "api.vendor.example:443", "*.vendor.example"]
)
def test_screen_agents_normalizes_listed_hosts(pattern):
    assert list_failed_checks(build_protocol(policy={"source_may_go_to": pattern})) == []


def test_screen_agents_without_policy_declines_remote_host():
    assert list_failed_checks(build_protocol(policy=None)) == ["source_destinations"]


@pytest.mark.parametrize("url", ["http://localhost:8080", "http://127.0.0.2", "http://[::1]:8080/v1"])
def test_screen_agents_without_policy_admits_loopback_host(url):
    assert list_failed_checks(build_protocol(policy=None, api=build_api(url), terms={})) == []


def test_screen_agents_requires_only_model_terms_in_incumbent_harness():
    assert list_failed_checks(build_protocol(harness="baseline", terms=MODEL_TERMS)) == []


def test_screen_agents_checks_destinations_of_borrowed_harness():
    protocol = build_protocol(incumbent_settings=UNLISTED_SERVICE, harness="baseline", terms={})
    assert list_failed_checks(protocol) == ["source_destinations", *MODEL_TERMS]


@pytest.mark.parametrize(
    "settings",
    [
        {"api": build_api("api.vendor.example")},
        {"api": build_api("https://user:secret@api.vendor.example")},
        {"api": build_api("https://api.vendor.example?key=secret")},
        {"api": build_api(key_env="sk-a-real-key")},
        {"api": build_api(kind="opnai")},
        {"preset": "codex"},
        {"harness": "baseline", "mounts": ["/opt"]},
        {"files": {"../outside": "x"}},
        {"files": {".git/hooks/pre-commit": "x"}},
        {"host_tools": {"a b": {"command": "x"}}},
    ],
)
def test_protocol_rejects_invalid_agent_settings(settings):
    with pytest.raises(ValidationError):
        build_protocol(**settings)
