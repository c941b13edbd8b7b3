"""Writing of a report's files, and of the evidence bundle with which a third party verifies them."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InfrastructureError, IntegrityError
from harness.storage.ledger import Ledger
from harness.storage.ledger_snapshot import LedgerSnapshot
from harness.trial import Trial
from harness.utils.filesystem import create_output_directory, write_file_atomically
from reports.declared import read_declared_facts
from reports.model import Report
from reports.rendering.documents import render_report_pdf
from reports.rendering.manifest import build_fingerprinted_files
from reports.rendering.report_files import (
    BUNDLE_FILE_NAME,
    BUNDLE_LEDGER_FILE_NAME,
    PDF_FILE_NAME,
    REPORT_FILE_NAMES,
    render_report_files,
)
from reports.stage import DEFAULT_REPORT_DIRECTORY
from reports.verification.bundle import build_bundle
from reports.verification.record_checks import find_ledger_inconsistencies
from reports.verification.redaction import permits_redaction, serialize_redacted_ledger

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PublishedReport:
    """A report, and the files that were written for it."""

    report: Report
    paths: dict[str, Path]
    """By key of `REPORT_FILE_NAMES`, or "bundle"."""


def publish_report(
    trial: Trial, output_directory: Path | None = None, *, include_pdf: bool = True, include_bundle: bool = False
) -> PublishedReport:
    """Write the report to `output_directory` (default: `report` in the trial), replacing any earlier report.

    An earlier report's bundle is replaced even if `include_bundle` is false. Raise `IntegrityError`, and write
    nothing, if the ledger is inconsistent. If the PDF cannot be rendered, the other files are written before raising.
    """
    output_directory = (output_directory or trial.directory / DEFAULT_REPORT_DIRECTORY).absolute()
    ledger = LedgerSnapshot(trial.ledger)
    _require_consistent_ledger(ledger)

    rendered = render_report_files(ledger, read_declared_facts(trial))
    create_output_directory(output_directory)
    files = rendered.encode_files()
    # The manifest always lists the ledger, so that adding a bundle later does not change the fingerprint.
    is_redacted = permits_redaction(rendered.report)
    files[BUNDLE_LEDGER_FILE_NAME] = serialize_redacted_ledger(ledger) if is_redacted else ledger.to_bytes()

    pdf_error = None
    if include_pdf:
        try:
            files[PDF_FILE_NAME] = render_report_pdf(rendered.outline)
        except InfrastructureError as error:
            pdf_error = error

    files, fingerprint = build_fingerprinted_files(files)
    if include_bundle or (output_directory / BUNDLE_FILE_NAME).exists():
        files[BUNDLE_FILE_NAME] = build_bundle(files)
    del files[BUNDLE_LEDGER_FILE_NAME]

    if PDF_FILE_NAME not in files:
        (output_directory / PDF_FILE_NAME).unlink(missing_ok=True)  # It would contradict the new files.
    for name, content in files.items():
        _write_report_file(output_directory / name, content)
    if pdf_error:
        raise pdf_error

    name_by_key = REPORT_FILE_NAMES | {"bundle": BUNDLE_FILE_NAME}
    paths = {key: output_directory / name for key, name in name_by_key.items() if name in files}
    return PublishedReport(rendered.insert_fingerprint(fingerprint).report, paths)


def _require_consistent_ledger(ledger: Ledger) -> None:
    inconsistency = next(find_ledger_inconsistencies(ledger), None)
    if inconsistency:
        raise IntegrityError(
            f"The ledger is inconsistent. {inconsistency}",
            "Restore it from a backup, then run `bakeoff verify`.",
            code="ledger_inconsistent",
        )


def _write_report_file(path: Path, content: bytes) -> None:
    """Write `path` atomically, with the mode that the umask gives a new file."""
    try:
        write_file_atomically(path, content)
    except OSError as error:
        raise InfrastructureError(
            f"Cannot write {path}: {error.strerror}.",
            "Correct that, or specify another directory with --out.",
            code="report_not_writable",
        ) from None
    path.chmod(0o666 & ~_get_umask())
    logger.debug("Wrote %s (%d bytes)", path, len(content))


def _get_umask() -> int:
    umask = os.umask(0o077)  # The umask can be read only by setting it.
    os.umask(umask)
    return umask
