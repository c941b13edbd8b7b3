"""The stages of a vendor's kit, as `status` shows them. This module runs nothing and writes nothing."""

import shlex

from gates.stages import TrialStage
from harness.agents.configuration import compute_configuration_hash
from harness.errors import InvalidInputError
from harness.storage.attempts import read_attempts
from harness.storage.egress import KitOrigin
from harness.storage.tasks import read_tasks
from harness.trial import Trial
from harness.utils.release import compute_release_id

RETURN_STEP = "keep tuning, or send back protocol.yaml with the paths that its `files` and `preset` name"


def list_kit_stages(kit: Trial, origin: KitOrigin) -> list[TrialStage]:
    """Return the vendor's steps: install the trial's release, run each agent, and send back its settings."""
    release = compute_release_id()
    if release == origin.release:
        stages = [TrialStage("release", release)]
    else:
        detail = f"the trial uses {origin.release}, and this is {release}"
        stages = [TrialStage("release", detail, "install the trial's release, as README.md says")]

    stages.append(TrialStage("tasks", f"{len(read_tasks(kit.ledger))} dev"))
    if not kit.protocol.agents:
        stages.append(TrialStage("agents", "not yet named", "add your agent under `agents` in protocol.yaml"))
    stages += [_get_run_stage(kit, name) for name in kit.protocol.agents]
    return [*stages, TrialStage("return", "ends the tuning", RETURN_STEP)]


def _get_run_stage(kit: Trial, agent_name: str) -> TrialStage:
    try:
        configuration = compute_configuration_hash(kit, agent_name)
    except InvalidInputError as error:
        return TrialStage("run", error.cause, error.next_step)

    attempts = [
        attempt
        for attempt in read_attempts(kit.ledger).values()
        if attempt.final and (attempt.start.agent, attempt.start.configuration) == (agent_name, configuration)
    ]
    resolved_count = sum(attempt.outcome == "resolved" for attempt in attempts)
    detail = f"{agent_name}, as now configured: {resolved_count} of {len(attempts)} attempts resolved"
    is_complete = {attempt.start.task for attempt in attempts} >= read_tasks(kit.ledger).keys()
    return TrialStage("run", detail, None if is_complete else f"bakeoff run --agent {shlex.quote(agent_name)}")
