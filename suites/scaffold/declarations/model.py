"""The jobs and commands that a repository declares."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

LAUNCHER_PATTERN = re.compile(
    r"(?:(?:sudo|time|exec|env|cross-env|xvfb-run|npx|c8|nyc|(?:uv|poetry|pdm|pipenv|hatch) run|(?:pnpm|npm|yarn) exec)"
    r"(?: (?:--(?:with|group|extra|python|package) \S+|-\S+|[A-Z_]+=\S*))* )*"
    r"(?:\S*/\.?bin/)?"
)
"""Matches the programs and the directory that precede the program that does the work."""


@dataclass(frozen=True)
class DeclaredCommand:
    """A simple shell command, without its redirections."""

    arguments: tuple[str, ...]
    """The program and its arguments, unquoted. Variables that have no known value are left as they are written."""
    is_literal: bool = True
    """False if an argument has such a variable, or a command substitution."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The variables that have a literal value for it."""
    directory: str = ""
    """Its working directory, relative to the repository's root."""
    nested_commands: tuple[DeclaredCommand, ...] = ()
    """The commands of the Makefile target, package script, tox environment, nox session or script that it runs."""

    @property
    def text(self) -> str:
        """The quoted command, without launchers such as `uv run`, `npx` or `.venv/bin/`."""
        text = shlex.join(self.arguments)
        launcher_match = LAUNCHER_PATTERN.match(text)
        return text[launcher_match.end() :] if launcher_match else text

    def matches(self, regex: str) -> bool:
        """Return whether `regex` is not empty, and matches whole words at the start of `text`."""
        return bool(regex and re.match(rf"(?:{regex})(?!\S)", self.text))

    def iter_with_nested(self) -> Iterator[DeclaredCommand]:
        """Yield this command, and then its nested commands at every depth."""
        yield self
        for command in self.nested_commands:
            yield from command.iter_with_nested()


@dataclass(frozen=True)
class DeclaredService:
    """A container that a job starts."""

    name: str
    image: str
    """The image's reference, such as `postgres:17`."""
    env: Mapping[str, str] = field(default_factory=dict)
    ports: tuple[str, ...] = ()
    """As they are written, such as `5433:5432`."""


class JobKind(Enum):
    """The kind of file that declares a job."""

    CI = auto()
    TASK = auto()
    CONTAINER = auto()


@dataclass(frozen=True)
class DeclaredJob:
    """A CI job, a Makefile target, a package script, a tox environment, a nox session or a container's build."""

    path: str
    """The file that declares it."""
    name: str
    commands: tuple[DeclaredCommand, ...]
    services: tuple[DeclaredService, ...] = ()
    tool_versions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The versions that it selects, by tool: `python`, `node`, `go` or `java`."""
    kind: JobKind = JobKind.CI

    def list_commands(self, regex: str) -> list[DeclaredCommand]:
        """Return the commands, at every depth, that match `regex` as in `DeclaredCommand.matches`."""
        return [nested for command in self.commands for nested in command.iter_with_nested() if nested.matches(regex)]

    def list_commands_before(self, regex: str) -> list[DeclaredCommand]:
        """Return the outermost commands that end before the first that matches `regex` starts."""
        return list(_iter_commands_before(self.commands, regex))


@dataclass(frozen=True)
class Declarations:
    """A repository's jobs. Those of CI come first, and in each group those that are named for tests."""

    jobs: tuple[DeclaredJob, ...] = ()

    def list_jobs(self, regex: str) -> list[DeclaredJob]:
        """Return the jobs that have a command that matches `regex`."""
        return [job for job in self.jobs if job.list_commands(regex)]

    def list_commands(self, regex: str) -> list[DeclaredCommand]:
        """Return the commands of all jobs that match `regex`."""
        return [command for job in self.jobs for command in job.list_commands(regex)]


def _iter_commands_before(commands: Sequence[DeclaredCommand], regex: str) -> Iterator[DeclaredCommand]:
    for command in commands:
        if command.matches(regex):
            return
        if any(nested.matches(regex) for nested in command.iter_with_nested()):
            yield from _iter_commands_before(command.nested_commands, regex)
            return
        yield command
