"""The commands that link and build the packages that a JavaScript test suite imports."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby

from harness.sandbox.base import WORKSPACE_PATH
from suites.scaffold.declarations.documents import get_mapping
from suites.scaffold.ecosystem import EcosystemTool
from suites.scaffold.plugins.npm_runners import TestPlan
from suites.scaffold.plugins.npm_scripts import MEMBER_CALL_PATTERN, GeneratorStep, list_generator_steps
from suites.scaffold.plugins.npm_workspace import OUTPUT_DIRECTORIES, NpmPackage, NpmWorkspace, PackageManager

BUILD_SCRIPT_NAMES = ("build", "compile")
INSTALL_SCRIPT_NAMES = ("postinstall", "prepare")
"""They run during `setup`, whose generated files are dropped."""
GENERATOR_SCRIPT_NAMES = ("generate", "codegen", "gen")
PROGRAM_BY_MANAGER = {PackageManager.PNPM: "pnpm", PackageManager.NPM: "npm"}

type Steps = tuple[str, ...]


class BuildPlanner:
    """Plans `build` for `package`, in whose directory the commands run. `tested_packages` have test files."""

    def __init__(
        self,
        workspace: NpmWorkspace,
        package: NpmPackage,
        tested_packages: Sequence[NpmPackage],
        runners: Sequence[EcosystemTool],
    ) -> None:
        self._workspace = workspace
        self._package = package
        self._tested_packages = tested_packages or [package]
        self._runners = runners
        self._sorted_packages = workspace.sort_with_dependencies(self._tested_packages)

    def list_builds(self, plan: TestPlan) -> list[Steps]:
        """Return the alternatives, from the cheapest, because `build` runs again for every graded diff.

        The first builds the imported siblings, and what the test scripts build. The next also runs generators and
        builds the tested packages. Then comes the top package's own build script, and last no build at all.
        """
        top_steps = self._list_test_script_steps(self._package, plan)
        imported_packages = {
            dependency
            for package in self._sorted_packages
            for dependency in self._workspace.list_direct_dependencies(package)
        }
        minimal_steps = []
        full_steps = [] if self._package in self._sorted_packages else self._list_generation_steps(self._package)
        for package in self._sorted_packages:
            build_steps = _list_build_script_steps(package)
            script_steps = self._list_test_script_steps(package, plan)
            is_needed = package in imported_packages and package.has_built_entry_point()
            minimal_steps += [*(build_steps if is_needed else []), *script_steps]
            full_steps += [*self._list_generation_steps(package), *build_steps, *script_steps]

        has_top_script = self._package in plan.invocations and self._package == self._workspace.root
        script_steps = top_steps if has_top_script else []
        # Unless a sibling with a committed output is built, the tests would pass and ignore its source.
        if any(package.has_path(name) for package in imported_packages for name in OUTPUT_DIRECTORIES):
            alternatives = [[*minimal_steps, *script_steps], full_steps]
        else:
            root_steps = top_steps or _list_build_script_steps(self._workspace.root)
            alternatives = [script_steps] if _builds_members(script_steps) else []
            alternatives += [[*minimal_steps, *script_steps], full_steps, root_steps or full_steps, []]
        return list(dict.fromkeys(map(self._format_steps, alternatives)))

    def list_link_commands(self) -> list[str]:
        """Return the commands that replace each installed copy of a local package by a symlink to its source.

        A copy would keep the source of the environment's commit, so that no change to the package would count.
        """
        commands = []
        for package in self._sorted_packages:
            for name, directory in self._iter_copied_dependencies(package):
                link = shlex.quote(os.path.join(self._get_path(package), "node_modules", name).removeprefix("./"))
                target = shlex.quote(os.path.join(WORKSPACE_PATH, directory))
                commands.append(f"mkdir -p {link} && rm -r {link} && ln -s {target} {link}")
        return commands

    def _iter_copied_dependencies(self, package: NpmPackage) -> Iterator[tuple[str, str]]:
        """Yield the name and the directory of each local dependency that the package manager copies."""
        workspace = self._workspace
        if workspace.package_manager == PackageManager.NPM:
            return
        settings_text = "\n".join(map(workspace.root.read_text, ("pnpm-workspace.yaml", ".npmrc")))
        injects_all = re.search(r"(?im)^inject-?workspace-?packages *[:=] *true", settings_text)
        for member in workspace.list_direct_dependencies(package):
            is_injected = injects_all or get_mapping(package.manifest, "dependenciesMeta", member.name).get("injected")
            if is_injected and workspace.package_manager == PackageManager.PNPM and _is_package_name(member.name):
                yield member.name, member.directory
        for name, specifier in package.dependencies.items():
            path = specifier.removeprefix("file:")
            if path != specifier and _is_package_name(name) and package.has_path(os.path.join(path, "package.json")):
                yield name, os.path.normpath(os.path.join(package.directory, path))

    def _list_test_script_steps(self, package: NpmPackage, plan: TestPlan) -> list[GeneratorStep]:
        if package != self._package and package not in plan.invocations:
            return []
        invocation = plan.invocations.get(package)
        script_name = invocation.script_name if invocation else ""
        return list_generator_steps(package, script_name or "test", self._runners)

    def _list_generation_steps(self, package: NpmPackage) -> list[GeneratorStep]:
        steps = [GeneratorStep(package, name) for name in GENERATOR_SCRIPT_NAMES if name in package.scripts][:1]
        for script_name in INSTALL_SCRIPT_NAMES:
            steps += list_generator_steps(package, script_name, self._runners)
        return steps

    def _get_path(self, package: NpmPackage) -> str:
        return os.path.relpath(f"/{package.directory}", f"/{self._package.directory}")

    def _format_steps(self, steps: Sequence[GeneratorStep]) -> Steps:
        """Return the shell lines of `steps`. pnpm and npm run one script of consecutive members in one command."""
        manager = self._workspace.package_manager
        program = PROGRAM_BY_MANAGER.get(manager, "yarn")
        root = self._workspace.root

        def get_batch_key(step: GeneratorStep) -> str | GeneratorStep:
            is_batched = step.script_name and step.package != root and self._package == root and program != "yarn"
            return step.script_name if is_batched else step

        commands = []
        for key, batch in groupby(dict.fromkeys(steps), get_batch_key):
            if isinstance(key, str):
                paths = [f"./{self._get_path(step.package)}" for step in batch]
                option = "--filter" if manager == PackageManager.PNPM else "--workspace"
                commands.append(shlex.join([program, *(f"{option}={path}" for path in paths), "run", key]))
                continue
            launcher = {"npm": "npm exec --no --", "pnpm": "pnpm exec", "yarn": "yarn exec --"}[program]
            if manager == PackageManager.YARN_BERRY:
                launcher = "yarn exec"
            if MEMBER_CALL_PATTERN.fullmatch(key.command):
                launcher = ""
            command = (
                shlex.join([program, "run", key.script_name])
                if key.script_name
                else f"{launcher} {key.command}".strip()
            )
            path = self._get_path(key.package)
            commands.append(command if path == "." else f"(cd {shlex.quote(path)} && {command})")
        return tuple(commands)


def _list_build_script_steps(package: NpmPackage) -> list[GeneratorStep]:
    return [GeneratorStep(package, name) for name in BUILD_SCRIPT_NAMES if name in package.scripts][:1]


def _builds_members(steps: Sequence[GeneratorStep]) -> bool:
    """Return whether one of the root's `steps` delegates to the workspace's members."""
    pattern = r"\b(turbo|lerna|nx|workspaces?|tsc (-b|--build))\b| (-r|--recursive|--filter|-F|-ws?)\b"
    return any(re.search(pattern, step.command or step.package.scripts[step.script_name]) for step in steps)


def _is_package_name(name: str) -> bool:
    return bool(re.fullmatch(r"(@\w[\w.-]*/)?\w[\w.-]*", name))
