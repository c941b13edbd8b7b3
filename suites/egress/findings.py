"""Conversion of phrase matches to findings about tasks."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from suites.egress.normalization import count_weighted_letters
from suites.egress.phrases import PhraseOwner, SearchableTaskPart
from suites.egress.search import PhraseMatches

MAX_IDIOM_LETTERS = 24
"""Lines of up to this many letters and digits often recur by coincidence, so only a phrase's excess counts."""
MIN_CONCLUSIVE_LETTERS = 40
"""The total excess that is conclusive. So is one test line of this length; lines of fixes share longer idioms."""
MIN_HALF_MATCH_LETTERS = {"id": 0, "oracle": 0, "solution": MAX_IDIOM_LETTERS + 1, "statement": MIN_CONCLUSIVE_LETTERS}
"""A match of half of a part is conclusive if it has this many letters."""
TEST_DEFINITION_PATTERN = re.compile(rb"(?:async)?(?:def|func|fn)[Tt]est.{21}")


@dataclass(frozen=True)
class LeakFinding:
    """The phrases of one task that occur at one location."""

    task_id: str
    location: str
    line_number: int
    """The line of the first match."""
    parts: tuple[SearchableTaskPart, ...]
    phrases: frozenset[bytes]
    is_conclusive: bool

    @property
    def location_with_line(self) -> str:
        return f"{self.location}:{self.line_number}"

    def to_summary(self) -> dict[str, object]:
        """Return the JSON values that `egress audit` prints. They hold no text of the task."""
        return {
            "task": self.task_id,
            "where": self.location_with_line,
            "parts": self.parts,
            "matches": len(self.phrases),
        }


def iter_leak_findings(
    matches_by_location: Mapping[str, PhraseMatches], phrases_by_owner: Mapping[PhraseOwner, set[bytes]]
) -> Iterator[LeakFinding]:
    """Yield a finding for each location and task that have a phrase in common."""
    owners_by_phrase: dict[bytes, list[PhraseOwner]] = defaultdict(list)
    for owner, phrases in phrases_by_owner.items():
        for phrase in phrases:
            owners_by_phrase[phrase].append(owner)

    for location, line_number_by_phrase in matches_by_location.items():
        matches_by_task: dict[str, dict[PhraseOwner, set[bytes]]] = defaultdict(lambda: defaultdict(set))
        for phrase in line_number_by_phrase:
            for owner in owners_by_phrase.get(phrase, ()):
                matches_by_task[owner.task_id][owner].add(phrase)

        for task_id, matches_by_owner in matches_by_task.items():
            matched_phrases = frozenset().union(*matches_by_owner.values())
            is_conclusive = any(
                _is_conclusive_match(owner.part, matches, phrases_by_owner[owner])
                for owner, matches in matches_by_owner.items()
            )
            yield LeakFinding(
                task_id=task_id,
                location=location,
                line_number=min(line_number_by_phrase[phrase] for phrase in matched_phrases),
                parts=tuple(sorted(owner.part for owner in matches_by_owner)),
                phrases=matched_phrases,
                is_conclusive=is_conclusive,
            )


def _is_conclusive_match(part: SearchableTaskPart, matched_phrases: set[bytes], all_phrases: set[bytes]) -> bool:
    """Return whether `matched_phrases`, of a part that has `all_phrases`, are too many for a coincidence."""
    phrase_lengths = [count_weighted_letters(phrase) for phrase in matched_phrases]
    half_of_part = sum(map(count_weighted_letters, all_phrases)) / 2
    if sum(phrase_lengths) >= max(half_of_part, MIN_HALF_MATCH_LETTERS[part]):
        return True

    if part == "oracle":
        has_long_line = max(phrase_lengths) >= MIN_CONCLUSIVE_LETTERS
        if has_long_line or any(map(TEST_DEFINITION_PATTERN.match, matched_phrases)):
            return True

    excess_letters = sum(max(0, length - MAX_IDIOM_LETTERS) for length in phrase_lengths)
    return excess_letters >= MIN_CONCLUSIVE_LETTERS
