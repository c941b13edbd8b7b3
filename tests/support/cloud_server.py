"""A script for `ModelServer` that acts as Bedrock, Vertex AI and Azure, and dummy credentials for their SDKs."""

import base64
import hashlib
import hmac
import json
import os
import re
import struct
import zlib
from urllib.parse import quote

from tests.support.model_server import ModelReply, ModelRequest, RawResponse, render_reply

AWS_ACCESS_KEY = "AKIADUMMYDUMMYDUMMY1"
AWS_SECRET_KEY = "dummy-aws-secret-key"
AWS_SESSION_TOKEN = "dummy-aws-session-token"
GOOGLE_TOKEN = "dummy-google-access-token"
AZURE_TOKEN = "dummy-azure-access-token"
REGION = "us-east-1"
SETTINGS_BY_CLOUD = {"bedrock": {"region": REGION}, "vertex": {"region": "us-east5", "project": "ours"}, "azure": {}}
EVENT_STREAM_HEADERS = {"content-type": "application/vnd.amazon.eventstream"}
STRING_HEADER_TYPE = 7
SIGNATURE_PATTERN = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


def write_cloud_credentials(directory, token_url):
    """Write dummy credentials, and return the variables that make each SDK use them and no metadata service."""
    (directory / "aws").write_text(
        f"[default]\naws_access_key_id={AWS_ACCESS_KEY}\naws_secret_access_key={AWS_SECRET_KEY}\n"
        f"aws_session_token={AWS_SESSION_TOKEN}\n"
    )
    (directory / "subject").write_text("dummy-subject-token")
    google_account = {
        "type": "external_account",
        "audience": "dummy",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": token_url,
        "credential_source": {"file": str(directory / "subject")},
    }
    (directory / "google.json").write_text(json.dumps(google_account))
    (directory / "azure.json").write_text(json.dumps({"accessToken": AZURE_TOKEN, "expires_on": 4_000_000_000}))
    (directory / "az").write_text(f"#!/bin/sh\ncat {directory}/azure.json\n")
    (directory / "az").chmod(0o755)
    return {
        "AWS_SHARED_CREDENTIALS_FILE": str(directory / "aws"),
        "AWS_CONFIG_FILE": str(directory / "absent"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "GOOGLE_APPLICATION_CREDENTIALS": str(directory / "google.json"),
        "GOOGLE_CLOUD_PROJECT": "dummy",
        "NO_GCE_CHECK": "true",
        "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
        "PATH": f"{directory}:{os.environ['PATH']}",
        "NO_PROXY": "127.0.0.1",
    }


def has_valid_signature(request: ModelRequest) -> bool:
    """Check the request's AWS Signature Version 4, without botocore."""
    match = SIGNATURE_PATTERN.fullmatch(request.headers.get("authorization", ""))
    if not match or match[1] != AWS_ACCESS_KEY or not match[2].endswith(f"/{REGION}/bedrock/aws4_request"):
        return False
    _, scope, header_names, signature = match.groups()
    path, _, query = request.path.partition("?")
    header_lines = "".join(f"{name}:{request.headers[name]}\n" for name in header_names.split(";"))
    body_hash = hashlib.sha256(request.data).hexdigest()
    canonical_request = "\n".join([request.method, quote(path), query, header_lines, header_names, body_hash])
    request_hash = hashlib.sha256(canonical_request.encode()).hexdigest()

    key = f"AWS4{AWS_SECRET_KEY}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{request_hash}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature and request.headers.get("x-amz-security-token") == AWS_SESSION_TOKEN


def encode_frame(name, content, message_type="event") -> bytes:
    """Return one frame of an AWS event stream."""
    headers = b""
    for key, value in {":message-type": message_type, f":{message_type}-type": name}.items():
        headers += (
            bytes([len(key)]) + key.encode() + struct.pack(">BH", STRING_HEADER_TYPE, len(value)) + value.encode()
        )
    payload = json.dumps(content).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def build_aws_error(status, name, message) -> RawResponse:
    return RawResponse(status, [json.dumps({"message": message}).encode()], {"x-amzn-ErrorType": f"{name}:internal"})


def render_cloud_reply(request: ModelRequest, reply: ModelReply) -> RawResponse:
    """Check the credentials that the path's cloud needs, and render `reply` in that cloud's format."""
    path = request.path.partition("?")[0]
    if path == "/token":
        token = {"access_token": GOOGLE_TOKEN, "expires_in": 3600}
        return RawResponse(200, [json.dumps(token).encode()], {"content-type": "application/json"})
    if path.startswith("/model/"):
        if not has_valid_signature(request):
            return build_aws_error(403, "InvalidSignatureException", f"Not valid: {request.headers}")
        return _render_bedrock_reply(request, reply)

    expected_token = GOOGLE_TOKEN if "/projects/" in path else AZURE_TOKEN
    if request.headers.get("authorization") != f"Bearer {expected_token}":
        return RawResponse(401)
    return render_reply(_as_messages_request(request) if "/anthropic/" in path else request, reply)


def _as_messages_request(request, **body):
    return ModelRequest("POST", "/messages", request.headers, json.dumps(request.body | body).encode())


def _render_bedrock_reply(request, reply):
    if request.path.endswith("/converse-stream"):
        usage = {"inputTokens": 100, "outputTokens": 7, "totalTokens": 167, "cacheReadInputTokens": 40}
        usage |= {"cacheWriteInputTokens": 20, "cacheDetails": [{"ttl": "1h", "inputTokens": 15}]}
        frames = [
            encode_frame("messageStart", {"role": "assistant"}),
            encode_frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": reply.text}}),
            encode_frame("messageStop", {"stopReason": "end_turn"}),
            encode_frame("metadata", {"usage": usage, "metrics": {"latencyMs": 1}}),
        ]
        return RawResponse(200, frames, EVENT_STREAM_HEADERS)
    if not request.path.endswith("-stream"):
        return render_reply(_as_messages_request(request), reply)

    chunks = render_reply(_as_messages_request(request, stream=True), reply).chunks
    events = [chunk.partition(b"data: ")[2].strip() for chunk in chunks]
    frames = [encode_frame("chunk", {"bytes": base64.b64encode(event).decode()}) for event in events]
    return RawResponse(200, frames, EVENT_STREAM_HEADERS)
