"""The output of a published report, for `report` and `demo`."""

from bakeoff.cli.output import print_stderr, print_stdout
from reports.publish import PublishedReport


def serialize_published_report(published: PublishedReport) -> dict[str, object]:
    """Return the report's paths, decision and claims as JSON values."""
    report = published.report
    return {
        "report": published.paths["html"],
        "bundle": published.paths.get("bundle"),
        "files": published.paths,
        "simulated": report.simulated,
        "decision": report.decision.model_dump(),
        "claims": [claim.model_dump(include={"label", "verdict", "text"}) for claim in report.claims],
        "fingerprint": report.evidence.fingerprint,
    }


def print_published_report(published: PublishedReport) -> None:
    """Print the report's headline, advice and paths."""
    report = published.report
    print_stdout(f"{report.headline}\n{report.decision.advice}\n")
    if report.declared.unsealed_changes:
        print_stderr("The protocol differs from its seal, and the report says so. Run `bakeoff verify` to see how.")
    other_file_names = [path.name for kind, path in published.paths.items() if kind != "html"]
    print_stdout(f"Report: {published.paths['html']}")
    print_stdout(f"Beside it: {', '.join(other_file_names)}")
    print_stdout(f"Fingerprint, to be kept by whoever relies on it: {report.evidence.fingerprint}")
