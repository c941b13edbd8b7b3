"""The classification of a provider's error, whether it is an HTTP response or an event in a stream.

The codes follow the error types of the `anthropic`, `openai`, `google-genai` and `botocore` packages, and Codex's
stream parser.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from http import HTTPStatus

from harness.gateway.providers.base import MALFORMED_JSON_ERRORS, iter_nested_objects

MAX_CLASSIFIED_BYTES = 64 * 1024
MAX_DESCRIBED_CHARACTERS = 300
CODE_KEYS = ("error_code", "reason", "code", "type", "status")
"""The keys of an error object, at any depth, that can hold a code. The more specific ones come first."""


class ErrorKind(Enum):
    """The cause of a provider's error. Each is transient, an account error, or caused by the agent's request."""

    # Transient: the request is retried, or else the try is void.
    RATE_LIMIT = auto()
    UNAVAILABLE = auto()
    MODEL_NOT_FOUND = auto()

    # Account errors: the try is void, and the run stops.
    AUTHENTICATION = auto()
    BILLING = auto()
    ACCESS_DENIED = auto()

    # Caused by the request: the agent receives the error, and the try counts.
    CONTEXT_OVERFLOW = auto()
    CONTENT_POLICY = auto()
    INVALID_REQUEST = auto()


RETRYABLE_KINDS = frozenset({ErrorKind.RATE_LIMIT, ErrorKind.UNAVAILABLE})
REQUEST_KINDS = frozenset({ErrorKind.CONTEXT_OVERFLOW, ErrorKind.CONTENT_POLICY, ErrorKind.INVALID_REQUEST})

type CodeTable = Mapping[ErrorKind, tuple[str, ...]]

ANTHROPIC_CODES: CodeTable = {
    ErrorKind.RATE_LIMIT: ("ramp_limit_exceeded", "schema_compilation_rate_limit_exceeded"),
    ErrorKind.UNAVAILABLE: ("overloaded_error", "request_body_timeout"),
    ErrorKind.BILLING: (
        "billing_error",
        "contract_spend_limit_reached",
        "enforced_spend_limit_reached",
        "linked_billing_required",
        "linked_organization_billing_unavailable",
        "linked_organization_spend_limit_reached",
        "organization_on_hold",
        "user_profile_billing_not_authorized",
        "user_profile_not_billable",
    ),
    ErrorKind.ACCESS_DENIED: (
        "cmek_key_disabled",
        "cmek_key_network_blocked",
        "region_not_supported",
        "unsupported_region",
    ),
    ErrorKind.CONTEXT_OVERFLOW: ("request_too_large", "request_body_too_large_after_decoding"),
    ErrorKind.INVALID_REQUEST: ("file_expired", "thread_not_found"),
}
OPENAI_CODES: CodeTable = {
    ErrorKind.RATE_LIMIT: ("rate_limit_exceeded", "slow_down"),
    ErrorKind.UNAVAILABLE: ("flex_unavailable", "server_is_overloaded", "server_overloaded", "vector_store_timeout"),
    ErrorKind.MODEL_NOT_FOUND: ("model_not_found", "DeploymentNotFound"),
    ErrorKind.AUTHENTICATION: ("invalid_api_key",),
    ErrorKind.BILLING: (
        "api_key_spend_limit_exceeded",
        "billing_hard_limit_reached",
        "billing_not_active",
        "budget_exceeded",
        "credit_balance_exhausted",
        "insufficient_quota",
        "organization_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
        "project_spend_limit_exceeded",
        "usage_limit_exceeded",
        "usage_limit_reached",
        "usage_not_included",
    ),
    ErrorKind.ACCESS_DENIED: ("data_residency_mismatch",),
    ErrorKind.CONTEXT_OVERFLOW: ("context_length_exceeded", "string_above_max_length"),
    ErrorKind.CONTENT_POLICY: (
        "bio_policy",
        "content_filter",
        "content_policy_violation",
        "cyber_policy",
        "image_content_policy_violation",
        "invalid_prompt",
        "misalignment_policy_violation",
    ),
    ErrorKind.INVALID_REQUEST: (
        "empty_image_file",
        "failed_to_download_image",
        "image_file_not_found",
        "image_file_too_large",
        "image_parse_error",
        "image_too_large",
        "image_too_small",
        "invalid_base64_image",
        "invalid_image",
        "invalid_image_format",
        "invalid_image_mode",
        "invalid_image_url",
        "max_output_tokens",
        "previous_response_not_found",
        "unsupported_image_media_type",
    ),
}
GEMINI_CODES: CodeTable = {
    ErrorKind.AUTHENTICATION: ("API_KEY_INVALID", "ACCESS_TOKEN_EXPIRED"),
    ErrorKind.BILLING: ("BILLING_DISABLED", "CONSUMER_SUSPENDED"),
    ErrorKind.ACCESS_DENIED: ("FAILED_PRECONDITION", "SERVICE_DISABLED"),
}
BEDROCK_CODES: CodeTable = {
    ErrorKind.RATE_LIMIT: ("ServiceQuotaExceededException", "ThrottlingException"),
    ErrorKind.UNAVAILABLE: (
        "ModelErrorException",
        "ModelNotReadyException",
        "ModelStreamErrorException",
        "ModelTimeoutException",
    ),
    ErrorKind.MODEL_NOT_FOUND: ("ResourceNotFoundException",),
    ErrorKind.AUTHENTICATION: (
        "ExpiredTokenException",
        "IncompleteSignatureException",
        "InvalidSignatureException",
        "UnrecognizedClientException",
    ),
}
KIND_BY_CODE = {
    code: kind
    for table in (ANTHROPIC_CODES, OPENAI_CODES, GEMINI_CODES, BEDROCK_CODES)
    for kind, codes in table.items()
    for code in codes
}
"""The tables apply to every API, because a company's API gateway relays one provider's error in another's format."""

STATUS_BY_GENERIC_CODE = {
    # Anthropic and OpenAI.
    "invalid_request": 400,
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    # Bedrock.
    "ValidationException": 400,
    # Gemini.
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 429,
}
"""The HTTP status that a code stands for in a stream, whose own status is 200. Any other code stands for 500."""
KIND_BY_STATUS: Mapping[int, ErrorKind] = {
    HTTPStatus.UNAUTHORIZED: ErrorKind.AUTHENTICATION,
    HTTPStatus.PAYMENT_REQUIRED: ErrorKind.BILLING,
    HTTPStatus.FORBIDDEN: ErrorKind.ACCESS_DENIED,
    HTTPStatus.PROXY_AUTHENTICATION_REQUIRED: ErrorKind.ACCESS_DENIED,
    HTTPStatus.REQUEST_TIMEOUT: ErrorKind.UNAVAILABLE,
    HTTPStatus.CONFLICT: ErrorKind.UNAVAILABLE,
    HTTPStatus.CONTENT_TOO_LARGE: ErrorKind.CONTEXT_OVERFLOW,
    HTTPStatus.TOO_MANY_REQUESTS: ErrorKind.RATE_LIMIT,
}

# These patterns cover the errors that have no code of their own.
BILLING_PATTERN = re.compile(
    r"credit balance is too low|reached your specified (workspace )?API usage limits|budget has been exceeded"
    r"|exceeded its (monthly )?spending cap|prepayment credits are depleted|organization has been disabled"
    r'|insufficient_quota|credit_balance_exhausted|"quotaId":\s*"\w*PerDay',
    re.IGNORECASE,
)
AUTHENTICATION_PATTERN = re.compile(r"API_KEY_INVALID|ExpiredToken")
CONTEXT_OVERFLOW_PATTERN = re.compile(
    r"context.?(length|window|size|limit)|(prompt|input|message|conversation)s? (is |are |was )?too (long|large)"
    r"|exceeds the maximum (number of tokens|(allowed )?(input )?length)",
    re.IGNORECASE,
)
CONTENT_POLICY_PATTERN = re.compile(
    r"content.?(filtering |management )?policy|(violat\w+|against) (our|the) usage polic|input was flagged",
    re.IGNORECASE,
)
MODEL_NOT_FOUND_PATTERN = re.compile(
    r'"model: |(no such|unknown) model|invalid model (name|id)|model identifier is invalid|on-demand throughput'
    r"|\bmodels?\b(?! returned the following errors).{0,200}"
    r"(not found|does not exist|no longer (available|supported)|been (deprecated|decommissioned|retired))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ProviderError:
    """One failure of a request to a provider."""

    kind: ErrorKind
    description: str
    """A noun phrase for the transcript and for the user."""
    status: int | None = None
    """The HTTP status, or None for a network error."""
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    has_known_code: bool = False
    """Whether a code in `KIND_BY_CODE` determined `kind`."""


def classify_error(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    """Classify an error response. If `status` is 2xx, `body` is the error object that the response contained.

    The first of these decides: a code in the tables, a known message, `x-should-retry`, the status.
    """
    text = body[:MAX_CLASSIFIED_BYTES].decode(errors="replace")
    codes = [headers.get("x-amzn-errortype", "").partition(":")[0], *_iter_codes(text)]
    is_in_body = status < HTTPStatus.MULTIPLE_CHOICES
    effective_status = _infer_status(codes) if is_in_body else status

    known_kind = next((KIND_BY_CODE[code] for code in codes if code in KIND_BY_CODE), None)
    kind = known_kind or _classify_message(effective_status, text)
    if not kind and not is_in_body and headers.get("x-should-retry") == "true":
        kind = ErrorKind.RATE_LIMIT if status == HTTPStatus.TOO_MANY_REQUESTS else ErrorKind.UNAVAILABLE
    kind = kind or _classify_status(effective_status)

    description = "an error in its response" if is_in_body else f"HTTP {status}"
    if text.strip("{} \n"):
        description += f": {' '.join(text.split())[:MAX_DESCRIBED_CHARACTERS]}"
    return ProviderError(kind, description, status, headers, body, has_known_code=bool(known_kind))


def _iter_codes(text: str) -> Iterator[str]:
    """Yield the values of `CODE_KEYS` in the JSON document `text`, or nothing if it is not JSON."""
    try:
        objects = list(iter_nested_objects(json.loads(text)))
    except MALFORMED_JSON_ERRORS:
        return
    for key in CODE_KEYS:
        yield from (str(node[key]) for node in objects if isinstance(node.get(key), str | int))


def _infer_status(codes: list[str]) -> int:
    """Return the HTTP status that the first generic or numeric code stands for, or else 500."""
    for code in codes:
        if code in STATUS_BY_GENERIC_CODE:
            return STATUS_BY_GENERIC_CODE[code]
        if re.fullmatch(r"[45][0-9][0-9]", code):
            return int(code)
    return HTTPStatus.INTERNAL_SERVER_ERROR


def _classify_message(status: int, text: str) -> ErrorKind | None:
    if status == HTTPStatus.UNAUTHORIZED:
        return ErrorKind.AUTHENTICATION
    if BILLING_PATTERN.search(text):
        return ErrorKind.BILLING
    if status == HTTPStatus.TOO_MANY_REQUESTS:  # A rate limit's message may advise a shorter prompt.
        return None
    if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN) and AUTHENTICATION_PATTERN.search(text):
        return ErrorKind.AUTHENTICATION
    if CONTEXT_OVERFLOW_PATTERN.search(text):
        return ErrorKind.CONTEXT_OVERFLOW
    if CONTENT_POLICY_PATTERN.search(text):
        return ErrorKind.CONTENT_POLICY
    is_missing_status = status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
    if is_missing_status and MODEL_NOT_FOUND_PATTERN.search(text):
        return ErrorKind.MODEL_NOT_FOUND
    return None


def _classify_status(status: int) -> ErrorKind:
    if status in KIND_BY_STATUS:
        return KIND_BY_STATUS[status]
    if status < HTTPStatus.BAD_REQUEST:  # A redirect, which is never followed.
        return ErrorKind.ACCESS_DENIED
    if status < HTTPStatus.INTERNAL_SERVER_ERROR:
        return ErrorKind.INVALID_REQUEST
    return ErrorKind.UNAVAILABLE
