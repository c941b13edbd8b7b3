"""The words of prose and of identifiers, in a form in which the two can be compared."""

import re

STOP_WORD_PATTERN = re.compile(
    r"(?i)a|an|the|and|or|of|to|in|for|on|with|it|some|more|fix\w*|bug\w*|updat\w+|chang\w+|improv\w+|refactor\w*"
    r"|add\w*|tests?|issues?|minor|small|misc|stuff|things?|code|wip|clean\w*|feat|chore|support|tweak\w*|various"
    r"|review|regressions?|follow-?up"
)
"""Matches the words that could describe any change."""
FUNCTION_WORD_PATTERN = re.compile(
    r"all|also|any|are|assert|been|before|but|can|could|def|does|each|else|from|had|has|have|instead|into|its|make|new"
    r"|not|now|one|only|other|same|self|should|than|that|their|them|then|there|these|they|this|those|used?|was|were"
    r"|when|where|which|while|will|would"
)
WORD_PART_PATTERN = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])|[A-Z][a-z]{2}|[^\W\x00-\x7f]+")
INFLECTION_PATTERN = re.compile(r"(?<=...)(ing|ed|es|e|s)$")
STEM_LENGTH = 6
MIN_SHARED_STEMS = 2
"""Two texts that share fewer stems may do so by chance."""


def count_content_words(prose: str) -> int:
    """Return the number of words in `prose`, without those that could describe any change."""
    return sum(not STOP_WORD_PATTERN.fullmatch(word) for word in re.findall(r"\w+", prose))


def extract_stems(text: str) -> set[str]:
    """Return the stems of the content words in `text`. Identifiers are split into their words."""
    words = {word.lower() for word in WORD_PART_PATTERN.findall(text)}
    words = {word for word in words if not STOP_WORD_PATTERN.fullmatch(word)}
    words = {word for word in words if not FUNCTION_WORD_PATTERN.fullmatch(word)}
    return {INFLECTION_PATTERN.sub("", word)[:STEM_LENGTH] for word in words}
