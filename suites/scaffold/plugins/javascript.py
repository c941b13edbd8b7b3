"""The plugin of javascript.yaml."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import override

from harness.sandbox.base import WORKSPACE_PATH
from suites.scaffold.declarations.documents import get_mapping, get_string
from suites.scaffold.ecosystem import Ecosystem, EcosystemPlugin, EcosystemTool
from suites.scaffold.package_tree import PackageTree
from suites.scaffold.plugins.npm_builds import BuildPlanner
from suites.scaffold.plugins.npm_runners import TestPlanner
from suites.scaffold.plugins.npm_workspace import NpmPackage, PackageManager, find_workspace
from suites.scaffold.recipe import Recipe

PINNED_VERSION_EXPRESSION = """$(node -p 'require("./package.json").packageManager.split(/[@+]/)[1]')"""
"""The version is read when `setup` runs, so that one command serves every commit."""
PNPM_MAJOR_BY_LOCK_FILE_VERSION = {"5.3": "6", "5.4": "7", "6.0": "8", "6.1": "8"}
BERRY_MAJOR_BY_LOCK_FILE_VERSION = {"4": "2", "5": "3", "6": "3"}
SOURCE_ALIAS_PATTERN = re.compile(r"\b(alias|moduleNameMapper|tsconfigPaths|conditions)\b")


class JavaScriptPlugin(EcosystemPlugin):
    """Derives the installer, the test command and the builds from the manifests. An instance serves one tree."""

    @override
    def adapt_ecosystem(self, ecosystem: Ecosystem, tree: PackageTree) -> Ecosystem:
        self._package = NpmPackage(tree.tree, tree.package)
        self._workspace = find_workspace(self._package)
        self._test_planner = TestPlanner(ecosystem, self._workspace, self._package)
        tested_packages = self._test_planner.tested_packages
        self._build_planner = BuildPlanner(self._workspace, self._package, tested_packages, ecosystem.runners)
        self._plan_by_command = {plan.runner.run: plan for plan in self._test_planner.list_plans()}

        tools = {
            "installers": tuple(self._iter_installers(ecosystem)),
            "runners": tuple(plan.runner for plan in self._plan_by_command.values()),
        }
        return ecosystem.model_copy(update=tools)

    @override
    def resolve_placeholders(self, tree: PackageTree, tool: EcosystemTool) -> Mapping[str, str | None]:
        root = self._workspace.root
        if self._workspace.package_manager == PackageManager.PNPM:
            match = re.search(r"lockfileVersion: '?([\d.]+)", root.read_text("pnpm-lock.yaml"))
            major = PNPM_MAJOR_BY_LOCK_FILE_VERSION.get(match[1]) if match else None
        else:
            match = re.search(r"__metadata:\s+version: (\d+)", root.read_text("yarn.lock"))
            major = BERRY_MAJOR_BY_LOCK_FILE_VERSION.get(match[1]) if match else None

        version = major or "latest"
        declared_range = get_string(get_mapping(root.manifest, "devEngines", "packageManager").get("version"))
        if re.match(r"(pnpm|yarn)@\d", get_string(root.manifest.get("packageManager"))):
            version = PINNED_VERSION_EXPRESSION
        elif range_match := re.match(r"[\^~]?(\d+)", declared_range):
            version = range_match[1]
        return {"version": version, "major": major}

    @override
    def refine_recipes(self, tree: PackageTree, recipes: list[Recipe]) -> Iterable[Recipe]:
        """Combine each recipe with its builds. Another installer is tried last, because it is the slowest change."""
        has_source_aliases = SOURCE_ALIAS_PATTERN.search(self._test_planner.read_runner_configuration())
        installers = list(dict.fromkeys(recipe.setup[0] for recipe in recipes))
        builds_by_command = {
            command: self._build_planner.list_builds(plan) for command, plan in self._plan_by_command.items()
        }

        ranked_recipes = []
        for recipe in recipes:
            plan = self._plan_by_command[recipe.test]
            plan_index = list(self._plan_by_command).index(recipe.test)
            for build_index, steps in enumerate(builds_by_command[recipe.test]):
                # With aliases, the runner may resolve the siblings to their source, which saves the build.
                is_shortcut = bool(has_source_aliases and build_index and not steps and self._workspace.members)
                variant = replace(
                    recipe,
                    name=f"{recipe.name}, `{' && '.join(steps)}`" if steps and build_index else recipe.name,
                    build=tuple(dict.fromkeys([*recipe.build, *steps])),
                    settings={**recipe.settings, "test_files": list(plan.test_files)},
                    needs_proof=recipe.needs_proof or is_shortcut,
                )
                rank = plan_index + (-1 if is_shortcut else build_index)
                ranked_recipes.append(((installers.index(recipe.setup[0]), rank), variant))
        return [recipe for _, recipe in sorted(ranked_recipes, key=lambda item: item[0])]

    def _iter_installers(self, ecosystem: Ecosystem) -> Iterator[EcosystemTool]:
        """Yield the package manager's installers. They run at the workspace's root, and then link local packages."""
        root = self._workspace.root
        link_commands = self._build_planner.list_link_commands()
        for tool in ecosystem.installers:
            if tool.name != self._workspace.package_manager or not all(map(root.has_path, tool.when)):
                continue
            lines = tool.setup.splitlines()
            if root != self._package:
                root_path = shlex.quote(os.path.normpath(os.path.join(WORKSPACE_PATH, root.directory)))
                lines = [f"(cd {root_path} && {line})" for line in lines]
            setup = "\n".join(" && ".join([line, *link_commands]) for line in lines)
            settings = {"dependency_files": ["patches/*.patch"]} if "patch-package" in root.dependencies else {}
            yield tool.model_copy(update={"setup": setup, "settings": settings})
