"""Removal of text that identifies the reference patch or its tests, or that does not describe the change.

References are first replaced with a NUL marker, which later steps remove or turn into a placeholder, depending on the
surrounding words. The replacement texts are stored in statements. Do not reword them.
"""

import re
from collections.abc import Collection

from suites.statements.authorship import AGENT_NAME_ALTERNATION

REFERENCE_MARKER = "\0"
REFERENCE_PLACEHOLDER = "[reference removed]"

MAX_RUN_CHARACTERS = 300
LONG_RUN_PATTERN = re.compile(rf"\s{{{MAX_RUN_CHARACTERS},}}|[!-~]{{{MAX_RUN_CHARACTERS},}}")
"""Matches padding and encoded data, on which the other patterns would take quadratic time."""

METADATA_LINE_PATTERN = re.compile(
    r"(?im)^[ \t]*("
    r"[\w-]+-(by|to|on|id|with|url|session)\s*:.*"  # A trailer.
    r"|(cc|pr|bug|refs?|issue|see merge request):? *\S*[#!/\d]\S*"
    r"|\(cherry picked from .*"
    rf"|.*generated (with|by) \W*({AGENT_NAME_ALTERNATION})\b.*"
    r"|-{5,}"
    r"|#? ?conflicts:|#\t.*"  # git's list of conflicts.
    r")[ \t]*$"
)
MESSAGE_TAG_PATTERN = re.compile(rf"(?is)[ \t]*\[(?:{AGENT_NAME_ALTERNATION}|skip ci|ci skip)\]|<!--.*?-->|\Awip:\s*")
CHECKBOX_PATTERN = re.compile(r"(?im)^[ \t]*[-*] \[[ x]\] (?=I\b|My\b|This (issue|pr|pull)).*$")
"""Matches an item of a template, such as "I have searched the existing issues"."""

ISSUE_REFERENCE_REGEX = (
    r"(?:[\w.-]+/[\w.-]+)?(?<!\w&)#\d+\b|\bgh-\d+|\b(?i:issue)[ _]?\d+\b|[{:](?:issue|pr|pull|user|ghuser)[}:]`[^`]*`"
    r"|https?://\S+/(?:issues|pull|commits?|merge_requests|compare|discussions)/[^\s)>\]]+"
)
ISSUE_LINK_PATTERN = re.compile(rf"\[[^\]\n]*\]\((?:{ISSUE_REFERENCE_REGEX})\)")
ISSUE_MENTION_PATTERN = re.compile(
    r"(?i)(?:\b(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolve[sd]?|refs?|see|related to):? +)?"
    rf"(?:(?:issue|pr) )?(?:{ISSUE_REFERENCE_REGEX})"
)
COMMIT_ID_PATTERN = re.compile(
    r"(?<![\w#'\"`.-])(?=[0-9a-f]*\d)(?=[0-9a-f]*[a-f])[0-9a-f]{7,64}(?![\w'\"-])|\b[0-9a-f]{40}\b"
)

ACKNOWLEDGEMENT_PATTERN = re.compile(r"\s*\bThanks,? (to )?[\0@][^.]*\.")
MARKER_LIST_REGEX = r"\0(?:(?:[\s,]|\band\b)*\0)*"
PROVENANCE_PATTERN = re.compile(
    rf"(?i)(\b(?:regression|bug|issue|crash)e?s?)\s+(?:(?:introduced|caused|added|reported)\s+)?"
    rf"(?:in\s+\S+\s+)?(?:from|in|by|since)\s+{MARKER_LIST_REGEX}"
)
"""Matches the origin of a bug, which says nothing once the reference is removed."""
INLINE_MARKER_PATTERN = re.compile(
    rf"(?i)(\b(?:by|in|from|of|to|for|with|when|since|after|and|via|see|on)\s+){MARKER_LIST_REGEX}"
    rf"|(?<=\w |.\(){MARKER_LIST_REGEX}(?= +[a-z])"
)
"""Markers that are part of a sentence, which would not parse without a placeholder."""
REMAINING_MARKER_PATTERN = re.compile(
    r"(?:\n?[ \t]+)?[(\[]{1,2}[\0\s,]*\0[\0\s,]*[)\]]{1,2}"  # In brackets.
    r"|(?m:^[ \t]*\0[\0 \t,.]*$\n?)"  # On a line of their own.
    r"|[,;]?[ \t]*\0([\0 \t,]*\0)?"
)

SPHINX_ROLE_PATTERN = re.compile(
    r"\{(?:py:)?(?:class|func|meth|attr|exc|mod|data|ref|doc)\}|:(?:class|func|meth|attr|exc|mod|data|ref|doc):(?=`)"
)
PARAGRAPH_BREAK_PATTERN = re.compile(r"\n[ \t]*\n")
SENTENCE_BOUNDARY_PATTERN = re.compile(r"(?<=[.!?])(?=\s)|(?=\n\s*[-*] )")


def sanitize_paragraphs(text: str, test_names: Collection[str]) -> list[str]:
    """Return the paragraphs of `text` without metadata, references to issues or commits, and `test_names`."""
    text = text.replace("\r\n", "\n").replace(REFERENCE_MARKER, "")
    text = LONG_RUN_PATTERN.sub(lambda match: match[0][:MAX_RUN_CHARACTERS], text)
    text = METADATA_LINE_PATTERN.sub("", text)
    text = CHECKBOX_PATTERN.sub("", text)
    text = MESSAGE_TAG_PATTERN.sub("", text)
    text = _remove_references(text)
    text = SPHINX_ROLE_PATTERN.sub("", text)

    paragraphs = [paragraph.strip("\n").rstrip() for paragraph in PARAGRAPH_BREAK_PATTERN.split(text)]
    if test_names:
        paragraphs = _remove_test_names(paragraphs, test_names)
    return [paragraph for paragraph in paragraphs if re.search(r"\w|```|^\s", paragraph)]


def _remove_references(text: str) -> str:
    for pattern in (ISSUE_LINK_PATTERN, ISSUE_MENTION_PATTERN, COMMIT_ID_PATTERN):
        text = pattern.sub(REFERENCE_MARKER, text)
    text = ACKNOWLEDGEMENT_PATTERN.sub("", text)
    text = PROVENANCE_PATTERN.sub(r"\1", text)
    text = INLINE_MARKER_PATTERN.sub(rf"\1{REFERENCE_PLACEHOLDER}", text)
    return REMAINING_MARKER_PATTERN.sub("", text)


def _remove_test_names(paragraphs: list[str], test_names: Collection[str]) -> list[str]:
    """Replace test names in the title, which is the first paragraph, and remove every other sentence that has one."""
    longest_first = sorted(test_names, key=len, reverse=True)
    alternation = "|".join(map(re.escape, longest_first))
    name_pattern = re.compile(rf"(?<!\w)({alternation})(?!\w)")

    title, *body = paragraphs
    title = name_pattern.sub("the tests", title)
    return [_remove_matching_sentences(paragraph, name_pattern) for paragraph in [title, *body]]


def _remove_matching_sentences(paragraph: str, pattern: re.Pattern[str]) -> str:
    sentences = SENTENCE_BOUNDARY_PATTERN.split(paragraph)
    return "".join(sentence for sentence in sentences if not pattern.search(sentence)).strip("\n")
