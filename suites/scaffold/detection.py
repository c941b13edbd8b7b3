"""Detection of the recipes that may set up, build and test one commit of a package."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from harness.git.trees import GitTree
from suites.scaffold.declared_services import list_declared_service_tools
from suites.scaffold.declared_steps import build_declared_builder, build_declared_variables
from suites.scaffold.ecosystem import Ecosystem, EcosystemPlugin, EcosystemTool, load_ecosystems
from suites.scaffold.package_tree import PackageTree
from suites.scaffold.recipe import FileCondition, Recipe, merge_settings

LICENSE_FILE_PATTERN = re.compile(r"(?i)(un)?licen[cs]e|copying")
OPEN_SOURCE_LICENSE_PATTERN = re.compile(
    r"(?i)permission is hereby granted|redistribution and use in|apache license|general public license"
    r"|mozilla public license|permission to use, copy|the unlicense|\bmit license"
)
PLACEHOLDER_PATTERN = re.compile(r"( ?)<(\w+)>")


def has_open_source_license(tree: GitTree) -> bool:
    """Return whether a license file in the root of `tree` has the wording of a common open-source license."""
    for file_name in filter(LICENSE_FILE_PATTERN.match, tree.list_directory()):
        text = tree.read_text(file_name)
        # The data of a symlink is the path of its target.
        linked_text = tree.read_text(text.strip().removeprefix("./")) if "\n" not in text.strip() else ""
        if OPEN_SOURCE_LICENSE_PATTERN.search(" ".join(f"{text} {linked_text}".split())):
            return True
    return False


def detect_ecosystems(tree: PackageTree) -> list[Ecosystem]:
    """Return the ecosystems with the most source files in `tree`, best first. Maven and Gradle can tie."""
    present_ecosystems = [item for item in load_ecosystems() if tree.has_top_level_name(item.marker_files)]

    def compute_weight(ecosystem: Ecosystem) -> tuple[bool, int]:
        is_preferred = any(tree.has_matching_file(*condition) for condition in ecosystem.preferred_when.items())
        return is_preferred, tree.count_files(ecosystem.source_files)

    def compute_preference(ecosystem: Ecosystem) -> tuple[bool, int]:
        return any(_is_declared(tree, runner) for runner in ecosystem.runners), ecosystem.priority

    max_weight = max(map(compute_weight, present_ecosystems), default=None)
    ecosystems = [ecosystem for ecosystem in present_ecosystems if compute_weight(ecosystem) == max_weight]
    return sorted(ecosystems, key=compute_preference, reverse=True)


def list_recipes(tree: PackageTree, ecosystems: Sequence[Ecosystem]) -> list[Recipe]:
    """Return the distinct recipes that `ecosystems` yield for `tree`, best first.

    Within an ecosystem, they are ordered by how far their alternatives are, in sum, from the first of each kind.
    """
    recipes: list[Recipe] = []
    for ecosystem in ecosystems:
        if not tree.has_top_level_name(ecosystem.marker_files):
            continue
        plugin = ecosystem.create_plugin()
        generator = _RecipeGenerator(tree, plugin.adapt_ecosystem(ecosystem, tree), plugin)
        for recipe in plugin.refine_recipes(tree, generator.list_recipes()):
            if not any((other.commands, other.settings) == (recipe.commands, recipe.settings) for other in recipes):
                recipes.append(recipe)
    return recipes


def _is_declared(tree: PackageTree, tool: EcosystemTool) -> bool:
    return bool(tool.evidence and tree.declarations.list_commands(tool.evidence))


class _RecipeGenerator:
    """Combines the tools of `ecosystem` that apply to `tree`."""

    def __init__(self, tree: PackageTree, ecosystem: Ecosystem, plugin: EcosystemPlugin) -> None:
        self._tree = tree
        self._ecosystem = ecosystem
        self._plugin = plugin

    def list_recipes(self) -> list[Recipe]:
        """Return every combination of alternatives, best first."""
        ecosystem = self._ecosystem
        formatter = next(self._iter_resolved_tools(ecosystem.formatters), EcosystemTool())
        builders = list(self._iter_resolved_tools(ecosystem.builders))
        declared_builder = build_declared_builder(self._tree, ecosystem)
        declared_variables = build_declared_variables(self._tree, ecosystem)
        service_tools = list_declared_service_tools(self._tree, ecosystem)
        speculative_tools = [declared_builder, declared_variables, *service_tools]

        pre_install = EcosystemTool(setup=ecosystem.pre_install)
        builder_choices = [builders, [builder for builder in builders if not builder.optional]]
        if declared_builder:
            builder_choices.insert(0, [declared_builder, *builders])
        variable_choices: list[list[EcosystemTool]] = [[tool] for tool in service_tools if not tool.optional]
        variable_choices += [[], [declared_variables]] if declared_variables else [[]]
        variable_choices += [[tool] for tool in service_tools if tool.optional]
        # Each axis is a list of alternatives, and each alternative is a list of tools.
        axes = [
            [[tool] for tool in self._iter_resolved_tools([pre_install], split_lines=True)],
            [[tool] for tool in self._list_ranked_tools(ecosystem.installers, split_lines=True)],
            [[tool] for tool in self._list_ranked_tools(ecosystem.runners)],
            [choice for index, choice in enumerate(builder_choices) if choice not in builder_choices[:index]],
            variable_choices,
        ]

        recipes = []
        for indexes in sorted(product(*(range(len(axis)) for axis in axes)), key=sum):
            choices = [axis[index] for axis, index in zip(axes, indexes, strict=True)]
            first_steps, installers, (runner,), chosen_builders, variables = choices
            tools = [*first_steps, *installers, *chosen_builders, runner, *variables]
            recipe = self._build_recipe(tools, chosen_builders, runner, formatter)
            recipes.append(replace(recipe, needs_proof=any(tool in tools for tool in speculative_tools)))
        return recipes

    def _build_recipe(
        self,
        tools: Sequence[EcosystemTool],
        builders: Sequence[EcosystemTool],
        runner: EcosystemTool,
        formatter: EcosystemTool,
    ) -> Recipe:
        """Return the recipe of `tools`, which include `builders` and `runner`."""
        ecosystem = self._ecosystem
        ecosystem_settings = {
            "format": formatter.run,
            "env": ecosystem.env,
            "test_paths": ecosystem.test_paths,
            "test_files": ecosystem.test_files,
            "protected_paths": [".github/**"],
        }
        tool_settings = [layer for tool in [*tools, formatter] for layer in ({"env": tool.env}, tool.settings)]
        return Recipe(
            name=", ".join(dict.fromkeys(tool.name for tool in tools if tool.name)),
            setup=tuple(dict.fromkeys(tool.setup for tool in tools if tool.setup)),
            build=tuple(builder.run for builder in builders if builder.run),
            test=runner.run,
            format_setup=formatter.setup,
            settings=merge_settings(ecosystem_settings, ecosystem.settings, *tool_settings),
            conditions=tuple(FileCondition(*item) for tool in tools for item in tool.when.items()),
        )

    def _list_ranked_tools(self, tools: Sequence[EcosystemTool], split_lines: bool = False) -> list[EcosystemTool]:
        """Return the resolved `tools`. Those that the repository's own files invoke come first."""
        resolved_tools = self._iter_resolved_tools(tools, split_lines)
        return sorted(resolved_tools, key=lambda tool: not _is_declared(self._tree, tool))

    def _iter_resolved_tools(
        self, tools: Sequence[EcosystemTool], split_lines: bool = False
    ) -> Iterator[EcosystemTool]:
        """Yield the `tools` that apply, without placeholders. `split_lines` yields a copy for each line of `setup`."""
        for tool in filter(self._is_applicable, tools):
            has_placeholders = PLACEHOLDER_PATTERN.search(f"{tool.setup}\n{tool.run}")
            values = self._plugin.resolve_placeholders(self._tree, tool) if has_placeholders else {}
            values = {**tool.placeholders, **values}
            is_resolved = False
            for setup in (tool.setup.splitlines() or [""]) if split_lines else [tool.setup]:
                commands = {"setup": setup, "run": tool.run}
                names = [name for command in commands.values() for _, name in PLACEHOLDER_PATTERN.findall(command)]
                if all(values.get(name, "") is not None for name in names):
                    is_resolved = True
                    yield tool.model_copy(update={key: _expand_command(text, values) for key, text in commands.items()})
            if is_resolved and tool.final:
                return

    def _is_applicable(self, tool: EcosystemTool) -> bool:
        tree = self._tree
        if not all(tree.has_matching_file(*condition) for condition in tool.when.items()):
            return False
        if any(tree.has_matching_file(*condition) for condition in tool.unless.items()):
            return False
        return not tool.when_paths or tree.has_matching_path(tool.when_paths)


def _expand_command(command: str, values: Mapping[str, str | None]) -> str:
    """Replace the placeholders that are in `values`. An empty value also removes the space before it."""

    def expand_placeholder(match: re.Match[str]) -> str:
        space, name = match.groups()
        if name not in values:
            return match[0]  # such as an XML tag
        return f"{space}{values[name]}" if values[name] else ""

    return PLACEHOLDER_PATTERN.sub(expand_placeholder, command).strip()
