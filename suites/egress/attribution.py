"""Attribution of phrases to tasks. A phrase belongs to the task that added it, unless the dev split has it too."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

from harness.git.trees import GitTree
from harness.storage.tasks import Task, read_split, read_tasks
from harness.trial import Trial
from harness.utils.cache import get_or_build_entry
from harness.utils.hashing import hash_bytes, hash_values
from harness.workspace.factory import WorkspaceFactory
from suites.egress.findings import iter_leak_findings
from suites.egress.git_objects import list_reachable_objects
from suites.egress.phrases import PhraseOwner, extract_task_phrases
from suites.egress.search import PhraseMatcher, PhraseMatches
from suites.tasks.blobs import list_task_blobs


@cache
def hash_search_rules() -> str:
    """Hash this package's source code, which decides what is read and what matches a phrase."""
    return hash_values(sorted(hash_bytes(path.read_bytes()) for path in Path(__file__).parent.glob("*.py")))


def _read_indexes(path: Path) -> list[int] | None:
    """Return the JSON array at `path`, or None if the file is missing or truncated."""
    try:
        indexes: list[int] = json.loads(path.read_bytes())
    except OSError, ValueError:
        return None
    return indexes


class ConfidentialTaskIndex:
    """The phrases of the tasks that must not leave the network: held-out, fresh, and not yet in a split."""

    def __init__(self, trial: Trial, workspace_factory: WorkspaceFactory) -> None:
        self.trial = trial
        self.workspace_factory = workspace_factory
        self.split_by_task = read_split(trial.ledger)
        self.tasks = {
            task_id: task
            for task_id, task in read_tasks(trial.ledger).items()
            if self.split_by_task.get(task_id) not in ("dev", "retired")
        }
        self.phrases_by_owner = extract_task_phrases(trial.blobs, list(self.tasks.values()))
        self.matcher = PhraseMatcher(phrase for phrases in self.phrases_by_owner.values() for phrase in phrases)

    def find_confidential_phrases(
        self, matches_by_location: Mapping[str, PhraseMatches]
    ) -> dict[PhraseOwner, set[bytes]]:
        """Return `find_added_phrases` for these matches, without the phrases that the dev split has too."""
        matched_phrases = {phrase for matches in matches_by_location.values() for phrase in matches}
        added_phrases = self.find_added_phrases(matched_phrases)
        # Searching the dev split's history is slow, and changes nothing if there is no finding.
        if not any(iter_leak_findings(matches_by_location, added_phrases)):
            return added_phrases
        dev_phrases = self.find_dev_split_phrases()
        return {owner: phrases - dev_phrases for owner, phrases in added_phrases.items()}

    def find_added_phrases(self, matched_phrases: Collection[bytes]) -> dict[PhraseOwner, set[bytes]]:
        """For each task part that has one of `matched_phrases`, return all its phrases that the task's base lacks."""
        owners_by_task: dict[str, list[PhraseOwner]] = defaultdict(list)
        for owner, phrases in self.phrases_by_owner.items():
            if any(phrase in matched_phrases for phrase in phrases):
                owners_by_task[owner.task_id].append(owner)
        tasks = [self.tasks[task_id] for task_id in owners_by_task]
        tasks.sort(key=lambda task: (task.repository, task.position))

        indexes_by_owner: dict[PhraseOwner, list[int] | None] = {}
        for task in tasks:
            indexes_by_owner |= {owner: _read_indexes(self._get_cache_path(owner)) for owner in owners_by_task[task.id]}
        uncached_task_ids = {owner.task_id for owner, indexes in indexes_by_owner.items() if indexes is None}
        for task, base_counts in self._count_phrases_in_bases([task for task in tasks if task.id in uncached_task_ids]):
            for owner in owners_by_task[task.id]:
                phrases = self.phrases_by_owner[owner]
                indexes_by_owner[owner] = [index for index, phrase in enumerate(phrases) if not base_counts[phrase]]
                self._get_cache_path(owner).write_text(json.dumps(indexes_by_owner[owner]))
        return {
            owner: {self.phrases_by_owner[owner][index] for index in indexes or ()}
            for owner, indexes in indexes_by_owner.items()
        }

    def _get_cache_path(self, owner: PhraseOwner) -> Path:
        """Return the file for the indexes of the owner's phrases that its base lacks. It may not exist."""
        phrases_hash = hash_bytes(b"\n".join(self.phrases_by_owner[owner]))
        return self._cache_directory / hash_values(self.tasks[owner.task_id].base_commit, phrases_hash)

    @cached_property
    def _cache_directory(self) -> Path:
        key = hash_values(str(self.trial.directory), hash_search_rules())
        return get_or_build_entry("phrases", key, lambda _: None)

    def _count_phrases_in_bases(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Counter[bytes]]]:
        """Yield each task with the number of files in its base that hold each phrase.

        Only the files that differ from the previous base are read. The counter is reused between iterations.
        """
        file_counts: Counter[bytes] = Counter()
        phrases_by_path: dict[str, list[bytes]] = {}
        previous_tree: GitTree | None = None
        for task in tasks:
            tree = self.workspace_factory.get_base_tree(task)
            for path in tree.iter_differing_paths(previous_tree):
                file_counts.subtract(phrases_by_path.get(path, ()))
                phrases_by_path[path] = list(self.matcher.find_matches([tree.read_bytes(path) or b""]))
                file_counts.update(phrases_by_path[path])
            previous_tree = tree
            yield task, file_counts

    def find_dev_split_phrases(self) -> set[bytes]:
        """Return the phrases in anything that a kit holds or once held: dev tasks, and the history up to them."""
        return {phrase for contents in self._iter_dev_contents() for phrase in self.matcher.find_matches([contents])}

    def _iter_dev_contents(self) -> Iterator[bytes]:
        roots_by_repository: dict[str, set[str]] = defaultdict(set)
        for task in self.trial.ledger.read_records(Task):
            if self.split_by_task.get(task.id) == "dev":
                yield from map(self.trial.blobs.get, list_task_blobs(task))
                # The tree adds the contents of submodules and Git LFS files.
                base_tree = self.workspace_factory.get_base_tree(task)
                roots_by_repository[task.repository] |= {task.base_commit, base_tree.id}
        for repository_name, root_ids in roots_by_repository.items():
            mirror = self.workspace_factory.get_mirror(repository_name)
            yield from map(mirror.object_reader.read_object, list_reachable_objects(mirror.directory, root_ids))
