"""Recomputation of a report from its ledger and its declared facts."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, ValidationError

from gates.registration.records import AgentFacts, Registration
from harness.errors import InvalidInputError
from harness.storage.ledger import FrozenModel, Ledger
from harness.storage.ledger_snapshot import LedgerSnapshot
from harness.utils.hashing import hash_values
from harness.utils.release import compute_release_id
from reports.declared import Declared, DeclaredAgent
from reports.model import Evidence
from reports.rendering.manifest import MANIFEST_FILE_NAME
from reports.rendering.report_files import CSV_FILE_NAME, RenderedReport, render_report_files
from reports.stage import JSON_FILE_NAME
from reports.verification.file_comparison import PAGE_FILE_NAMES, compare_report_files

logger = logging.getLogger(__name__)

RECOMPUTED_FILE_NAMES = (JSON_FILE_NAME, CSV_FILE_NAME, *PAGE_FILE_NAMES)
SEALED_AGENT_FIELDS = {
    "side",
    "harness",
    "model",
    "recipient",
    "simulated",
    "tuned_months",
    "tuned_commits",
    "budget_days",
}
"""The fields that `AgentFacts` and `DeclaredAgent` have in common."""


class ReportInputs(FrozenModel):
    """The fields of report.json from which, with the ledger, the other fields are computed."""

    made_by: Annotated[str, Field(pattern=r"^[0-9][0-9a-z.+]{0,60}$")]
    declared: Declared
    evidence: Evidence


@dataclass(frozen=True)
class RecomputationResult:
    """The outcome of `recompute_report`."""

    errors: tuple[str, ...]
    rendered: RenderedReport | None = None
    """The report as this release renders it. None if it could not be recomputed."""
    skipped_checks: tuple[str, ...] = ()
    pages_checked: bool = False


def recompute_report(
    ledger: Ledger, files: Mapping[str, bytes], manifest_fingerprint: str | None, *, is_fingerprint_trusted: bool
) -> RecomputationResult:
    """Render the report in `files` again from the records of `ledger` that it covers, and compare the two.

    `manifest_fingerprint` is None if there is no manifest. `is_fingerprint_trusted` is whether it was kept elsewhere.
    """
    actual_texts = {name: _decode_text(files[name]) for name in RECOMPUTED_FILE_NAMES if name in files}
    try:
        inputs = ReportInputs.model_validate_json(actual_texts[JSON_FILE_NAME])
    except ValidationError:
        return RecomputationResult(errors=(f"{JSON_FILE_NAME} cannot be read as a report.",))

    snapshot = LedgerSnapshot(ledger, inputs.evidence.records)
    if mismatch := _find_ledger_mismatch(snapshot, inputs.evidence):
        return RecomputationResult(errors=(mismatch,))

    sealing_release_id = _read_sealing_release_id(snapshot)
    if sealing_release_id and not manifest_fingerprint:
        error = f"{MANIFEST_FILE_NAME} is missing, but bakeoff {sealing_release_id} sealed the trial, and writes one."
        return RecomputationResult(errors=(error,))
    # Up to 0.2.0, the fingerprint hashed the report's inputs.
    declared_values = inputs.declared.model_dump(mode="json", exclude_defaults=True)
    fingerprint = manifest_fingerprint or hash_values(inputs.evidence.head, declared_values)

    logger.debug("Recomputing a report of bakeoff %s from %d records", inputs.made_by, inputs.evidence.records)
    try:
        rendered = render_report_files(snapshot, inputs.declared).insert_fingerprint(fingerprint)
        comparison = compare_report_files(actual_texts, rendered, inputs.made_by)
    except (InvalidInputError, LookupError, ValueError, AssertionError) as error:
        # Evidence that bakeoff did not write can violate any invariant of the report builder.
        return RecomputationResult(errors=(f"The report cannot be recomputed from its evidence: {error!r:.200}",))

    errors = [*_find_seal_mismatches(snapshot, inputs.declared), *comparison.errors]
    # Another release's pages are not compared, so its name must be covered by the seal or by a kept fingerprint.
    is_known_release = inputs.made_by in (compute_release_id(), sealing_release_id)
    if sealing_release_id and not is_known_release and not is_fingerprint_trusted:
        errors.append(
            f"{JSON_FILE_NAME} names bakeoff {inputs.made_by} as its generator, but bakeoff {sealing_release_id} "
            "sealed the trial. Verify it with the release that it names, or give --fingerprint."
        )
    elif comparison.errors and inputs.made_by != compute_release_id():
        errors.append(f"The report names bakeoff {inputs.made_by} as its generator. Verify it with that release too.")
    return RecomputationResult(tuple(errors), rendered, tuple(comparison.skipped_checks), comparison.pages_checked)


def _read_sealing_release_id(ledger: Ledger) -> str | None:
    """Return the release in the first registration, which every seal covers. None if there is none."""
    registrations = ledger.read_records(Registration)
    return registrations[0].release if registrations else None


def _decode_text(content: bytes) -> str:
    """Decode UTF-8, without the byte order mark and CRLF line endings that a transfer may have added."""
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def _find_ledger_mismatch(snapshot: LedgerSnapshot, evidence: Evidence) -> str | None:
    """Return why `snapshot` is not the ledger that `evidence` identifies, or None if it is."""
    record_count = len(snapshot.read_lines())
    if record_count < evidence.records:
        return f"The report covers {evidence.records} records, and the ledger has {record_count}: records were removed."
    if snapshot.read_head_hash() != evidence.head:
        return "The report was generated from another ledger, or the ledger was rewritten since."
    return None


def _find_seal_mismatches(ledger: Ledger, declared: Declared) -> Iterator[str]:
    """Yield a message for each agent that differs from the seal, if the report declares that nothing does."""
    registration = ledger.find_last_record(Registration)
    if registration is None or declared.unsealed_changes != ():
        return

    sealed_agents = registration.terms.agents
    for name in dict.fromkeys((*sealed_agents, *declared.agents)):
        if not _matches_sealed_agent(declared.agents.get(name), sealed_agents.get(name)):
            yield f"What the report declares about {name} is not what was sealed."


def _matches_sealed_agent(declared_agent: DeclaredAgent | None, sealed_agent: AgentFacts | None) -> bool:
    if declared_agent is None or sealed_agent is None:
        return False
    declared_fields = declared_agent.model_dump(include=SEALED_AGENT_FIELDS)
    sealed_fields = sealed_agent.model_dump(include=SEALED_AGENT_FIELDS)
    return declared_fields == sealed_fields and declared_agent.screening.passed == sealed_agent.admitted
