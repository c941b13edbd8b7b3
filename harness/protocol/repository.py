"""The `repositories` section."""

import os
import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo, field_validator

from harness.errors import InvalidInputError
from harness.protocol.fields import (
    ConfigSection,
    Duration,
    EnvironmentVariables,
    HostPath,
    PathPatternList,
    ScalarOrList,
    StringList,
    resolve_document_path,
)
from harness.protocol.services import ServiceDefinitions

# The order of these defaults is hashed and sealed.
DEFAULT_TEST_PATHS = (
    "tests/", "test/", "__tests__/", "__snapshots__/", "testdata/", "spec/",
    "test_*.py", "*_test.py", "*_test.go", "*.test.*", "*.spec.*",
)  # fmt: skip
DEFAULT_TEST_FILES = (
    "test*.py", "*_test.py", "*_tests.py", "*_test.go", "*_spec.rb", "*_test.rb", "test*.sh", "*_test.sh",
    "*.test.js", "*.test.jsx", "*.test.mjs", "*.test.cjs", "*.test.ts", "*.test.tsx", "*.test.mts",
    "*.spec.js", "*.spec.jsx", "*.spec.mjs", "*.spec.cjs", "*.spec.ts", "*.spec.tsx", "*.spec.mts",
)  # fmt: skip
UNITTEST_PLACEHOLDER = "{unittest}"
"""In `python {unittest} {junit} manage.py test {tests}`, the interpreter's arguments that add a JUnit report."""
GIT_URL_PATTERN = re.compile(r"[a-z][a-z+]*://|[\w.-]+@[\w.-]+:")
IMAGE_PATH_PATTERN = re.compile(r"(?i)[/.~]|[^:]*((docker|container)file|\.tar(\.\w+)?|\.tgz)$")


def is_git_url(source: str) -> bool:
    """Return whether `source` starts with `scheme://` or `user@host:`, and so is not a path."""
    return bool(GIT_URL_PATTERN.match(source))


def _normalize_source(source: str, info: ValidationInfo) -> str:
    return source if is_git_url(source) else str(resolve_document_path(source, info))


def _normalize_image(image: str, info: ValidationInfo) -> str:
    """Return an absolute path if `image` looks like a path or exists as one, and otherwise an OCI reference."""
    path = resolve_document_path(image, info)
    is_path = IMAGE_PATH_PATTERN.match(image) or (image and os.path.lexists(path))
    return str(path) if is_path else image.strip()


class Repository(ConfigSection):
    """A source of tasks, and the commands that set it up, build it and test it."""

    source: Annotated[str, AfterValidator(_normalize_source)]
    """A path or a git URL. It is never written to."""
    branch: str = "HEAD"
    """The branch that is mined, with the long-lived branches that it has merged."""
    package: str = ""
    """A directory of a monorepo. Only commits that change it are mined, and `setup`, `build` and `test` run in it."""
    public: bool = False
    """Whether a model may have been trained on this repository."""
    setup: str | None = None
    """A shell line that installs the dependencies, into `/env` or `dependency_paths`. The network is on."""
    build: str | None = None
    """A shell line that makes the repository's own outputs, for each base commit and again at grading. No network."""
    test: str
    """A shell line that runs `{tests}` (optional) and writes JUnit to `{junit}`, a file or a directory. No network."""
    format: str | None = None
    """A shell line that formats `{files}` in place. Gate 2 runs it on both sides' diffs. No network."""
    test_timeout: Duration = 1200
    """The time limit of one run of `build` or `test`."""
    setup_timeout: Duration = 1800
    """The time limit of `setup`."""
    env: EnvironmentVariables = {}
    """Variables for every command in this repository's sandboxes."""
    setup_env: StringList = ()
    """Host variables that `setup` may see, besides the usual proxy, CA and package index settings."""
    image: Annotated[str, AfterValidator(_normalize_image)] | None = None
    """An OCI reference, an archive, a Dockerfile or a root file system. By default, the host's own toolchain."""
    services: ServiceDefinitions = {}
    """What the tests need running, such as `[postgres, redis]`. Each command gets its own, on the fork's loopback."""
    toolchain: tuple[HostPath, ...] = ()
    """More host directories to mount read-only, for a tool that bakeoff does not find by itself."""
    test_paths: PathPatternList = DEFAULT_TEST_PATHS
    """The oracle's files, as gitignore patterns. Always protected."""
    test_files: PathPatternList = DEFAULT_TEST_FILES
    """Those of the oracle's files that can stand in `{tests}`."""
    protected_paths: PathPatternList = ()
    """Paths whose changes are dropped before grading, besides the test runner's own configuration."""
    dependency_files: PathPatternList = ()
    """Files that decide the environment, besides the usual manifests and lock files and any that `setup` names."""
    dependency_paths: PathPatternList = ()
    """What `setup` leaves in the workspace that is kept, besides `node_modules`, `.venv` and the like."""
    prebuilt: HostPath | None = None
    """A directory of built environments that replace `setup`, as `suite export --with-environments` writes it."""
    issues: Annotated[tuple[HostPath, ...], ScalarOrList] = ()
    """Exports that statements draw on: of `gh issue list --json`, of `gh pr list --json`, or a Jira CSV."""

    @field_validator("package")
    @classmethod
    def _normalize_package(cls, package: str) -> str:
        parts = [part for part in package.replace("\\", "/").split("/") if part not in ("", ".")]
        if ".." in parts:
            raise ValueError("write a directory inside the repository")
        return "/".join(parts)


def lookup_repository(name: str, repositories: Mapping[str, Repository]) -> Repository:
    """Return `repositories[name]`, or raise `InvalidInputError`."""
    if name not in repositories:
        raise InvalidInputError(
            f"The protocol has no repository named {name!r}.",
            f"Use one of: {', '.join(repositories)}; or add it under `repositories`.",
            code="repository_not_found",
        )
    return repositories[name]
