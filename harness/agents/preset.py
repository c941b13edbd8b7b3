"""Presets: data files that describe how to install and start a supported agent."""

import difflib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Self

from pydantic import StringConstraints, model_validator

from harness.errors import InvalidInputError
from harness.protocol.agent import AgentFileDestination, AgentSettings, LowercaseIdentifier
from harness.protocol.api import ApiKind, VariableName
from harness.protocol.clouds import Cloud
from harness.protocol.fields import ConfigSection, PathPatternList
from harness.protocol.yaml_loader import load_yaml_document

BUILTIN_PRESETS_DIRECTORY = Path(__file__).with_name("presets")
MIN_SUGGESTION_SIMILARITY = 0.4

PackageName = Annotated[str, StringConstraints(pattern=r"^(@[\w.-]+/)?\w[\w.-]*(\[[\w,-]+\])?$")]


class Preset(ConfigSection):
    """The content of a preset file. Its keys and values are part of the configuration hash."""

    npm: PackageName | None = None
    """The npm package. It is installed in `$BAKEOFF_AGENT/packages/node_modules`, and its scripts are not run."""
    node: int | None = None
    """The minimum major version of Node.js, if it needs one. The host's is copied to `$BAKEOFF_AGENT/runtime/node`."""
    pypi: PackageName | None = None
    """The PyPI package. `$BAKEOFF_AGENT/runtime/python` can import it."""
    python: str = ">=3.11"
    """The versions of Python that the package supports."""
    programs: dict[LowercaseIdentifier, str] = {}
    """Programs that the agent would download, each with its Debian package. The host's are copied onto its PATH."""
    version: str | None = None
    """The pinned version of the package."""
    command: str
    """A shell line, run in `/workspace`. `"$@"` expands to the agent's `arguments`."""
    apis: dict[ApiKind, dict[VariableName, str]] = {}
    """The supported kinds of API, each with the variables to set for it."""
    clouds: dict[Cloud, dict[VariableName, str]] = {}
    """For a cloud that the agent has a mode for, the variables to set instead of those in `apis`."""
    env: dict[VariableName, str] = {}
    """Variables. Here, in `apis` and in `files`, `${NAME}` expands to a `BAKEOFF_` variable or one set earlier."""
    side_models: dict[VariableName, str] = {}
    """Variables that are set to the first side model that matches a pattern, or else to the main model."""
    files: dict[AgentFileDestination, str] = {}
    """The text of configuration files, by destination."""
    byproducts: PathPatternList = ()
    """Gitignore patterns for files that the agent leaves in the workspace, and that are excluded from its diff."""

    @model_validator(mode="after")
    def _validate_package(self) -> Self:
        if (self.npm and self.pypi) or bool(self.package) != bool(self.version):
            raise ValueError("give `npm` or `pypi` with a `version`, or none of the three")
        if self.programs and not self.package:
            raise ValueError("`programs` requires `npm` or `pypi`: without a package, use the agent's `mounts`")
        return self

    @property
    def package(self) -> str | None:
        """The name of the npm or PyPI package, if there is one."""
        return self.npm or self.pypi

    def select_cloud(self, cloud: Cloud | None) -> Self:
        """Return the preset as it applies to `cloud`, so that the other clouds' variables are not hashed."""
        apis = dict.fromkeys(self.apis, self.clouds[cloud]) if cloud in self.clouds else self.apis
        return self.model_copy(update={"apis": apis, "clouds": {}})

    def get_side_model_variables(self, agent: AgentSettings) -> dict[str, str]:
        """Return the value of each variable in `side_models` for `agent`."""
        variables = {}
        for variable, pattern in self.side_models.items():
            matching_models = (model for model in agent.side_models if fnmatchcase(model, pattern))
            variables[variable] = next(matching_models, agent.model or "")
        return variables


def list_preset_names() -> list[str]:
    """Return the sorted names of the built-in presets."""
    return sorted(path.stem for path in BUILTIN_PRESETS_DIRECTORY.glob("*.yaml"))


def is_preset_file(name_or_path: str) -> bool:
    """Return whether `name_or_path` is the path of a preset file, and not the name of a built-in preset."""
    return name_or_path.endswith((".yaml", ".yml"))


def load_preset(name_or_path: str, version: str | None = None) -> Preset:
    """Load a built-in preset or a preset file. `version` overrides the preset's default.

    Raise `InvalidInputError` if the preset does not exist or is invalid.
    """
    path = Path(name_or_path) if is_preset_file(name_or_path) else _get_builtin_preset_path(name_or_path)
    preset = load_yaml_document(path, Preset, "preset")
    return preset.model_copy(update={"version": version}) if version else preset


def _get_builtin_preset_path(name: str) -> Path:
    preset_names = list_preset_names()
    if name in preset_names:
        return BUILTIN_PRESETS_DIRECTORY / f"{name}.yaml"

    cause = f"There is no preset named {name!r}."
    suggestions = difflib.get_close_matches(name, preset_names, n=1, cutoff=MIN_SUGGESTION_SIMILARITY)
    if suggestions:
        cause += f" The nearest is `{suggestions[0]}`."
    next_step = f"Use one of {', '.join(preset_names)}, or the path of a .yaml file."
    raise InvalidInputError(cause, next_step, code="preset_not_found")
