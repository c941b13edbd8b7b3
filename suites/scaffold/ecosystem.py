"""The schema of the data files in `ecosystems/`, each of which describes one language's tools.

A recipe combines one line of `pre_install`, one line of an installer, one runner, and the builders. Every tool that
applies is an alternative, so an ecosystem yields several recipes. `detection.list_recipes` orders them.
"""

import pkgutil
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from harness.protocol.fields import ConfigSection
from harness.protocol.yaml_loader import load_yaml_document
from suites.scaffold.package_tree import PackageTree
from suites.scaffold.recipe import Recipe

ECOSYSTEMS_DIRECTORY = Path(__file__).parent / "ecosystems"


class EcosystemTool(ConfigSection):
    """An installer, test runner, builder or formatter. Its commands may contain `<placeholders>`."""

    name: str = ""
    """The label of its recipes in the output of `init`."""
    when: dict[str, str] = {}
    """Maps file names to regular expressions. The tool applies only if each file is non-empty and matches."""
    unless: dict[str, str] = {}
    """As `when`. The tool does not apply if any of these files matches."""
    when_paths: tuple[str, ...] = ()
    """Gitignore patterns. If there are any, the tool applies only if one matches a file of the package."""
    evidence: str = ""
    """A regular expression that matches the start of the tool's invocation, such as `(python -m )?pytest`.

    An installer or a runner that the repository's CI or task files invoke precedes those that they do not. A runner's
    expression also identifies the jobs that run the tests.
    """
    final: bool = False
    """Whether the later tools of its list are ignored if this one applies."""
    optional: bool = False
    """For a builder, whether recipes without it are tried too. Never set it for one that compiles source."""
    setup: str = ""
    """The command that installs the tool. For an installer, each line is an alternative."""
    run: str = ""
    program: str = ""
    """The runner's executable. For JavaScript, the value of `<launcher>` if no script of package.json calls it."""
    placeholders: dict[str, str] = {}
    """Constant values of placeholders, so that several tools can share their commands."""
    env: dict[str, str] = {}
    settings: dict[str, Any] = {}
    """Other repository settings, such as `services` or `dependency_paths`. See `recipe.merge_settings`."""


class EcosystemPlugin:
    """The code of an ecosystem, for what its data file cannot express.

    It is called for many commits, so it must be quick, and must treat a malformed manifest as absent.
    """

    def adapt_ecosystem(self, ecosystem: Ecosystem, tree: PackageTree) -> Ecosystem:
        """Return the ecosystem to use for `tree`, such as a copy with tools that are computed from its manifests."""
        return ecosystem

    def resolve_placeholders(self, tree: PackageTree, tool: EcosystemTool) -> Mapping[str, str | None]:
        """Return the value of each `<placeholder>` in the commands of `tool`.

        None omits the installer's line, or the other tool, that contains the placeholder.
        """
        return {}

    def refine_recipes(self, tree: PackageTree, recipes: list[Recipe]) -> Iterable[Recipe]:
        """Return the recipes to try, best first. It may change, reorder, add to or remove from `recipes`."""
        return recipes


class Ecosystem(ConfigSection):
    """How to recognize a project, and its possible tools, best first."""

    marker_files: tuple[str, ...]
    """Glob patterns, one of which matches a name in the package's top directory."""
    source_files: tuple[str, ...]
    """Glob patterns. If several ecosystems are present, those that match the most files are used."""
    preferred_when: dict[str, str] = {}
    """As `EcosystemTool.unless`. If a file matches, the ecosystem is used whatever the counts of source files are."""
    priority: int = 0
    """Among ecosystems with equally many source files and equal evidence, the highest is tried first."""
    plugin: str = ""
    """An `EcosystemPlugin` subclass, as `module:class`."""
    pre_install: str = ""
    """The command that runs before the installer. Each line is an alternative."""
    installers: tuple[EcosystemTool, ...]
    runners: tuple[EcosystemTool, ...]
    builders: tuple[EcosystemTool, ...] = ()
    """All that apply are used, in this order."""
    formatters: tuple[EcosystemTool, ...] = ()
    """The first that applies is used."""
    preparation_commands: str = ""
    """As `EcosystemTool.evidence`. If CI runs such a command before the tests, it is tried as a step of `build`."""
    env: dict[str, str] = {}
    settings: dict[str, Any] = {}
    """As `EcosystemTool.settings`."""
    test_paths: tuple[str, ...]
    test_files: tuple[str, ...] = ()

    def create_plugin(self) -> EcosystemPlugin:
        """Return an instance of `plugin`, or one that changes nothing."""
        plugin_class: type[EcosystemPlugin] = pkgutil.resolve_name(self.plugin) if self.plugin else EcosystemPlugin
        return plugin_class()


@cache
def load_ecosystems() -> list[Ecosystem]:
    """Return the built-in ecosystems, ordered by file name."""
    return [load_yaml_document(path, Ecosystem, "ecosystem") for path in sorted(ECOSYSTEMS_DIRECTORY.glob("*.yaml"))]
