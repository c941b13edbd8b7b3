"""The bundle's format, and the reading of untrusted evidence: a bundle, zipped or extracted, or a report directory."""

import io
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from harness.errors import IntegrityError, InvalidInputError
from harness.storage.ledger_snapshot import LedgerSnapshot
from harness.utils.filesystem import read_bytes_with_limit
from reports.rendering.manifest import MANIFEST_FILE_NAME
from reports.rendering.report_files import BUNDLE_FILE_NAME, BUNDLE_LEDGER_FILE_NAME, REPORT_FILE_NAMES
from reports.stage import JSON_FILE_NAME
from reports.verification.redaction import RedactedLedger

MAX_EVIDENCE_FILE_BYTES = 512 * 1024**2
EVIDENCE_FILE_NAMES = (BUNDLE_LEDGER_FILE_NAME, *REPORT_FILE_NAMES.values())
EVIDENCE_PATH_HINT = (
    f"Specify the {BUNDLE_FILE_NAME} that `bakeoff report --bundle` wrote, or the directory that it was extracted to."
)
CORRUPT_BUNDLE_HINT = "Request the bundle again."


@dataclass
class EvidenceFiles:
    """The files of one directory or zip archive."""

    contents: dict[str, bytes] = field(default_factory=dict)
    """The members of `EVIDENCE_FILE_NAMES` that are present, by name."""
    unexpected_names: list[str] = field(default_factory=list)
    bundle: EvidenceFiles | None = None
    """The directory's evidence.zip, if it has one."""
    is_repacked: bool = False
    """Whether this is an archive whose bytes differ from those that `build_bundle` gives for its contents."""

    @property
    def all_contents(self) -> dict[str, bytes]:
        """`contents`, and those files of `bundle` that the directory lacks."""
        return (self.bundle.contents if self.bundle else {}) | self.contents

    @property
    def has_manifest(self) -> bool:
        """Whether there is a manifest. Releases up to 0.2.0 wrote none."""
        return MANIFEST_FILE_NAME in self.all_contents


def build_bundle(files: Mapping[str, bytes]) -> bytes:
    """Return a zip archive of `files`. It has no timestamps and no compression, so its bytes are reproducible."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted(files.items()):
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content)
    return buffer.getvalue()


def read_evidence_files(path: Path) -> EvidenceFiles:
    """Return the evidence at `path`. Nothing is extracted to disk.

    `path` is a zip archive, a directory, or one of the report's files, which stands for its directory.
    Raise `InvalidInputError` if it contains no report.json, and `IntegrityError` if an archive is corrupt.
    """
    if path.is_dir():
        evidence = _read_directory(path)
    elif not path.is_file():
        raise InvalidInputError(f"There is no file or directory {path}.", EVIDENCE_PATH_HINT, code="evidence_not_found")
    elif path.name in EVIDENCE_FILE_NAMES:
        return read_evidence_files(path.parent)
    elif zipfile.is_zipfile(path):
        evidence = _read_zip_archive(path)
    else:
        raise InvalidInputError(f"{path} is not a complete zip file.", EVIDENCE_PATH_HINT, code="evidence_not_zip")

    if JSON_FILE_NAME not in evidence.all_contents:
        raise InvalidInputError(f"{path} contains no {JSON_FILE_NAME}.", EVIDENCE_PATH_HINT, code="report_not_found")
    return evidence


def _read_directory(directory: Path) -> EvidenceFiles:
    evidence = EvidenceFiles()
    for path in sorted(directory.iterdir()):
        if path.name in EVIDENCE_FILE_NAMES and path.is_file():
            evidence.contents[path.name] = read_bytes_with_limit(path, MAX_EVIDENCE_FILE_BYTES, "file")
        elif path.name == BUNDLE_FILE_NAME and path.is_file():
            evidence.bundle = _read_zip_archive(path)
        else:
            evidence.unexpected_names.append(path.name)
    return evidence


def _read_zip_archive(path: Path) -> EvidenceFiles:
    """Match members by base name, because a bundle that was extracted and zipped again may have gained a directory."""
    evidence = EvidenceFiles()
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                name = PurePosixPath(member.filename).name
                if name in evidence.contents:
                    raise IntegrityError(f"{path} contains {name} twice.", CORRUPT_BUNDLE_HINT, code="bundle_corrupt")
                if name in EVIDENCE_FILE_NAMES:
                    evidence.contents[name] = _read_zip_member(archive, member)
                elif not member.is_dir():
                    evidence.unexpected_names.append(member.filename)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise IntegrityError(f"Cannot extract {path}: {error}.", CORRUPT_BUNDLE_HINT, code="bundle_corrupt") from None

    expected_bytes = build_bundle(evidence.contents)
    evidence.is_repacked = path.stat().st_size != len(expected_bytes) or path.read_bytes() != expected_bytes
    return evidence


def _read_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.file_size > MAX_EVIDENCE_FILE_BYTES:
        raise IntegrityError(
            f"{member.filename} in {archive.filename} exceeds the limit of {MAX_EVIDENCE_FILE_BYTES:,} bytes.",
            CORRUPT_BUNDLE_HINT,
            code="file_too_large",
        )
    return archive.read(member)


def load_bundle_ledger(content: bytes) -> LedgerSnapshot:
    """Parse a bundle's ledger.jsonl. Raise `IntegrityError` if its hash chain is broken."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, BUNDLE_LEDGER_FILE_NAME)
        path.write_bytes(content)
        return LedgerSnapshot(RedactedLedger(path, display_name=BUNDLE_LEDGER_FILE_NAME))
