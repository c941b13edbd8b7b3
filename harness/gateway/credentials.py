"""The real keys of an endpoint. They exist only in this process, never in a sandbox."""

import asyncio
import logging
import os
import re
import time
from pathlib import Path

from harness.errors import InvalidInputError
from harness.gateway.clouds.identities import CLOUD_SDKS, CloudIdentity, load_cloud_identity
from harness.gateway.host_commands import run_host_command
from harness.gateway.redaction import get_secret_variants
from harness.gateway.shell_conventions import expand_variables
from harness.protocol.api import Api, Endpoint

logger = logging.getLogger(__name__)

KEY_HEADER_BY_API_KIND = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}
KEY_COMMAND_TIMEOUT_SECONDS = 60
PRINTABLE_ASCII_PATTERN = re.compile(r"[ -~]+")


class EndpointCredentials:
    """Reads an endpoint's key from the environment, or gets and caches a token from its `key_command` or its cloud."""

    def __init__(self, endpoint: Endpoint, working_directory: Path) -> None:
        self.endpoint = endpoint
        self.secrets: set[bytes] = set()
        """Every secret that has been read so far, for redaction."""
        self._working_directory = working_directory
        self._token = ""
        has_key = endpoint.key_env or endpoint.key_command
        self._sdk_cloud = endpoint.cloud if isinstance(endpoint, Api) and not has_key else None
        self._cloud_identity: CloudIdentity | None = None
        self._token_expires_at = 0.0
        self._refresh_lock = asyncio.Lock()

    @property
    def key_source(self) -> str:
        """The variable or setting that provides the key, for error messages."""
        if self._sdk_cloud:
            return f"the {CLOUD_SDKS[self._sdk_cloud].credentials_name}"
        if self.endpoint.key_env:
            return f"${self.endpoint.key_env}"
        return "`key_command`" if self.endpoint.key_command else "`headers`"

    @property
    def renewal_step(self) -> str:
        """What the user can do about a refused key, as an imperative clause."""
        if self._sdk_cloud:
            return f"Check `region` and run `{CLOUD_SDKS[self._sdk_cloud].login_command}`"
        return "Provide a valid key with `key_env` or `key_command`"

    @property
    def is_renewable(self) -> bool:
        """Whether a refused key can be replaced without the user."""
        return bool(self._sdk_cloud or self.endpoint.key_command)

    def sign_request(self, method: str, url: str, body: bytes) -> dict[str, str]:
        """Return the headers with which the cloud's credentials, as last loaded, authenticate this request."""
        return self._cloud_identity.sign_request(method, url, body) if self._cloud_identity else {}

    async def load_auth_headers(self) -> dict[str, str]:
        """Return the endpoint's expanded `headers` and its key header, and add the secrets in them to `secrets`.

        Renew an expired token or cloud identity. Raise `InvalidInputError` if a key is unavailable or malformed.
        """
        endpoint = self.endpoint
        headers = {name: expand_variables(text, self._read_variable).strip() for name, text in endpoint.headers.items()}
        if endpoint.key_env:
            key = self._read_variable(endpoint.key_env)
        elif endpoint.key_command:
            key = await self._get_or_refresh_token(endpoint.key_command)
        else:
            await self._refresh_cloud_identity()
            return headers

        key_header = endpoint.key_header or _get_default_key_header(endpoint)
        headers[key_header] = f"Bearer {key}" if key_header == "authorization" else key
        return headers

    def invalidate_token(self, sent_headers: dict[str, str]) -> None:
        """Expire the cached token if `sent_headers` contain it. Another request may already have replaced it."""
        if self._sdk_cloud or any(value.endswith(self._token) for value in sent_headers.values()):
            self._token_expires_at = 0

    def _read_variable(self, name: str) -> str:
        value = os.environ.get(name, "")
        if not value.strip():
            raise InvalidInputError(
                f"${name}, which {self.endpoint.url} needs, is not set.",
                f"Run `export {name}=...`, then try again.",
                code="key_not_set",
            )
        return self._register_secret(value, source=f"${name}")

    def _register_secret(self, value: str, source: str) -> str:
        """Validate `value`, add it to `secrets`, and return it without surrounding whitespace."""
        secret = value.strip()
        if not PRINTABLE_ASCII_PATTERN.fullmatch(secret):
            raise InvalidInputError(
                f"{source} does not provide one line of printable ASCII.",
                "Make it provide only the key.",
                code="key_malformed",
            )
        self.secrets |= get_secret_variants(secret)
        return secret

    async def _get_or_refresh_token(self, key_command: str) -> str:
        async with self._refresh_lock:
            if time.monotonic() >= self._token_expires_at:
                self._token = await self._run_key_command(key_command)
                self._token_expires_at = time.monotonic() + self.endpoint.key_lifetime
            return self._token

    async def _refresh_cloud_identity(self) -> None:
        if not self._sdk_cloud or not isinstance(self.endpoint, Api):
            return
        async with self._refresh_lock:
            if time.monotonic() >= self._token_expires_at:
                identity = await asyncio.to_thread(load_cloud_identity, self._sdk_cloud, self.endpoint)
                self.secrets.update(*map(get_secret_variants, identity.secrets))
                self._cloud_identity = identity
                self._token_expires_at = time.monotonic() + self.endpoint.key_lifetime

    async def _run_key_command(self, key_command: str) -> str:
        logger.debug("Running the key_command of %s", self.endpoint.url)
        source = f"The `key_command` of {self.endpoint.url}"
        result = await run_host_command(key_command, (), self._working_directory, {}, KEY_COMMAND_TIMEOUT_SECONDS)
        if result.exit_code != 0:
            failure = "timed out" if result.exit_code is None else f"exited with {result.exit_code}"
            raise InvalidInputError(
                f"{source} {failure}.", "Run it in a shell to see its error, then try again.", code="key_command_failed"
            )
        return self._register_secret(result.stdout.decode(errors="replace"), source)


def _get_default_key_header(endpoint: Endpoint) -> str:
    """The clouds take a bearer token, except that Azure has its own header for a static key."""
    if not isinstance(endpoint, Api):
        return "authorization"
    if endpoint.cloud == "azure" and endpoint.key_env:
        return KEY_HEADER_BY_API_KIND.get(endpoint.kind, "api-key")
    return "authorization" if endpoint.cloud else KEY_HEADER_BY_API_KIND.get(endpoint.kind, "authorization")
