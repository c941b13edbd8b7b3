"""The two ways in which a side is scored: apart from the hidden data, or by a score command that imports its code."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from harness.errors import InfrastructureError
from harness.sandbox.base import EXCHANGE_PATH, CommandResult, Mount
from harness.sandbox.mounts import is_scratch_path
from harness.scoring.frozen_build import FrozenBuild
from harness.scoring.open_counter import OpenCounter, OpenCountError
from harness.scoring.settings import HIDDEN_MOUNT_POINT, ScoringSettings
from harness.utils.cache import create_scratch_directory
from harness.utils.filesystem import restore_owner_permissions
from harness.utils.subprocesses import run_subprocess

DATA_PATH = f"{EXCHANGE_PATH}/data"
OUTPUT_PATH = f"{EXCHANGE_PATH}/output"
DIRECTORY_VARIABLES = {"BAKEOFF_DATA": DATA_PATH, "BAKEOFF_OUTPUT": OUTPUT_PATH}


class CommandFailedError(Exception):
    """The command `command_name` exited with an error or exceeded a limit. `message` is a complete sentence."""

    def __init__(self, command_name: str, result: CommandResult) -> None:
        super().__init__(command_name, result)
        self.message = describe_command_failure(f"The {command_name} command", result)
        self.result = result


@dataclass(frozen=True)
class ScorerOutput:
    """A successful run of the score command."""

    result: CommandResult
    run_seconds: float | None = None
    """The wall-clock time of the `run` command, measured outside its sandbox. None without that command."""
    hidden_open_counts: Counter[str] = field(default_factory=Counter)
    """How often each hidden file was opened in a fork that had the side's code."""


class Scorer(Protocol):
    """Runs the commands that score one side once."""

    def score_build(self, build: FrozenBuild, is_warm_up: bool) -> ScorerOutput:
        """Score `build` in new forks. Raises `CommandFailedError`."""


@contextmanager
def open_scorer(scoring: ScoringSettings, base_build: FrozenBuild, hidden_path: Path | None) -> Iterator[Scorer]:
    """Yield the scorer that `scoring` selects. `hidden_path` is a file or directory on the host.

    Raise `CommandFailedError` if the `generate` command fails.
    """
    with ExitStack() as stack:
        if scoring.run:
            hidden_mounts = [_build_hidden_mount(hidden_path)] if hidden_path else []
            data_mount = stack.enter_context(_generate_data(scoring.generate, base_build, hidden_mounts))
            yield _IsolatedScorer(scoring.run, scoring.score, base_build, data_mount, hidden_mounts)
        elif hidden_path:
            directory = stack.enter_context(_copy_to_scratch_directory(hidden_path))
            open_counter = stack.enter_context(closing(OpenCounter(directory)))
            scorer = _MonitoredScorer(scoring.score, Mount(directory, HIDDEN_MOUNT_POINT), open_counter)
            scorer.require_opens_counted(base_build)
            yield scorer
        else:
            yield _DirectScorer(scoring.score)


def describe_command_failure(subject: str, result: CommandResult) -> str:
    """Return a sentence that states how the command, which `subject` names, failed."""
    if result.stopped_by:
        return f"{subject} exceeded the {result.stopped_by} limit."
    return f"{subject} exited with {result.exit_code}."


@dataclass(frozen=True)
class _DirectScorer:
    """Runs the score command in the side's fork. There is no hidden data."""

    score_command: str

    def score_build(self, build: FrozenBuild, is_warm_up: bool) -> ScorerOutput:
        return ScorerOutput(_require_success("score", build.run_command(self.score_command, warm_up=is_warm_up)))


@dataclass(frozen=True)
class _MonitoredScorer:
    """Runs the score command in the side's fork with the hidden data, and counts the opens of its files."""

    score_command: str
    hidden_mount: Mount
    open_counter: OpenCounter

    def score_build(self, build: FrozenBuild, is_warm_up: bool) -> ScorerOutput:
        result, open_counts = self._run_command(build, self.score_command, is_warm_up)
        return ScorerOutput(_require_success("score", result), hidden_open_counts=open_counts)

    def require_opens_counted(self, base_build: FrozenBuild) -> None:
        """Raise `OpenCountError` if an open in a fork is not reported, as when containers run in a virtual machine."""
        directory = self.hidden_mount.source
        path = next((path for path in directory.rglob("*") if path.is_file(follow_symlinks=False)), None)
        if path is None:
            return
        sandbox_path = f"{HIDDEN_MOUNT_POINT}/{path.relative_to(directory)}"
        result, open_counts = self._run_command(base_build, f": < {shlex.quote(sandbox_path)}", is_warm_up=False)
        if result.ok and not open_counts:
            raise OpenCountError("the sandbox does not report opens to this machine's inotify")

    def _run_command(self, build: FrozenBuild, command: str, is_warm_up: bool) -> tuple[CommandResult, Counter[str]]:
        # A cluster node would open its own copy of the files, which inotify on this machine cannot watch.
        local_build = replace(build, is_local=True)
        with self.open_counter.count_opens() as open_counts:
            result = local_build.run_command(command, [self.hidden_mount], warm_up=is_warm_up)
        return result, open_counts


@dataclass(frozen=True)
class _IsolatedScorer:
    """Runs the side's code in a fork without the hidden data, and scores its output in a fork of the base."""

    run_command: str
    score_command: str
    base_build: FrozenBuild
    data_mount: Mount
    hidden_mounts: Sequence[Mount]

    def score_build(self, build: FrozenBuild, is_warm_up: bool) -> ScorerOutput:
        if is_warm_up:
            self._cache_bytecode(build)
        with _collect_directory(build, self.run_command, [self.data_mount], OUTPUT_PATH) as (run_result, output_mount):
            _require_success("run", run_result)
            mounts = [*self.hidden_mounts, self.data_mount, output_mount]
            result = self.base_build.run_command(self.score_command, mounts, env=DIRECTORY_VARIABLES)
        return ScorerOutput(_require_success("score", result), run_seconds=run_result.seconds)

    def _cache_bytecode(self, build: FrozenBuild) -> None:
        """Keep the bytecode of a run without the data, which therefore cannot hold results. The run may fail."""
        build.run_command(self.run_command, env=DIRECTORY_VARIABLES, warm_up=True)


@contextmanager
def _generate_data(command: str | None, base_build: FrozenBuild, hidden_mounts: Sequence[Mount]) -> Iterator[Mount]:
    """Yield a mount of the inputs that `command` writes. Without a command, it is empty."""
    with _collect_directory(base_build, command or "true", hidden_mounts, DATA_PATH) as (result, data_mount):
        _require_success("generate", result)
        yield data_mount


@contextmanager
def _collect_directory(
    build: FrozenBuild, command: str, mounts: Sequence[Mount], sandbox_path: str
) -> Iterator[tuple[CommandResult, Mount]]:
    """Run `command` in a new fork. Yield its result, and a mount of the regular files that it wrote to `sandbox_path`.

    Symlinks are deleted: in the scorer's fork, one could resolve to the labels.
    """
    name = Path(sandbox_path).name
    with create_scratch_directory() as scratch_directory:
        directory = scratch_directory / name
        with build.open_workspace(mounts) as workspace:
            (workspace.exchange_directory / name).mkdir()
            result = workspace.run_in_package(command, DIRECTORY_VARIABLES)
            restore_owner_permissions(workspace.exchange_directory)
            written_directory = workspace.exchange_directory / name
            if written_directory.is_dir(follow_symlinks=False):
                written_directory.rename(directory)

        directory.mkdir(exist_ok=True)
        run_subprocess(["find", directory, "!", "-type", "d", "!", "-type", "f", "-delete"], build_error=_build_error)
        yield result, Mount(directory, sandbox_path)


@contextmanager
def _copy_to_scratch_directory(hidden_path: Path) -> Iterator[Path]:
    """Yield a directory with the content of `/hidden` that no other process, such as an editor, opens."""
    if hidden_path.is_dir() and is_scratch_path(hidden_path):
        yield hidden_path
        return
    with create_scratch_directory() as scratch_directory:
        directory = scratch_directory / "hidden"
        directory.mkdir()
        destination = directory if hidden_path.is_dir() else directory / hidden_path.name
        run_subprocess(["cp", "-RHT", "--reflink=auto", hidden_path.absolute(), destination], build_error=_build_error)
        yield directory


def _build_hidden_mount(hidden_path: Path) -> Mount:
    mount_point = HIDDEN_MOUNT_POINT if hidden_path.is_dir() else f"{HIDDEN_MOUNT_POINT}/{hidden_path.name}"
    return Mount(hidden_path.resolve(), mount_point)


def _require_success(command_name: str, result: CommandResult) -> CommandResult:
    if not result.ok:
        raise CommandFailedError(command_name, result)
    return result


def _build_error(message: str) -> InfrastructureError:
    return InfrastructureError(
        f"Cannot prepare the scorer's files: {message}",
        "Correct that, then run the same command again.",
        code="scorer_files_not_prepared",
    )
