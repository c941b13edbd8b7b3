"""Task proposals from SWE-bench instances."""

import re
from datetime import UTC, datetime

from harness.git.changes import FileChanges, PatchError, apply_patch
from harness.git.mirror import RepositoryMirror
from harness.git.trees import GitTree
from harness.oracles.inline_protection import has_only_test_changes, merge_patches
from harness.oracles.tests import RequiredTests
from suites.editing.edits import MAX_STATEMENT_BYTES
from suites.importers.commit_locator import CommitLocator
from suites.statements.sources import StatementSource
from suites.tasks.edits import compute_file_edits
from suites.tasks.source_rows import SourceRow
from suites.validation.admission import TaskProposal

MAX_PATCH_ERROR_CHARACTERS = 300
MAX_PICKAXE_CHARACTERS = 200


def build_swe_bench_proposal(locator: CommitLocator, row: SourceRow) -> TaskProposal:
    """Build the proposal for an instance, from its `patch` and `test_patch`."""
    repository_name, base_commit = locator.resolve_row_commit(row, "base_commit")
    tree = locator.workspace_factory.get_mirror(repository_name).get_tree(base_commit)
    reference_changes = apply_row_patch(row, "patch", tree)
    test_changes = apply_row_patch(row, "test_patch", tree)
    return build_row_proposal(locator, row, reference_changes, test_changes)


def apply_row_patch(row: SourceRow, field: str, tree: GitTree) -> FileChanges:
    """Apply the patch in `field` to `tree`. Raise `InvalidRowError` if it is missing or does not apply."""
    row.get_required_text(field)
    patch = row.get_patch(field)
    try:
        return apply_patch(tree, patch)
    except PatchError as error:
        description = " ".join(["it", *error.predicate.split()])
        raise row.build_field_error(field, description[:MAX_PATCH_ERROR_CHARACTERS]) from None


def read_row_statement(row: SourceRow, field: str) -> str:
    """Return the statement in `field`, with LF line endings and one trailing newline."""
    text = row.get_required_text(field).replace("\r\n", "\n").strip()
    if len(text.encode(errors="replace")) > MAX_STATEMENT_BYTES:
        raise row.build_field_error(field, f"it is over the limit of {MAX_STATEMENT_BYTES:,} bytes")
    return f"{text}\n"


def build_row_proposal(
    locator: CommitLocator, row: SourceRow, reference_changes: FileChanges, test_changes: FileChanges
) -> TaskProposal:
    """Build a proposal from these changes and the row's other fields. Raise `InvalidRowError` if they conflict."""
    repository_name, base_commit = locator.resolve_row_commit(row, "base_commit")
    repository_name = locator.select_package_repository(repository_name, reference_changes)
    # A malformed list of tests must stop the import before anything runs.
    row.get_test_names("FAIL_TO_PASS")
    row.get_test_names("PASS_TO_PASS")

    mirror = locator.workspace_factory.get_mirror(repository_name)
    common_paths = {
        path
        for path in reference_changes.keys() & test_changes.keys()
        if not has_only_test_changes(mirror.get_tree(base_commit), path, test_changes[path])
    }
    if conflicting_paths := [path for path in common_paths if reference_changes[path] != test_changes[path]]:
        description = f"it changes {min(conflicting_paths)}, as the fix does, so the oracle would replace the fix"
        raise row.build_field_error("test_patch", description)

    changes, oracle_paths = merge_patches(reference_changes, test_changes)
    branch = locator.repositories[repository_name].branch
    return TaskProposal(
        repository=repository_name,
        base_commit=base_commit,
        changes=changes,
        date=_determine_task_date(mirror, branch, base_commit, reference_changes, row.get_datetime("created_at")),
        statement_sources=[StatementSource(read_row_statement(row, "problem_statement"))],
        source_id=row.get_identifier("instance_id"),
        oracle_paths=oracle_paths | common_paths,
        origin="imported",
        statement_by="person",
    )


def _determine_task_date(
    mirror: RepositoryMirror, branch: str, base_commit: str, reference_changes: FileChanges, created_at: datetime | None
) -> datetime:
    """Return the earlier of `created_at` and the time that the fix landed, but not before the base commit.

    Some suites set `created_at` to the day that they were built, which would make an old task look fresh.
    """
    timestamps: list[float] = list(_find_landing_timestamps(mirror, branch, base_commit, reference_changes))
    if created_at:
        timestamps.append(created_at.timestamp())
    base_timestamp = mirror.get_commit_timestamp(base_commit)
    earliest_timestamp = min(timestamps, default=base_timestamp)
    return datetime.fromtimestamp(max(base_timestamp, earliest_timestamp), UTC)


def _find_landing_timestamps(
    mirror: RepositoryMirror, branch: str, base_commit: str, reference_changes: FileChanges
) -> list[int]:
    """Return the times of the later commits on `branch` that add or remove the fix's longest added line."""
    edits = compute_file_edits(mirror.get_tree(base_commit), reference_changes)
    added_lines = [(line, edit.path) for edit in edits for line in edit.added_lines]
    if not added_lines:
        return []
    longest_line, path = max(added_lines, key=lambda line_and_path: len(line_and_path[0]))
    pickaxe = f"-S{longest_line[:MAX_PICKAXE_CHARACTERS]}"
    revision_range = f"{base_commit}..{mirror.resolve_commit(branch)}"
    output = mirror.run_git("log", "--first-parent", "--no-patch", "--format=%ct", pickaxe, revision_range, "--", path)
    return [int(timestamp) for timestamp in output.split()]


def has_unconfirmed_fail_to_pass(row: SourceRow, required_tests: RequiredTests) -> bool:
    """Return whether the row lists a fail-to-pass test that validation did not find, comparing unqualified names."""
    declared_names = set(map(_get_unqualified_test_name, row.get_test_names("FAIL_TO_PASS")))
    measured_names = set(map(_get_unqualified_test_name, required_tests.fail_to_pass))
    return not declared_names <= measured_names


def _get_unqualified_test_name(test_id: str) -> str:
    without_parameters = re.split(r"\[| \(", test_id)[0]
    return re.split(r"::|/", without_parameters)[-1].strip()
