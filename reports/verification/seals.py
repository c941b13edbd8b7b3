"""Lookup of a hash that was kept outside the trial: a seal, a record's hash or a report's fingerprint."""

import re

from gates.registration.records import Registration
from harness.errors import InvalidInputError
from harness.storage.attempts import AttemptGraded
from harness.storage.ledger import Ledger
from reports.formatting import format_count, format_long_date

MIN_SEAL_HEX_DIGITS = 12


def parse_hash_option(text: str, option: str) -> str:
    """Return the lowercase hex digits of `text`, the value of `option`. Whitespace and a caption are ignored."""
    compact_text = "".join(text.lower().split())
    digits = re.sub(r"^(seal|sha256|fingerprint):?", "", compact_text)
    if not re.fullmatch("[0-9a-f]+", digits):
        raise InvalidInputError(
            f"`{option}` is {text[:80]!r}, which is not a hexadecimal hash.",
            "Specify the 64 hex digits that `bakeoff register` or `bakeoff report` printed.",
            code="invalid_seal",
        )
    return digits


def require_hash_length(prefix: str, option: str) -> None:
    """Raise `InvalidInputError` if `prefix`, the value of `option`, is too short to identify a hash."""
    if len(prefix) < MIN_SEAL_HEX_DIGITS:
        raise InvalidInputError(
            f"`{option}` has {format_count(len(prefix), 'hex digit')}; at least {MIN_SEAL_HEX_DIGITS} are required.",
            "Specify a longer prefix of the hash.",
            code="seal_too_short",
        )


def describe_uncovered_records(ledger: Ledger, prefix: str) -> str | None:
    """Describe the records after the one whose hash starts with `prefix`, or return None if there are none."""
    lines = ledger.read_lines()
    number = next((line["number"] for line in lines if line["hash"].startswith(prefix)), len(lines))
    if number == len(lines):
        return None
    outcome_count = sum(entry.number > number for entry in ledger.read_entries(AttemptGraded))
    return (
        f"That the {format_count(len(lines) - number, 'record')} after the seal, with "
        f"{format_count(outcome_count, 'result')}, were not rewritten. The seal reaches only to record {number:,}."
    )


def describe_matching_hash(ledger: Ledger, fingerprint: str | None, prefix: str) -> str | None:
    """Describe the record or report whose hash starts with `prefix`, or return None if there is none.

    `fingerprint` is that of the verified report. Raise `InvalidInputError` if a matching `prefix` is too short.
    """
    description_by_hash = _describe_ledger_hashes(ledger)
    if fingerprint:
        description_by_hash[fingerprint] = "this report"

    matches = [description for digest, description in description_by_hash.items() if digest.startswith(prefix)]
    if not matches:
        return None
    require_hash_length(prefix, "--seal")
    return matches[0]


def _describe_ledger_hashes(ledger: Ledger) -> dict[str, str]:
    description_by_hash = {
        line["hash"]: f"record {line['number']:,}, so nothing up to it has changed" for line in ledger.read_lines()
    }
    seals = ledger.read_entries(Registration)
    for index, seal in enumerate(seals):
        name = f"amendment {index}" if index else "the registration"
        description = f"{name} of {format_long_date(seal.time)}"
        later_amendment_count = len(seals) - index - 1
        if later_amendment_count:
            description += f", with {format_count(later_amendment_count, 'amendment')} after it"
        description_by_hash[seal.hash] = f"{description}. It covers records 1 to {seal.number:,}"
    return description_by_hash
