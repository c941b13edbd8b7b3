"""Generation of an answer task's data and expected figures for one seed, by the task's own commands in a fork."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from harness.gateway.host_commands import MAX_HOST_OUTPUT_BYTES
from harness.git.changes import FileChanges, write_files
from harness.git.trees import EXECUTABLE_FILE_MODE, SYMLINK_MODE, GitFile
from harness.oracles.hidden_files import SizeLimitError, mount_files, read_directory_files
from harness.protocol.agent import LowercaseIdentifier
from harness.protocol.fields import ConfigSection, Duration, StringList
from harness.sandbox.base import EXCHANGE_PATH, WORKSPACE_PATH, CommandResult
from harness.scoring.score_parser import InvalidScoreError, format_json_value, is_finite_decimal, parse_printed_values
from harness.scoring.tolerance import Tolerance
from harness.utils.filesystem import restore_owner_permissions
from harness.workspace.factory import WorkspaceFactory, WorkspaceSource
from harness.workspace.workspace import Workspace

DATA_DIRECTORY_NAME = "data"
DATA_DIRECTORY = f"{EXCHANGE_PATH}/{DATA_DIRECTORY_NAME}"
TOOLS_MOUNT_POINT = "/bakeoff-tools"
MAX_LISTED_PATHS = 20


def _normalize_answer_path(path: str) -> str:
    """Return `path` relative to the workspace. Raises `ValueError` if it is outside the workspace or in .git."""
    relative_path = os.path.normpath(path.removeprefix(f"{WORKSPACE_PATH}/"))
    if os.path.isabs(relative_path) or {"..", ".", ".git"} & set(relative_path.split("/")):
        raise ValueError("name a file in the workspace, such as answer.json")
    return relative_path


class AnswerQuestion(ConfigSection):
    """The `answer` section of a task file."""

    generate: str
    """A shell command that writes the data for `$BAKEOFF_SEED` into the directory `$BAKEOFF_DATA`."""
    compute: str
    """A shell command that reads `$BAKEOFF_DATA` and prints the expected figures as one JSON object."""
    files: StringList = ()
    """The generated files or directories that the agent gets, in `/bakeoff/data`."""
    tools: dict[LowercaseIdentifier, str] = {}
    """Host tools by name, each with the generated file that it prints."""
    answer: Annotated[str, AfterValidator(_normalize_answer_path)] = "answer.json"
    """The file to which the agent writes its figures, relative to the workspace."""
    figures: dict[str, Tolerance]
    """The keys of the answer, each with its tolerance."""
    controls: dict[str, Tolerance] = {}
    """Additional keys, for signals that should be unchanged."""
    script: str | None = None
    """A shell command that runs the agent's analysis script. Grading runs it on new data, and checks its answer."""
    timeout: Duration = 600
    """The timeout of each of these commands."""

    @model_validator(mode="after")
    def _validate_inputs_and_figures(self) -> Self:
        if not (self.files or self.tools):
            raise ValueError("give the agent its data, with `files` or `tools`")
        if not self.figures:
            raise ValueError("name at least one key under `figures`")
        duplicate_keys = self.figures.keys() & self.controls.keys()
        if duplicate_keys:
            raise ValueError(f"`{min(duplicate_keys)}` is under both `figures` and `controls`")
        return self

    @property
    def tolerances(self) -> dict[str, str]:
        """The tolerance of every figure and control, by key."""
        return self.figures | self.controls


class DataGenerationError(Exception):
    """The task's `generate` or `compute` command failed or gave invalid output. The agent is never the cause."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message, log)
        self.message = message
        self.log = log


@dataclass(frozen=True)
class AnswerDataset:
    """The agent's inputs and the expected figures for one seed."""

    files: FileChanges
    """The files that the agent gets, relative to `DATA_DIRECTORY`."""
    tool_outputs: dict[str, bytes]
    """The stdout of each host tool, by name."""
    expected_figures: dict[str, Any]


def generate_dataset(
    workspace_factory: WorkspaceFactory,
    source: WorkspaceSource,
    question: AnswerQuestion,
    hidden_files: FileChanges,
    seed: int,
) -> AnswerDataset:
    """Run `generate` with `seed`, then `compute`, in a fork of `source` with `hidden_files` mounted.

    Raises `DataGenerationError`.
    """
    with (
        mount_files(hidden_files) as hidden_mount,
        workspace_factory.open_workspace(source, mounts=[hidden_mount]) as workspace,
    ):
        (workspace.exchange_directory / DATA_DIRECTORY_NAME).mkdir()
        generate_result = run_data_command(workspace, question.generate, question.timeout, {"BAKEOFF_SEED": str(seed)})
        _require_success("generate", generate_result)
        generated_files = _read_generated_files(workspace)

        compute_result = run_data_command(workspace, question.compute, question.timeout)
        _require_success("compute", compute_result)

    expected_figures = _parse_expected_figures(compute_result, list(question.tolerances))
    return AnswerDataset(
        files=_select_agent_files(generated_files, question.files),
        tool_outputs=_select_tool_outputs(generated_files, question.tools),
        expected_figures=expected_figures,
    )


def run_data_command(
    workspace: Workspace, command: str, timeout: float, env: Mapping[str, str] | None = None
) -> CommandResult:
    """Run the shell `command` with `$BAKEOFF_DATA` set, a fixed hash seed, and the dataset's tools on PATH."""
    variables = {"BAKEOFF_DATA": DATA_DIRECTORY, "PYTHONHASHSEED": "0", **(env or {})}
    return workspace.run(f'PATH="{TOOLS_MOUNT_POINT}/bin:$PATH"\n{command}', env=variables, timeout=timeout)


def write_dataset_files(workspace: Workspace, dataset: AnswerDataset) -> None:
    """Create `DATA_DIRECTORY` in `workspace`, with the files of `dataset`."""
    data_directory = workspace.exchange_directory / DATA_DIRECTORY_NAME
    data_directory.mkdir()
    write_files(data_directory, dataset.files.items())


@contextmanager
def fork_with_dataset(
    workspace_factory: WorkspaceFactory, source: WorkspaceSource, dataset: AnswerDataset, changes: FileChanges
) -> Iterator[Workspace]:
    """Yield a fork of `source` with `changes` and an agent's inputs from `dataset`, in which to run a script.

    Each host tool is replaced by a local script that prints the same output, so the fork needs no gateway.
    """
    tool_files: FileChanges = {}
    for name, output in dataset.tool_outputs.items():
        tool_script = f"#!/bin/sh\nexec /bin/cat {TOOLS_MOUNT_POINT}/output/{name}\n"
        tool_files[f"bin/{name}"] = GitFile(EXECUTABLE_FILE_MODE, tool_script.encode())
        tool_files[f"output/{name}"] = GitFile(EXECUTABLE_FILE_MODE, output)

    with (
        mount_files(tool_files, TOOLS_MOUNT_POINT) as tools_mount,
        workspace_factory.open_workspace(source, mounts=[tools_mount], changes=changes) as workspace,
    ):
        write_dataset_files(workspace, dataset)
        yield workspace


def _require_success(command_name: str, result: CommandResult) -> None:
    if not result.ok:
        raise DataGenerationError(f"`{command_name}` failed.", result.format_log())


def _read_generated_files(workspace: Workspace) -> dict[str, GitFile]:
    """Return the files in `DATA_DIRECTORY` by relative path, except symlinks."""
    restore_owner_permissions(workspace.exchange_directory)
    data_directory = workspace.exchange_directory / DATA_DIRECTORY_NAME
    if not os.path.lexists(data_directory):
        return {}

    try:
        files = read_directory_files(data_directory)
    except SizeLimitError as error:
        raise DataGenerationError(f"`generate` wrote {error}.") from None
    return {path: file for path, file in files.items() if file.mode != SYMLINK_MODE}


def _parse_expected_figures(compute_result: CommandResult, keys: list[str]) -> dict[str, Any]:
    try:
        figures = parse_printed_values(compute_result.stdout, keys, "`compute`").values
    except InvalidScoreError as error:
        raise DataGenerationError(error.message, compute_result.format_log()) from None

    for key, value in figures.items():
        if not (is_finite_decimal(value) or isinstance(value, bool | str)):
            raise DataGenerationError(
                f"`compute` gave {format_json_value(value)} for `{key}`: not a finite number, text, true or false."
            )
    return figures


def _select_agent_files(generated_files: Mapping[str, GitFile], selected_paths: Sequence[str]) -> FileChanges:
    """Return the generated files at or under `selected_paths`, each of which must match at least one file."""
    agent_files: FileChanges = {}
    for selected_path in map(os.path.normpath, selected_paths):
        matching_files = {path: file for path, file in generated_files.items() if _is_at_or_under(path, selected_path)}
        if not matching_files:
            raise _build_missing_file_error(selected_path, generated_files)
        agent_files |= matching_files
    return agent_files


def _is_at_or_under(path: str, ancestor: str) -> bool:
    return ancestor in (path, ".") or path.startswith(f"{ancestor}/")


def _select_tool_outputs(generated_files: Mapping[str, GitFile], path_by_tool: Mapping[str, str]) -> dict[str, bytes]:
    tool_outputs = {}
    for tool_name, path in path_by_tool.items():
        file = generated_files.get(os.path.normpath(path))
        if file is None:
            raise _build_missing_file_error(path, generated_files)
        if len(file.data) > MAX_HOST_OUTPUT_BYTES:
            raise DataGenerationError(
                f"{path} is over a host tool's limit of {MAX_HOST_OUTPUT_BYTES:,} bytes. List it under `files`."
            )
        tool_outputs[tool_name] = file.data
    return tool_outputs


def _build_missing_file_error(path: str, generated_files: Mapping[str, GitFile]) -> DataGenerationError:
    generated_paths = ", ".join(sorted(generated_files)[:MAX_LISTED_PATHS]) or "nothing"
    return DataGenerationError(f"`generate` wrote no {path} in $BAKEOFF_DATA. It wrote: {generated_paths}.")
