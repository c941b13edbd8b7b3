"""The reviewers' private links."""

from gates.review.records import ReviewLink, ReviewSet
from gates.review.server.tokens import create_token, hash_token, read_link_path
from gates.review.state import find_reviewer_index, get_current_review_set, read_reviewer_names
from harness.storage.ledger import Ledger
from harness.trial import Trial


def get_or_create_link_paths(trial: Trial, review_set: ReviewSet) -> dict[str, str]:
    """Return the URL path of each reviewer's link, by name. Links that do not exist are appended to the ledger."""
    reviewer_names = read_reviewer_names(trial, review_set)
    with trial.ledger.acquire_write_lock():
        token_hashes = _read_token_hashes(trial.ledger, review_set)
        missing_indexes = [index for index in range(len(reviewer_names)) if index not in token_hashes]
        trial.ledger.append(*(_create_link(trial, review_set, index) for index in missing_indexes))

    token_hashes = _read_token_hashes(trial.ledger, review_set)
    return {name: read_link_path(trial.blobs, token_hashes[index]) for index, name in enumerate(reviewer_names)}


def replace_reviewer_link(trial: Trial, reviewer_name: str) -> str:
    """Revoke the reviewer's link to the current review set, and return the URL path of a new one."""
    review_set = get_current_review_set(trial.ledger).review_set
    reviewer_names = read_reviewer_names(trial, review_set)
    reviewer_index = find_reviewer_index(reviewer_names, reviewer_name)
    trial.ledger.append(_create_link(trial, review_set, reviewer_index))
    return get_or_create_link_paths(trial, review_set)[reviewer_names[reviewer_index]]


def find_reviewer_by_token(ledger: Ledger, review_set: ReviewSet, token: str) -> int | None:
    """Return the index of the reviewer whose current link has `token`, or None if it is unknown or revoked."""
    presented_hash = hash_token(token)
    for reviewer_index, token_hash in _read_token_hashes(ledger, review_set).items():
        if token_hash == presented_hash:
            return reviewer_index
    return None


def _read_token_hashes(ledger: Ledger, review_set: ReviewSet) -> dict[int, str]:
    """Return the token hash of each reviewer's latest link, by reviewer index."""
    return {link.reviewer: link.token for link in ledger.read_records(ReviewLink) if link.review_set == review_set.id}


def _create_link(trial: Trial, review_set: ReviewSet, reviewer_index: int) -> ReviewLink:
    """Store a new token as a blob, and return its record without appending it."""
    return ReviewLink(review_set=review_set.id, reviewer=reviewer_index, token=create_token(trial.blobs))
