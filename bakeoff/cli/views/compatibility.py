"""The output of an agent's compatibility result, for `gate 1` and `agent check`."""

from bakeoff.cli.output import ExitCode, print_stdout
from bakeoff.cli.views.checks import print_checks
from gates.compatibility.gate import CompatibilityResult
from harness.agents.attempt_details import AttemptDetails
from harness.trial import Trial

MODEL_LOCATION_MESSAGES = {
    "this_machine": "The model ran on this machine (declared: a loopback address with no `providers` behind it).",
    "outside": "The model ran outside this machine.",
    "none": "No call reached a model outside the sandbox.",
}


def get_compatibility_exit_code(result: CompatibilityResult) -> ExitCode:
    """Return `UNFINISHED` if an error prevented the checks, else whether the agent passed them."""
    if result.record is None:
        return ExitCode.UNFINISHED
    return ExitCode.SUCCESS if result.record.passed else ExitCode.NEGATIVE


def serialize_compatibility(trial: Trial, result: CompatibilityResult) -> dict[str, object]:
    """Return `result` as JSON values. `passed` is None if an error prevented the checks."""
    if result.record:
        values = result.record.model_dump()
    else:
        values = {"passed": None, "checks": [], "attempts": [attempt.id for attempt in result.attempts]}
    return values | {"explanation": _explain_failure(trial, result)}


def print_compatibility(trial: Trial, agent_name: str, result: CompatibilityResult) -> None:
    """Print the agent's verdict and checks, and the explanation of a failure."""
    record = result.record
    if record:
        verdict = "passed" if record.passed else "FAILED"
        if record.simulated:
            verdict += " (SIMULATED)"
        print_stdout(f"{agent_name}: {verdict}. {MODEL_LOCATION_MESSAGES[record.model_location]}")
        print_checks(record.checks)
    else:
        print_stdout(f"{agent_name}: not tested. An attempt ended in an error, which is not the agent's failure.")
    if explanation := _explain_failure(trial, result):
        print_stdout(f"{explanation}\n")


def _explain_failure(trial: Trial, result: CompatibilityResult) -> str:
    """Explain the first attempt that ended in an error, or else the first attempt. Empty if the agent passed."""
    if result.record and result.record.passed:
        return ""
    unfinished_attempts = [attempt for attempt in result.attempts if not attempt.final]
    attempt = (unfinished_attempts or result.attempts)[0]
    explanation = AttemptDetails.from_blobs(trial.blobs, attempt).explain_failure()
    return f"{explanation}\nSee `bakeoff attempt {attempt.id}`.".lstrip()
