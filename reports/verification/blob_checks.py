"""Consistency checks between ledger records and the blobs that they reference."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import get_args

from pydantic import BaseModel, ValidationError

from gates.review.records import ReviewSet, ReviewSetClosed, UnblindingKey
from harness.errors import IntegrityError
from harness.oracles.base import Grade
from harness.storage.attempts import read_attempts
from harness.storage.blobs import BlobId, BlobStore
from harness.storage.ledger import Ledger
from reports.verification.record_checks import list_entries_in_order


def collect_referenced_blobs(ledger: Ledger) -> dict[str, int]:
    """Map the id of each blob that the ledger references to the number of the first record that references it."""
    record_number_by_blob: dict[str, int] = {}
    for entry in list_entries_in_order(ledger):
        for blob_id in _iter_blob_ids(entry.record):
            record_number_by_blob.setdefault(blob_id, entry.number)
    return record_number_by_blob


def _iter_blob_ids(value: object) -> Iterator[str]:
    """Yield the value of every `BlobId` field in `value`, descending into nested models and tuples."""
    if isinstance(value, BaseModel):
        blob_field_names = _get_blob_field_names(type(value))
        for field_name, field_value in value:
            if field_name in blob_field_names and field_value:
                yield field_value
            else:
                yield from _iter_blob_ids(field_value)
    elif isinstance(value, tuple):
        for item in value:
            yield from _iter_blob_ids(item)


@cache
def _get_blob_field_names(model_type: type[BaseModel]) -> set[str]:
    """Return the names of the fields whose type is `BlobId` or `BlobId | None`."""
    _, blob_marker = get_args(BlobId)
    return {
        name
        for name, field in model_type.model_fields.items()
        if blob_marker in field.metadata or BlobId in get_args(field.annotation)
    }


def find_corrupt_blobs(blobs: BlobStore, record_number_by_blob: Mapping[str, int]) -> Iterator[str]:
    """Yield a message for each blob that is missing or does not match its hash."""
    for blob_id, record_number in record_number_by_blob.items():
        try:
            blobs.get(blob_id)
        except IntegrityError as error:
            yield f"{error.cause} Record {record_number} references it."


def find_inconsistent_blobs(ledger: Ledger, blobs: BlobStore) -> Iterator[str]:
    """Yield a message for each outcome or unblinding key whose copies in the ledger and in a blob differ."""
    yield from _find_grade_mismatches(ledger, blobs)
    yield from _find_unblinding_key_mismatches(ledger, blobs)


def _find_grade_mismatches(ledger: Ledger, blobs: BlobStore) -> Iterator[str]:
    @cache
    def read_grade(blob_id: str) -> Grade | None:
        try:
            return Grade.model_validate_json(blobs.get(blob_id))
        except ValidationError:
            return None

    records = [record for attempt in read_attempts(ledger).values() for record in attempt.grade_by_rules.values()]
    for record in records:
        grade = read_grade(record.details)
        if grade and grade.outcome == record.outcome and grade.reason == record.reason:
            if grade.failed_test_indexes != record.failed_tests:
                yield f"Attempt {record.attempt} has other failed tests in the ledger than in its stored grade."
            continue
        stored_outcome = f"{grade.outcome} ({grade.reason})" if grade else "nothing readable"
        yield (
            f"Attempt {record.attempt} is {record.outcome} in the ledger, but its stored grade says {stored_outcome}."
        )


def _find_unblinding_key_mismatches(ledger: Ledger, blobs: BlobStore) -> Iterator[str]:
    key_blob_by_set = {review_set.id: review_set.key for review_set in ledger.read_records(ReviewSet)}
    for entry in ledger.read_entries(ReviewSetClosed):
        key_blob_id = key_blob_by_set.get(entry.record.review_set)
        if not key_blob_id or UnblindingKey.model_validate_json(blobs.get(key_blob_id)) != entry.record.key:
            yield f"Record {entry.number} reveals an unblinding key that its review set was not created with."
