"""The routes to Bedrock, Vertex AI and Azure, with each cloud's SDK and a server that checks the credentials."""

import sys

import pytest
from pydantic import ValidationError

from harness.errors import InvalidInputError
from harness.gateway.clouds.routes import is_same_model
from harness.gateway.key_probe import require_valid_key
from harness.gateway.providers.base import parse_cache_write_tiers
from harness.gateway.transcript import TokenCounts
from harness.protocol.api import Api
from harness.storage.reasons import Termination
from tests.support import cloud_server
from tests.support.cloud_server import SETTINGS_BY_CLOUD, build_aws_error, encode_frame, render_cloud_reply
from tests.support.model_server import ModelReply, RawResponse

BEDROCK_MODEL = "us.anthropic.claude-x-20260101-v1:0"
STREAM_PATH = f"/api/model/{BEDROCK_MODEL}/invoke-with-response-stream"
CONVERSE_PATH = f"/api/model/{BEDROCK_MODEL}/converse-stream"
VERTEX_PREFIX = "/projects/ours/locations/us-east5"
PROMPT = {"messages": [{"role": "user", "content": [{"type": "text", "text": "Help."}]}]}
STREAMED_PROMPT = PROMPT | {"stream": True}


@pytest.fixture
def start_cloud_gateway(start_gateway, tmp_path, monkeypatch):
    """A function that starts a gateway. The server sends each of `first_responses` to a model call, then replies."""

    def start(cloud, kind="anthropic", first_responses=(), model="m1", reported_model="m1", **settings):
        pending_responses = list(first_responses)

        def respond(request):
            if pending_responses and request.path != "/token":
                return pending_responses.pop(0)
            return render_cloud_reply(request, ModelReply(model=reported_model))

        def build_api(provider):
            url = provider.url.removesuffix("/v1")
            for name, value in cloud_server.write_cloud_credentials(tmp_path, f"{url}/token").items():
                monkeypatch.setenv(name, value)
            return {"kind": kind, "cloud": cloud, "url": url} | SETTINGS_BY_CLOUD[cloud]

        return start_gateway(respond, build_api=build_api, model=model, **settings)

    for name in ("AWS_ACCESS_KEY_ID", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    return start


def get_probe_error(gateway, tmp_path):
    agent = gateway.config.agent
    with pytest.raises(InvalidInputError) as raised:
        require_valid_key(agent.api, agent.model, tmp_path)
    return raised.value


def test_bedrock_stream_is_signed_read_and_charged_under_the_pinned_id(start_cloud_gateway):
    prices = {BEDROCK_MODEL: {"input": 1e6, "cached": 0, "output": 2e6}}
    gateway = start_cloud_gateway(
        "bedrock", model=BEDROCK_MODEL, reported_model="claude-x-20260101", spending={"prices": prices}
    )

    response = gateway.send_request(STREAM_PATH, PROMPT, {"x-amz-date": "19990101T000000Z", "authorization": "mine"})

    assert response.status == 200
    [call] = gateway.close().calls
    assert call.answered_by == (BEDROCK_MODEL,)
    assert call.tokens == TokenCounts(input=100, cached=40, output=7)
    assert call.cost == 114
    assert [part.text for part in call.parts if part.text] == ["Help.", "Done."]


def test_converse_stream_is_charged_for_each_cache_tier(start_cloud_gateway):
    price = {"input": 0, "output": 0, "cache_write": 1e6, "cache_write_by_ttl": {"1h": 2e6}}
    gateway = start_cloud_gateway(
        "bedrock", "converse", model=BEDROCK_MODEL, spending={"prices": {BEDROCK_MODEL: price}}
    )

    gateway.send_request(CONVERSE_PATH, PROMPT)

    [call] = gateway.close().calls
    assert call.tokens == TokenCounts(input=100, cached=40, cache_write=20, cache_write_by_ttl={"1h": 15}, output=7)
    assert call.cost == 5 + 2 * 15


def test_parse_cache_write_tiers_reads_both_providers():
    anthropic_tiers = {"ephemeral_1h_input_tokens": 3, "ephemeral_5m_input_tokens": 0}

    assert parse_cache_write_tiers(anthropic_tiers, None, {"ttl_12h_tokens": 4}) == {"1h": 3, "12h": 4}


@pytest.mark.parametrize(
    ("cloud", "kind", "path", "expected_path"),
    [
        (
            "vertex",
            "anthropic",
            "/projects/other/locations/asia/publishers/anthropic/models/m1:streamRawPredict",
            f"/v1{VERTEX_PREFIX}/publishers/anthropic/models/m1:streamRawPredict",
        ),
        (
            "vertex",
            "gemini",
            "/v1beta/models/m1:streamGenerateContent?alt=sse",
            f"/v1beta1{VERTEX_PREFIX}/publishers/google/models/m1:streamGenerateContent?alt=sse",
        ),
        ("azure", "openai", "/v1/chat/completions", "/openai/v1/chat/completions"),
        ("azure", "openai", "/openai/deployments/m1/chat/completions", "/openai/deployments/m1/chat/completions"),
        ("azure", "anthropic", "/v1/messages", "/anthropic/v1/messages"),
    ],
)
def test_token_route_reaches_only_the_declared_resource(start_cloud_gateway, cloud, kind, path, expected_path):
    gateway = start_cloud_gateway(cloud, kind)

    response = gateway.send_request(f"/api{path}", STREAMED_PROMPT | {"model": "m1"})

    assert response.status == 200
    assert gateway.provider.calls[-1].path == expected_path
    assert gateway.compute_usage().output_tokens == 7


@pytest.mark.parametrize(
    ("cloud", "kind", "path", "body", "expected_kind"),
    [
        ("bedrock", "anthropic", "/model/m2/invoke", {"model": "m1"}, "model"),
        ("bedrock", "anthropic", "/model/m1/invoke", {"tools": [{"type": "web_search_20250305"}]}, "provider_tool"),
        ("bedrock", "anthropic", "/async-invoke", {}, "path"),
        ("bedrock", "converse", "/model/m1/converse", {"toolConfig": {"tools": [{"systemTool": {}}]}}, "provider_tool"),
        ("bedrock", "converse", "/model/m1/invoke", {}, "path"),
        ("vertex", "anthropic", "/models/count-tokens:rawPredict", {"model": "m2"}, "model"),
        ("azure", "openai", "/openai/deployments/m2/chat/completions", {"model": "m1"}, "model"),
    ],
)
def test_cloud_route_refuses_request(start_cloud_gateway, cloud, kind, path, body, expected_kind):
    gateway = start_cloud_gateway(cloud, kind)

    assert gateway.send_request(f"/api{path}", PROMPT | body).status == 403

    assert gateway.close().list_refused_subjects(expected_kind)
    assert gateway.provider.calls == []


@pytest.mark.parametrize(
    "failure",
    [
        build_aws_error(400, "ServiceQuotaExceededException", "Resubmit later."),
        build_aws_error(424, "ModelErrorException", "Try again."),
        build_aws_error(403, "ExpiredTokenException", "The security token is expired."),
        RawResponse(200, [encode_frame("throttlingException", {}, "exception")], cloud_server.EVENT_STREAM_HEADERS),
        RawResponse(200, [b"not a frame of any event stream"], cloud_server.EVENT_STREAM_HEADERS),
    ],
)
def test_bedrock_failure_before_output_is_retried(start_cloud_gateway, failure):
    gateway = start_cloud_gateway("bedrock", first_responses=[failure], model=BEDROCK_MODEL)

    assert gateway.send_request(STREAM_PATH, PROMPT).status == 200

    [call] = gateway.close().calls
    assert len(call.faults) == 1
    assert call.tokens.output == 7


def test_refused_signature_stops_run_and_reveals_no_credential(start_cloud_gateway, tmp_path):
    gateway = start_cloud_gateway("bedrock", model=BEDROCK_MODEL)
    credentials_path = tmp_path / "aws"
    credentials_path.write_text(credentials_path.read_text().replace(cloud_server.AWS_SECRET_KEY, "revoked-secret"))

    response = gateway.send_request(STREAM_PATH, PROMPT)

    recorded_text = gateway.close().model_dump_json() + response.data.decode()
    assert (gateway.meter.fault.reason, gateway.meter.fault.is_fatal) == (Termination.KEY_REFUSED, True)
    assert "Not valid" in recorded_text
    assert cloud_server.AWS_ACCESS_KEY not in recorded_text
    assert "aws sso login" in get_probe_error(gateway, tmp_path).next_step


def test_probe_accepts_invalid_request_and_reports_wrong_region(start_cloud_gateway, tmp_path):
    messages = [
        "The model returned the following errors: required key [messages] not found",
        "The provided model identifier is invalid.",
    ]
    responses = [build_aws_error(400, "ValidationException", message) for message in messages]
    gateway = start_cloud_gateway("bedrock", first_responses=responses)

    require_valid_key(gateway.config.agent.api, "m1", tmp_path)
    error = get_probe_error(gateway, tmp_path)

    assert error.code == "cloud_model_unavailable"
    assert "`region`" in error.next_step


@pytest.mark.parametrize(("cloud", "file_name"), [("bedrock", "aws"), ("vertex", "subject"), ("azure", "azure.json")])
def test_probe_reports_missing_credentials(start_cloud_gateway, tmp_path, cloud, file_name):
    gateway = start_cloud_gateway(cloud)
    (tmp_path / file_name).unlink()

    assert get_probe_error(gateway, tmp_path).code == "cloud_credentials_unavailable"


def test_probe_reports_missing_extra(start_cloud_gateway, tmp_path, monkeypatch):
    gateway = start_cloud_gateway("bedrock")
    monkeypatch.setitem(sys.modules, "botocore", None)

    assert "--extra bedrock" in get_probe_error(gateway, tmp_path).next_step


@pytest.mark.parametrize(
    ("settings", "expected_url"),
    [
        ({"cloud": "Bedrock", "region": "EU-West-1"}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ({"cloud": "vertex", "region": "global", "project": "p"}, "https://aiplatform.googleapis.com"),
        ({"cloud": "vertex", "region": "us-east5", "project": "p"}, "https://us-east5-aiplatform.googleapis.com"),
    ],
)
def test_api_derives_url_from_region(settings, expected_url):
    assert Api(kind="anthropic", **settings).url == expected_url


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "anthropic", "cloud": "bedrock"},
        {"kind": "anthropic", "cloud": "bedrock", "region": "other.example/"},
        {"kind": "gemini", "cloud": "azure", "url": "https://vendor.example"},
        {"kind": "converse", "url": "https://vendor.example"},
    ],
)
def test_api_rejects_inconsistent_cloud_settings(settings):
    with pytest.raises(ValidationError):
        Api(**settings)


@pytest.mark.parametrize(
    ("model_id", "expected"),
    [("claude-x@20260101", True), ("global.anthropic.claude-x-20260101-v1:0", True), ("claude-x@20260202", False)],
)
def test_is_same_model_ignores_only_the_clouds_affixes(model_id, expected):
    assert is_same_model(model_id, "claude-x-20260101") is expected
