"""The `agents`, `curator` and `policy` sections."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self, override

from pydantic import AfterValidator, NonNegativeFloat, NonNegativeInt, ValidationInfo, model_validator

from harness.protocol.api import Api, Endpoint, HostList, VariableName
from harness.protocol.fields import (
    CalendarDate,
    CaseInsensitive,
    ConfigName,
    ConfigSection,
    Duration,
    HostPath,
    ScalarOrList,
    StringList,
    resolve_document_path,
)

HARNESS_KEYS = (
    "command",
    "mounts",
    "preset",
    "version",
    "arguments",
    "files",
    "env",
    "prepare",
    "prepare_timeout",
    "host_tools",
    "services",
    "timeout",
)
"""The keys whose values an agent with `harness` takes from the agent that it names."""
KEYS_ALLOWED_WITH_HARNESS = frozenset({"env", "timeout"})
CURATOR_NAME = "curator"
"""The name under which the protocol's `curator` is installed, launched and recorded."""


def _validate_identifier(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise ValueError("use up to 40 lowercase letters, digits, _ and -, and start with a letter")
    return name


def _normalize_file_destination(destination: str) -> str:
    """Return a path that is relative to the workspace or starts with `~/`, and is outside `.git`."""
    path = PurePosixPath(destination.removeprefix("/workspace/"))
    has_forbidden_part = ".." in path.parts or ".git" in path.parts
    is_workspace_or_home = path.parts in ((), ("~",))
    if path.is_absolute() or has_forbidden_part or is_workspace_or_home:
        raise ValueError("write a path in the workspace, such as AGENTS.md, or under ~/, such as ~/.config/x")
    return str(path)


def _normalize_preset(preset: str, info: ValidationInfo) -> str:
    """Return the absolute path of a preset file, or the lowercase name of a built-in preset."""
    if preset.endswith((".yaml", ".yml")):
        return str(resolve_document_path(preset, info))
    return preset.strip().lower()


LowercaseIdentifier = Annotated[str, AfterValidator(_validate_identifier)]
AgentFileDestination = Annotated[str, AfterValidator(_normalize_file_destination)]


class HostTool(ConfigSection):
    """A command on the host that an agent can call."""

    command: str
    """A shell line, run on the host in the trial directory. The agent's arguments follow it, as data."""
    timeout: Duration = 60
    """The time limit of one call."""
    stops_at_base_commit: bool = False
    """Declares that it shows nothing later than `$BAKEOFF_BASE_COMMIT`. If not, it can access future commits."""
    providers: HostList = ()
    """The outside hosts to which it passes what it is given. The policy and the ledger use them."""


class Service(Endpoint):
    """An HTTP service that an agent can call through the gateway."""

    timeout: Duration = 60
    """The time limit of one request."""
    stops_at_base_commit: bool = False
    """Declares that it shows nothing after the `bakeoff-base-commit` header. If not, it can access future commits."""


class Tuning(ConfigSection):
    """An agent's past tuning on this suite, and its tuning budget."""

    months: NonNegativeFloat | None = None
    """How long this agent was tuned on this suite before the trial."""
    commits: NonNegativeInt | None = None
    """How many changes that tuning took."""
    budget_days: NonNegativeFloat | None = None
    """The days of tuning on the dev split that this agent is given."""


class Terms(ConfigSection):
    """A vendor's declared terms, which gate 0 checks."""

    runs_in_our_sandbox: bool | None = None
    """Whether the agent can run inside our sandbox."""
    non_interactive: bool | None = None
    """Whether it runs without user input."""
    uploads_repository: bool | None = None
    """Whether it copies the repository to the vendor."""
    trains_on_code: bool | None = None
    """Whether the vendor may train on our code."""
    model_commitment_months: NonNegativeFloat | None = None
    """How long the vendor will keep the model version available."""


class AgentSettings(ConfigSection):
    """How an agent or the curator is run, its models and its vendor's terms."""

    command: str | None = None
    """A shell line, run in `/workspace`."""
    mounts: Annotated[tuple[HostPath, ...], ScalarOrList] = ()
    """Host paths, mounted read-only at the same path."""
    preset: Annotated[str, AfterValidator(_normalize_preset)] | None = None
    """A known agent, or a preset file of your own, instead of `command` and `mounts`."""
    version: str | None = None
    """The version of the preset's package. By default, the one that the preset pins."""
    arguments: StringList = ()
    """More arguments for the preset's command."""
    files: dict[AgentFileDestination, HostPath] = {}
    """The agent's own files or directories, by their path in the workspace or under `~/`. Its diff omits them."""
    env: dict[VariableName, str] = {}
    """The agent's own variables. The sandbox can read them, so they hold no secret."""
    prepare: str | None = None
    """A shell line that runs first, untimed and without the statement. What it writes stays out of the diff."""
    prepare_timeout: Duration = 1800
    """The time limit of `prepare`."""
    host_tools: dict[LowercaseIdentifier, HostTool] = {}
    """Commands on the host that the agent calls by name."""
    services: dict[LowercaseIdentifier, Service] = {}
    """HTTP services that the agent reaches at `$BAKEOFF_SERVICE_URL_NAME`."""
    timeout: Duration = 1800
    """The time limit of one attempt. With `harness`, that agent's limit applies."""
    model: str | None = None
    """The pinned model."""
    side_models: StringList = ()
    """Other models that the agent may call."""
    recipient: ConfigName | None = None
    """Who could tune the agent on what it sees. By default, the agent's name."""
    api: Api | None = None
    """The model API behind the gateway, at `$BAKEOFF_API_URL`."""
    apis: dict[LowercaseIdentifier, Api] = {}
    """More model APIs, each at `$BAKEOFF_API_URL_NAME`."""
    terms: Terms = Terms.model_construct()
    """The vendor's answers for gate 0."""
    simulated: bool = False
    """Marks an agent that is a script. Everything made with it says SIMULATED."""

    @model_validator(mode="after")
    def _validate_launch_settings(self) -> Self:
        self._validate_launch_method()
        if not self.preset and (self.version or self.arguments):
            raise ValueError("`version` and `arguments` require `preset`")
        return self

    def _validate_launch_method(self) -> None:
        if bool(self.command) == bool(self.preset):
            raise ValueError("give exactly one of `command` and `preset`")

    @property
    def all_apis(self) -> dict[str, Api]:
        """`api` and `apis`, by name. The name of `api` is the empty string."""
        default_api = {"": self.api} if self.api else {}
        return default_api | self.apis

    @property
    def pinned_models(self) -> tuple[str, ...]:
        """`model` and `side_models`, without duplicates."""
        models = filter(None, (self.model, *self.side_models))
        return tuple(dict.fromkeys(models))

    @property
    def hosts(self) -> tuple[str, ...]:
        """Every host to which its APIs, services and host tools send source code, without duplicates."""
        hosts: list[str] = []
        for endpoint in (*self.all_apis.values(), *self.services.values()):
            hosts.extend(endpoint.hosts)
        for tool in self.host_tools.values():
            hosts.extend(tool.providers)
        return tuple(dict.fromkeys(hosts))


class Agent(AgentSettings):
    """One agent: how it is run, its models and its declared facts."""

    side: Annotated[Literal["incumbent", "challenger"], CaseInsensitive]
    """`incumbent` or `challenger`."""
    harness: ConfigName | None = None
    """Another agent, whose command, mounts and limits this one borrows: a fit measurement."""
    training_cutoff: CalendarDate | None = None
    """The end of the model's training data."""
    tuning: Tuning = Tuning.model_construct()
    """Past tuning, and the budget for this trial."""

    @override
    def _validate_launch_method(self) -> None:
        launch_methods = list(filter(None, (self.command, self.preset, self.harness)))
        if len(launch_methods) != 1:
            raise ValueError("give exactly one of `command`, `preset` and `harness`")

        conflicting_keys = sorted(self.model_fields_set.intersection(HARNESS_KEYS) - KEYS_ALLOWED_WITH_HARNESS)
        if self.harness and conflicting_keys:
            raise ValueError(f"`{conflicting_keys[0]}` comes from `{self.harness}`, whose harness this agent uses")


class Policy(ConfigSection):
    """The team's requirements, which gate 0 enforces."""

    source_may_go_to: HostList = ()
    """The outside hosts that may receive source code. `*.vendor.example` stands for every host under that name."""
    neutral_hosts: HostList = ()
    """Hosts that serve both the curator and an agent, but whose operator cannot tune that agent."""
    contract_months: NonNegativeFloat | None = None
    """How long a challenger must hold its model version."""
