"""`bakeoff verify`: verification of a trial in its directory, or of an evidence bundle anywhere."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gates.registration.records import Registration
from harness.errors import IntegrityError, InvalidInputError
from harness.storage.ledger import Ledger
from harness.storage.ledger_snapshot import LedgerSnapshot
from harness.trial import Trial
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from reports.declared import Declared, read_declared_facts
from reports.formatting import format_count
from reports.rendering.manifest import MANIFEST_FILE_NAME
from reports.rendering.report_files import BUNDLE_FILE_NAME, BUNDLE_LEDGER_FILE_NAME, PDF_FILE_NAME, RenderedReport
from reports.stage import DEFAULT_REPORT_DIRECTORY, JSON_FILE_NAME
from reports.verification.blob_checks import collect_referenced_blobs, find_corrupt_blobs, find_inconsistent_blobs
from reports.verification.bundle import EVIDENCE_FILE_NAMES, EvidenceFiles, load_bundle_ledger, read_evidence_files
from reports.verification.manifest_checks import check_evidence_files, compute_manifest_fingerprint
from reports.verification.rebuild import require_no_report_files, write_rebuilt_report
from reports.verification.recomputation import recompute_report
from reports.verification.record_checks import find_ledger_inconsistencies
from reports.verification.redaction import find_last_redacted_number, permits_redaction
from reports.verification.seals import (
    describe_matching_hash,
    describe_uncovered_records,
    parse_hash_option,
    require_hash_length,
)

REBUILD_HINT = "Do not rely on unchecked pages. `bakeoff verify --rebuild DIR` writes pages rebuilt from the evidence."


@dataclass
class VerificationResult:
    """The outcome of each check, as sentences. The field names are the keys of `verify --json`."""

    problems: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    """The checks that an infrastructure error prevented."""
    seal: str | None = None
    """The hash of the latest registration or amendment."""
    fingerprint: str | None = None
    """The report's fingerprint. None if no report was recomputed."""
    decision: str | None = None
    """The headline recomputed from the ledger, regardless of what the report's files say."""
    pages_checked: bool = False
    """Whether report.html and report.md were both compared in full. Also false if there is no report."""

    def record_check(self, errors: Iterable[str], success_message: str) -> bool:
        """Add `errors` to `problems`, or `success_message` to `checked` if there are none. Return true on success."""
        error_messages = list(errors)
        if error_messages:
            self.problems += error_messages
            return False
        self.checked.append(success_message)
        return True


def verify_evidence(
    trial_directory: Path,
    evidence_path: Path | None = None,
    seal: str | None = None,
    *,
    fingerprint: str | None = None,
    regrade: bool = False,
    jobs: int | None = None,
    progress: ProgressReporter = NULL_PROGRESS,
    rebuild_directory: Path | None = None,
) -> VerificationResult:
    """Verify the bundle or report at `evidence_path`, or by default the trial and its own report.

    Evidence without a ledger is checked against the trial in `trial_directory`. `seal` and `fingerprint` were kept
    elsewhere. `regrade` also grades the stored diffs again, in up to `jobs` forks. If every check passes and
    `rebuild_directory` is given, this release's rendering of the report is written there.

    Failed checks are returned in `problems`. Invalid arguments raise `InvalidInputError`.
    """
    seal_prefix = None if seal is None else parse_hash_option(seal, "--seal")
    fingerprint_prefix = None
    if fingerprint is not None:
        fingerprint_prefix = parse_hash_option(fingerprint, "--fingerprint")
        require_hash_length(fingerprint_prefix, "--fingerprint")
    if rebuild_directory:
        require_no_report_files(rebuild_directory)
    if evidence_path and _is_trial_directory(evidence_path) and not (evidence_path / JSON_FILE_NAME).exists():
        trial_directory = evidence_path
        evidence_path = None

    try:
        evidence = read_evidence_files(evidence_path) if evidence_path else _read_trial_report(trial_directory)
    except IntegrityError as error:
        return VerificationResult(problems=[error.cause])

    verifier = _Verifier(evidence, seal_prefix, fingerprint_prefix)
    if evidence_path and _uses_bundle_ledger(evidence, trial_directory):
        if regrade:
            raise InvalidInputError(
                f"`--regrade` requires the stored diffs, and the bundle {evidence_path} contains none.",
                "Run `bakeoff verify --regrade` in the trial directory.",
                code="regrade_requires_trial",
            )
        verifier.verify_bundle()
        if evidence_path.is_file() and evidence_path.name not in EVIDENCE_FILE_NAMES:
            verifier.result.not_checked.append(f"Any file beside {evidence_path.name}. For those, give the directory.")
    else:
        trial = _open_trial(trial_directory, evidence_path)
        verifier.verify_trial(trial)
        if regrade:
            verifier.verify_grades(trial, jobs, progress)

    if rebuild_directory:
        verifier.rebuild_report(rebuild_directory)
    return verifier.result


def _read_trial_report(trial_directory: Path) -> EvidenceFiles:
    """Return the files in the trial's default report directory, or no files if it has no report."""
    directory = trial_directory / DEFAULT_REPORT_DIRECTORY
    has_report = any((directory / name).is_file() for name in (JSON_FILE_NAME, MANIFEST_FILE_NAME, BUNDLE_FILE_NAME))
    return read_evidence_files(directory) if has_report else EvidenceFiles()


def _uses_bundle_ledger(evidence: EvidenceFiles, trial_directory: Path) -> bool:
    """Return whether to verify against the ledger in `evidence`. For a report directory, a trial takes precedence."""
    if BUNDLE_LEDGER_FILE_NAME in evidence.contents:
        return True
    return BUNDLE_LEDGER_FILE_NAME in evidence.all_contents and not _is_trial_directory(trial_directory)


def _is_trial_directory(directory: Path) -> bool:
    return (directory / "protocol.yaml").is_file()


def _open_trial(trial_directory: Path, evidence_path: Path | None) -> Trial:
    if evidence_path and not _is_trial_directory(trial_directory):
        raise InvalidInputError(
            f"{evidence_path} contains a report, but no ledger.",
            f"Request its {BUNDLE_FILE_NAME}, or specify its trial with -C DIR.",
            code="ledger_not_found",
        )
    return Trial(trial_directory)


class _Verifier:
    """Runs the checks of one `verify`, and accumulates their outcomes in `result`."""

    def __init__(self, evidence: EvidenceFiles, seal_prefix: str | None, fingerprint_prefix: str | None) -> None:
        self.result = VerificationResult()
        self._evidence = evidence
        self._seal_prefix = seal_prefix
        self._fingerprint_prefix = fingerprint_prefix
        self._rendered: RenderedReport | None = None

    def verify_bundle(self) -> None:
        """Check a bundle's ledger, and its report against that ledger."""
        ledger_content = self._evidence.all_contents[BUNDLE_LEDGER_FILE_NAME]
        ledger = self._load_and_check_ledger(partial(load_bundle_ledger, ledger_content))
        if ledger:
            self._check_report(ledger, allow_later_records=False)
            if self._rendered:
                self._check_protocol(ledger, self._rendered.report.declared)
                self._check_redaction(ledger, self._rendered)
            self._check_kept_hashes(ledger)
        self._check_files(uses_bundle_ledger=True)
        self.result.not_checked.append(
            "Diffs, tests and logs, which stay with the trial. There, use `verify --regrade`."
        )

    def verify_trial(self, trial: Trial) -> None:
        """Check the trial, and the report against it if there is one."""
        ledger = self._load_and_check_ledger(partial(LedgerSnapshot, trial.ledger))
        if ledger is None:
            return

        self._check_blobs(ledger, trial)
        self._check_protocol(ledger, read_declared_facts(trial))
        if self._evidence.all_contents:
            self._check_report(ledger, allow_later_records=True)
            self._check_files(uses_bundle_ledger=False)
        else:
            report_directory = trial.directory / DEFAULT_REPORT_DIRECTORY
            self.result.not_checked.append(
                f"A report: {report_directory} has none. For one elsewhere, run `bakeoff verify DIR`."
            )
        self._check_kept_hashes(ledger)

    def verify_grades(self, trial: Trial, jobs: int | None, progress: ProgressReporter) -> None:
        """Grade the stored diffs again, unless an earlier check failed."""
        if self.result.problems:
            self.result.not_checked.append("The stored diffs, which are graded again only if all other checks pass.")
            return

        # Imported lazily: only `--regrade` needs the sandbox and the oracles.
        from reports.verification.regrading import regrade_attempts

        regrade_result = regrade_attempts(trial, jobs, progress)
        matching_attempts = format_count(regrade_result.matching_count, "attempt")
        self.result.record_check(
            regrade_result.mismatches, f"Graded again, with the same outcome: {matching_attempts}."
        )
        self.result.unfinished += regrade_result.errors
        self.result.not_checked += regrade_result.rule_differences
        if regrade_result.outdated_count:
            outdated_attempts = format_count(regrade_result.outdated_count, "attempt")
            self.result.not_checked.append(f"{outdated_attempts} made under other repository settings.")

    def rebuild_report(self, directory: Path) -> None:
        """Write the recomputed report to `directory`, provided that every check so far passed."""
        if self.result.problems or self.result.unfinished:
            self.result.not_checked.append(f"Nothing was written to {directory}, because the evidence is not verified.")
            return
        if self._rendered is None:
            raise InvalidInputError(
                "`--rebuild` requires a report, and the trial has none.",
                "Run `bakeoff report`, or specify a report directory or a bundle.",
                code="report_not_found",
            )
        # The manifest describes the rebuilt pages only if they equal the original ones.
        manifest = self._evidence.all_contents.get(MANIFEST_FILE_NAME) if self.result.pages_checked else None
        write_rebuilt_report(self._rendered, directory, manifest)
        self.result.checked.append(f"Pages rebuilt from the evidence are in {directory}.")

    def _load_and_check_ledger(self, load_ledger: Callable[[], LedgerSnapshot]) -> LedgerSnapshot | None:
        """Return the ledger, or None if it is corrupt or inconsistent, so that no further check is meaningful."""
        try:
            ledger = load_ledger()
            inconsistencies = list(find_ledger_inconsistencies(ledger))
        except IntegrityError as error:
            self.result.problems.append(error.cause)
            return None

        records = format_count(len(ledger.read_lines()), "record")
        is_consistent = self.result.record_check(inconsistencies, f"The chain of {records} is whole, and in order.")
        return ledger if is_consistent else None

    def _check_blobs(self, ledger: Ledger, trial: Trial) -> None:
        record_number_by_blob = collect_referenced_blobs(ledger)
        are_blobs_intact = self.result.record_check(
            find_corrupt_blobs(trial.blobs, record_number_by_blob),
            f"All {len(record_number_by_blob):,} blobs are as they were written.",
        )
        if are_blobs_intact:
            inconsistencies = find_inconsistent_blobs(ledger, trial.blobs)
            self.result.record_check(inconsistencies, "Each outcome agrees with its stored grade.")

    def _check_protocol(self, ledger: Ledger, declared: Declared) -> None:
        if declared.unsealed_changes is None:
            self.result.not_checked.append("The protocol against its seal: an agent's files were missing.")
        elif ledger.find_last_record(Registration):
            errors = [f"The protocol differs from its seal. {change}" for change in declared.unsealed_changes]
            self.result.record_check(errors, "The protocol is as it was sealed.")

    def _check_report(self, ledger: Ledger, *, allow_later_records: bool) -> None:
        """Recompute the report. Unless `allow_later_records` is true, it must cover the entire ledger."""
        fingerprint = compute_manifest_fingerprint(self._evidence)
        recomputation = recompute_report(
            ledger, self._evidence.all_contents, fingerprint, is_fingerprint_trusted=self._is_kept_hash(fingerprint)
        )
        # The message must not vouch for pages that were not compared.
        scope = "the report" if recomputation.pages_checked else "the report's data"
        self.result.record_check(recomputation.errors, f"Every number and label of {scope} comes out the same again.")
        self.result.not_checked += recomputation.skipped_checks
        if recomputation.rendered is None:
            return

        self._rendered = recomputation.rendered
        report = recomputation.rendered.report
        self.result.fingerprint = report.evidence.fingerprint
        self.result.decision = report.headline
        self.result.pages_checked = recomputation.pages_checked
        if not recomputation.pages_checked:
            self.result.not_checked.append(REBUILD_HINT)

        later_record_count = len(ledger.read_lines()) - report.evidence.records
        if later_record_count:
            messages = self.result.not_checked if allow_later_records else self.result.problems
            messages.append(f"The report leaves out {format_count(later_record_count, 'later record')}.")

    def _check_files(self, *, uses_bundle_ledger: bool) -> None:
        files_result = check_evidence_files(self._evidence, uses_bundle_ledger=uses_bundle_ledger)
        self.result.problems += files_result.errors
        self.result.not_checked += files_result.skipped_checks
        if files_result.errors or not files_result.matching_names:
            return

        names = sorted({*files_result.matching_names, *([BUNDLE_FILE_NAME] if self._evidence.bundle else [])})
        self.result.checked.append(f"Every byte of these files matches the fingerprint: {', '.join(names)}.")
        if PDF_FILE_NAME in names and not self._is_kept_hash(self.result.fingerprint):
            self.result.not_checked.append(
                f"That {PDF_FILE_NAME} was not replaced together with the fingerprint. It is hashed, not recomputed."
            )

    def _check_redaction(self, ledger: Ledger, rendered: RenderedReport) -> None:
        record_number = find_last_redacted_number(ledger)
        if record_number is None:
            return
        if permits_redaction(rendered.report):
            self.result.not_checked.append(
                f"Records 1 to {record_number:,} against the chain and the seal: the commit ids of unrun tasks are "
                "withheld from them until gate 3 has its result."
            )
        else:
            self.result.problems.append(
                f"Record {record_number:,} of {BUNDLE_LEDGER_FILE_NAME} is redacted, but the report has a result."
            )

    def _is_kept_hash(self, fingerprint: str | None) -> bool:
        """Return whether `fingerprint` was given, as `--fingerprint` or as `--seal`."""
        prefixes = tuple(filter(None, (self._fingerprint_prefix, self._seal_prefix)))
        return fingerprint is not None and fingerprint.startswith(prefixes)

    def _check_kept_hashes(self, ledger: Ledger) -> None:
        """Check `--seal` and `--fingerprint`, and state what neither of them covers."""
        seals = ledger.read_entries(Registration)
        self.result.seal = seals[-1].hash if seals else None
        if self._seal_prefix:
            self._check_seal(ledger, self._seal_prefix)
        if self._fingerprint_prefix:
            self._check_fingerprint(self._fingerprint_prefix)
        if self._is_kept_hash(self.result.fingerprint):
            return

        if self._seal_prefix is None:
            self.result.not_checked.append(
                "That the entire ledger was not rewritten. Give --seal and --fingerprint as they were kept elsewhere."
            )
        elif uncovered_records := describe_uncovered_records(ledger, self._seal_prefix):
            self.result.not_checked.append(f"{uncovered_records} Give --fingerprint too.")

    def _check_seal(self, ledger: Ledger, prefix: str) -> None:
        description = describe_matching_hash(ledger, self.result.fingerprint, prefix)
        if description:
            self.result.checked.append(f"The given hash is that of {description}.")
        else:
            self.result.problems.append(f"The ledger has no seal {prefix}: it is another trial's, or it was rewritten.")

    def _check_fingerprint(self, prefix: str) -> None:
        if self._rendered and self._rendered.report.evidence.fingerprint.startswith(prefix):
            record_count = self._rendered.report.evidence.records
            self.result.checked.append(
                f"The given fingerprint is this report's. It covers records 1 to {record_count:,}."
            )
        else:
            self.result.problems.append(
                f"No report with the fingerprint {prefix} was verified: this is another report, or it was changed."
            )
