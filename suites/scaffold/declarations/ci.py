"""The jobs of GitHub Actions, GitLab CI, CircleCI and Travis CI."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from harness.git.trees import GitTree
from suites.scaffold.declarations.containers import read_image_versions, read_service
from suites.scaffold.declarations.documents import (
    get_list,
    get_mapping,
    get_string,
    list_strings,
    parse_yaml_mapping,
    read_variables,
)
from suites.scaffold.declarations.model import DeclaredCommand, DeclaredJob
from suites.scaffold.declarations.shell import is_literal_text, join_directory, parse_commands

GITHUB_WORKFLOW_DIRECTORY = ".github/workflows"
GITLAB_PATH = ".gitlab-ci.yml"
CIRCLECI_PATH = ".circleci/config.yml"
TRAVIS_PATH = ".travis.yml"

EXPRESSION_PATTERN = re.compile(r"\$\{\{\s*(.*?)\s*\}\}")
SERVICE_PORT_PATTERN = re.compile(r"\$\{\{\s*job\.services\.[\w-]+\.ports\['?(\d+)'?\]\s*\}\}")
"""Matches the host port that GitHub assigns to a service's port. In a fork, the two are equal."""
SERVICE_ACTION_PATTERN = re.compile(r"[\w-]+/[\w-]*?(postgres|redis|mysql|mariadb|mongodb|memcached)[\w-]*@")
UNKNOWN_VALUE = "${UNKNOWN}"
OTHER_SYSTEM_PATTERN = re.compile(r"(?i)windows|macos")
OTHER_SYSTEM_CONDITION_PATTERN = re.compile(r"(?i)(==|^(\W*)(startsWith|contains)\([^,]*,)\s*'(windows|macos)")
VERSION_INPUT_PATTERN = re.compile(r"(python|node|go|java)-version")


def iter_ci_jobs(tree: GitTree) -> Iterator[DeclaredJob]:
    """Yield the jobs that run on Linux."""
    for name in tree.list_directory(GITHUB_WORKFLOW_DIRECTORY):
        if name.endswith((".yml", ".yaml")):
            yield from _iter_github_jobs(tree, f"{GITHUB_WORKFLOW_DIRECTORY}/{name}")
    yield from _iter_gitlab_jobs(parse_yaml_mapping(tree.read_text(GITLAB_PATH)))
    yield from _iter_circleci_jobs(parse_yaml_mapping(tree.read_text(CIRCLECI_PATH)))
    yield from _iter_travis_jobs(parse_yaml_mapping(tree.read_text(TRAVIS_PATH)))


def _iter_github_jobs(tree: GitTree, path: str) -> Iterator[DeclaredJob]:
    workflow = parse_yaml_mapping(SERVICE_PORT_PATTERN.sub(r"\1", tree.read_text(path)))
    for name, value in get_mapping(workflow, "jobs").items():
        job = get_mapping(value)
        if OTHER_SYSTEM_PATTERN.match(get_string(job.get("runs-on"))):
            continue

        env = read_variables(workflow.get("env")) | read_variables(job.get("env"))
        defaults = get_mapping(workflow, "defaults", "run") | get_mapping(job, "defaults", "run")
        context = _read_matrix_values(job) | {f"env.{key}": [text] for key, text in env.items()}
        steps = [defaults | step for step in _iter_github_steps(tree, job)]
        commands = [command for step in steps for command in _parse_github_step(step, env, context)]
        services = [read_service(key, service) for key, service in get_mapping(job, "services").items()]
        action_matches = (SERVICE_ACTION_PATTERN.match(get_string(step.get("uses"))) for step in steps)
        services += [read_service("", match[1]) for match in action_matches if match]
        yield DeclaredJob(path, name, tuple(commands), tuple(services), _read_github_versions(steps, context))


def _read_matrix_values(job: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the values of each variable of the job's matrix, by its name in an expression."""
    matrix = get_mapping(job, "strategy", "matrix")
    values: dict[str, list[str]] = {}
    for entry in [matrix, *map(get_mapping, get_list(matrix.get("include")))]:
        for key, value in entry.items():
            values.setdefault(f"matrix.{key}", []).extend(list_strings(value))
    return values


def _iter_github_steps(tree: GitTree, job: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the steps that run on Linux. A composite action of the same repository is replaced by its steps."""
    for step in map(get_mapping, get_list(job.get("steps"))):
        if OTHER_SYSTEM_CONDITION_PATTERN.search(get_string(step.get("if"))):
            continue
        action = get_string(step.get("uses"))
        if not action.startswith("./"):
            yield step
            continue
        for file_name in ("action.yml", "action.yaml"):
            definition = parse_yaml_mapping(tree.read_text(join_directory(action, file_name)))
            yield from map(get_mapping, get_list(get_mapping(definition, "runs").get("steps")))


def _parse_github_step(
    step: Mapping[str, Any], job_env: Mapping[str, str], context: Mapping[str, list[str]]
) -> list[DeclaredCommand]:
    """Return the commands of a `run` step. An expression becomes the first of its values in `context`."""

    def substitute_expressions(value: object) -> str:
        return EXPRESSION_PATTERN.sub(lambda match: (context.get(match[1]) or [UNKNOWN_VALUE])[0], get_string(value))

    directory = join_directory("", substitute_expressions(step.get("working-directory")))
    env = {**job_env, **read_variables(step.get("env"))}
    return parse_commands(substitute_expressions(step.get("run")), env, directory)


def _read_github_versions(steps: list[dict[str, Any]], context: Mapping[str, list[str]]) -> dict[str, tuple[str, ...]]:
    versions = {}
    for step in steps:
        for key, value in get_mapping(step, "with").items():
            if input_match := VERSION_INPUT_PATTERN.fullmatch(key):
                expression_match = EXPRESSION_PATTERN.fullmatch(get_string(value))
                values = context.get(expression_match[1], []) if expression_match else get_string(value).split()
                versions[input_match[1]] = tuple(dict.fromkeys(filter(is_literal_text, values)))
    return versions


def _iter_gitlab_jobs(document: Mapping[str, Any]) -> Iterator[DeclaredJob]:
    defaults = {key: document.get(key) for key in ("image", "services", "before_script")}
    defaults |= get_mapping(document, "default")
    for name, value in document.items():
        job = dict(defaults)
        env = read_variables(document.get("variables"))
        templates = [get_mapping(document, base) for base in list_strings(get_mapping(value).get("extends"))]
        for layer in [*templates, get_mapping(value)]:
            job |= layer
            env |= read_variables(layer.get("variables"))
        if name.startswith(".") or "script" not in job:
            continue

        script = "\n".join([*list_strings(job.get("before_script")), *list_strings(job["script"])])
        services = [read_service("", service, env) for service in get_list(job.get("services"))]
        versions = read_image_versions(read_service("", job.get("image")).image)
        yield DeclaredJob(GITLAB_PATH, name, tuple(parse_commands(script, env, "")), tuple(services), versions)


def _iter_circleci_jobs(document: Mapping[str, Any]) -> Iterator[DeclaredJob]:
    for name, value in get_mapping(document, "jobs").items():
        job = get_mapping(value)
        primary, *services = [read_service("", container) for container in get_list(job.get("docker")) or [""]]
        env = {**primary.env, **read_variables(job.get("environment"))}
        commands = []
        for step in map(get_mapping, get_list(job.get("steps"))):
            options = get_mapping(step, "run")
            script = get_string(options.get("command") or step.get("run"))
            commands += parse_commands(script, env | read_variables(options.get("environment")), "")
        yield DeclaredJob(CIRCLECI_PATH, name, tuple(commands), tuple(services), read_image_versions(primary.image))


def _iter_travis_jobs(document: Mapping[str, Any]) -> Iterator[DeclaredJob]:
    phases = ("before_install", "install", "before_script", "script")
    script = "\n".join(line for phase in phases for line in list_strings(document.get(phase)))
    if script:
        env = read_variables(get_mapping(document, "env").get("global"))
        services = [read_service("", service) for service in list_strings(document.get("services"))]
        yield DeclaredJob(TRAVIS_PATH, "script", tuple(parse_commands(script, env, "")), tuple(services))
