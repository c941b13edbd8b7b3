"""Validation of an answer task, and the interface note of its statement."""

import re
import secrets
from collections.abc import Iterable
from itertools import permutations

from harness.git.changes import FileChanges
from harness.oracles.answer import AnswerOracle, AnswerSettings, find_incorrect_figures
from harness.oracles.answer_data import (
    DATA_DIRECTORY,
    AnswerQuestion,
    DataGenerationError,
    fork_with_dataset,
    run_data_command,
)
from harness.oracles.base import Grade
from harness.sandbox.base import CommandResult
from harness.storage.reasons import GradeReason
from harness.utils.progress import ProgressReporter
from suites.custom_tasks.draft import DraftRejectedError, TaskDraft, ValidatedDraft, build_draft_error

VALIDATION_RUN_NUMBERS = (1, 2, 3)
MAX_SALT_TRIES = 5
NO_OP_COMMAND = ":"


def append_answer_interface(statement: str, question: AnswerQuestion) -> str:
    """Return `statement` with a note on each path, command and key that grading depends on and that it omits."""
    # These sentences are stored in statements. Do not reword them.
    figure_keys = sorted(question.tolerances)
    notes = []
    if question.files and not _contains_all(statement, [DATA_DIRECTORY]):
        notes.append(f"The data is in `{DATA_DIRECTORY}`: {_format_names(question.files)}.")
    if not _contains_all(statement, question.tools):
        notes.append(f"These commands print the data: {_format_names(question.tools)}.")
    if not _contains_all(statement, [question.answer, *figure_keys]):
        notes.append(f"Write a JSON object to `{question.answer}`, with the keys {_format_names(figure_keys)}.")
    if question.script and not _contains_all(statement, [question.script]):
        notes.append(f"`{question.script.strip()}` will be run again on new data, and must then write that answer.")

    if not notes:
        return statement
    return statement + "\n\n" + "\n".join(notes)


def validate_answer_task(
    draft: TaskDraft, question: AnswerQuestion, reference_command: str, progress: ProgressReporter
) -> ValidatedDraft:
    """Check the data, the reference and an empty solution. Raise `InvalidInputError` at the first check that fails.

    The data must be reproducible and differ between runs, `reference_command` must resolve the task in each run, and
    the unchanged base must not resolve it.
    """
    progress.begin("Checks", len(VALIDATION_RUN_NUMBERS) + 2)
    try:
        oracle = _create_oracle_with_distinct_runs(draft, question)
        progress.advance("the data")

        solutions = []
        for run_number in VALIDATION_RUN_NUMBERS:
            solutions.append(_run_reference(draft, oracle, reference_command, run_number))
            progress.advance(f"the reference, run {run_number}")

        empty_grade = _grade_empty_solution(draft, oracle)
        progress.advance("an empty solution")
    except DataGenerationError as error:
        raise _build_generation_error(error) from None

    check_descriptions = [
        "One seed gives the same data twice, and no run's figures pass on another run's data.",
        f"The reference is resolved on the data of {len(VALIDATION_RUN_NUMBERS)} runs.",
        f"An empty solution is unresolved: {empty_grade.detail}",
    ]
    return ValidatedDraft(draft.build_contents(oracle.settings, solutions[0]), check_descriptions)


def revalidate_answer_task(draft: TaskDraft, oracle_settings: bytes) -> None:
    """Check a stored task, whose reference is the solution of run 1. Raise `DraftRejectedError` if a check fails.

    The salt is retained, so that every run keeps its data.
    """
    settings = AnswerSettings.model_validate_json(oracle_settings)
    oracle = AnswerOracle(draft.workspace_factory, draft.build_contents(settings, {}))
    try:
        _require_reference_resolves(oracle, draft.reference_changes)
        _grade_empty_solution(draft, oracle)
    except DataGenerationError as error:
        raise _build_generation_error(error) from None


def _require_reference_resolves(oracle: AnswerOracle, solution: FileChanges) -> None:
    grade = oracle.grade(solution)
    if grade.outcome != "resolved":
        raise build_draft_error(
            "The reference does not resolve the task on the data of run 1.",
            "Add the task again with --replace.",
            code="reference_unresolved",
            grade=grade,
        )


def _build_generation_error(error: DataGenerationError) -> DraftRejectedError:
    return build_draft_error(
        error.message, "Correct the task file or its hidden files.", code="data_generation_failed", log=error.log
    )


def _contains_all(statement: str, names: Iterable[str]) -> bool:
    """Return whether each of `names` occurs in `statement`, other than as part of a longer name."""
    return all(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", statement) for name in names)


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _create_oracle_with_distinct_runs(draft: TaskDraft, question: AnswerQuestion) -> AnswerOracle:
    """Return an oracle with a random salt under which no run's figures are correct for another run.

    Two seeds can give close figures by chance, so several salts are tried before the task is refused.
    """
    for _ in range(MAX_SALT_TRIES):
        contents = draft.build_contents(AnswerSettings(question=question, salt=secrets.token_hex(16)), {})
        oracle = AnswerOracle(draft.workspace_factory, contents)
        # An oracle caches its data sets, so a second one is needed to generate the same run again.
        second_oracle = AnswerOracle(draft.workspace_factory, contents)
        if oracle.get_dataset(1) != second_oracle.get_dataset(1):
            raise build_draft_error(
                "One seed gave different data or figures twice, so agents would not get the same task.",
                "Make `generate` take all its randomness from $BAKEOFF_SEED, and nothing from the clock.",
                code="data_not_reproducible",
            )

        figures_by_run = [oracle.get_dataset(run_number).expected_figures for run_number in VALIDATION_RUN_NUMBERS]
        figure_pairs = permutations(figures_by_run, 2)
        if all(find_incorrect_figures(question, actual, expected) for actual, expected in figure_pairs):
            return oracle

    raise build_draft_error(
        "One run's figures pass on another run's data, so a memorized answer would resolve the task.",
        "Make the figures depend more on $BAKEOFF_SEED, or narrow the tolerances.",
        code="figures_independent_of_seed",
    )


def _run_command_with_data(
    draft: TaskDraft, oracle: AnswerOracle, command: str, changes: FileChanges, run_number: int
) -> tuple[FileChanges, CommandResult]:
    """Run `command` in a fork that has `changes` and the run's data. Return the fork's changes and the result."""
    dataset = oracle.get_dataset(run_number)
    with fork_with_dataset(draft.workspace_factory, draft.task, dataset, changes) as workspace:
        command_result = run_data_command(workspace, command, oracle.question.timeout)
        return workspace.read_changes(), command_result


def _run_reference(draft: TaskDraft, oracle: AnswerOracle, command: str, run_number: int) -> FileChanges:
    """Return the solution that the reference produces in one run. Raise `InvalidInputError` unless it is resolved."""
    solution, command_result = _run_command_with_data(draft, oracle, command, draft.reference_changes, run_number)
    grade = oracle.grade(solution, run_number)
    if grade.outcome == "resolved":
        return solution

    next_step = "Correct the reference, `compute` or the tolerances."
    if grade.reason == GradeReason.NO_ANSWER and command_result.ok:
        next_step = f"Make it write {oracle.question.answer}, at a path that the base's .gitignore does not cover."
    raise build_draft_error(
        f"The reference does not resolve the task on the data of run {run_number}.",
        next_step,
        code="reference_unresolved",
        grade=grade.model_copy(update={"log": grade.log or command_result.format_log()}),
    )


def _grade_empty_solution(draft: TaskDraft, oracle: AnswerOracle) -> Grade:
    """Return the grade of the unchanged base. Raise `InvalidInputError` unless it is unresolved."""
    # The base may already contain a script that writes the answer.
    solution, _ = _run_command_with_data(draft, oracle, oracle.question.script or NO_OP_COMMAND, {}, run_number=1)
    grade = oracle.grade(solution)
    if grade.outcome != "unresolved":
        raise build_draft_error(
            "The base resolves the task with no work.",
            "Name a `base` that lacks the analysis.",
            code="base_resolves_task",
            grade=grade,
        )
    return grade
