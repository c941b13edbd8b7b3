"""Creation of a trial's protocol for the repositories that the user names, or their addition to an existing one."""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Literal

from harness.errors import InvalidInputError
from harness.git.commands import GitCommandError, run_git_as_user
from harness.git.mirror import RepositoryMirror, validate_repository_source
from harness.protocol.model import Protocol
from harness.protocol.repository import Repository, is_git_url
from harness.protocol.schema import SCHEMA_FILE_NAME, build_protocol_schema
from harness.protocol.yaml_loader import load_yaml_document
from harness.storage.tasks import Split, Task
from harness.trial import Trial
from harness.utils.text import strip_url_credentials
from suites.scaffold.detection import has_open_source_license
from suites.scaffold.eras import Era, detect_eras
from suites.scaffold.proof import PLACEHOLDER_TEST_COMMAND
from suites.scaffold.protocol_editor import read_protocol_text, set_value
from suites.scaffold.protocol_template import render_protocol
from suites.scaffold.search import guess_settings
from suites.tasks.sealed_ids import is_registered

MAX_REPOSITORY_NAME_LENGTH = 70


@dataclass(frozen=True)
class NamedRepository:
    """A repository that `init` was given, and that the protocol now has."""

    name: str
    is_new: bool
    eras: Sequence[Era]
    """Empty if no recipe was detected."""


class _DraftProtocol(Protocol):
    """A protocol to which no repository has been added yet."""

    repositories: dict[str, Repository] = {}


def add_repositories(
    directory: Path, sources: Sequence[str], as_of: date | Literal["last"] | None
) -> list[NamedRepository]:
    """Add `sources` to the protocol in `directory`, with the best guess for their settings. Create it if it is missing.

    Each of `sources` is a git URL, a clone, or a package's directory inside a clone. One that the protocol already has
    is not changed. `as_of` sets `suite.as_of`, where "last" is the date of the newest head commit. Raise
    `InvalidInputError`, and write nothing to `directory`, if a source is unusable or the ledger forbids the change.
    """
    protocol_path = directory / "protocol.yaml"
    _require_creatable(protocol_path)
    protocol = _DraftProtocol()
    if protocol_path.exists():
        protocol = load_yaml_document(protocol_path, _DraftProtocol, "protocol")

    named_repositories = _name_repositories(directory, sources, protocol.repositories)
    new_names = [name for name in named_repositories if name not in protocol.repositories]
    if as_of == "last":
        as_of = max(map(_get_last_commit_date, (protocol.repositories | named_repositories).values()))
    new_as_of = None if as_of == protocol.suite.as_of else as_of
    if protocol_path.exists():
        _require_changeable(Trial(directory), new_names, new_as_of)

    results = []
    settings_by_name = {}
    for name, repository in named_repositories.items():
        mirror = RepositoryMirror(repository.source)
        eras = detect_eras(mirror, repository, as_of or protocol.suite.as_of)
        results.append(NamedRepository(name, name in new_names, eras))
        if name in new_names:
            settings_by_name[name] = _build_settings(directory, mirror, repository.package, eras)

    _write_protocol(protocol_path, settings_by_name, new_as_of)
    return results


def _require_creatable(protocol_path: Path) -> None:
    for parent in protocol_path.parents:
        if parent.is_file():
            raise InvalidInputError(
                f"{parent} is a file.", "Name a directory for the trial with -C.", code="not_a_directory"
            )


def _require_changeable(trial: Trial, new_names: Sequence[str], new_as_of: date | None) -> None:
    if new_names and is_registered(trial.ledger):
        raise InvalidInputError(
            f"This trial is registered, and its seal fixes the tasks, so `init` does not add {', '.join(new_names)}.",
            "Start another trial with `bakeoff -C DIR init REPO`. To extend this one, copy that trial's entry under "
            '`repositories`, run `bakeoff suite mine`, and record the change with `bakeoff amend --why "..."`.',
            code="trial_sealed",
        )
    if new_as_of and trial.ledger.find_last_record(Split):
        raise InvalidInputError(
            "The suite is already split, so --as-of cannot move its fresh window.",
            "Run the command without --as-of.",
            code="suite_already_split",
        )


def _name_repositories(
    directory: Path, sources: Sequence[str], existing_repositories: Mapping[str, Repository]
) -> dict[str, Repository]:
    """Return the repositories that `sources` refer to, by name. A new one has only its `source` and `package`."""
    name_by_location = {
        (_normalize_location(repository.source), repository.package): name
        for name, repository in reversed(list(existing_repositories.items()))
    }
    # Tasks of one source share a history only if their repositories spell it alike.
    source_by_location = {_normalize_location(item.source): item.source for item in existing_repositories.values()}
    reserved_names = set(existing_repositories)
    if (directory / "protocol.yaml").exists():
        reserved_names |= {task.repository for task in Trial(directory).ledger.read_records(Task)}

    repositories: dict[str, Repository] = {}
    for source, package in dict.fromkeys(map(_split_source, sources)):
        location = _normalize_location(source)
        if name := name_by_location.get((location, package)):
            repositories[name] = existing_repositories[name]
            continue
        validate_repository_source(source)
        _require_outside_repository(directory, source)
        _require_committed_package(RepositoryMirror(source), package)
        name = _choose_repository_name(package or source, reserved_names | repositories.keys())
        source = source_by_location.get(location, source)
        repositories[name] = Repository(source=source, package=package, test=PLACEHOLDER_TEST_COMMAND)
    return repositories


def _normalize_location(source: str) -> str:
    return source.rstrip("/").removesuffix(".git") if is_git_url(source) else os.path.realpath(source)


def _get_last_commit_date(repository: Repository) -> date:
    mirror = RepositoryMirror(repository.source)
    return datetime.fromtimestamp(mirror.get_commit_timestamp(mirror.resolve_commit(repository.branch)), UTC).date()


def _write_protocol(path: Path, settings_by_name: Mapping[str, Mapping[str, object]], as_of: date | None) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        (path.parent / SCHEMA_FILE_NAME).write_text(json.dumps(build_protocol_schema(), indent=1))
        path.write_text(render_protocol(settings_by_name, as_of), "utf-8")
        return

    text = read_protocol_text(path)
    for name, settings in settings_by_name.items():
        text = set_value(text, ("repositories", name), settings)
    if as_of:
        text = set_value(text, ("suite", "as_of"), as_of, comment_out=True)
    if settings_by_name or as_of:
        path.write_text(text, "utf-8")


def _require_outside_repository(trial_directory: Path, source: str) -> None:
    if not is_git_url(source) and trial_directory.resolve().is_relative_to(Path(source).resolve()):
        raise InvalidInputError(
            f"The trial would be inside {source}, and bakeoff never writes to a repository.",
            f"Give it a separate directory: `bakeoff -C {Path(source).parent / 'trial'} init {source}`.",
            code="trial_inside_repository",
        )


def _split_source(argument: str) -> tuple[str, str]:
    """Return the repository that `argument` names, and the package within it. A URL or a root has the package ""."""
    if is_git_url(argument):
        if re.match(r"https?://", argument) and strip_url_credentials(argument) != argument:
            raise InvalidInputError(
                "The URL contains a credential, which would be stored.",
                "Use a git credential helper, or a clone.",
                code="credential_in_url",
            )
        return argument, ""

    path = Path(os.path.realpath(os.path.expanduser(argument)).removesuffix("/.git"))
    try:
        package = os.fsdecode(run_git_as_user("rev-parse", "--show-prefix", cwd=path)).strip("\n/")
    except GitCommandError, OSError:
        # `validate_repository_source` reports the cause.
        return str(path), ""

    repository_root = path.parents[package.count("/")] if package else path
    return str(repository_root), package


def _format_source(source: str, trial_directory: Path) -> str:
    """Return `source` relative to the trial, if it is a path under the trial's parent directory."""
    if is_git_url(source):
        return source
    relative_path = os.path.relpath(source, trial_directory.resolve())
    return source if relative_path.startswith("../../") else relative_path


def _require_committed_package(mirror: RepositoryMirror, package: str) -> None:
    if package and not mirror.get_raw_tree("HEAD").find_entry(package):
        raise InvalidInputError(
            f"{package} is inside the repository {mirror.source}, but not in its last commit.",
            "Name a directory that is committed, or the root of a clone.",
            code="package_not_committed",
        )


def _build_settings(directory: Path, mirror: RepositoryMirror, package: str, eras: Sequence[Era]) -> dict[str, object]:
    """Return the entry of a new repository in the protocol of the trial in `directory`."""
    settings: dict[str, object] = {"source": _format_source(mirror.source, directory)}
    if package:
        settings["package"] = package
    settings |= guess_settings(eras) if eras else {"test": PLACEHOLDER_TEST_COMMAND}
    settings["public"] = has_open_source_license(mirror.get_raw_tree("HEAD"))
    return settings


def _choose_repository_name(location: str, existing_names: Collection[str]) -> str:
    """Return a valid name from the last component of `location`, with a numeric suffix if that is needed."""
    last_component = re.split("[/:]", location.rstrip("/"))[-1].removesuffix(".git")
    stem = re.sub(r"[^\w.-]", "-", last_component).strip(".-")[:MAX_REPOSITORY_NAME_LENGTH] or "repo"

    name = stem
    suffix = 2
    while name in existing_names:
        name = f"{stem}-{suffix}"
        suffix += 1
    return name
