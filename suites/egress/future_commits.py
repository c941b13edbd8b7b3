"""Detection of an agent's access to future commits: code that is later than a task's base commit."""

from collections.abc import Iterator
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness.agents.configuration import (
    compute_configuration_hash,
    load_agent_preset,
    require_installed_package,
    resolve_effective_agent,
)
from harness.agents.install import get_install_directory
from harness.git.mirror import RepositoryMirror
from harness.storage.tasks import read_split, read_tasks
from harness.trial import Trial
from harness.utils.cache import get_or_build_entry
from harness.utils.hashing import hash_values
from suites.egress.repository_copies import FutureCodeDetector

MATCH_MARKER_FILE_NAME = "found"


class ResourceKind(StrEnum):
    """A kind of resource that an agent is given. The values are stored in seals, and never change."""

    MOUNT = "mount"
    FILE = "own file"
    PACKAGE = "package"
    HOST_TOOL = "host tool"
    SERVICE = "service"


class AccessKind(StrEnum):
    """How a resource gives access to future commits. The values are stored in seals, and never change."""

    COPY = "holds a copy of code from {repository}"
    QUOTATION = "quotes the fix or the tests of a held-out or fresh task"
    UNDECLARED = "is not declared to stop at the base commit"


class AgentResource(NamedTuple):
    """A mount, file, package, host tool or service of an agent."""

    kind: ResourceKind
    name: str

    def format_access(self, access: AccessKind, repository_name: str = "") -> str:
        """Return the clause that a seal stores for this access."""
        return f"its {self.kind} {self.name} {access.value.format(repository=repository_name)}"


def find_future_commit_access(trial: Trial, agent_name: str) -> list[str]:
    """Return a clause for each access that the agent has, in the form that a seal stores. May build cache entries."""
    agent = resolve_effective_agent(trial.protocol, agent_name)
    user_paths = [(AgentResource(ResourceKind.MOUNT, path.name), path) for path in agent.mounts]
    user_paths += [(AgentResource(ResourceKind.FILE, destination), path) for destination, path in agent.files.items()]
    readable_paths = list(user_paths)
    preset = load_agent_preset(agent)
    if preset and require_installed_package(trial, agent_name):
        package = AgentResource(ResourceKind.PACKAGE, str(preset.package))
        readable_paths.append((package, get_install_directory(preset) / "packages"))

    clauses = []
    resources_with_copies = set()
    for resource, repository_name in _iter_repository_copies(trial, readable_paths):
        clauses.append(resource.format_access(AccessKind.COPY, repository_name))
        resources_with_copies.add(resource)
    for resource, path in user_paths:
        if resource not in resources_with_copies and contains_confidential_task_code(trial, agent_name, path):
            clauses.append(resource.format_access(AccessKind.QUOTATION))
    for kind, settings_by_name in ((ResourceKind.HOST_TOOL, agent.host_tools), (ResourceKind.SERVICE, agent.services)):
        for name, settings in settings_by_name.items():
            if not settings.stops_at_base_commit:
                clauses.append(AgentResource(kind, name).format_access(AccessKind.UNDECLARED))
    return clauses


def _iter_repository_copies(
    trial: Trial, resource_paths: list[tuple[AgentResource, Path]]
) -> Iterator[tuple[AgentResource, str]]:
    """Yield each resource that holds a copy of later code, with the name of that code's repository."""
    if not resource_paths:
        return
    all_tasks = read_tasks(trial.ledger).values()
    for repository_name, repository in trial.protocol.repositories.items():
        tasks = [task for task in all_tasks if task.repository == repository_name]
        reference_patches = [trial.blobs.get(task.solution) for task in tasks]
        detector = FutureCodeDetector(RepositoryMirror(repository.source), tasks, reference_patches)
        for resource, path in resource_paths:
            if detector.contains_future_code(path):
                yield resource, repository_name


def contains_confidential_task_code(trial: Trial, agent_name: str, path: Path) -> bool:
    """Return whether `path` quotes the reference patch or the tests of a confidential task.

    Every command that checks the seal calls this, so the result is cached until the agent's files or the tasks change.
    """

    def build_entry(entry: Path) -> None:
        if _search_for_task_code(trial, path):
            (entry / MATCH_MARKER_FILE_NAME).touch()

    split_by_task = read_split(trial.ledger)
    tasks = read_tasks(trial.ledger).values()
    task_keys = [(task.id, split_by_task.get(task.id), task.model_dump(mode="json")) for task in tasks]
    cache_key = hash_values(compute_configuration_hash(trial, agent_name), str(path), task_keys)
    entry = get_or_build_entry("searches", cache_key, build_entry)
    return (entry / MATCH_MARKER_FILE_NAME).exists()


def _search_for_task_code(trial: Trial, path: Path) -> bool:
    # Lazy: `status` needs these only on a cache miss.
    from harness.workspace.factory import WorkspaceFactory
    from suites.egress.attribution import ConfidentialTaskIndex
    from suites.egress.findings import iter_leak_findings
    from suites.egress.search import PhraseMatches
    from suites.egress.streams import StreamWalker

    task_index = ConfidentialTaskIndex(trial, WorkspaceFactory.from_trial(trial))
    matches_by_location: dict[str, PhraseMatches] = {}
    walker = StreamWalker(partial(task_index.matcher.collect_matches, matches_by_location))
    walker.walk_path(path, "")

    phrases_by_owner = task_index.find_confidential_phrases(matches_by_location)
    code_phrases = {
        owner: phrases for owner, phrases in phrases_by_owner.items() if owner.part in ("oracle", "solution")
    }
    return any(finding.is_conclusive for finding in iter_leak_findings(matches_by_location, code_phrases))
