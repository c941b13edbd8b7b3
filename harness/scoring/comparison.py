"""Scores the base and its candidates in interleaved rounds, and decides each candidate's verdict.

A side is the base, with index 0, or a candidate, with an index from 1.
"""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Literal

from harness.git.changes import FileChanges
from harness.sandbox.base import CommandResult
from harness.scoring.decision import CandidateReason, MetricEvaluation, decide_candidate_verdict, evaluate_metric
from harness.scoring.frozen_build import FrozenBuild, build_and_freeze_tree
from harness.scoring.protection import ScorerProtection
from harness.scoring.score_parser import InvalidScoreError, parse_scores
from harness.scoring.scorers import CommandFailedError, Scorer, ScorerOutput, describe_command_failure, open_scorer
from harness.scoring.settings import HIDDEN_MOUNT_POINT, RUN_SECONDS_KEY, Metric, ScoringSettings
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from harness.workspace.factory import WorkspaceFactory, WorkspaceSource

logger = logging.getLogger(__name__)

BASE_INDEX = 0
CALIBRATION_RUNS = 3
RUN_SECONDS_DECIMAL_PLACES = 6

ScoringPhase = Literal["warm_up", "calibration", "round"]


class BaseScoringError(Exception):
    """A command failed on the base, so no candidate can be evaluated. `log` is that command's output."""

    def __init__(self, message: str, log: str) -> None:
        super().__init__(message, log)
        self.message = message
        self.log = log


@dataclass(frozen=True)
class ScoreSample:
    """One run of the score command. A failed run has an `error_message` and no `scores`."""

    side_index: int
    phase: ScoringPhase
    round_number: int
    scores: Mapping[str, Decimal]
    seconds: float
    error_message: str = ""


@dataclass(frozen=True)
class CandidateVerdict:
    """The decision on one candidate. One that could not be scored has no `metrics`, and may have a `log`."""

    reason: CandidateReason
    detail: str
    changes: FileChanges
    """The changes that were scored: the candidate without its changes to protected paths."""
    restored_paths: tuple[str, ...]
    metrics: Sequence[MetricEvaluation] = ()
    log: str = ""

    @property
    def should_keep(self) -> bool:
        """Whether the candidate is an improvement."""
        return self.reason is CandidateReason.IMPROVED

    @property
    def label(self) -> str:
        """KEEP or DISCARD."""
        return "KEEP" if self.should_keep else "DISCARD"


@dataclass(frozen=True)
class ScoreComparison:
    """A verdict for each candidate, and every sample in the order in which it was taken."""

    scoring: ScoringSettings
    verdicts: list[CandidateVerdict]
    samples: list[ScoreSample]


def select_scores(samples: Sequence[ScoreSample], side_index: int, phase: ScoringPhase, key: str) -> list[Decimal]:
    """Return the values of the metric `key` in one side's successful samples of one phase."""
    return [
        sample.scores[key]
        for sample in samples
        if sample.side_index == side_index and sample.phase == phase and sample.scores
    ]


def compare_candidates(
    workspace_factory: WorkspaceFactory,
    source: WorkspaceSource,
    scoring: ScoringSettings,
    candidates: Sequence[FileChanges],
    hidden_path: Path | None = None,
    *,
    on_sample: Callable[[ScoreSample], object] = lambda sample: None,
    progress: ProgressReporter = NULL_PROGRESS,
) -> ScoreComparison:
    """Build and score the base of `source` and each of `candidates`. With none, only check that the base can be scored.

    `hidden_path` is the file or directory of hidden data. `on_sample` is called as each sample is taken. Raise
    `BaseScoringError` if the base cannot be built or scored.
    """
    protection = ScorerProtection(workspace_factory, source, scoring)
    partitions = [protection.restore_protected_paths(changes) for changes in candidates]
    changes_by_side: list[FileChanges] = [{}]
    changes_by_side += [changes for changes, _ in partitions]

    with ExitStack() as stack:
        builds = [
            stack.enter_context(build_and_freeze_tree(workspace_factory, source, changes, scoring.timeout))
            for changes in changes_by_side
        ]
        session = _ScoringSession(scoring, builds, on_sample)
        session.check_builds(protection)
        try:
            scorer = stack.enter_context(open_scorer(scoring, builds[BASE_INDEX], hidden_path))
        except CommandFailedError as error:
            raise BaseScoringError(error.message, error.result.format_log()) from None
        session.score_side(scorer, BASE_INDEX, "warm_up", 0)
        if candidates:
            session.run_rounds(scorer, progress)

    verdicts = [
        session.decide_verdict(side_index, changes, restored_paths)
        for side_index, (changes, restored_paths) in enumerate(partitions, 1)
    ]
    return ScoreComparison(scoring, verdicts, session.samples)


@dataclass(frozen=True)
class _CandidateFailure:
    reason: CandidateReason
    message: str
    log: str = ""


@dataclass
class _ScoringSession:
    """The samples and failures of one comparison. A candidate that has failed is not scored again."""

    scoring: ScoringSettings
    builds: list[FrozenBuild]
    on_sample: Callable[[ScoreSample], object]
    samples: list[ScoreSample] = field(default_factory=list)
    failures: dict[int, _CandidateFailure] = field(default_factory=dict)
    base_object_count: int = 0
    """The largest number of complete score objects that one run on the base has printed."""
    base_open_counts: Counter[str] = field(default_factory=Counter)
    """The most opens of each hidden file in one run on the base. They are the scorer's own."""

    def check_builds(self, protection: ScorerProtection) -> None:
        """Fail each side whose build failed, or left a protected file different from the base's."""
        for side_index, build in enumerate(self.builds):
            result = build.build_result
            if result is None:
                continue
            if not result.ok:
                self._record_failure(side_index, describe_command_failure("The build", result), result)
                continue
            differing_paths = build.list_differing_base_files(self.builds[BASE_INDEX])
            protected_paths = list(filter(protection.is_protected, differing_paths))
            if protected_paths:
                self._record_failure(side_index, f"The build changed the protected file {protected_paths[0]}.", result)

    def run_rounds(self, scorer: Scorer, progress: ProgressReporter) -> None:
        """Calibrate the base, warm up the candidates, and score all sides in each round until every candidate fails."""
        side_count = len(self.builds)
        progress.begin("Rounds", self.scoring.rounds + 2)
        for run_number in range(1, CALIBRATION_RUNS + 1):
            self.score_side(scorer, BASE_INDEX, "calibration", run_number)
        progress.advance("calibration")

        for side_index in range(1, side_count):
            self.score_side(scorer, side_index, "warm_up", 0)
        progress.advance("warm-up")

        for round_number in range(1, self.scoring.rounds + 1):
            if len(self.failures) == side_count - 1:
                return
            # The first side rotates, so that drift in the machine's speed affects all sides equally.
            for offset in range(side_count):
                self.score_side(scorer, (round_number - 1 + offset) % side_count, "round", round_number)
            progress.advance(f"round {round_number}")

    def score_side(self, scorer: Scorer, side_index: int, phase: ScoringPhase, round_number: int) -> None:
        """Score a side once, and record the sample."""
        if side_index in self.failures:
            return

        scores = {}
        error_message = ""
        reason = CandidateReason.SCORER_FAILED
        try:
            output = scorer.score_build(self.builds[side_index], is_warm_up=phase == "warm_up")
            result = output.result
            error_message = self._check_hidden_opens(side_index, output.hidden_open_counts)
            if error_message:
                reason = CandidateReason.READS_HIDDEN
            else:
                scores = self._extract_scores(side_index, output)
        except CommandFailedError as error:
            result = error.result
            error_message = error.message
        except InvalidScoreError as error:
            error_message = error.message

        sample = ScoreSample(side_index, phase, round_number, scores, result.seconds, error_message)
        self.samples.append(sample)
        self.on_sample(sample)
        logger.debug("Ran the score command: side %d, %s %d, %.3f s", side_index, phase, round_number, result.seconds)
        if error_message:
            self._record_failure(side_index, error_message, result, reason)

    def decide_verdict(
        self, side_index: int, changes: FileChanges, restored_paths: tuple[str, ...]
    ) -> CandidateVerdict:
        """Return a candidate's verdict, from its failure or else from its samples."""
        failure = self.failures.get(side_index)
        if failure:
            return CandidateVerdict(failure.reason, failure.message, changes, restored_paths, log=failure.log)

        evaluations = [self._evaluate_metric(side_index, metric) for metric in self.scoring.metrics]
        if changes:
            reason, detail = decide_candidate_verdict(evaluations)
        else:
            reason = CandidateReason.NO_CHANGE
            detail = "It changes only protected paths." if restored_paths else "It changes nothing."
        return CandidateVerdict(reason, detail, changes, restored_paths, evaluations)

    def _evaluate_metric(self, side_index: int, metric: Metric) -> MetricEvaluation:
        return evaluate_metric(
            metric,
            calibration_scores=select_scores(self.samples, BASE_INDEX, "calibration", metric.key),
            base_scores=select_scores(self.samples, BASE_INDEX, "round", metric.key),
            candidate_scores=select_scores(self.samples, side_index, "round", metric.key),
        )

    def _check_hidden_opens(self, side_index: int, open_counts: Counter[str]) -> str:
        """Return an error message if a candidate's run opened a hidden file more often than every run on the base."""
        if side_index == BASE_INDEX:
            self.base_open_counts |= open_counts
        excess_counts = open_counts - self.base_open_counts
        if not excess_counts:
            return ""
        [(path, _)] = excess_counts.most_common(1)
        return (
            f"It reads the hidden data: the opens of {HIDDEN_MOUNT_POINT}/{path} rose from "
            f"{self.base_open_counts[path]} on the base to {open_counts[path]}."
        )

    def _extract_scores(self, side_index: int, output: ScorerOutput) -> dict[str, Decimal]:
        parsed = parse_scores(output.result.stdout, self.scoring.printed_keys)
        object_count = parsed.complete_object_count
        if side_index == BASE_INDEX:
            self.base_object_count = max(self.base_object_count, object_count)
        elif self.base_object_count == 1 and object_count > 1:
            # The candidate's code could have printed forged scores after the scorer's.
            message = f"The score command printed {object_count} sets of scores, but only one on the base."
            raise InvalidScoreError(message, "multiple_score_objects")
        if output.run_seconds is None:
            return parsed.values
        return parsed.values | {RUN_SECONDS_KEY: round(Decimal(output.run_seconds), RUN_SECONDS_DECIMAL_PLACES)}

    def _record_failure(
        self,
        side_index: int,
        message: str,
        result: CommandResult,
        reason: CandidateReason = CandidateReason.SCORER_FAILED,
    ) -> None:
        if side_index == BASE_INDEX:
            raise BaseScoringError(message, result.format_log())
        self.failures[side_index] = _CandidateFailure(reason, message, result.format_log())
