"""A model API behind the gateway, and the `spending` section."""

import ipaddress
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from harness.protocol.clouds import (
    API_KINDS_BY_CLOUD,
    REQUIRED_KEYS_BY_CLOUD,
    Cloud,
    ProjectId,
    Region,
    get_default_url,
)
from harness.protocol.fields import CaseInsensitive, ConfigSection, Duration, HostPath, ScalarOrList, StringList

ApiKind = Literal["anthropic", "openai", "gemini", "converse", "other"]


def parse_host(address: str) -> str:
    """Return the lowercase host of a URL, or of a host name with an optional port and path, or raise ValueError."""
    address = address.strip().lower()
    is_bare_ipv6_address = address.count(":") > 1 and "/" not in address and "[" not in address
    if is_bare_ipv6_address:
        return str(ipaddress.IPv6Address(address))

    url = address if "://" in address else f"//{address}"
    host = (urlsplit(url).hostname or "").rstrip(".")
    if not re.fullmatch(r"(\*\.)?[\w.:-]+", host):
        raise ValueError("write a host name, such as api.vendor.example")
    return host


def is_loopback_host(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address. No name is resolved."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _normalize_endpoint_url(url: str) -> str:
    """Return an HTTP or HTTPS URL without its trailing slash. Reject credentials, a query and a fragment."""
    parts = urlsplit(url.strip())
    if (
        parts.scheme not in ("http", "https")
        or not parts.hostname
        or parts.port == 0
        or re.search(r"[\s\\*]", parts.netloc)
    ):
        raise ValueError("write an absolute URL, such as https://api.vendor.example/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("omit the user, password and query: use `key_env`, `headers` and `query`")

    parse_host(url)  # raises ValueError for an invalid host
    return parts.geturl().rstrip("/")


def _validate_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,79}", name, re.ASCII):
        raise ValueError("write the name of a variable, such as VENDOR_API_KEY, and not its value")
    return name


def _normalize_header_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise ValueError("a header's name has only letters, digits and hyphens")
    return name.lower()


EndpointUrl = Annotated[str, AfterValidator(_normalize_endpoint_url)]
HostList = Annotated[tuple[Annotated[str, AfterValidator(parse_host)], ...], ScalarOrList]
VariableName = Annotated[str, AfterValidator(_validate_variable_name)]
CacheTtl = Annotated[str, StringConstraints(pattern=r"^[0-9]+[mh]$")]
HeaderName = Annotated[str, AfterValidator(_normalize_header_name)]


class Endpoint(ConfigSection):
    """An HTTP endpoint to which the gateway forwards requests, and its credentials."""

    url: EndpointUrl
    """Where the gateway sends the requests."""
    key_env: VariableName | None = None
    """The host variable that holds the key."""
    key_command: str | None = None
    """A shell line, run on the host in the trial directory, that prints a token. Instead of `key_env`."""
    key_lifetime: Duration = 600
    """How long a token from `key_command` or a cloud is used. A refused token is replaced at once."""
    key_header: HeaderName | None = None
    """The header that carries the key, where it is not the usual one. `authorization` adds `Bearer`."""
    headers: dict[HeaderName, str] = {}
    """More headers. `${NAME}` stands for a host variable, which is kept as secret as the key."""
    query: dict[str, str] = {}
    """Query parameters for every request, such as `api-version`."""
    ca_file: HostPath | None = None
    """Certificates to trust for `url`, besides the system's."""
    providers: HostList = ()
    """The hosts behind `url`, where that is a proxy or your own gateway. The policy and the ledger use them."""

    @model_validator(mode="after")
    def _require_single_key_source(self) -> Self:
        if self.key_env and self.key_command:
            raise ValueError("give `key_env` or `key_command`, not both")
        return self

    @property
    def hosts(self) -> tuple[str, ...]:
        """The host of `url`, then `providers`, without duplicates."""
        return tuple(dict.fromkeys((parse_host(self.url), *self.providers)))


class Api(Endpoint):
    """A model API behind the gateway."""

    kind: Annotated[ApiKind, CaseInsensitive]
    """`anthropic`, `openai`, `gemini` or Bedrock's `converse`. `other` passes through, and its pin is only declared."""
    cloud: Annotated[Cloud, CaseInsensitive] | None = None
    """`bedrock`, `vertex` or `azure`. Its SDK supplies the credentials, unless a key is set. Only Azure needs `url`."""
    region: Region | None = None
    """The region, on Bedrock and Vertex AI."""
    project: ProjectId | None = None
    """The project, on Vertex AI."""
    profile: str | None = None
    """The AWS profile, on Bedrock."""
    paths: StringList = ()
    """With `kind: other`: the paths under `url` that may be called, as patterns with `*`. By default, all."""
    concurrency: PositiveInt = 64
    """How many requests may be open at once. Agents that share a `url` share the lowest of their limits."""
    retries: NonNegativeInt = 6
    """How often the gateway retries a fault. For fairness, every API gets the highest number in the protocol."""

    @model_validator(mode="before")
    @classmethod
    def _complete_cloud_settings(cls, settings: Any) -> Any:
        """Require the keys that the cloud needs, and add its default `url`."""
        if not isinstance(settings, dict):
            return settings
        cloud, kind, region = (str(settings.get(key)).strip().lower() for key in ("cloud", "kind", "region"))
        if cloud not in REQUIRED_KEYS_BY_CLOUD:
            return settings
        for key in REQUIRED_KEYS_BY_CLOUD[cloud]:
            if not settings.get(key):
                raise ValueError(f"`cloud: {cloud}` needs `{key}`")
        return settings if "url" in settings else settings | {"url": get_default_url(cloud, kind, region)}

    @model_validator(mode="after")
    def _require_matching_cloud(self) -> Self:
        if not self.cloud and (self.region or self.project or self.profile or self.kind == "converse"):
            raise ValueError("`region`, `project`, `profile` and `kind: converse` need `cloud`")
        if self.cloud and self.kind not in API_KINDS_BY_CLOUD[self.cloud]:
            raise ValueError(
                f"with `cloud: {self.cloud}`, `kind` is one of {', '.join(API_KINDS_BY_CLOUD[self.cloud])}"
            )
        if self.cloud == "vertex" and urlsplit(self.url).path:
            raise ValueError("with `cloud: vertex`, omit the path of `url`: it follows from `project` and `region`")
        return self


class Price(ConfigSection):
    """One model's prices."""

    input: NonNegativeFloat
    """For a million input tokens."""
    output: NonNegativeFloat
    """For a million output tokens, reasoning included."""
    cached: NonNegativeFloat | None = None
    """For a million input tokens read from the provider's cache. By default, `input`."""
    cache_write: NonNegativeFloat | None = None
    """For a million input tokens written to that cache. By default, `input`."""
    cache_write_by_ttl: dict[CacheTtl, NonNegativeFloat] = {}
    """The same for a retention that costs more, such as `{1h: 6}` or `{12h: 4}`. By default, `cache_write`."""


class Spending(ConfigSection):
    """Model prices and spending caps."""

    prices: dict[str, Price] = {}
    """Prices by model id, all in one currency. A model without a price has an unknown cost."""
    per_attempt: PositiveFloat | None = None
    """An attempt that has spent this much is ended at its next call, and its diff is graded."""
    trial: PositiveFloat | None = None
    """Once the trial has spent this much, no more calls are made. No agent loses by it."""

    @property
    def has_cap(self) -> bool:
        """Whether `per_attempt` or `trial` is set."""
        return self.per_attempt is not None or self.trial is not None
