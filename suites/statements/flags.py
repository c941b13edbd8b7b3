"""Heuristics that flag a statement as too vague, or as revealing the reference patch."""

from collections.abc import Sequence

from suites.statements.evidence import PatchEvidence
from suites.statements.prose import BlockKind, parse_blocks
from suites.statements.topics import is_edit_stated
from suites.statements.words import STOP_WORD_PATTERN, count_content_words
from suites.tasks.edits import FileLineEdit

__all__ = ["STATES_EDIT_FLAG", "STOP_WORD_PATTERN", "VAGUE_FLAG", "compute_statement_flags", "count_content_words"]

VAGUE_FLAG = "vague"
STATES_EDIT_FLAG = "states_edit"


def compute_statement_flags(prose: str, source_edits: Sequence[FileLineEdit]) -> list[str]:
    """Return the flags that apply to `prose`, a statement without its generated parts.

    `vague` means that it has too few words for the size of `source_edits`, `states_edit` that it reveals them.
    """
    flags = []
    if count_content_words(prose) < get_min_word_count(source_edits):
        flags.append(VAGUE_FLAG)
    if _has_stated_edit(prose, PatchEvidence(source_edits)):
        flags.append(STATES_EDIT_FLAG)
    return flags


def get_min_word_count(source_edits: Sequence[FileLineEdit]) -> int:
    """Return the number of content words below which a statement of `source_edits` is vague."""
    added_line_count = sum(len(edit.added_lines) for edit in source_edits)
    if added_line_count <= 20:
        return 3
    if added_line_count <= 50:
        return 8
    return 20


def _has_stated_edit(prose: str, evidence: PatchEvidence) -> bool:
    """A code block may be a traceback, which names private functions but does not say how to change them."""
    if evidence.is_code_quoted(prose):
        return True
    prose_blocks = (block for block in parse_blocks(prose) if block.kind == BlockKind.PROSE)
    return any(is_edit_stated(clause.text, evidence) for block in prose_blocks for clause in block.clauses)
