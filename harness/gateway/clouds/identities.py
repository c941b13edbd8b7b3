"""Credentials from the clouds' own SDKs. Each SDK is an extra, and is imported only when its cloud is used."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import NamedTuple

from harness.errors import InvalidInputError
from harness.gateway.clouds.routes import is_mantle_url
from harness.protocol.api import Api
from harness.protocol.clouds import Cloud

GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
AZURE_SCOPE_BY_API_KIND = {
    "anthropic": "https://ai.azure.com/.default",
    "openai": "https://cognitiveservices.azure.com/.default",
}

type RequestSigner = Callable[[str, str, bytes], dict[str, str]]
"""Takes a request's method, URL and body, and returns the headers that authenticate it."""


@dataclass(frozen=True)
class CloudIdentity:
    """Credentials that are valid for some time."""

    sign_request: RequestSigner
    secrets: tuple[str, ...]


class CloudSdk(NamedTuple):
    """How to use one cloud's SDK, and what to tell the user about it."""

    module_names: tuple[str, ...]
    load_identity: Callable[[Api], CloudIdentity]
    credentials_name: str
    login_command: str


def require_cloud_sdk(cloud: Cloud) -> None:
    """Raise `InvalidInputError` if the extra for `cloud` is not installed."""
    try:
        for module_name in CLOUD_SDKS[cloud].module_names:
            import_module(module_name)
    except ImportError as error:
        raise InvalidInputError(
            f"`cloud: {cloud}` needs the module {error.name}, which is not installed.",
            f"Install bakeoff with its `{cloud}` extra: in a checkout, run `scripts/setup --extra {cloud}`.",
            code="extra_not_installed",
        ) from None


def load_cloud_identity(cloud: Cloud, api: Api) -> CloudIdentity:
    """Return new credentials for `api` from the SDK's default sources. This blocks, and may use the network.

    Raise `InvalidInputError` if there are none, or if they have expired and cannot be renewed.
    """
    require_cloud_sdk(cloud)
    sdk = CLOUD_SDKS[cloud]
    try:
        return sdk.load_identity(api)
    except Exception as error:  # The SDKs share no base class. Their messages can quote a credential.
        raise InvalidInputError(
            f"The {sdk.credentials_name} for {api.url} are missing or have expired ({type(error).__name__}).",
            f"Run `{sdk.login_command}`, then run the same command again.",
            code="cloud_credentials_unavailable",
        ) from None


def _load_aws_identity(api: Api) -> CloudIdentity:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    credentials = Session(profile=api.profile).get_credentials()
    if credentials is None:
        raise NoCredentialsError
    frozen_credentials = credentials.get_frozen_credentials()
    signer = SigV4Auth(frozen_credentials, "bedrock-mantle" if is_mantle_url(api.url) else "bedrock", api.region)

    def sign_request(method: str, url: str, body: bytes) -> dict[str, str]:
        request = AWSRequest(method, url, data=body)
        signer.add_auth(request)
        return dict(request.headers)

    secrets = (frozen_credentials.access_key, frozen_credentials.secret_key, frozen_credentials.token)
    return CloudIdentity(sign_request, tuple(filter(None, secrets)))


def _load_google_identity(api: Api) -> CloudIdentity:
    import google.auth
    from google.auth.transport.requests import Request

    credentials, _ = google.auth.default(scopes=[GOOGLE_SCOPE])
    credentials.refresh(Request())
    headers: dict[str, str] = {}
    credentials.apply(headers)
    return CloudIdentity(lambda *_: headers, (credentials.token,))


def _load_azure_identity(api: Api) -> CloudIdentity:
    from azure.identity import DefaultAzureCredential

    with DefaultAzureCredential() as credential:
        token = credential.get_token(AZURE_SCOPE_BY_API_KIND[api.kind]).token
    return CloudIdentity(lambda *_: {"authorization": f"Bearer {token}"}, (token,))


CLOUD_SDKS: dict[Cloud, CloudSdk] = {
    "bedrock": CloudSdk(("botocore",), _load_aws_identity, "AWS credentials", "aws sso login"),
    "vertex": CloudSdk(
        ("google.auth", "requests"),
        _load_google_identity,
        "Google Cloud credentials",
        "gcloud auth application-default login",
    ),
    "azure": CloudSdk(("azure.identity",), _load_azure_identity, "Azure credentials", "az login"),
}
