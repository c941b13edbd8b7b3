"""The names that are redacted. test_pipeline.py tests the redaction itself."""

from gates.review.blinding.name_redaction import collect_names_to_redact
from harness.protocol.model import Protocol


def test_collect_names_to_redact_includes_every_name_of_an_agent():
    agent = {
        "side": "challenger",
        "command": "x",
        "model": "maker/big-2026-09-01",
        "recipient": "maker-inc",
        "apis": {"fast": {"kind": "openai", "url": "https://fast.example/v1", "providers": "behind.example"}},
    }
    protocol = {
        "repositories": {"a": {"source": ".", "test": "t {junit}"}},
        "agents": {"rival": agent},
        "gate_2": {"hide_names": "Nick"},
    }
    names = collect_names_to_redact(Protocol.model_validate(protocol))
    assert {"rival", "maker", "maker-inc", "big", "Nick", "fast.example", "behind.example"} <= names
