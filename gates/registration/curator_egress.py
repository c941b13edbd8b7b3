"""Rejects a seal if a curator sent its tasks to an agent's vendor before the protocol named that agent."""

import shlex

from gates.registration.freshness import find_first_exposures
from gates.registration.records import SealedTerms
from harness.errors import InvalidInputError
from harness.storage.egress import Egress
from harness.trial import Trial
from suites.curation.providers import find_vendor_hosts
from suites.egress.inheritance import find_tasks_curated_elsewhere
from suites.tasks.ancestry import TaskAncestry
from suites.tasks.exposure import find_first_egress_entries


def require_attributed_curator_egress(trial: Trial, terms: SealedTerms) -> None:
    """Raise `InvalidInputError` if a task of `terms` reached an agent's vendor by a curator, and is not exposed to it.

    Only the user knows whether the host's operator can tune the agent, and recorded exposure cannot be undone.
    """
    for host, task_ids in _collect_curated_task_ids(trial).items():
        for agent in find_vendor_hosts(trial.protocol, [host]):
            facts = terms.agents[agent]
            exposures = find_first_exposures(trial.ledger, agent, facts)
            unrecorded_ids = [task_id for task_id in terms.tasks if task_id in task_ids and task_id not in exposures]
            if facts.admitted and unrecorded_ids:
                options = shlex.join(["--to", facts.recipient, "--task", ",".join(unrecorded_ids)])
                raise InvalidInputError(
                    f"A curator sent {len(unrecorded_ids)} of the held-out and fresh tasks to {host}, "
                    f"which {agent} uses too. They are not recorded as exposed to {agent}.",
                    f"If the operator of that host cannot tune {agent}, list it in `policy.neutral_hosts`. "
                    f"Otherwise run `bakeoff egress record {options}`.",
                    code="curator_egress_unattributed",
                )


def _collect_curated_task_ids(trial: Trial) -> dict[str, set[str]]:
    """Return the ids of the tasks that the curator of any trial sent to each host, also as part of a snapshot."""
    task_ids_by_host = find_tasks_curated_elsewhere(trial)
    entries = [entry for entry in trial.ledger.read_entries(Egress) if entry.record.is_from_curator]
    for host in sorted({host for entry in entries for host in entry.record.hosts}):
        host_entries = [entry for entry in entries if host in entry.record.hosts]
        task_ids = find_first_egress_entries(TaskAncestry(trial.ledger), host_entries)
        task_ids_by_host.setdefault(host, set()).update(task_ids)
    return task_ids_by_host
