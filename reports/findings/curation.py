"""Which curators wrote the tasks' statements, and whether one shares a provider with a side."""

from collections import Counter
from collections.abc import Iterator

from harness.protocol.api import is_loopback_host
from harness.storage.curation import CuratorRun, CuratorStarted, TaskCurated
from harness.storage.egress import Egress
from harness.storage.ledger import Ledger
from harness.storage.tasks import read_tasks
from reports.declared import Declared
from reports.formatting import format_count, join_with_conjunction
from reports.model import Curator


def summarize_curators(ledger: Ledger, declared: Declared) -> Iterator[Curator]:
    """Yield each configuration of the curator that wrote the current statement of a task."""
    configuration_by_task = {curation.task: curation.configuration for curation in ledger.read_records(TaskCurated)}
    task_counts = Counter(
        configuration_by_task[task.id]
        for task in read_tasks(ledger).values()
        if task.statement_by == "model" and task.id in configuration_by_task
    )
    for configuration, task_count in task_counts.items():
        starts = [start for start in ledger.read_records(CuratorStarted) if start.configuration == configuration]
        usages = [run.usage for run in ledger.read_records(CuratorRun) if run.configuration == configuration]
        models = [model for start in starts for model in start.models]
        models += [model for usage in usages for model in usage.models]
        costs = [usage.cost for usage in usages if usage.cost is not None]

        sharing_agents = _find_sharing_agents(ledger, starts)
        sharing_agents |= {name for name, agent in declared.agents.items() if agent.model in models}
        yield Curator(
            models=tuple(dict.fromkeys(models)),
            tasks=task_count,
            shares_provider_with=tuple(name for name in declared.agents if name in sharing_agents),
            cost=sum(costs) if len(costs) == len(usages) else None,
            simulated=any(start.simulated for start in starts),
        )


def _find_sharing_agents(ledger: Ledger, starts: list[CuratorStarted]) -> set[str]:
    """Return the agents that shared a provider when the curator ran, or that have called one of its hosts."""
    agents = {agent for start in starts for agent in start.shares_provider_with}
    remote_hosts = {host for start in starts for host in start.hosts if not is_loopback_host(host)}
    for egress in ledger.read_records(Egress):
        is_own_attempt = egress.route == "model_api" and not egress.inherited
        if is_own_attempt and egress.agent and remote_hosts.intersection(egress.hosts):
            agents.add(egress.agent)
    return agents


def describe_curator(curator: Curator, declared: Declared) -> str:
    """Return the item about `curator` in the section "What this trial cannot show"."""
    prefix = "SIMULATED: " if curator.simulated else ""
    models = join_with_conjunction(curator.models) if curator.models else "no model was declared"
    text = (
        f"{prefix}A curator ({models}) wrote the statement of {format_count(curator.tasks, 'task')}, "
        "and judged which tests are fair."
    )
    if not curator.shares_provider_with:
        return text

    agents = join_with_conjunction(f"{name} ({declared.agents[name].side})" for name in curator.shares_provider_with)
    sides = {declared.agents[name].side for name in curator.shares_provider_with}
    consequence = ", so its wording may favour that side" if len(sides) == 1 else ""
    return f"{text} It shares a provider with {agents}{consequence}."
