"""The jobs of Dockerfiles and dev containers, and the services of container definitions."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from harness.git.trees import GitTree
from suites.scaffold.declarations.documents import (
    get_mapping,
    get_string,
    list_strings,
    parse_yaml_mapping,
    read_variables,
)
from suites.scaffold.declarations.model import DeclaredCommand, DeclaredJob, DeclaredService, JobKind
from suites.scaffold.declarations.shell import join_directory, parse_commands

DOCKERFILE_NAMES = ("Dockerfile.test", "Dockerfile.dev", "Dockerfile", "Containerfile", ".devcontainer/Dockerfile")
DEV_CONTAINER_PATHS = (".devcontainer/devcontainer.json", ".devcontainer.json")
LIFECYCLE_KEYS = ("onCreateCommand", "updateContentCommand", "postCreateCommand", "postStartCommand")
INSTRUCTION_PATTERN = re.compile(r"(?im)^[ \t]*(FROM|ENV|RUN|CMD)[ \t]+(?:--\S+[ \t]+)*(.*)")
IMAGE_VERSION_PATTERN = re.compile(r"(?:^|[/-])(python|node|go)(?:lang)?:(?:\d-(?=\d))?(\d+(?:\.\d+)?)")
JSON_EXTENSION_PATTERN = re.compile(r'(?s)("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/|,(?=\s*[}\]])')
"""Matches a string, which it captures, or else a comment or a trailing comma."""


def iter_container_jobs(tree: GitTree, package: str) -> Iterator[DeclaredJob]:
    """Yield a job for the repository's dev container, and then for each Dockerfile of `package`."""
    for path in DEV_CONTAINER_PATHS:
        if definition := _parse_json_with_comments(tree.read_text(path)):
            yield _read_dev_container(tree, path, definition)
    for name in DOCKERFILE_NAMES:
        path = join_directory(package, name)
        if text := tree.read_text(path):
            yield _read_dockerfile(path, text, package)


def read_service(name: str, definition: object, inherited_env: Mapping[str, str] | None = None) -> DeclaredService:
    """Convert an image reference, or a container's mapping in a CI or Compose file. `name` defaults to the image's."""
    options = get_mapping(definition)
    image = get_string(options.get("image") or options.get("name") or definition)
    env = dict(inherited_env or {})
    for key in ("env", "environment", "variables"):
        env |= read_variables(options.get(key))
    default_name = get_string(options.get("alias")) or image.rpartition("/")[2].partition(":")[0]
    return DeclaredService(name or default_name, image, env, tuple(list_strings(options.get("ports"))))


def read_image_versions(image: str) -> dict[str, tuple[str, ...]]:
    """Return the tool version that the reference `image` names, such as that of `python:3.12-slim`."""
    match = IMAGE_VERSION_PATTERN.search(image)
    return {match[1]: (match[2],)} if match else {}


def _read_dockerfile(path: str, text: str, directory: str) -> DeclaredJob:
    """Return the commands of all stages. They are assumed to run in a copy of `directory`."""
    uncommented_text = re.sub(r"(?m)^[ \t]*#.*\n", "", text)
    env: dict[str, str] = {}
    versions: dict[str, tuple[str, ...]] = {}
    commands: list[DeclaredCommand] = []
    for instruction, operands in INSTRUCTION_PATTERN.findall(re.sub(r"\\[ \t\r]*\n", " ", uncommented_text)):
        with suppress(ValueError, RecursionError):
            match instruction.upper():
                case "FROM":
                    versions |= read_image_versions(operands)
                case "ENV":
                    words = shlex.split(operands)
                    env |= read_variables(words if "=" in operands else ["=".join(words[:2])])
                case _:
                    script = shlex.join(list_strings(json.loads(operands))) if operands.startswith('["') else operands
                    commands += parse_commands(script, env, directory)
    return DeclaredJob(path, "build", tuple(commands), tool_versions=versions, kind=JobKind.CONTAINER)


def _parse_json_with_comments(text: str) -> dict[str, Any]:
    # The second pass removes a trailing comma that a comment followed.
    for _ in range(2):
        text = JSON_EXTENSION_PATTERN.sub(lambda match: match[1] or "", text)
    try:
        return get_mapping(json.loads(text))
    except ValueError, RecursionError:
        return {}


def _read_dev_container(tree: GitTree, path: str, definition: Mapping[str, Any]) -> DeclaredJob:
    env = read_variables(definition.get("containerEnv")) | read_variables(definition.get("remoteEnv"))
    commands = []
    for key in LIFECYCLE_KEYS:
        for command in get_mapping(definition, key).values() or [definition.get(key)]:
            script = command if isinstance(command, str) else shlex.join(list_strings(command))
            commands += parse_commands(script, env, "")

    services = []
    for compose_name in list_strings(definition.get("dockerComposeFile")):
        compose_path = join_directory(path.rpartition("/")[0], compose_name)
        for name, service in get_mapping(parse_yaml_mapping(tree.read_text(compose_path)), "services").items():
            if name != definition.get("service"):
                services.append(read_service(name, service))

    versions = read_image_versions(get_string(definition.get("image")))
    return DeclaredJob(path, "create", tuple(commands), tuple(services), versions, JobKind.CONTAINER)
