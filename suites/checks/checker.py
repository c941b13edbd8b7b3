"""The static check of a task, and the task's next version: its statement, required tests, flags and eligibility."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from harness.git.changes import apply_patch
from harness.oracles.tests import RequiredTests
from harness.storage.blobs import BlobId, BlobStore
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.workspace.factory import WorkspaceFactory
from suites.checks.changed_files import ChangedFile, list_changed_files
from suites.checks.repair import plan_repair
from suites.checks.requests import check_request
from suites.checks.requirements import RequirementFinder
from suites.checks.test_code import TestCode, list_test_code
from suites.statements.closing_request import INTERFACE_NOTE_HEADING, extract_request, format_statement
from suites.tasks.findings import (
    Finding,
    FindingAction,
    FindingKind,
    FindingSource,
    TaskCheck,
    list_waived_tests,
    read_task_check,
)
from suites.tasks.path_roles import PathClassifier

FLAG_KINDS = (FindingKind.VAGUE, FindingKind.STATES_EDIT, FindingKind.WEAK_ORACLE, FindingKind.NO_FAIR_TEST)
"""The kinds of finding that are copied to `Task.flags`, where reports count them."""


@dataclass(frozen=True)
class NewRequest:
    """Text that replaces the request of a task's statement."""

    text: str
    written_by: Literal["history", "person", "model"]


@dataclass(frozen=True)
class TaskChecker:
    """Checks tasks without running anything. It stores blobs, but appends nothing to the ledger."""

    trial: Trial
    workspace_factory: WorkspaceFactory

    def check_task(
        self,
        task: Task,
        new_request: NewRequest | None = None,
        new_findings: Mapping[FindingSource, Sequence[Finding]] | None = None,
    ) -> Task:
        """Return the next version of `task`, which equals `task` if nothing changes.

        `new_findings` replace the stored findings of their sources. Those of the other sources are kept.
        """
        blobs = self.trial.blobs
        request = new_request or NewRequest(self.read_request(task), task.statement_by)
        stored_check = read_task_check(blobs, task)
        replaced_sources = {FindingSource.STATIC_CHECK, *(new_findings or {})}
        if new_request and new_request.written_by == "person" and not task.eligible:
            replaced_sources.add(FindingSource.CURATOR)  # If its waivers left no test, no edit could repair the task.
        findings = (
            [item for item in stored_check.findings if item.source not in replaced_sources] if stored_check else []
        )
        for source, source_findings in (new_findings or {}).items():
            findings += [finding.model_copy(update={"source": source}) for finding in source_findings]

        check = TaskCheck(request=extract_request(request.text), findings=tuple(findings))
        statement = f"{check.request}\n"
        update: dict[str, object] = {}
        if task.oracle_kind == "tests":
            validated_oracle = task.validated_oracle or task.oracle
            validated_tests = RequiredTests.model_validate_json(blobs.get(validated_oracle))
            check, sections = self._check_tests(task, validated_tests, check, request.written_by)
            statement = format_statement(check.request, sections)
            update = store_required_tests(blobs, validated_tests, list_waived_tests(check.findings), validated_oracle)
            if update["oracle"] != task.oracle:
                # Later validation starts from this version, since the earlier ones require other tests.
                update["revalidated"] = False
                # Oracle strength was measured with the other tests.
                current_findings = tuple(item for item in check.findings if item.source != FindingSource.MUTATION)
                check = check.model_copy(update={"findings": current_findings})

        finding_kinds = {finding.kind for finding in check.findings}
        other_flags = [flag for flag in task.flags if flag not in FLAG_KINDS]
        update |= {
            "statement": blobs.put(statement),
            "statement_by": request.written_by,
            "check": blobs.put(check.model_dump_json()),
            "flags": (*other_flags, *(kind.value for kind in FLAG_KINDS if kind in finding_kinds)),
            "eligible": all(finding.action != FindingAction.INELIGIBLE for finding in check.findings),
        }
        return task.model_copy(update=update)

    def read_request(self, task: Task) -> str:
        """Return the statement of `task` without its generated parts."""
        check = read_task_check(self.trial.blobs, task)
        if check:
            return check.request
        statement = self.trial.blobs.get_text(task.statement)
        if task.statement_by == "history":
            statement = statement.partition(INTERFACE_NOTE_HEADING)[0]
        return extract_request(statement)

    def _check_tests(
        self, task: Task, validated_tests: RequiredTests, check: TaskCheck, written_by: str
    ) -> tuple[TaskCheck, list[str]]:
        """Return `check` with the static findings, and the sections that the statement gains."""
        base_tree = self.workspace_factory.get_base_tree(task)
        classifier = PathClassifier(self.workspace_factory.get_repository(task.repository))
        reference_changes = apply_patch(base_tree, self.trial.blobs.get(task.solution))
        oracle_files = apply_patch(base_tree, self.trial.blobs.get(task.oracle_patch))
        source_files = list_changed_files(base_tree, classifier.filter_by_role("source", reference_changes))
        test_files = [
            ChangedFile(path, base_source, source)
            for path, base_source, source in classifier.iter_test_versions(base_tree, oracle_files)
            if source is not None and b"\0" not in source
        ]

        tests = list_test_code(test_files, validated_tests.fail_to_pass)
        finder = RequirementFinder(base_tree, source_files, check.request)
        repair = plan_repair(finder, tests, list_waived_tests(check.findings))
        findings = [*check.findings, *repair.findings]
        if written_by != "person":
            notes = [note.description for note in repair.notes]
            findings += check_request(check.request, notes, source_files, test_files)
        if not _has_fair_test(validated_tests, tests, list_waived_tests(findings)):
            detail = "Every test of the change is waived."
            findings.append(Finding(kind=FindingKind.NO_FAIR_TEST, detail=detail, action=FindingAction.INELIGIBLE))

        skipped_checks = _list_skipped_checks([*source_files, *test_files])
        checked = check.model_copy(update={"findings": tuple(findings), "skipped_checks": skipped_checks})
        return checked, repair.format_sections()


def store_required_tests(
    blobs: BlobStore, validated_tests: RequiredTests, waived_tests: Collection[str], validated_oracle: BlobId
) -> dict[str, object]:
    """Return the `Task` fields for `validated_tests`, which is the blob `validated_oracle`, without `waived_tests`.

    Nothing is waived if no fail-to-pass test would remain, since any diff would then resolve the task.
    """
    required_tests = validated_tests.waive(waived_tests)
    if not waived_tests or not required_tests.fail_to_pass:
        return {"oracle": validated_oracle, "validated_oracle": None}
    return {"oracle": blobs.put(required_tests.model_dump_json()), "validated_oracle": validated_oracle}


def _has_fair_test(validated_tests: RequiredTests, tests: Sequence[TestCode], waived_tests: set[str]) -> bool:
    """An unchanged test may fail on the base only because its file does not load, so a changed one must remain."""
    changed_ids = {test_id for test in tests if test.is_changed for test_id in test.test_ids}
    return not waived_tests or bool((changed_ids or set(validated_tests.fail_to_pass)) - waived_tests)


def _list_skipped_checks(files: Sequence[ChangedFile]) -> tuple[str, ...]:
    unparsed_paths = [file.path for file in files if not file.language]
    if not unparsed_paths:
        return ()
    return (f"Names, values and errors were not compared in files without a grammar: {', '.join(unparsed_paths)}.",)
