"""Remove the names of agents, vendors and models from the text that an agent wrote."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import count

from gates.review.blinding.blinded_diff import HighlightedLine, Treatment, get_line_text
from gates.review.blinding.signatures import AUTHORSHIP_VERB_REGEX, is_signature_only
from gates.review.blinding.syntax import COMMENT_CLASS, DOCSTRING_CLASS, KEYWORD_CLASS, PLAIN_CLASS
from harness.protocol.model import Protocol

BUILTIN_REDACTED_NAMES = (
    "claude code", "claude", "anthropic", "sonnet", "codex", "openai", "chatgpt", "gpt", "gemini cli", "gemini",
    "copilot", "opencode", "mini-swe-agent", "swe-agent", "aider", "openhands", "deepseek", "qwen", "codeium",
)  # fmt: skip
REPLACEMENT_NAMES = ("tool", "helper", "assistant")
MIN_REDACTED_NAME_LENGTH = 3
"""A shorter name, such as `a`, is redacted only in a signature. Anywhere else, it is an ordinary word."""

# A name starts and ends at the boundary of a word, or of a component of a snake_case or camelCase identifier.
NAME_START_REGEX = r"(?:(?<![^\W_])|(?<=[a-z0-9])(?=[A-Z]))"
NAME_END_REGEX = r"(?:(?![^\W\d_])|(?<=[a-z0-9])(?=[A-Z]))"
NEVER_MATCHING_REGEX = "(?!)"
VERSION_SUFFIX_REGEX = (
    r"(?:[ -](?:opus|sonnet|haiku|flash|pro|mini|codex)\b(?: \d\b(?!\.\d))?|(?:-\d+| \d+\.\d+| v\d+)(?:\.\d+)*o?\b)*"
)
COMMIT_TRAILER_REGEX = r"(?:co-?authored|generated|assisted|signed-off)-(?:by|with):"
COMMENT_DELIMITER_PATTERN = re.compile(r"[\s#/*;<!>%_~-]*")
MODEL_DATE_SUFFIX_PATTERN = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")
TOP_LEVEL_DOMAIN_PATTERN = re.compile(r"\.[a-z]+$")


def collect_names_to_redact(protocol: Protocol) -> set[str]:
    """Return the built-in names, `hide_names`, and each agent's name, preset, recipient, models and API domains.

    The names of all agents are redacted from every diff, so that both sides get the same treatment.
    """
    names = set(BUILTIN_REDACTED_NAMES)
    if protocol.gate_2:
        names.update(protocol.gate_2.hide_names)

    for agent_name, agent in protocol.agents.items():
        names.add(agent_name)
        names.update(name for name in (agent.preset, agent.recipient) if name)
        for model in filter(None, (agent.model, *agent.side_models)):
            for model_name in (model, *model.split("/")):
                names.add(model_name)
                names.add(MODEL_DATE_SUFFIX_PATTERN.sub("", model_name))
        for api in agent.all_apis.values():
            names.update(host for host in api.hosts if TOP_LEVEL_DOMAIN_PATTERN.search(host))
    return names


class NameRedactor:
    """Redacts `names` from one diff, and counts what it changes in `treatment_counts`.

    A word in code gets the same replacement everywhere, and never one that is already in use: in `changed_files_text`,
    which is the paths and new contents of the changed files, or in the base tree, as `is_word_in_repository` reports.
    `redacted_statement` is `statement` without the signatures that contain one of `names`.
    """

    def __init__(
        self, names: set[str], statement: str, is_word_in_repository: Callable[[str], bool], changed_files_text: str
    ) -> None:
        self._is_word_in_repository = is_word_in_repository
        self._changed_files_text = changed_files_text
        self._replacement_by_word: dict[str, str] = {}
        self.treatment_counts: Counter[Treatment] = Counter()

        any_name_regex = _build_name_regex(names)
        self._signature_pattern = _compile_signature_pattern(any_name_regex)
        self._tag_pattern = _compile_tag_pattern(any_name_regex)
        self.redacted_statement = self._signature_pattern.sub(
            lambda signature: "" if re.search(any_name_regex, signature[0]) else signature[0], statement
        )

        identifying_regex = _build_name_regex(name for name in names if self._is_identifying_name(name))
        self._name_pattern = re.compile(identifying_regex)
        self._identifier_pattern = re.compile(rf"(?<!\w)\w*?(?:{identifying_regex})\w*")
        self._mention_pattern = re.compile(rf"(?<!\w)(?:{identifying_regex})(?i:{VERSION_SUFFIX_REGEX})(?!\w)")

    def contains_name(self, text: str) -> bool:
        """Return whether `text` contains a name that could identify an agent."""
        return bool(self._name_pattern.search(text))

    def redact_line(self, line: HighlightedLine, *, is_prose: bool) -> HighlightedLine | None:
        """Return the redacted line, or None if it was only a signature. Prose is redacted like a docstring."""
        spans = ((DOCSTRING_CLASS, get_line_text(line)),) if is_prose else line
        redacted_spans = tuple((span_class, self._redact_span(span_class, text)) for span_class, text in spans)
        if redacted_spans == spans:
            return line

        redacted_text = get_line_text(redacted_spans)
        if not redacted_text.strip():
            return None
        if is_prose:
            return ((PLAIN_CLASS, redacted_text),)
        return tuple((span_class, text) for span_class, text in redacted_spans if text)

    def redact_code(self, text: str) -> str:
        """Rename each word in `text` that contains a name, unless the base tree already has that word."""
        if not self.contains_name(text):
            return text
        return self._identifier_pattern.sub(lambda word: self._get_or_assign_replacement(word[0]), text)

    def _is_identifying_name(self, name: str) -> bool:
        """A name in the statement was given to both sides, so it identifies neither."""
        if len(name) < MIN_REDACTED_NAME_LENGTH:
            return False
        return not re.search(_build_name_regex([name]), self.redacted_statement)

    def _redact_span(self, span_class: str, text: str) -> str:
        if span_class == KEYWORD_CLASS:
            return text
        if span_class in (COMMENT_CLASS, DOCSTRING_CLASS):
            text = self._remove_signatures(text, in_comment=span_class == COMMENT_CLASS)
            text = self._redact_mentions(text)
        return self.redact_code(text)

    def _remove_signatures(self, text: str, *, in_comment: bool) -> str:
        """Return a comment or docstring without its signatures, or "" if nothing but delimiters would remain."""
        is_removable = _has_balanced_comment_delimiters(text)
        if is_removable and is_signature_only(text, self._mention_pattern, in_comment=in_comment):
            self.treatment_counts[Treatment.SIGNATURE_REMOVED] += 1
            return ""

        remaining_text, signature_count = self._signature_pattern.subn("", text)
        if signature_count:
            self.treatment_counts[Treatment.SIGNATURE_REMOVED] += signature_count
            if is_removable and COMMENT_DELIMITER_PATTERN.fullmatch(remaining_text):
                return ""
        return remaining_text

    def _redact_mentions(self, text: str) -> str:
        """Remove the name tags from a comment or docstring, and replace the names that stand as separate words."""
        text, tag_count = self._tag_pattern.subn(lambda tag: tag["delimiter"] or "", text)
        text, mention_count = self._mention_pattern.subn(
            lambda mention: _match_case(REPLACEMENT_NAMES[0], mention[0]), text
        )
        if tag_count or mention_count:
            self.treatment_counts[Treatment.NAME_REMOVED_FROM_COMMENT] += tag_count + mention_count
        return text

    def _get_or_assign_replacement(self, word: str) -> str:
        if word not in self._replacement_by_word:
            replacement = word if self._is_word_in_repository(word) else self._find_unused_replacement(word)
            self._replacement_by_word[word] = replacement
            if replacement != word:
                self.treatment_counts[Treatment.NAME_REPLACED_IN_CODE] += 1
        return self._replacement_by_word[word]

    def _find_unused_replacement(self, word: str) -> str:
        candidates = (self._substitute_names(word, replacement_name) for replacement_name in _iter_replacement_names())
        return next(candidate for candidate in candidates if not self._is_word_in_use(candidate))

    def _substitute_names(self, word: str, replacement_name: str) -> str:
        return self._name_pattern.sub(lambda name: _match_case(replacement_name, name[0]), word)

    def _is_word_in_use(self, word: str) -> bool:
        if re.search(rf"\b{re.escape(word)}\b", self._changed_files_text):
            return True
        return word in self._replacement_by_word.values() or self._is_word_in_repository(word)


def _build_name_regex(names: Iterable[str]) -> str:
    """Return a regex for any of `names`, longest first, in any case and with any separator between its words."""
    longest_first = sorted(names, key=len, reverse=True)
    spellings = (r"[-_. /]?".join(re.findall(r"[^\W_]+", name)) for name in longest_first)
    alternatives = "|".join(filter(None, spellings)) or NEVER_MATCHING_REGEX
    return f"{NAME_START_REGEX}(?i:{alternatives}){NAME_END_REGEX}"


def _compile_signature_pattern(name_regex: str) -> re.Pattern[str]:
    """Match a commit trailer with any email address, or an attribution such as `Generated by NAME v2 (URL).`"""
    trailer = rf"(?i:{COMMIT_TRAILER_REGEX})[^<\n]{{0,80}}<\S+@\S+>"
    verb_phrase = rf"(?:this \w+ (?:was|is) )?{AUTHORSHIP_VERB_REGEX} (?:by|with|using)"
    introduction = rf"(?:🤖 ?)?(?i:\b(?:{verb_phrase}|author:|{COMMIT_TRAILER_REGEX}) (?:the )?)"
    product = rf"\[?{name_regex}(?i:{VERSION_SUFFIX_REGEX}(?: (?:agent|cli|ai|code|model)\b)*)"
    address = r"(?:\]\(\S*\)| ?<\S*>| ?\(\S*\))?"
    terminator = r"(?:\.(?!\w)|(?=\W*$)|(?:[,:;]| [-–—]) )"
    return re.compile(f"{trailer}|{introduction}{product}{address}{terminator}")


def _compile_tag_pattern(name_regex: str) -> re.Pattern[str]:
    """Match `NAME:` or `[NAME]` after a comment's opening delimiter, or the `(NAME)` of `TODO(NAME)`."""
    prefix_tag = rf"^(?P<delimiter>\s*[#/*;<!%-][\s#/*;<!%-]*)(?:\[{name_regex}\]:?|{name_regex}:) +"
    assignee_tag = rf"(?<=[A-Z]{{3}})\({name_regex}\)"
    return re.compile(f"{prefix_tag}|{assignee_tag}")


def _iter_replacement_names() -> Iterator[str]:
    """Yield tool, helper, assistant, tool1, helper1, and so on without end."""
    yield from REPLACEMENT_NAMES
    for number in count(1):
        for name in REPLACEMENT_NAMES:
            yield f"{name}{number}"


def _match_case(replacement: str, original: str) -> str:
    """Return the lowercase `replacement` in upper case, capitalized or unchanged, as `original` is."""
    if original.isupper():
        return replacement.upper()
    if original[0].isupper():
        return replacement.capitalize()
    return replacement


def _has_balanced_comment_delimiters(text: str) -> bool:
    """Removing a line that only opens or only closes a block comment would turn code into comment, or the reverse."""
    return ("/*" in text) == ("*/" in text) and ("<!--" in text) == ("-->" in text)
