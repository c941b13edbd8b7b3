"""Extraction of the text that a commit adds to the user documentation."""

import re
import textwrap

from harness.git.changes import FileChanges
from harness.git.trees import GitTree
from suites.statements.prose import Block, BlockKind, Clause, parse_blocks

MAX_DOCUMENTATION_FILES = 8
"""A commit that changes more files than this reorganizes the documentation."""
MAX_DOCUMENT_BYTES = 512 * 1024
MAX_EXAMPLE_LINES = 20

DOCUMENTATION_PATH_PATTERN = re.compile(
    r"(?i)(^|/)(readme|(docs?|documentation|manual|guides?)/.+)\.(md|mdx|rst|adoc|txt)$"
)
NON_USER_PATH_PATTERN = re.compile(
    r"(?i)(^|/)(\.|tests?/|examples?/|vendor/|node_modules/|adrs?/|rfcs?/|plans?/|specs?/)"
    r"|contribut|develop|internal|architect|design|hacking|requirements|licen[cs]e|[/_.-](zh|ja|ko|ru|cn)[/_.-]"
)
MARKUP_LINE_PATTERN = re.compile(
    r"(?m)^[ \t]*(\.\. .*|:[\w-]+:( .*)?|([-=^*])\3{2,}|[-*] \[[^\]]*\]\(#.*\)|\(.*\)=|\[[^\]]*\]: .*|<.*>)[ \t]*$"
)
"""Matches directives, their options, underlines, entries of a table of contents, link targets and HTML."""
LINK_PATTERN = re.compile(r"!?\[([^\]\n]*)\]\([^)\s]*\)")


def extract_documentation_additions(base_tree: GitTree, changes: FileChanges) -> list[str]:
    """Return, for each README or manual page in `changes`, the sentences and short examples that the base lacks."""
    new_texts = {
        path: file.data.decode(errors="replace")
        for path, file in changes.items()
        if file and len(file.data) <= MAX_DOCUMENT_BYTES and _is_user_documentation(path)
    }
    if len(new_texts) > MAX_DOCUMENTATION_FILES:
        return []

    # Text that moves from one page to another is not new.
    old_paths = filter(_is_user_documentation, changes)
    old_text = _normalize_text("\n".join(_remove_markup(base_tree.read_text(path)) for path in old_paths))
    additions = []
    for path, text in new_texts.items():
        blocks = parse_blocks(_remove_markup(text))
        is_indented_prose = path.endswith(".rst")
        new_blocks = (_format_new_text(block, old_text, is_indented_prose) for block in blocks)
        additions.append("\n\n".join(filter(None, new_blocks)))
    return [addition for addition in additions if addition]


def _is_user_documentation(path: str) -> bool:
    return bool(DOCUMENTATION_PATH_PATTERN.search(path)) and not NON_USER_PATH_PATTERN.search(path)


def _format_new_text(block: Block, old_text: str, is_indented_prose: bool) -> str:
    """Return the part of `block` that is not in `old_text`. `is_indented_prose` is for the bodies of directives."""
    if _normalize_text(block.text) in old_text or block.kind == BlockKind.HEADING:
        return ""
    if block.kind == BlockKind.CODE:
        if is_indented_prose and re.fullmatch(r"\s+[A-Z][a-z]* .*\.", block.text, re.DOTALL):
            return textwrap.dedent(block.text)
        is_example = block.text.count("\n") < MAX_EXAMPLE_LINES and "{eval-rst}" not in block.text
        return block.text if is_example else ""

    new_clauses: set[Clause] = set()
    for sentence in block.sentences:
        if _normalize_text(sentence.format_clauses(sentence.clauses)) not in old_text:
            new_clauses.update(sentence.clauses)
    return block.format_clauses(new_clauses)


def _remove_markup(text: str) -> str:
    return LINK_PATTERN.sub(r"\1", MARKUP_LINE_PATTERN.sub("", text.replace("\r\n", "\n")))


def _normalize_text(text: str) -> str:
    return " ".join(text.split())
