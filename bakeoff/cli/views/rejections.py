"""The output of rejected commits, for `suite mine` and `suite list`."""

from collections import Counter
from collections.abc import Iterable

from bakeoff.cli.output import print_stdout
from suites.tasks.rejections import REJECTION_DESCRIPTIONS, CandidateRejected


def serialize_rejections(rejections: Iterable[CandidateRejected]) -> list[dict[str, object]]:
    """Return the repository, commit and reason of each rejection."""
    return [rejection.model_dump(include={"repository", "commit", "reason"}) for rejection in rejections]


def print_rejection_counts(rejections: Iterable[CandidateRejected]) -> None:
    """Print the number of rejections for each reason, most frequent first."""
    counts = Counter(rejection.reason for rejection in rejections)
    for reason, count in counts.most_common():
        print_stdout(f"{count:>5}  {reason}: {REJECTION_DESCRIPTIONS[reason]}")
