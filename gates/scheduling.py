"""The order in which a gate runs its attempts."""

from collections.abc import Sequence

from harness.runner.driver import AttemptRequest
from harness.storage.tasks import Task


def interleave_attempts(tasks: Sequence[Task], agents: Sequence[str], runs_per_task: int) -> list[AttemptRequest]:
    """Return a request for every task, run and agent, ordered by task and then by run.

    The order of the agents rotates with each task and run, so that a provider's outage affects all agents equally.
    """
    requests = []
    for task_index, task in enumerate(tasks):
        for run_index in range(runs_per_task):
            for position in range(len(agents)):
                agent = agents[(task_index + run_index + position) % len(agents)]
                requests.append(AttemptRequest(task, agent, run_index + 1))
    return requests
