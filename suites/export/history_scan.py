"""The search of an export's git history, and the cache of its findings, by which no object is searched twice."""

import logging
from collections.abc import Collection, Sequence
from compression import zstd
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from itertools import batched
from pathlib import Path

from pydantic import ValidationError

from harness.storage.ledger import FrozenModel
from harness.utils.cache import get_or_build_entry
from harness.utils.filesystem import write_file_atomically
from harness.utils.hashing import hash_bytes, hash_values
from suites.egress.attribution import hash_search_rules
from suites.export.context import ExportContext
from suites.export.git_history import ExportedHistory
from suites.export.object_scanner import ObjectBatch, ObjectFindings, SearchTerms, scan_objects
from suites.export.secret_scanner import DetectedSecret, SecretScanner, create_line_detectors

logger = logging.getLogger(__name__)

OBJECTS_PER_BATCH = 2000
SCAN_FILE_NAME = "scan.json.zst"
COMPRESSION_OPTIONS: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
PHRASE_HASH_LENGTH = 20
ABBREVIATED_ID_LENGTH = 12


class _CachedScan(FrozenModel):
    """A complete search of `object_ids` for `phrase_hashes`. It holds no secret and no text of a task."""

    object_ids: frozenset[str] = frozenset()
    phrase_hashes: frozenset[str] = frozenset()
    phrase_hashes_by_location: dict[str, list[str]] = {}
    secrets: list[DetectedSecret] = []
    nested_object_ids: frozenset[str] = frozenset()


def scan_histories(export: ExportContext, directory: Path, terms: SearchTerms) -> ObjectFindings:
    """Return the findings in the histories of the export that is staged in `directory`, with readable locations.

    The trial's previous search is reused if it had the same rules and keys, covered all of `terms.phrases`, and read
    only objects that this export has too. Only the other objects are then read.
    """
    histories = export.histories
    phrase_by_hash = {hash_bytes(phrase)[:PHRASE_HASH_LENGTH]: phrase for phrase in terms.phrases}
    key_hashes = {name: hash_bytes(key) for name, key in terms.api_keys.items()}
    cache_key = hash_values(str(export.trial.directory), compute_rules_hash(), key_hashes)
    cache_path = get_or_build_entry("scans", cache_key, lambda _: None) / SCAN_FILE_NAME

    cached_scan = _read_cached_scan(cache_path)
    if not (cached_scan.object_ids <= histories.object_ids and cached_scan.phrase_hashes >= phrase_by_hash.keys()):
        cached_scan = _CachedScan()
    findings = ObjectFindings({}, list(cached_scan.secrets), set(cached_scan.nested_object_ids))
    for location, phrase_hashes in cached_scan.phrase_hashes_by_location.items():
        if phrases := [phrase_by_hash[phrase_hash] for phrase_hash in phrase_hashes if phrase_hash in phrase_by_hash]:
            findings.phrases_by_location[location] = phrases

    batches = []
    for history in histories.items:
        new_ids = [object_id for object_id in history.object_ids if object_id not in cached_scan.object_ids]
        for object_ids in batched(history.sort_by_path(new_ids) if new_ids else (), OBJECTS_PER_BATCH, strict=False):
            batches.append(ObjectBatch(history.git_directory, object_ids))
    if batches:
        findings.merge(scan_objects(batches, terms))
        _write_cached_scan(cache_path, histories.object_ids, findings, terms)
    return _resolve_locations(findings, histories.items, directory)


@cache
def compute_rules_hash() -> str:
    """Hash the patterns of secrets, and the source code that decides what is searched and what matches."""
    return hash_values(
        hash_search_rules(),
        version("detect-secrets"),
        [pattern.pattern for detector in create_line_detectors() for pattern in detector.denylist],
        sorted(hash_bytes(path.read_bytes()) for path in Path(__file__).parent.glob("*.py")),
    )


def _read_cached_scan(path: Path) -> _CachedScan:
    """Return the scan at `path`, or an empty one if the file is missing or fails its checksum."""
    try:
        return _CachedScan.model_validate_json(zstd.decompress(path.read_bytes()))
    except OSError, zstd.ZstdError, ValidationError:
        return _CachedScan()


def _write_cached_scan(path: Path, object_ids: Collection[str], findings: ObjectFindings, terms: SearchTerms) -> None:
    locations = "\n".join(_list_locations(findings))
    secret_scanner = SecretScanner(terms.api_keys)
    list(secret_scanner.scan_chunks("", iter([locations.encode(errors="replace")])))
    if secret_scanner.list_secrets() or not locations.replace("\n", "").isprintable():
        logger.debug("The findings are not cached, because of the name of an archive's member")
        return

    hash_by_phrase = {phrase: hash_bytes(phrase)[:PHRASE_HASH_LENGTH] for phrase in terms.phrases}
    scan = _CachedScan(
        object_ids=frozenset(object_ids),
        phrase_hashes=frozenset(hash_by_phrase.values()),
        phrase_hashes_by_location={
            location: [hash_by_phrase[phrase] for phrase in phrases]
            for location, phrases in findings.phrases_by_location.items()
        },
        secrets=findings.secrets,
        nested_object_ids=frozenset(findings.nested_object_ids),
    )
    write_file_atomically(path, zstd.compress(scan.model_dump_json().encode(), options=COMPRESSION_OPTIONS))


def _list_locations(findings: ObjectFindings) -> list[str]:
    return [*findings.phrases_by_location, *(secret.location for secret in findings.secrets)]


def _resolve_locations(
    findings: ObjectFindings, histories: Sequence[ExportedHistory], directory: Path
) -> ObjectFindings:
    """Replace each `ID (TYPE)` with `history!path (TYPE ID)`."""
    object_ids = {location.partition(" ")[0] for location in _list_locations(findings)}
    prefix_by_id = {}
    for history in histories if object_ids else ():
        paths_by_id = {object_id: path for object_id, path in history.iter_object_paths() if object_id in object_ids}
        for object_id in object_ids.intersection(history.object_ids):
            path_prefix = f"{paths_by_id.get(object_id, '')} ".lstrip()
            prefix_by_id[object_id] = f"{history.path.relative_to(directory)}!{path_prefix}"

    def resolve_location(location: str) -> str:
        object_id, _, remainder = location.partition(" ")
        abbreviated_id = object_id[:ABBREVIATED_ID_LENGTH]
        return prefix_by_id[object_id] + remainder.replace(")", f" {abbreviated_id})", 1)

    secrets = [replace(secret, location=resolve_location(secret.location)) for secret in findings.secrets]
    return ObjectFindings(
        {resolve_location(location): phrases for location, phrases in findings.phrases_by_location.items()},
        sorted(secrets, key=lambda secret: (secret.location, secret.id)),
        findings.nested_object_ids,
    )
