"""The answer oracle: the agent's figures must match those that the task computes from the same data."""

import re
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from harness.git.changes import FileChanges
from harness.git.trees import SYMLINK_MODE, GitFile
from harness.oracles.answer_data import (
    AnswerDataset,
    AnswerQuestion,
    DataGenerationError,
    fork_with_dataset,
    generate_dataset,
    run_data_command,
    write_dataset_files,
)
from harness.oracles.base import Grade, TaskContents, build_ungradable_grade
from harness.oracles.hidden_files import read_hidden_files
from harness.sandbox.base import SandboxError
from harness.scoring.score_parser import (
    DECIMAL_JSON_DECODER,
    MISSING,
    format_json_value,
    get_dotted_key,
    is_finite_decimal,
)
from harness.scoring.tolerance import is_within_tolerance
from harness.storage.ledger import FrozenModel
from harness.storage.reasons import GradeReason
from harness.utils.hashing import hash_values
from harness.workspace.factory import WorkspaceFactory
from harness.workspace.workspace import Workspace

MAX_ANSWER_BYTES = 1024**2
MAX_CACHED_DATASETS = 4
MAX_ERROR_LOG_CHARACTERS = 2000
SEED_HEX_DIGITS = 8
"""32 bits, which every random number generator accepts."""
NUMBER_PATTERN = re.compile(r"\s*[-+]?\d+(\.\d+)?([eE][-+]?\d{1,3})?\s*")
TIMESTAMP_PREFIX_PATTERN = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:")


class AnswerSettings(FrozenModel):
    """The stored settings of an answer oracle."""

    question: AnswerQuestion
    salt: str
    """Each run's seed is derived from it. No agent sees the salt or a seed."""


class AnswerMismatch(NamedTuple):
    """Why an answer file is not accepted."""

    reason: GradeReason
    detail: str


class AnswerOracle:
    """An `Oracle` and `HostToolProvider` that generates new data for each run, and checks the agent's answer file."""

    def __init__(self, workspace_factory: WorkspaceFactory, contents: TaskContents) -> None:
        self.workspace_factory = workspace_factory
        self.contents = contents
        self.settings = AnswerSettings.model_validate_json(contents.oracle_settings)
        self.question = self.settings.question
        self._dataset_lock = threading.Lock()
        self._get_cached_dataset = lru_cache(maxsize=MAX_CACHED_DATASETS)(self._generate_dataset)

    @cached_property
    def hidden_files(self) -> FileChanges:
        """The files that are mounted for `generate` and `compute`."""
        return read_hidden_files(self.workspace_factory, self.contents)

    def get_dataset(self, run: int, *, for_script_check: bool = False) -> AnswerDataset:
        """Return the dataset of run number `run`, which is the same for every agent, generating it if necessary.

        With `for_script_check`, return the second dataset, on which that run's script is checked.
        Raises `DataGenerationError`.
        """
        with self._dataset_lock:
            return self._get_cached_dataset(run, for_script_check)

    def run_self_check(self) -> Grade | None:
        """Return an `error` grade unless the first run's dataset can be generated."""
        try:
            self.get_dataset(1)
        except DataGenerationError as error:
            return _build_no_data_grade(error)
        return None

    def get_host_tool_outputs(self, run: int) -> Mapping[str, bytes]:
        """Return the stdout of each host tool, by name. Raises `SandboxError` if the data cannot be generated."""
        return self._require_dataset(run).tool_outputs

    def prepare_workspace(self, workspace: Workspace, run: int) -> None:
        """Write the run's data files into `workspace`. Raises `SandboxError` if they cannot be generated."""
        write_dataset_files(workspace, self._require_dataset(run))

    def grade(self, changes: FileChanges, run: int = 1) -> Grade:
        """Check the answer file in `changes`. If it is correct and the task has a `script`, check that on new data."""
        try:
            mismatch = self.check_answer(changes.get(self.question.answer), self.get_dataset(run))
            if mismatch:
                return Grade(outcome="unresolved", reason=mismatch.reason, detail=mismatch.detail)
            if self.question.script:
                return self._grade_script(self.question.script, changes, self.get_dataset(run, for_script_check=True))
        except DataGenerationError as error:
            return _build_no_data_grade(error)
        return Grade(outcome="resolved", reason=GradeReason.RESOLVED, detail="Every figure is within its tolerance.")

    def check_answer(self, file: GitFile | None, dataset: AnswerDataset) -> AnswerMismatch | None:
        """Return why the answer `file` does not match the expected figures of `dataset`, or None if it does."""
        answer_path = self.question.answer
        if file is None or file.mode == SYMLINK_MODE:
            return AnswerMismatch(GradeReason.NO_ANSWER, f"There is no file {answer_path}.")
        if len(file.data) > MAX_ANSWER_BYTES:
            return AnswerMismatch(GradeReason.BAD_ANSWER, f"{answer_path} is over {MAX_ANSWER_BYTES:,} bytes.")

        try:
            figures = DECIMAL_JSON_DECODER.decode(file.data.decode("utf-8-sig"))
        except (ValueError, ArithmeticError, RecursionError) as error:
            return AnswerMismatch(GradeReason.BAD_ANSWER, f"{answer_path} is not JSON: {error}.")
        if not isinstance(figures, dict):
            return AnswerMismatch(GradeReason.BAD_ANSWER, f"{answer_path} is not a JSON object.")

        errors_by_key = find_incorrect_figures(self.question, figures, dataset.expected_figures)
        if not errors_by_key:
            return None
        has_only_control_errors = errors_by_key.keys() <= self.question.controls.keys()
        reason = GradeReason.WRONG_CONTROL if has_only_control_errors else GradeReason.WRONG_FIGURES
        return AnswerMismatch(reason, " ".join(errors_by_key.values()))

    def _generate_dataset(self, run: int, for_script_check: bool) -> AnswerDataset:
        # Stored attempts are regraded on the data of these seeds, so the hashed values must not change.
        seed_hash = hash_values(self.settings.salt, run, for_script_check)
        seed = int(seed_hash[:SEED_HEX_DIGITS], 16)
        return generate_dataset(self.workspace_factory, self.contents.task, self.question, self.hidden_files, seed)

    def _require_dataset(self, run: int) -> AnswerDataset:
        """Return the dataset for an agent. A generation failure is a `SandboxError`, so the attempt is an `error`."""
        try:
            return self.get_dataset(run)
        except DataGenerationError as error:
            raise SandboxError(
                f"The data of run {run} cannot be made. {error.message}\n{error.log[-MAX_ERROR_LOG_CHARACTERS:]}",
                "Correct the task's file, and add it again.",
                code="data_generation_failed",
            ) from None

    def _grade_script(self, script: str, changes: FileChanges, dataset: AnswerDataset) -> Grade:
        """Run `script` on `dataset`, in a fork with `changes` except the answer file, and grade the new answer."""
        answer_path = self.question.answer
        script_changes = {path: file for path, file in changes.items() if path != answer_path}
        command_line = f'mkdir -p "$(dirname "$ANSWER")"\n{script}'
        with fork_with_dataset(self.workspace_factory, self.contents.task, dataset, script_changes) as workspace:
            result = run_data_command(workspace, command_line, self.question.timeout, {"ANSWER": answer_path})
            mismatch = self.check_answer(workspace.read_changes().get(answer_path), dataset)

        if not result.ok:
            detail = "The figures are right, but the script fails on new data."
            return Grade(outcome="unresolved", reason=GradeReason.SCRIPT_FAILED, detail=detail, log=result.format_log())
        if mismatch:
            detail = f"The figures are right, but not the script's on new data. {mismatch.detail}"
            return Grade(outcome="unresolved", reason=GradeReason.SCRIPT_WRONG, detail=detail, log=result.format_log())
        detail = "Every figure is within its tolerance, and so are the script's on new data."
        return Grade(outcome="resolved", reason=GradeReason.RESOLVED, detail=detail)


def find_incorrect_figures(
    question: AnswerQuestion, actual: Mapping[str, Any], expected: Mapping[str, Any]
) -> dict[str, str]:
    """Return an error message for each key of `question` that is missing from `actual` or outside its tolerance."""
    errors_by_key = {}
    for key, tolerance in question.tolerances.items():
        actual_value = get_dotted_key(actual, key)
        if actual_value is MISSING:
            errors_by_key[key] = f"`{key}` is missing."
        elif not _matches_expected_value(actual_value, expected[key], tolerance):
            actual_text = format_json_value(actual_value)
            expected_text = format_json_value(expected[key])
            errors_by_key[key] = f"`{key}` is {actual_text}, and should be {expected_text} ({tolerance})."
    return errors_by_key


def _matches_expected_value(actual: Any, expected: Any, tolerance: str) -> bool:
    """Compare two figures, ignoring their representation: quoted numbers, letter case and time zones."""
    if not isinstance(expected, Decimal):
        return _normalize_value(actual) == _normalize_value(expected)
    if isinstance(actual, str) and NUMBER_PATTERN.fullmatch(actual):
        actual = Decimal(actual)
    return is_finite_decimal(actual) and is_within_tolerance(tolerance, actual, expected)


def _normalize_value(value: object) -> datetime | str | None:
    """Return a timestamp as an aware datetime, UTC by default, and any other non-null value as case-folded text."""
    if value is None:
        return None
    text = str(value).strip()
    if not TIMESTAMP_PREFIX_PATTERN.match(text):
        return text.casefold()

    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        return text
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _build_no_data_grade(error: DataGenerationError) -> Grade:
    return build_ungradable_grade(
        GradeReason.NO_DATA,
        "The task's data cannot be made",
        error_message=error.message,
        log=error.log,
        submission_kind="answer",
    )
