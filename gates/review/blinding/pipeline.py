"""Convert an agent's file edits into a blinded diff: the same code, without anything that identifies its author."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gates.review.blinding.blinded_diff import BlindedDiff, BlindedFile, HighlightedLine, Treatment, get_line_text
from gates.review.blinding.file_edits import FileEdit, FormatFunction, apply_folding, apply_formatter, merge_renames
from gates.review.blinding.file_filter import FileFilter
from gates.review.blinding.git_diff import find_changed_line_ranges
from gates.review.blinding.line_edits import blind_lines
from gates.review.blinding.name_redaction import NameRedactor
from gates.review.blinding.syntax import decode_source, highlight_source, split_unhighlighted_lines
from harness.protocol.gates import Gate2


@dataclass(frozen=True)
class BlindingContext:
    """Every input of blinding except the edits. All agents of a task share it, so they get the same treatment."""

    settings: Gate2
    names_to_redact: set[str]
    statement: str
    base_paths: Sequence[str]
    is_word_in_repository: Callable[[str], bool]
    format_files: FormatFunction


def blind_diff(edits: Sequence[FileEdit], context: BlindingContext) -> tuple[BlindedDiff, Counter[Treatment]]:
    """Return the blinded diff, which may have no files, and the number of times that each treatment was applied."""
    file_filter = FileFilter(context.settings, context.base_paths, context.statement)
    project_edits = [edit for edit in edits if not file_filter.is_agent_file(edit.path)]
    content_edits = [edit for edit in project_edits if edit.before != edit.after]

    prepared_edits = apply_folding(content_edits, file_filter)
    prepared_edits = merge_renames(prepared_edits)
    prepared_edits = apply_formatter(prepared_edits, context.format_files)

    changed_files_text = "\n".join(
        f"{edit.path}\n{decode_source(edit.after or b'')}" for edit in prepared_edits if edit.is_displayable
    )
    redactor = NameRedactor(
        context.names_to_redact, context.statement, context.is_word_in_repository, changed_files_text
    )
    blinded_files = (_blind_file(edit, redactor) for edit in prepared_edits)
    files = sorted((file for file in blinded_files if file), key=lambda file: file.path)

    same_content_count = len(project_edits) - len(content_edits)
    same_after_blinding_count = len(prepared_edits) - len(files)
    removed_file_counts = Counter(
        {
            Treatment.AGENT_FILE_REMOVED: len(edits) - len(project_edits),
            Treatment.UNCHANGED_FILE_REMOVED: same_content_count + same_after_blinding_count,
        }
    )
    blinded_diff = BlindedDiff(statement=redactor.redacted_statement.strip(), files=tuple(files))
    return blinded_diff, redactor.treatment_counts + removed_file_counts


def _blind_file(edit: FileEdit, redactor: NameRedactor) -> BlindedFile | None:
    """Return None if blinding leaves no change: only whitespace changed, or a new file held only a signature."""
    path = redactor.redact_code(edit.path) if edit.status in ("added", "renamed") else edit.path
    file = _build_file_without_lines(edit, path)
    if not edit.is_displayable:
        return file

    before = _split_content(edit, edit.before)
    unblinded_after = _split_content(edit, edit.after)
    after, changed_ranges = blind_lines(edit.path, before, unblinded_after, redactor)
    if edit.status == "modified" and not changed_ranges:
        return None
    if edit.status == "added" and not after and any(get_line_text(line).strip() for line in unblinded_after):
        return None

    lines = {"before": tuple(before), "after": tuple(after), "changed_ranges": tuple(changed_ranges)}
    return file.model_copy(update=lines)


def convert_without_blinding(edit: FileEdit) -> BlindedFile:
    """Return `edit` in the form that the page displays, with its path and its lines unchanged."""
    file = _build_file_without_lines(edit, edit.path)
    if not edit.is_displayable:
        return file

    before = _split_content(edit, edit.before)
    after = _split_content(edit, edit.after)
    changed_ranges = find_changed_line_ranges(list(map(get_line_text, before)), list(map(get_line_text, after)))
    lines = {"before": tuple(before), "after": tuple(after), "changed_ranges": tuple(changed_ranges)}
    return file.model_copy(update=lines)


def _build_file_without_lines(edit: FileEdit, path: str) -> BlindedFile:
    return BlindedFile(
        path=_escape_undecodable_bytes(path),
        status=edit.status,
        renamed_from=edit.renamed_from and _escape_undecodable_bytes(edit.renamed_from),
        fold_reason=edit.fold_reason,
    )


def _split_content(edit: FileEdit, content: bytes | None) -> list[HighlightedLine]:
    """Split one version of the edited file into lines, which are highlighted unless the file is folded."""
    text = decode_source(content or b"")
    return split_unhighlighted_lines(text) if edit.fold_reason else highlight_source(edit.path, text)


def _escape_undecodable_bytes(path: str) -> str:
    return decode_source(path.encode(errors="surrogateescape"))
