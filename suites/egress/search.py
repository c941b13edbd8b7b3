"""Search for many phrases at once in a stream of any length."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

from ahocorasick_rs import BytesAhoCorasick, Implementation

from suites.egress.normalization import ALPHABET_FILTERS, decode_escapes, extract_ascii_alphanumerics

CHUNK_OVERLAP_BYTES = 4096
"""The end of each chunk is searched again with the next, so that a phrase that spans both is found."""

PhraseMatches = dict[bytes, int]
"""The line number of the first match of each phrase."""


class PhraseMatcher:
    """An Aho-Corasick automaton over normalized phrases. A match may span lines."""

    def __init__(self, phrases: Iterable[bytes]) -> None:
        self.phrases = list(dict.fromkeys(filter(None, phrases)))
        self._automaton = BytesAhoCorasick(self.phrases, implementation=Implementation.ContiguousNFA)
        is_ascii_only = all(map(bytes.isascii, self.phrases))
        self._alphabet_filters = [extract_ascii_alphanumerics] if is_ascii_only else ALPHABET_FILTERS

    def find_matches(self, chunks: Iterable[bytes]) -> PhraseMatches:
        """Normalize and search the stream that `chunks` make up."""
        line_number_by_phrase_index: dict[int, int] = {}
        overlap = b""
        first_line_number = 1
        for chunk in chunks:
            text = overlap + chunk
            decoded_text = decode_escapes(text)
            newline_count = 0
            for filter_alphabet in self._alphabet_filters:
                letters = filter_alphabet(decoded_text)
                joined_letters = letters.replace(b"\n", b"")
                newline_count = max(newline_count, len(letters) - len(joined_letters))

                matches = self._automaton.find_matches_as_indexes(joined_letters, overlapping=True)
                new_matches = [match for match in matches if match[0] not in line_number_by_phrase_index]
                if not new_matches:
                    continue
                line_end_offsets = list(accumulate(map(len, letters.split(b"\n"))))
                for phrase_index, start_offset, _ in new_matches:
                    line_number = first_line_number + bisect_right(line_end_offsets, start_offset)
                    line_number_by_phrase_index.setdefault(phrase_index, line_number)

            overlap = text[-CHUNK_OVERLAP_BYTES:]
            first_line_number += newline_count - overlap.count(b"\n")
        return {self.phrases[index]: line_number for index, line_number in line_number_by_phrase_index.items()}

    def collect_matches(
        self, matches_by_location: dict[str, PhraseMatches], location: str, chunks: Iterable[bytes]
    ) -> None:
        """Add the stream's matches under `location`. Existing ones are kept, as an archive can hold a name twice."""
        if matches := self.find_matches(chunks):
            matches_by_location[location] = matches | matches_by_location.get(location, {})
