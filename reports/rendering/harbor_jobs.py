"""Export of attempts as Harbor job directories, each with its result and its transcript in ATIF."""

import json
from collections.abc import Collection
from pathlib import Path
from urllib.parse import quote

from gates.review.hidden_outcomes import read_hidden_attempt_ids
from harness.errors import InvalidInputError
from harness.gateway.transcript import read_transcript
from harness.storage.attempts import Attempt, AttemptCaptured, read_attempts
from harness.trial import Trial
from harness.utils.filesystem import create_output_directory
from reports.rendering.atif import ATIF_VERSION, JsonObject, build_atif_steps

PRIVATE_DIRECTORY_MODE = 0o700
CONFIGURATION_HASH_LENGTH = 8


def export_harbor_jobs(trial: Trial, output_directory: Path, agent_names: Collection[str] = ()) -> list[Path]:
    """Write a job for each configuration of `agent_names`, or of every agent, and return the trajectories' paths.

    Attempts that have no final grade, or are under blind review, are left out. `output_directory` must be empty.
    """
    if output_directory.is_dir() and any(output_directory.iterdir()):
        raise InvalidInputError(
            f"{output_directory} is not empty.", "Specify a new or empty directory.", code="output_directory_not_empty"
        )
    for name in agent_names:
        trial.protocol.get_agent(name)
    hidden_ids = read_hidden_attempt_ids(trial.ledger)
    create_output_directory(output_directory, PRIVATE_DIRECTORY_MODE)

    trajectory_paths = []
    for attempt in read_attempts(trial.ledger).values():
        is_selected = not agent_names or attempt.start.agent in agent_names
        if is_selected and attempt.final and attempt.capture and attempt.id not in hidden_ids:
            trajectory_paths.append(_write_attempt(trial, attempt, attempt.capture, output_directory))
    return trajectory_paths


def _write_attempt(trial: Trial, attempt: Attempt, capture: AttemptCaptured, output_directory: Path) -> Path:
    """Write the directory that Harbor calls a trial, and return the path of its trajectory."""
    start = attempt.start
    version = start.configuration[:CONFIGURATION_HASH_LENGTH]
    name = f"{start.task}__{attempt.id}"
    directory = output_directory / f"{quote(start.agent, safe='')}__{version}" / name
    agent = {"name": start.agent, "version": version}
    trajectory: JsonObject = {
        "schema_version": ATIF_VERSION,
        "session_id": attempt.id,
        "agent": agent,
        "steps": build_atif_steps(read_transcript(trial.blobs, capture.usage)),
        "notes": "SIMULATED" if start.simulated else None,
        "extra": attempt.to_summary(),
    }
    config = {"task": {"path": start.task}, "trial_name": name, "agent": {"name": start.agent}}
    result = {
        "task_name": start.task,
        "task_id": {"path": start.task},
        "task_checksum": start.task,
        "trial_name": name,
        "trial_uri": directory.resolve().as_uri(),
        "config": config,
        "agent_info": agent,
        "verifier_result": {"rewards": {"reward": int(attempt.outcome == "resolved")}},
    }

    (directory / "agent").mkdir(parents=True)
    for path, document in {"config.json": config, "result.json": result, "agent/trajectory.json": trajectory}.items():
        (directory / path).write_text(json.dumps(document, indent=2))
    return directory / "agent/trajectory.json"
