"""The test commands of a JavaScript package or workspace."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from harness.sandbox.base import WORKSPACE_PATH
from harness.utils.path_patterns import compile_path_patterns, is_valid_path_pattern
from suites.scaffold.ecosystem import Ecosystem, EcosystemTool
from suites.scaffold.plugins.npm_scripts import RunnerInvocation, find_runner_invocation, may_run_tests
from suites.scaffold.plugins.npm_workspace import NpmPackage, NpmWorkspace, expand_braces
from suites.scaffold.recipe import merge_settings

TEST_SCRIPT_PATTERN = re.compile(r"test(:.*)?")
"""As in harness/oracles/each_package.sh."""
AUXILIARY_DIRECTORY_PATTERN = re.compile(
    r"(^|/)(examples?|docs?|website|playgrounds?|bench(marks?)?|templates?|_*fixtures_*|e2e)(/|$)"
)
SCRIPT_FILE_PATTERN = re.compile(r".*\.[cm]?[jt]sx?")
UNQUOTED_SPEC_PATTERN = re.compile(r"(?!.*\*\*)[\w./*@-]+")
"""Matches a spec that the shell expands as it does in a script. The runner expands the others."""
PROJECTS_PATTERN = re.compile(r"""\b(projects|workspace)["']?\s*:""")
RUNNER_CONFIG_PATTERN = re.compile(r"(vite|vitest|jest)\.(config|workspace)\..+|package\.json")
FILTERING_RUNNERS = ("vitest", "jest")
"""Their arguments are filters. Other runners execute every file that they are given."""
MAX_INSPECTED_TEST_FILES = 5


@dataclass(frozen=True)
class TestPlan:
    """One way to run the tests: `runner`, whose command makes the call of each package in `invocations`."""

    runner: EcosystemTool
    invocations: dict[NpmPackage, RunnerInvocation]
    test_files: tuple[str, ...]


class TestPlanner:
    """Plans the tests of `package`, which is the root of `workspace` or one of its members."""

    def __init__(self, ecosystem: Ecosystem, workspace: NpmWorkspace, package: NpmPackage) -> None:
        self._ecosystem = ecosystem
        self._workspace = workspace
        self._package = package
        self._members = workspace.members if package == workspace.root else []
        self._test_paths_by_package = self._group_test_paths()

    @property
    def tested_packages(self) -> list[NpmPackage]:
        """The packages that have test files of their own, except examples and documentation."""
        return [
            package
            for package in self._test_paths_by_package
            if package == self._package or not AUXILIARY_DIRECTORY_PATTERN.search(self._get_relative_path(package))
        ]

    def list_plans(self) -> list[TestPlan]:
        """Return the plans, best first: one run at the top, one run in each member, and then guesses."""
        top_invocation = find_runner_invocation(self._package, self._ecosystem.runners)
        invocations = dict(self._iter_member_invocations())
        has_separate_tests = self._package in self.tested_packages and not self._has_runner_projects()

        plans = [self._plan_single_run(top_invocation)] if top_invocation else []
        if invocations and top_invocation and has_separate_tests:
            plans.insert(0, self._plan_member_runs({self._package: top_invocation, **invocations}))
        elif invocations:
            plans.append(self._plan_member_runs(invocations))
        if not top_invocation:
            guesses = self._guess_invocations(self._package) or ([] if plans else self._assume_invocations())
            plans += map(self._plan_single_run, guesses)
        return plans

    def read_runner_configuration(self) -> str:
        """Return the text of the files that configure a run at the top of the package."""
        names = filter(RUNNER_CONFIG_PATTERN.fullmatch, self._package.tree.list_directory(self._package.directory))
        return "\n".join(map(self._package.read_text, names))

    def _has_runner_projects(self) -> bool:
        names = self._package.tree.list_directory(self._package.directory)
        has_workspace_file = any(name.startswith("vitest.workspace.") for name in names)
        return has_workspace_file or bool(PROJECTS_PATTERN.search(self.read_runner_configuration()))

    def _get_relative_path(self, package: NpmPackage) -> str:
        return os.path.relpath(f"/{package.directory}", f"/{self._package.directory}")

    def _group_test_paths(self) -> dict[NpmPackage, list[str]]:
        """Return the paths of the test scripts, relative to the innermost package that contains them."""
        test_spec = compile_path_patterns(self._ecosystem.test_paths)
        innermost_first = sorted(self._members, key=lambda member: len(member.directory), reverse=True)
        paths_by_package: dict[NpmPackage, list[str]] = {}
        for path in sorted(
            filter(SCRIPT_FILE_PATTERN.fullmatch, self._package.tree.iter_file_paths(self._package.directory))
        ):
            owner = next(
                (member for member in innermost_first if path.startswith(f"{member.directory}/")), self._package
            )
            relative_path = path.removeprefix(owner.directory).lstrip("/")
            if test_spec.match_file(relative_path):
                paths_by_package.setdefault(owner, []).append(relative_path)
        return paths_by_package

    def _iter_member_invocations(self) -> Iterator[tuple[NpmPackage, RunnerInvocation]]:
        for member in self.tested_packages:
            if member != self._package and _has_test_script(member):
                invocation = find_runner_invocation(member, self._ecosystem.runners)
                if not invocation and may_run_tests(member):
                    invocation = next(iter(self._guess_invocations(member)), None)
                if invocation:
                    yield member, invocation

    def _guess_invocations(self, package: NpmPackage) -> list[RunnerInvocation]:
        """Return a plain call of each runner that the tests import, or else that the package or the root lists."""
        runners = self._ecosystem.runners
        test_paths = self._test_paths_by_package.get(package, [])[:MAX_INSPECTED_TEST_FILES]
        test_text = "\n".join(map(package.read_text, test_paths))
        imported = [tool for tool in runners if re.search(rf"""(from |require\()["']{tool.name}["']""", test_text)]
        listed = [
            tool
            for manifest_text in (package.manifest_text, self._workspace.root.manifest_text)
            for tool in runners
            if re.search(tool.when["package.json"], manifest_text)
        ]
        return [RunnerInvocation(tool) for tool in {tool.name: tool for tool in imported or listed}.values()]

    def _assume_invocations(self) -> list[RunnerInvocation]:
        tool = self._ecosystem.runners[-1]
        return [] if re.search(tool.unless["package.json"], self._package.manifest_text) else [RunnerInvocation(tool)]

    def _plan_single_run(self, invocation: RunnerInvocation) -> TestPlan:
        bin_directories = ["$PWD/node_modules/.bin"]
        if self._package != self._workspace.root:
            bin_directories.append(os.path.join(WORKSPACE_PATH, self._workspace.root.directory, "node_modules/.bin"))
        env = {"PATH": ":".join([*bin_directories, "$PATH"])}
        command = _format_command(self._package, invocation, "{tests}", "{junit}", env)
        return self._create_plan(command, {self._package: invocation}, [(["."], self._package)])

    def _plan_member_runs(self, invocations: dict[NpmPackage, RunnerInvocation]) -> TestPlan:
        packages_by_command: dict[str, list[NpmPackage]] = {}
        for package, invocation in invocations.items():
            command = _format_command(package, invocation, '"$@"', '"$JUNIT"', {})
            packages_by_command.setdefault(command, []).append(package)

        commands = []
        groups = []
        for command, packages in packages_by_command.items():
            patterns = self._summarize_directories(packages)
            commands.append(f"{{each_package}} {{junit}} {shlex.join([' '.join(patterns), command])} {{tests}}")
            groups.append((patterns, packages[0]))
        plan = self._create_plan("; ".join(commands), invocations, groups)
        return replace(plan, runner=plan.runner.model_copy(update={"name": f"{plan.runner.name} in each package"}))

    def _summarize_directories(self, packages: Sequence[NpmPackage]) -> list[str]:
        """Return shell patterns for exactly `packages`. `packages/*` also covers the members of other commits."""
        candidates = {self._get_relative_path(member) for member in self._members if _has_test_script(member)}
        directories = set(map(self._get_relative_path, packages))
        patterns = set()
        for directory in directories:
            wildcard = os.path.join(os.path.dirname(directory), "*")
            matches = {candidate for candidate in candidates if PurePosixPath(candidate).full_match(wildcard)}
            is_declared = any(pattern in (wildcard, f"{wildcard}*") for pattern in self._workspace.member_patterns)
            is_exact = is_declared and directory != "." and matches <= directories
            patterns.add(wildcard if is_exact else re.sub(r"[\s\[\]]", "?", directory))
        return sorted(patterns)

    def _create_plan(
        self,
        command: str,
        invocations: dict[NpmPackage, RunnerInvocation],
        groups: Sequence[tuple[Sequence[str], NpmPackage]],
    ) -> TestPlan:
        """Each of `groups` is the directory patterns of packages that share a command, and one of those packages."""
        test_files: list[str] = []
        settings_layers = []
        for directories, package in groups:
            invocation = invocations[package]
            spec_patterns = _anchor_patterns(directories, _list_spec_patterns(package, invocation))
            if not spec_patterns:
                test_files += self._ecosystem.test_files
                # The ecosystem's pattern of this file is anchored at the top package.
                spec_patterns = _anchor_patterns(directories, ["test.js"] if package.has_path("test.js") else [])
            test_files += spec_patterns
            loaded_files = _anchor_patterns(directories, _list_loaded_files(package, invocation))
            known_paths = compile_path_patterns(self._ecosystem.test_paths)
            test_paths = [
                path
                for path in spec_patterns
                if re.search("test|spec", os.path.basename(path)) and not known_paths.match_file(path)
            ]
            settings_layers += [invocation.tool.settings, {"protected_paths": loaded_files, "test_paths": test_paths}]

        tools = list({invocation.tool.name: invocation.tool for invocation in invocations.values()}.values())
        runner = EcosystemTool(
            name=" and ".join(tool.name for tool in tools),
            evidence="|".join(tool.evidence for tool in self._ecosystem.runners),
            setup=" && ".join(tool.setup for tool in tools if tool.setup),
            run=command,
            env={name: value for tool in tools for name, value in tool.env.items()},
            settings=merge_settings(*settings_layers),
        )
        return TestPlan(runner, invocations, tuple(dict.fromkeys(test_files)))


def _has_test_script(package: NpmPackage) -> bool:
    return any(map(TEST_SCRIPT_PATTERN.fullmatch, package.scripts))


def _format_command(
    package: NpmPackage, invocation: RunnerInvocation, tests_word: str, junit_word: str, shell_env: dict[str, str]
) -> str:
    """Return the runner's shell line. The values of `shell_env` are not quoted."""
    specs = " ".join(map(_quote_spec, invocation.specs))
    prefix = ""
    if _has_compiled_specs(package, invocation):
        tests_word = specs
    elif specs:
        prefix = "" if tests_word == '"$@"' else f"set -- {tests_word}; "
        prefix += f"[ $# -gt 0 ] || set -- {specs}; "
        tests_word = '"$@"'

    values = {
        "<launcher>": shlex.join(invocation.launcher) or invocation.tool.program,
        " <options>": f" {shlex.join(invocation.options)}".rstrip(),
        "{tests}": tests_word,
        "{junit}": junit_word,
    }
    command = re.sub("|".join(map(re.escape, values)), lambda match: values[match[0]], invocation.tool.run)
    variables = {name: shlex.quote(value) for name, value in invocation.env.items() if name.isidentifier()} | shell_env
    return prefix + " ".join([*(f"{name}={value}" for name, value in variables.items()), command])


def _quote_spec(spec: str) -> str:
    """Prefer double quotes, which stay readable inside the single quotes of `{each_package}`."""
    if UNQUOTED_SPEC_PATTERN.fullmatch(spec):
        return spec
    return shlex.quote(spec) if re.search(r'["$`\\]', spec) else f'"{spec}"'


def _has_compiled_specs(package: NpmPackage, invocation: RunnerInvocation) -> bool:
    """Return whether the runner reads its tests from a build output, so that it cannot be given their sources."""
    directories = [os.path.normpath(spec).partition("/")[0] for spec in invocation.specs if "/" in spec]
    return bool(directories) and all(
        re.fullmatch(r"\.?(dist|build|out|lib|tmp)[\w-]*", directory) and not package.has_path(directory)
        for directory in directories
    )


def _list_spec_patterns(package: NpmPackage, invocation: RunnerInvocation) -> list[str]:
    """Return the glob patterns of the files that the runner can execute, or none if its specs do not tell."""
    if invocation.tool.name in FILTERING_RUNNERS or _has_compiled_specs(package, invocation):
        return []
    specs = list(invocation.specs)
    has_settings = any(name.startswith(".mocharc") for name in package.tree.list_directory(package.directory))
    has_settings = has_settings or "mocha" in package.manifest
    if invocation.launcher == ("mocha",) and not has_settings and set(invocation.options) <= {"--recursive"}:
        suffix = "**/*.{js,cjs,mjs}" if invocation.options else "*.{js,cjs,mjs}"
        is_directory = {spec: package.has_path(spec) and not SCRIPT_FILE_PATTERN.fullmatch(spec) for spec in specs}
        specs = [f"{spec}/{suffix}" if is_directory[spec] else spec for spec in specs]
    patterns = [os.path.normpath(pattern) for spec in specs for pattern in expand_braces(spec)]
    is_usable = all(re.fullmatch(r"(?!\.\./)[\w./*@-]*\.[\w*]+", pattern) for pattern in patterns)
    return patterns if is_usable else []


def _list_loaded_files(package: NpmPackage, invocation: RunnerInvocation) -> list[str]:
    """Return the tracked files that the runner's options name, such as its configuration."""
    paths = [os.path.normpath(option.rpartition("=")[2]) for option in invocation.options]
    return [path for path in paths if package.tree.has_file(os.path.normpath(os.path.join(package.directory, path)))]


def _anchor_patterns(directories: Sequence[str], patterns: Sequence[str]) -> list[str]:
    paths = [
        os.path.normpath(os.path.join("/", directory, pattern)) for directory in directories for pattern in patterns
    ]
    return list(filter(is_valid_path_pattern, paths))
