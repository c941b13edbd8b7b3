"""Validation of a key before the first attempt."""

import pytest

from harness.errors import InvalidInputError
from harness.gateway.key_probe import require_valid_key
from harness.protocol.api import Api
from tests.support.model_server import ModelServer


@pytest.fixture
def provider():
    with ModelServer(key="the-valid-key") as server:
        yield server


@pytest.fixture
def api(provider):
    return Api(kind="openai", url=provider.url, key_env="PROBED_KEY")


@pytest.mark.parametrize(("key", "expected_code"), [(None, "key_not_set"), ("the-wrong-key", "key_refused")])
def test_require_valid_key_rejects_missing_or_wrong_key(provider, api, tmp_path, monkeypatch, key, expected_code):
    if key:
        monkeypatch.setenv("PROBED_KEY", key)
    with pytest.raises(InvalidInputError) as raised:
        require_valid_key(api, "m1", tmp_path)
    assert raised.value.code == expected_code
    assert "$PROBED_KEY" in raised.value.cause
    assert provider.calls == []


def test_require_valid_key_accepts_key_without_calling_model(provider, api, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBED_KEY", "the-valid-key\n")
    require_valid_key(api, "m1", tmp_path)
    assert provider.calls == []
