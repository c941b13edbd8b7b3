"""The search of git objects for phrases and secrets, in one worker process for each CPU."""

import os
import pickle
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.errors import BakeoffError, InfrastructureError
from harness.git.commands import iter_git_objects
from harness.sandbox.backends import count_usable_cpus
from harness.utils.cache import create_scratch_directory
from harness.utils.subprocesses import run_subprocess
from suites.egress.search import PhraseMatcher
from suites.egress.streams import StreamWalker, is_plain_data
from suites.export.changed_regions import extract_changed_regions
from suites.export.secret_scanner import DetectedSecret, SecretScanner, has_private_key_marker

ASCII_BYTES = bytes(range(128))
TREE_ENTRY_ID_PATTERNS = {40: re.compile(rb"(?s)\0.{20}"), 64: re.compile(rb"(?s)\0.{32}")}
"""By the length of a hexadecimal object id."""
CLAIMED_SUFFIX = ".claimed"
MIN_BATCHES_PER_WORKER = 2
"""A worker takes about as long to start as one batch takes to search."""


class SearchTerms(NamedTuple):
    """What is searched for, besides the patterns of secrets."""

    phrases: Sequence[bytes]
    api_keys: Mapping[str, bytes]


class ObjectBatch(NamedTuple):
    """Objects of one repository. Each is compared with the one before it, so similar ones should be adjacent."""

    git_directory: Path
    object_ids: Sequence[str]


@dataclass
class ObjectFindings:
    """What a search found. A location is `ID (TYPE)`, followed by `!member` for a member of an archive."""

    phrases_by_location: dict[str, list[bytes]] = field(default_factory=dict)
    """Each phrase that occurs is listed under at least one location, but not under all."""
    secrets: list[DetectedSecret] = field(default_factory=list)
    nested_object_ids: set[str] = field(default_factory=set)
    """The objects of the packs and bundles that were committed as files."""

    def merge(self, other: ObjectFindings) -> None:
        """Add the findings of `other`."""
        self.phrases_by_location |= other.phrases_by_location
        self.secrets += other.secrets
        self.nested_object_ids |= other.nested_object_ids


def scan_objects(batches: Sequence[ObjectBatch], terms: SearchTerms) -> ObjectFindings:
    """Search every object of `batches`. Raise `InfrastructureError` if an object is unreadable or a worker fails."""
    worker_count = min(count_usable_cpus(), len(batches) // MIN_BATCHES_PER_WORKER)
    if worker_count <= 1:
        return _scan_batches(batches, terms)

    # If this block is left early, the queue is removed first, so each worker exits after its current batch.
    with ThreadPoolExecutor(worker_count) as executor, create_scratch_directory() as queue_directory:
        batch_paths = [queue_directory / str(index) for index in range(len(batches))]
        for path, batch in zip(batch_paths, batches, strict=True):
            path.write_bytes(pickle.dumps(batch))
        futures = [executor.submit(_run_worker, batch_paths, terms) for _ in range(worker_count)]
        findings = ObjectFindings()
        for future in as_completed(futures):
            findings.merge(future.result())
        if not all(path.with_suffix(CLAIMED_SUFFIX).exists() for path in batch_paths):
            raise _build_worker_error("the cache was changed during the search")
        return findings


def _run_worker(batch_paths: Sequence[Path], terms: SearchTerms) -> ObjectFindings:
    """`multiprocessing` is not used, because it would import modules from the user's working directory."""
    command = [sys.executable, "-I", "-c", f"from {__name__} import serve_queue; serve_queue()"]
    result = run_subprocess(command, stdin=pickle.dumps((batch_paths, terms)), build_error=_build_worker_error)
    findings: ObjectFindings = pickle.loads(result.stdout)
    return findings


def _build_worker_error(message: str) -> InfrastructureError:
    cause = f"Nothing was written: the export's history could not be checked: {message}"
    return InfrastructureError(cause, "Run the same command again.", code="export_not_readable")


def serve_queue() -> None:
    """Run a worker: read its arguments from stdin, search the batches that it claims, and write the findings."""
    batch_paths, terms = pickle.load(sys.stdin.buffer)
    try:
        findings = _scan_batches(_iter_claimed_batches(batch_paths), terms)
    except BakeoffError as error:
        sys.exit(error.cause)
    pickle.dump(findings, sys.stdout.buffer)


def _iter_claimed_batches(batch_paths: Iterable[Path]) -> Iterator[ObjectBatch]:
    for path in batch_paths:
        claimed_path = path.with_suffix(CLAIMED_SUFFIX)
        try:
            os.rename(path, claimed_path)
        except FileNotFoundError:
            continue
        yield pickle.loads(claimed_path.read_bytes())


def _scan_batches(batches: Iterable[ObjectBatch], terms: SearchTerms) -> ObjectFindings:
    matcher = PhraseMatcher(terms.phrases)
    secret_scanner = SecretScanner(terms.api_keys)
    phrases_by_location: dict[str, list[bytes]] = {}
    matched_phrases: set[bytes] = set()

    def scan_stream(location: str, chunks: Iterator[bytes]) -> None:
        matches = matcher.find_matches(secret_scanner.scan_chunks(location, chunks))
        if not matched_phrases.issuperset(matches):
            matched_phrases.update(matches)
            phrases_by_location.setdefault(location, []).extend(matches)

    has_non_latin_phrases = not all(map(bytes.isascii, terms.phrases))
    walker = StreamWalker(scan_stream)
    for batch in batches:
        walker.walk_objects(_iter_unsearched_contents(batch, has_non_latin_phrases))
    return ObjectFindings(phrases_by_location, secret_scanner.list_secrets(), walker.git_object_ids)


def _iter_unsearched_contents(batch: ObjectBatch, has_non_latin_phrases: bool) -> Iterator[tuple[str, bytes]]:
    """Yield the location and the contents of each object, without what the previous one of its kind has too."""
    previous_text = b""
    previous_entry_names = b""
    for object_id, object_type, contents in iter_git_objects(batch.git_directory, batch.object_ids):
        location = f"{object_id} ({object_type})"
        if object_type == "tree":
            # The rest of a tree is the ids of other objects.
            entry_names = b"\0".join(TREE_ENTRY_ID_PATTERNS[len(object_id)].split(contents))
            if entry_names != previous_entry_names:
                yield location, entry_names
            previous_entry_names = entry_names
        elif b"\0" in contents or not is_plain_data(contents):
            yield location, contents
        else:
            yield location, _reduce_text(contents, previous_text, has_non_latin_phrases)
            previous_text = contents


def _reduce_text(text: bytes, searched_text: bytes, has_non_latin_phrases: bool) -> bytes:
    """Return the changed regions of `text`, or all of it if a match could extend beyond them."""
    # A non-Latin phrase continues across any amount of ASCII text.
    may_be_non_latin = has_non_latin_phrases and not text.isascii()
    if may_be_non_latin and text.translate(None, ASCII_BYTES) != searched_text.translate(None, ASCII_BYTES):
        return text
    if has_private_key_marker(text):
        return text
    changed_text = extract_changed_regions(text, searched_text)
    return changed_text if is_plain_data(changed_text) else text
