"""Classification of what a clause is about: behaviour, the implementation, or the work on the change."""

import re
from enum import Enum, auto

from suites.statements.evidence import PatchEvidence
from suites.statements.prose import CODE_SPAN_PATTERN
from suites.statements.words import extract_stems


class Topic(Enum):
    """What a clause is about."""

    BEHAVIOUR = auto()
    PROBABLY_IMPLEMENTATION = auto()
    """Only its wording suggests a diagnosis or an edit."""
    IMPLEMENTATION = auto()
    """It is a diagnosis or an edit, by the evidence of the reference patch."""
    PROCESS = auto()
    """It reports on tests, merges, reviews or housekeeping."""


MAX_SUBJECT_WORDS = 4

TEST_KIND_REGEX = r"(?:regression|unit|integration|e2e|new|existing|added|failing|missing|full|whole|related|focused)"
MODIFIERS_REGEX = r"(?:(?!(?:when|for|to|in|of|that|if|on|and|with|from)\b)[\w-]+,? ){0,4}"
PROCESS_PATTERN = re.compile(
    r"(?i)^(?:(?:this|it|we|i)(?: \w+)? )?(?:also )?(?:add|includ|updat|extend|adjust|trim|group|mov|with|plus|fix)\w*"
    rf" {MODIFIERS_REGEX}(?:tests|test cases?|coverage|test(?= for| that|\W*$))\b(?!\()"
    r"|\bregression (?:and \w+ )?(?:tests?|coverage|cases?)\b"
    r"|\b(?:fail\w*|red) (?:\w+ ){0,4}(?:before|without|on (?:main|master))\b.{0,80}\b(?:pass\w*|green)\b"
    r"|\b\d+ (?:tests? )?passed\b|\b(?:ci|checks|builds?|suite) (?:is|are|was|were|stays?) (?:still |all )?green\b"
    r"|^(?:i |we |also |manually )*(?:tested|verified|confirmed|reproduced|ran)\b"
    r" (?:with|on|against|by|locally|that|the|this|it|using|via|in)\b"
    r"|^(?:tests?|testing|test plan|tested|verification|validation): "
    rf"|^(?:also )?(?:add|updat|fix|creat|polish|adjust|expand|remov|restor|improv|tweak)\w* {MODIFIERS_REGEX}"
    r"(?:change ?log|changeset|news (?:fragments?|entry)|release notes?|readme|docs|documentation"
    r"|pr(?: ?#| number| link))(?!\w)(?! (?:gener|pars|render|format|command))"
    r"|^update [\w./-]+\.\w{1,4}\W*$|\bpre-commit\.ci\b|^ai helped\b|^(?:an? )?(?:new |unit )?(?:tests?|docs)\W*$"
    r"|^(?:for more information, see|see(?: also)?|refs?|follows?[ -]up(?: on| to)?|prepares the ground for|part of"
    r"|supersedes|reverts(?: part of)?|related(?: to)?):? ?(?:https?://\S+|\[reference removed\])?\W*$"
    r"|\b(?:address|appl|per|after|from|incorporat)\w* (?:the )?(?:pr |code )?review(?:ers?'?s?)?"
    r"(?: (?:comments?|feedback|suggestions?)|\W*$)|\bsuggestions? from (?:code )?review"
    r"|^merged? (?:remote-tracking )?(?:branch|pull request|(?:origin/|upstream/)?(?:main|master)\b)"
    r"|^rebased? (?:on|onto)\b"
)
PROCESS_PATTERN_BY_DOMAIN_WORD = {
    "test": re.compile(
        rf"(?i)\b(?:tests?|regressions|specs|suite)\b(?: \w+){{0,3}} (?:pass(?:es|ed)?|fails? (?:before|without))\b"
        rf"|\b{TEST_KIND_REGEX} (?:tests?|regressions)\b|\btest (?:suite|coverage)\b|\b(?:covered|caught) by .*tests?\b"
        r"|^(?:the )?tests? (?:now |also )?(?:cover|check|verif|exercis|assert|ensur|add|updat|both)"
        r"|\b(?:pytest|tox|npm (?:run )?test|go test|cargo test)\b"
    ),
    "conflict": re.compile(
        r"(?i)\bmerge conflicts?\b|\bboth sides of the (?:\w+ )?conflict|^(?:resolv|fix)\w* (?:the )?conflicts?\W*$"
    ),
    "doc": re.compile(rf"(?i)^(?:add|updat|fix|polish|improv)\w* {MODIFIERS_REGEX}docstrings?\b"),
    "merge": re.compile(r"(?i)\b(?:before|after|during) (?:the )?(?:merge|rebase)\W*(?:,|$)"),
    "lint": re.compile(r"(?i)\b(?:ruff|flake8|eslint|prettier|gofmt|clippy|linter|linting|lint (?:errors?|warn))"),
}
"""Talk of process, unless the changed code is itself about the key."""
CREDIT_PATTERN = re.compile(
    r"(?i)^(?:many )?thanks?\b(?! to (?-i:[a-z]))|^[\w ]{0,30}(?:discovered|reported|contributed) by @"
)
MAINTENANCE_PREFIX_PATTERN = re.compile(r"(?i)(?:tests?|chore|style|docs?|ci|build)(?:\(.*\))?:|fixup!")
MAINTENANCE_NOTE_PATTERN = re.compile(
    r"(?i)(wip|docs|(pr |code )?(review|feedback|comments?|clean ?up|nits?)( \w+)?( \([\w .@-]+\))?"
    r"|(and )?(add|update|fix|apply|run|address|more|expand)\w* (an? |the |some |pr |review )*"
    r"(changes|typos?|lint\w*|format(ting)?|style|ruff|black|mypy|review|comments?|feedback|examples?|type hints"
    r"|missing (\w+ )?imports?)\b.{0,30})\.?"
)

COMMIT_TYPE_PATTERN = re.compile(r"(?i)^(?:fix|feat|perf|bugfix)(?:\([^)]*\))?!?: ")
ACTOR_REGEX = (
    r"(?:(?:this|the) (?:change|commit|patch|pr|fix) (?:is to )?|(?:we|i) |fix(?:ed)? (?:this|it) by |instead,? )?"
    r"(?:(?:now|also|only|just|simply|always|then) )*"
)
CODE_VERB_REGEX = (
    r"(?:reus|extract|refactor|rewr[io]t|inlin(?:es|ed|ing)\b|hoist|iterat|recurs(?:e|es|ing)\b|anchor|delegat"
    r"|centraliz|consolidat|simplif|guard|prob(?:e|ing)\b|short-circuit|factor)"
)
EDIT_VERB_REGEX = (
    rf"(?:{CODE_VERB_REGEX}|us(?:e|es|ing)|replac|mov(?:e|es|ed|ing)\b|renam|call|wrap|stor(?:e|es|ing)\b|cach|track"
    r"|compar|descend|rout(?:e|es|ing)\b|switch|swap|introduc|initiali[sz]|scan|consum|collect|thread|split|defer"
    r"|clos(?:e|ing)\b|open(?:ing)?\b|import(?:ing)?\b|tak(?:e|ing)\b)"
)
INFLECTION_REGEX = r"(?:e|es|ed|s|d|ing|ping|ning|y|ies|ied|ying)?(?=[ :])"
CODE_EDIT_PATTERN = re.compile(rf"(?i)^{ACTOR_REGEX}{CODE_VERB_REGEX}{INFLECTION_REGEX}")
EDIT_PATTERN = re.compile(rf"(?i)^{ACTOR_REGEX}{EDIT_VERB_REGEX}{INFLECTION_REGEX}")
"""Also matches behaviour, such as "Wrap long lines", so it needs other evidence."""
IMPERATIVE_PATTERN = re.compile(
    rf"(?i)^{ACTOR_REGEX}(?:{EDIT_VERB_REGEX}|add|remov|drop|delet|chang|updat|implement|overrid|mak|set|pass|check"
    r"|appl|extend|match|creat|defin|mirror|cop[yi]|convert|skip|reset|clear)\w{0,4}\b"
)
DIAGNOSIS_PATTERN = re.compile(
    r"(?i)\broot cause\b|^(?:the )?(?:cause|reason|culprit|fix|solution)(?::| is| was)"
    r"|^(?:this|the (?:bug|problem|issue|error|crash)) (?:is|was|happen\w+|occur\w+)(?: caused| due to|\W*$)"
    r"|^the (?:bug|problem|issue) (?:is|was) (?:that|in)\b|\binternally\b"
)
IMPLEMENTATION_NOUN_PATTERN = re.compile(
    r"(?i)\b(?:(?<!infinite )(?<!event )(?<!endless )loops?|helpers?|regexp?(?:es)?|look(?:ahead|behind)|guards?"
    r"|call ?sites?|(?:fast|slow|code|same)[ -]paths?|(?:local|temporary|instance) variables?|early return"
    r"|(?:same|sibling|nil|null|none|bounds|length|type) checks?|(?:if|else|except|catch) (?:branch|clause|block)"
    r"|binary search|lookup table|scanner|single[ -]pass|state machine|off-by-one|to the (?:caller|pattern)"
    r"|try/(?:except|catch|finally)|isinstance|refactor\w*)\b"
)
BEHAVIOUR_PATTERN = re.compile(
    r"(?i)\b(?:should|must|expected|no longer|now|instead of|by default|rais\w+|throws?|threw|panic\w*|crash\w*"
    r"|returns?|returned|prints?|reject\w*|accept\w*|errors?|unchanged|preserved|still)\b"
)
EXPECTATION_PATTERN = re.compile(r"(?i)\b(?:should|must|no longer|raises?|throws?|returns?|rejects?|accepts?)\b")
ADDED_METHOD_PATTERN = re.compile(r"(?i)^(?:implement|overrid|defin|add)\w* (?:an? )?`?__\w+__")
CONDITION_PATTERN = re.compile(r"(?i)\b(?:when(?:ever)?|if|unless|except|only for|by default|e\.g)\b")


def is_about_process(text: str, evidence: PatchEvidence) -> bool:
    """Return whether the clause `text` reports on tests, merges, reviews or housekeeping."""
    text = _normalize_clause(text)
    if PROCESS_PATTERN.search(text) or CREDIT_PATTERN.search(text):
        return True
    patterns = PROCESS_PATTERN_BY_DOMAIN_WORD.items()
    return any(pattern.search(text) and not evidence.is_domain_word(word) for word, pattern in patterns)


def is_maintenance_note(text: str) -> bool:
    """Return whether `text` has the form of a note on routine work, such as "fix typo" or "docs: reword"."""
    text = _normalize_clause(text)
    return bool(MAINTENANCE_PREFIX_PATTERN.match(text) or MAINTENANCE_NOTE_PATTERN.fullmatch(text))


def is_edit_stated(text: str, evidence: PatchEvidence) -> bool:
    """Return whether the clause `text` tells a solver what code to write."""
    text = _normalize_clause(text)
    if evidence.is_code_quoted(text) or evidence.is_replacement_stated(text):
        return True
    if any(name.startswith("_") for name in evidence.list_edited_private_names(text)):
        return True
    if ADDED_METHOD_PATTERN.match(text) or (EDIT_PATTERN.match(text) and evidence.list_newly_used_names(text)):
        return True
    is_about_code = evidence.list_private_names(text) or _has_implementation_noun(text, evidence)
    return bool(is_about_code and IMPERATIVE_PATTERN.match(text))


def classify_message_clause(text: str, evidence: PatchEvidence) -> Topic:
    """Return the topic of a clause that was written after the fix, as in a commit message or a pull request."""
    if is_about_process(text, evidence):
        return Topic.PROBABLY_IMPLEMENTATION if EXPECTATION_PATTERN.search(text) else Topic.PROCESS
    text = _normalize_clause(text)
    if evidence.is_code_quoted(text):
        return Topic.IMPLEMENTATION

    # A private name at the end of a clause may only say where a behaviour is to hold.
    subject = " ".join(text.split()[:MAX_SUBJECT_WORDS])
    is_edit = is_edit_stated(text, evidence)
    if evidence.list_private_names(subject) or (is_edit and IMPERATIVE_PATTERN.match(text)):
        return Topic.IMPLEMENTATION
    if is_edit or evidence.list_private_names(text):
        return Topic.PROBABLY_IMPLEMENTATION

    untested_names = evidence.list_untested_names(text)
    has_noun = _has_implementation_noun(text, evidence)
    is_diagnosis = DIAGNOSIS_PATTERN.search(text)
    if untested_names and (has_noun or is_diagnosis or EDIT_PATTERN.match(text)):
        return Topic.IMPLEMENTATION
    if has_noun or is_diagnosis or CODE_EDIT_PATTERN.match(text):
        return Topic.PROBABLY_IMPLEMENTATION

    is_about_name = evidence.list_untested_names(subject) or (untested_names and IMPERATIVE_PATTERN.match(text))
    if is_about_name and not BEHAVIOUR_PATTERN.search(text):
        return Topic.PROBABLY_IMPLEMENTATION
    return Topic.BEHAVIOUR


def classify_request_clause(text: str, evidence: PatchEvidence) -> Topic:
    """Return the topic of a clause that was written by or for users, as in an issue, a changelog or a manual."""
    if evidence.is_code_quoted(text) or evidence.list_new_private_names(text):
        return Topic.IMPLEMENTATION
    is_credit = CREDIT_PATTERN.search(text) and not BEHAVIOUR_PATTERN.search(text)
    return Topic.PROCESS if is_credit else Topic.BEHAVIOUR


def _has_implementation_noun(text: str, evidence: PatchEvidence) -> bool:
    """A noun that the tests use, such as "loop" in those of an interpreter, is part of the behaviour."""
    nouns = IMPLEMENTATION_NOUN_PATTERN.findall(CODE_SPAN_PATTERN.sub("", text))
    return any(" " in noun or not extract_stems(noun) & evidence.test_stems for noun in nouns)


def _normalize_clause(text: str) -> str:
    return COMMIT_TYPE_PATTERN.sub("", " ".join(text.split()))
