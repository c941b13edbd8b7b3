"""Tools that repeat what the repository's own test job does before it runs the tests."""

import os
import re
import shlex
from dataclasses import replace

from suites.scaffold.declarations.model import DeclaredCommand, DeclaredJob, JobKind
from suites.scaffold.ecosystem import Ecosystem, EcosystemTool
from suites.scaffold.package_tree import PackageTree

GENERATOR_NAME_REGEX = r"[\w./:-]*(?:gen|compile|build|proto|locale|translat|i18n)[\w./:-]*"
PREPARATION_COMMAND_REGEX = (
    rf"mkdir|cp|touch|(?:make |(?:ba)?sh |python3? |node |\./|(?=[\w.-]+/)){GENERATOR_NAME_REGEX}"
)
"""Matches the commands that create files in any ecosystem."""
NETWORK_COMMAND_REGEX = (
    r"curl|wget|docker|apt(-get)?|git (clone|fetch)"
    r"|(python3? -m |uv )?pip3? install|uv sync|(npm|pnpm|yarn) (install|ci)"
)
EXTERNAL_PATH_PATTERN = re.compile(r"[/~]|.*[*?]")
"""Matches a path outside the workspace, or a glob pattern, which would be quoted."""
IGNORED_VARIABLE_PATTERN = re.compile(
    r"(?i)CI|PATH|HOME|.*COLOR.*|(PIP|UV|TOX|NPM|YARN|GITHUB|GH|CODECOV|COVERAGE|COVERALLS)_.*|TOXENV|.*_VERSION"
)


def find_test_job(tree: PackageTree, ecosystem: Ecosystem) -> tuple[DeclaredJob, DeclaredCommand] | None:
    """Return the first job that invokes one of the ecosystem's runners in the package, and that invocation.

    If that is a task that installs nothing, or there is none, the tests are assumed to run in the dev container or the
    Dockerfile's image. The job then starts with the container's commands, and a missing invocation is `true`.
    """
    test_job = _find_runner_invocation(tree, ecosystem)
    if test_job and (test_job[0].kind != JobKind.TASK or test_job[0].list_commands(NETWORK_COMMAND_REGEX)):
        return test_job
    containers = [job for job in tree.declarations.jobs if job.kind == JobKind.CONTAINER and job.commands]
    if not containers:
        return test_job

    container = containers[0]
    invocation = test_job[1] if test_job else DeclaredCommand(("true",), directory=tree.package)
    commands = (*container.commands, *(test_job[0].commands if test_job else ()))
    return replace(container, commands=commands), replace(
        invocation, env={**container.commands[-1].env, **invocation.env}
    )


def _find_runner_invocation(tree: PackageTree, ecosystem: Ecosystem) -> tuple[DeclaredJob, DeclaredCommand] | None:
    for job in tree.declarations.jobs:
        for command in job.list_commands(_join_runner_evidence(ecosystem)):
            if command.directory == tree.package:
                return job, command
    return None


def build_declared_builder(tree: PackageTree, ecosystem: Ecosystem) -> EcosystemTool | None:
    """Return a builder with the test job's commands that create files, or None if it has none.

    A command that one of the ecosystem's own builders stands for is omitted.
    """
    test_job = find_test_job(tree, ecosystem)
    if test_job is None:
        return None

    job, _ = test_job
    steps = []
    for command in job.list_commands_before(_join_runner_evidence(ecosystem)):
        if _is_preparation_step(command, ecosystem):
            directory = os.path.relpath(command.directory or ".", tree.package or ".")
            text = re.sub(r"^mkdir (?!-)", "mkdir -p ", command.text)
            steps.append(text if directory == "." else f"(cd {shlex.quote(directory)} && {text})")
    return EcosystemTool(name=f"steps of {job.path}", run=" && ".join(dict.fromkeys(steps))) if steps else None


def build_declared_variables(tree: PackageTree, ecosystem: Ecosystem) -> EcosystemTool | None:
    """Return a tool with the variables that the test job sets for the tests, or None if it sets none."""
    test_job = find_test_job(tree, ecosystem)
    if test_job is None:
        return None

    job, command = test_job
    env = {
        name: value
        for name, value in command.env.items()
        if name.isidentifier() and value.isprintable() and not IGNORED_VARIABLE_PATTERN.fullmatch(name)
    }
    return EcosystemTool(name=f"variables of {job.path}", env=env) if env else None


def _join_runner_evidence(ecosystem: Ecosystem) -> str:
    return "|".join(runner.evidence for runner in ecosystem.runners if runner.evidence)


def _is_preparation_step(command: DeclaredCommand, ecosystem: Ecosystem) -> bool:
    if not command.is_literal or not command.text.isprintable():
        return False
    if any(map(EXTERNAL_PATH_PATTERN.match, [command.directory, *command.arguments])):
        return False
    excluded_regexes = [NETWORK_COMMAND_REGEX, *(builder.evidence for builder in ecosystem.builders)]
    if any(nested.matches(regex) for nested in command.iter_with_nested() for regex in excluded_regexes):
        return False
    return command.matches(PREPARATION_COMMAND_REGEX) or command.matches(ecosystem.preparation_commands)
