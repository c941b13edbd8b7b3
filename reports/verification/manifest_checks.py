"""Comparison of every file that the reader holds with the report's manifest."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath

from pydantic import ValidationError

from harness.utils.hashing import hash_bytes
from reports.rendering.manifest import MANIFEST_FILE_NAME, Manifest
from reports.rendering.report_files import BUNDLE_FILE_NAME, BUNDLE_LEDGER_FILE_NAME, PDF_FILE_NAME, SCHEMA_FILE_NAME
from reports.stage import JSON_FILE_NAME
from reports.verification.bundle import EvidenceFiles

FILE_MANAGER_PATTERNS = (".DS_Store", "._*", "Thumbs.db", "desktop.ini")
"""The files that an operating system adds to a directory or an archive. They are named, but are not an error."""


@dataclass
class ManifestCheckResult:
    """The outcome of `check_evidence_files`."""

    errors: list[str] = field(default_factory=list)
    skipped_checks: list[str] = field(default_factory=list)
    matching_names: list[str] = field(default_factory=list)


def compute_manifest_fingerprint(evidence: EvidenceFiles) -> str | None:
    """Return the hash of the manifest, or None if there is no manifest."""
    return hash_bytes(evidence.all_contents[MANIFEST_FILE_NAME]) if evidence.has_manifest else None


def check_evidence_files(evidence: EvidenceFiles, *, uses_bundle_ledger: bool) -> ManifestCheckResult:
    """Check each file of `evidence` and of its bundle against the manifest, and name every other file.

    `uses_bundle_ledger` is whether the report is verified against the bundle's ledger, and not against a trial's.
    """
    fingerprint = compute_manifest_fingerprint(evidence)
    if fingerprint is None:
        return _check_files_without_manifest(evidence, uses_bundle_ledger)

    contents = evidence.all_contents
    try:
        manifest = Manifest.model_validate_json(contents[MANIFEST_FILE_NAME])
    except ValidationError:
        return ManifestCheckResult(errors=[f"{MANIFEST_FILE_NAME} cannot be read as a manifest."])
    if fingerprint.encode() not in contents[JSON_FILE_NAME]:
        error = f"{MANIFEST_FILE_NAME} does not have the fingerprint that {JSON_FILE_NAME} states: one was changed."
        return ManifestCheckResult(errors=[error])

    result = ManifestCheckResult()
    _compare_with_manifest(result, evidence, manifest, fingerprint, location="")
    if evidence.bundle:
        _compare_with_manifest(result, evidence.bundle, manifest, fingerprint, location=f" in {BUNDLE_FILE_NAME}")
        if evidence.bundle.is_repacked or evidence.bundle.contents.keys() != {*manifest.files, MANIFEST_FILE_NAME}:
            result.errors.append(f"{BUNDLE_FILE_NAME} is not the archive that was written with this report.")
    if evidence.is_repacked:
        result.skipped_checks.append("The archive itself, which was packed again. The files in it are checked.")

    absent_names = [name for name in manifest.files if name not in contents and name != BUNDLE_LEDGER_FILE_NAME]
    if absent_names:
        result.skipped_checks.append(f"Files that the manifest lists, but that are absent: {', '.join(absent_names)}.")
    return result


def _compare_with_manifest(
    result: ManifestCheckResult, evidence: EvidenceFiles, manifest: Manifest, fingerprint: str, location: str
) -> None:
    """Add the outcome for each file directly in `evidence` to `result`. `location` follows its name in messages."""
    unexpected_names = list(evidence.unexpected_names)
    for name, content in evidence.contents.items():
        if name == MANIFEST_FILE_NAME:
            is_intact = hash_bytes(content) == fingerprint
        elif name in manifest.files:
            is_intact = manifest.matches_file(name, content, fingerprint)
        else:
            unexpected_names.append(name)
            continue

        if is_intact:
            result.matching_names.append(name)
        else:
            result.errors.append(f"{name}{location} was changed: it does not have the hash in the report's manifest.")

    for name in unexpected_names:
        if any(PurePosixPath(name).match(pattern) for pattern in FILE_MANAGER_PATTERNS):
            result.skipped_checks.append(f"{name!r}{location}, which is not part of the report.")
        else:
            result.errors.append(f"{name!r}{location} is not part of the report. Do not rely on it, and remove it.")


def _check_files_without_manifest(evidence: EvidenceFiles, uses_bundle_ledger: bool) -> ManifestCheckResult:
    """Compare the files beside a bundle with those in it, and name the files that nothing covers."""
    result = ManifestCheckResult()
    unchecked_names = [name for name in (PDF_FILE_NAME, SCHEMA_FILE_NAME) if name in evidence.all_contents]
    unchecked_names += map(repr, evidence.unexpected_names)
    if evidence.bundle and uses_bundle_ledger:
        for name, content in evidence.bundle.contents.items():
            if evidence.contents.get(name, content) != content:
                result.errors.append(f"{name} differs from the one in {BUNDLE_FILE_NAME}.")
    elif evidence.bundle:
        unchecked_names.append(BUNDLE_FILE_NAME)
    if unchecked_names:
        result.skipped_checks.append(f"{', '.join(unchecked_names)}: the report has no {MANIFEST_FILE_NAME}.")
    return result
