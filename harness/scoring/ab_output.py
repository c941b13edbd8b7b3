"""The result of `ab`, and the files in its output directory. The JSON keys are documented, and never change."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

from harness.errors import InvalidInputError
from harness.git.changes import format_patch
from harness.git.trees import GitTree
from harness.scoring.comparison import BASE_INDEX, CandidateVerdict, ScoreComparison, ScoreSample
from harness.scoring.decision import MetricEvaluation
from harness.scoring.formatting import render_comparison_markdown
from harness.utils.cache import get_cache_directory
from harness.utils.filesystem import create_output_directory

OUTPUT_FORMAT_VERSION = 1
ROUNDS_FILENAME = "rounds.jsonl"
OUTPUT_FILENAME_PATTERN = re.compile(r"rounds\.(jsonl|svg)|summary\.(md|json)|kept-\d+\.diff|failed-\d+\.log")


@dataclass(frozen=True)
class AbResult:
    """A finished comparison. `candidate_names` is parallel to `comparison.verdicts`."""

    base_commit: str
    candidate_names: Sequence[str]
    comparison: ScoreComparison
    output_directory: Path

    def get_artifact_path(self, candidate_number: int, verdict: CandidateVerdict) -> Path | None:
        """Return the path of a kept candidate's diff, or of the log of one that could not be scored, or None."""
        if verdict.should_keep:
            return self.output_directory / f"kept-{candidate_number}.diff"
        if verdict.log:
            return self.output_directory / f"failed-{candidate_number}.log"
        return None

    def build_summary(self) -> dict[str, object]:
        """Return the content of summary.json, which `--json` also prints."""
        candidates = zip(self.candidate_names, self.comparison.verdicts, strict=True)
        return {
            "format": OUTPUT_FORMAT_VERSION,
            "base": self.base_commit,
            "score": self.comparison.scoring.score,
            "rounds": self.comparison.scoring.rounds,
            "candidates": [
                self._serialize_candidate(number, name, verdict) for number, (name, verdict) in enumerate(candidates, 1)
            ],
            "out": str(self.output_directory),
        }

    def _serialize_candidate(self, candidate_number: int, name: str, verdict: CandidateVerdict) -> dict[str, object]:
        return {
            "patch": name,
            "verdict": verdict.label,
            "reason": verdict.reason.value,
            "detail": verdict.detail,
            "metrics": {evaluation.metric.key: _serialize_evaluation(evaluation) for evaluation in verdict.metrics},
            "protected_paths_restored": verdict.restored_paths,
            "diff": str(self.get_artifact_path(candidate_number, verdict)) if verdict.should_keep else None,
            "log": verdict.log,
        }


def _serialize_evaluation(evaluation: MetricEvaluation) -> dict[str, object]:
    return {
        "kind": evaluation.metric.role,
        "base": float(evaluation.base_median),
        "candidate": float(evaluation.candidate_median),
        "spread": float(evaluation.spread),
        "noise": float(evaluation.noise),
        "deterministic": evaluation.is_deterministic,
        "finding": evaluation.finding.value,
    }


def prepare_output_directory(directory: Path | None) -> Path:
    """Create `directory`, or a new one in the cache, and return its absolute path.

    Delete an earlier comparison's files, so that its kept diff cannot be mistaken for this one's. Raise
    `InvalidInputError` if a file that would be overwritten does not belong to a comparison.
    """
    if directory is None:
        parent_directory = get_cache_directory() / "comparisons"
        parent_directory.mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=parent_directory, prefix=f"{datetime.now(UTC):%Y%m%d-%H%M%S}-"))

    create_output_directory(directory)
    existing_filenames = sorted(filter(OUTPUT_FILENAME_PATTERN.fullmatch, os.listdir(directory)))
    if existing_filenames and ROUNDS_FILENAME not in existing_filenames:
        raise InvalidInputError(
            f"{directory} contains a {existing_filenames[0]} that no comparison wrote.",
            "Specify another directory with --out.",
            code="output_file_exists",
        )
    for filename in existing_filenames:
        (directory / filename).unlink()
    return directory.absolute()


def write_sample(rounds_file: TextIO, candidate_names: Sequence[str], sample: ScoreSample) -> None:
    """Append `sample` to rounds.jsonl, and flush it."""
    record = {
        "format": OUTPUT_FORMAT_VERSION,
        "phase": sample.phase,
        "round": sample.round_number,
        "side": sample.side_index,
        "patch": None if sample.side_index == BASE_INDEX else candidate_names[sample.side_index - 1],
        "scores": {key: float(score) for key, score in sample.scores.items()},
        "seconds": round(sample.seconds, 4),
        "problem": sample.error_message or None,
    }
    print(json.dumps(record), file=rounds_file, flush=True)


def write_result_files(result: AbResult, base_tree: GitTree) -> None:
    """Write the summaries, each candidate's kept diff or failure log, and the plot."""
    from harness.scoring.plot import render_rounds_plot  # Imports matplotlib, which is slow.

    directory = result.output_directory
    summary_json = json.dumps(result.build_summary(), indent=2) + "\n"
    summary_markdown = render_comparison_markdown(result.comparison, result.candidate_names, result.base_commit)
    (directory / "summary.json").write_bytes(summary_json.encode())
    (directory / "summary.md").write_bytes(summary_markdown.encode(errors="replace"))

    for candidate_number, verdict in enumerate(result.comparison.verdicts, 1):
        path = result.get_artifact_path(candidate_number, verdict)
        if path:
            path.write_bytes(format_patch(base_tree, verdict.changes) if verdict.should_keep else verdict.log.encode())

    (directory / "rounds.svg").write_bytes(render_rounds_plot(result.comparison, result.candidate_names))
