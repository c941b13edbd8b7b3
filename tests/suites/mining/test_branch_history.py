"""Tests of the selection and the order of changes in histories with merges. No test of a repository is run."""

from dataclasses import asdict, dataclass, field
from itertools import permutations
from random import Random

import pytest

from harness.storage.egress import Egress
from harness.storage.ledger import LedgerEntry
from harness.storage.tasks import Task, read_split, read_tasks
from harness.trial import Trial
from harness.workspace.factory import WorkspaceFactory
from suites.mining import branch_history
from suites.mining.candidates import CandidateFinder
from suites.tasks.ancestry import TaskAncestry
from suites.tasks.commit_graph import compute_task_position, get_ordering_graph
from suites.tasks.exposure import find_first_egress_entries
from suites.tasks.positions import update_task_positions
from suites.tasks.rejections import RejectionReason
from suites.tasks.split import SPLIT_ORDER, split_suite
from tests.support.repos import AS_OF, GitRepo
from tests.support.tasks import ZERO_DIGEST, build_task
from tests.support.trials import TrialBuilder

SECONDS_PER_DAY = 86_400
LONG_LIVED_BRANCHES = ("main", "stable", "develop")


@dataclass
class HistoryBuilder:
    """Builds a history in which each fix adds one source file and one test. A commit is an index into `fixes`."""

    fixes: list[frozenset[int]] = field(default_factory=list)
    """The fixes in the tree of each commit."""
    tips: dict[str, int] = field(default_factory=dict)
    commands: list[str] = field(default_factory=list)

    def add_commit(self, branch: str, days_ago: float, fixes=(), merged_branch=None, message="Fix a bug") -> int:
        parents = [self.tips[name] for name in (branch, merged_branch) if name in self.tips]
        all_fixes = frozenset(fixes).union(*(self.fixes[parent] for parent in parents))
        commit = len(self.fixes)
        timestamp = int(AS_OF.timestamp() - days_ago * SECONDS_PER_DAY)
        lines = [f"commit refs/tags/{commit}", f"mark :{commit + 1}", f"committer A <a@example.com> {timestamp} +0000"]
        lines += ["data <<END", message, "", str(commit), "END"]
        lines += [f"{keyword} :{parent + 1}" for keyword, parent in zip(("from", "merge"), parents, strict=False)]
        for fix in sorted(all_fixes):
            for path in (f"src/fix_{fix}.sh", f"tests/test_{fix}.sh"):
                lines += [f"M 644 inline {path}", "data <<END", f"echo {fix}", "END"]
        self.commands.append("\n".join(lines) + "\n")
        self.fixes.append(all_fixes)
        self.tips[branch] = commit
        return commit

    def merge_branch(self, branch: str, merged_branch: str, days_ago: float) -> int:
        return self.add_commit(branch, days_ago, (), merged_branch, f"Merge branch '{merged_branch}' into {branch}")


class MinedHistory:
    """A trial on the repository of `builder`, in which every candidate that the history permits becomes a task."""

    def __init__(self, directory, builder: HistoryBuilder) -> None:
        self._repo = GitRepo(directory / "repo")
        self._repo.run_git("fast-import", "--quiet", stdin="".join(builder.commands))
        self._repo.run_git("branch", "main", "refs/tags/0")
        self.commit_ids = self._repo.run_git(
            "rev-parse", *map("refs/tags/{}".format, range(len(builder.fixes)))
        ).split()
        self._trial_builder = TrialBuilder.from_repo(directory / "trial", self._repo)
        self.trial: Trial = self._trial_builder.open_trial()

    def mine_commit(self, tip: int) -> dict[int, RejectionReason | None]:
        """Mine the history of `tip`, and return the rejection reason of each new candidate."""
        self._trial_builder.protocol["repositories"]["sample"]["branch"] = self.commit_ids[tip]
        self.trial = trial = self._trial_builder.open_trial()
        workspace_factory = WorkspaceFactory.from_trial(trial)
        update_task_positions(trial, workspace_factory)
        mirror = workspace_factory.get_mirror("sample")
        graph = get_ordering_graph(trial.protocol, "sample", mirror)
        task_commits = {task.commit for task in read_tasks(trial.ledger).values()}
        finder = CandidateFinder("sample", trial.protocol.get_repository("sample"), mirror, task_commits)

        reasons = {}
        tasks = []
        for candidate in finder:
            commit = candidate.commit
            if commit.id in task_commits:
                continue
            index = self.commit_ids.index(commit.id)
            reasons[index] = finder.find_rejection_reason(candidate)
            if not reasons[index]:
                task = build_task(str(index), "sample", 0, commit.date, ZERO_DIGEST)
                position = compute_task_position(graph, mirror, commit.parents[0], commit.id)
                fields = asdict(position) | {"commit": commit.id, "base_commit": commit.parents[0]}
                tasks.append(task.model_copy(update=fields))
        if tasks:
            trial.ledger.append(*tasks)
        return reasons

    def collect_exposed_ids(self, task: Task) -> set[str]:
        """Return the ids of the tasks that sending the snapshot of `task` would expose."""
        egress = Egress(tasks=(task.id,), recipient="vendor", route="export", parts=("snapshot",))
        return set(find_first_egress_entries(TaskAncestry(self.trial.ledger), [LedgerEntry(1, AS_OF, "", egress)]))


@pytest.fixture
def builder() -> HistoryBuilder:
    """A history whose branches `main` and `stable` have only the root commit."""
    history_builder = HistoryBuilder()
    history_builder.tips["stable"] = history_builder.add_commit("main", 400)
    return history_builder


def build_random_history(rng: Random) -> tuple[HistoryBuilder, int]:
    """Return a history with backports, topic branches, merges in all directions and wrong dates, and an old tip."""
    builder = HistoryBuilder()
    builder.tips |= dict.fromkeys(LONG_LIVED_BRANCHES, builder.add_commit("main", 400))
    earlier_tip = 0
    for step in range(40):
        days_ago = rng.uniform(0, 120) if rng.random() < 0.1 else 120 - 3 * step
        branch, other_branch = rng.sample(sorted(builder.tips), 2)
        missing_fixes = sorted(builder.fixes[builder.tips[other_branch]] - builder.fixes[builder.tips[branch]])
        [action] = rng.choices(["fix", "backport", "branch", "merge"], [5, 2, 1, 3])
        if action == "branch":
            builder.tips[f"topic-{step}"] = builder.tips[branch]
        elif action == "backport" and missing_fixes:
            builder.add_commit(branch, days_ago, [rng.choice(missing_fixes)])
        elif action == "merge" and missing_fixes:
            builder.merge_branch(branch, other_branch, days_ago)
        else:
            builder.add_commit(branch, days_ago, [step])
        if step == 25:
            earlier_tip = builder.tips["main"]

    # In half of the histories, the first-parent chain is no longer that of `earlier_tip`.
    final_branch = rng.choice(["main", "stable"])
    for branch in sorted(builder.tips.keys() - {final_branch}):
        if builder.tips[branch] != builder.tips[final_branch]:
            builder.merge_branch(final_branch, branch, 0)
    return builder, earlier_tip


@pytest.mark.slow
@pytest.mark.parametrize("seed", [29, 53])
def test_no_base_reveals_later_task_in_random_history(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(branch_history, "MIN_BATCH_COMMITS", 3)
    builder, earlier_tip = build_random_history(Random(seed))
    history = MinedHistory(tmp_path, builder)

    history.mine_commit(earlier_tip)
    history.mine_commit(len(builder.fixes) - 1)
    split_suite(history.trial)

    tasks = list(read_tasks(history.trial.ledger).values())
    splits = read_split(history.trial.ledger)
    base_fixes = {task.id: builder.fixes[history.commit_ids.index(task.base_commit)] for task in tasks}
    own_fixes = {task.id: builder.fixes[int(task.id)] - base_fixes[task.id] for task in tasks}
    exposed_ids = {task.id: history.collect_exposed_ids(task) for task in tasks}
    assert any(task.branch_order for task in tasks)
    for task, other in permutations(tasks, 2):
        assert own_fixes[task.id].isdisjoint(own_fixes[other.id])
        if base_fixes[task.id] & own_fixes[other.id]:
            assert other.id in exposed_ids[task.id]
        if other.id in exposed_ids[task.id]:
            assert SPLIT_ORDER.index(splits[other.id]) <= SPLIT_ORDER.index(splits[task.id])


@pytest.mark.slow
def test_split_keeps_dates_of_both_branches_after_late_merge(tmp_path, builder):
    old_stable = builder.add_commit("stable", 200, [1])
    old_main = builder.add_commit("main", 150, [2])
    new_main = builder.add_commit("main", 20, [3])
    new_stable = builder.add_commit("stable", 10, [4])
    builder.merge_branch("main", "stable", 1)
    history = MinedHistory(tmp_path, builder)

    history.mine_commit(builder.tips["main"])

    expected_splits = {old_stable: "dev", old_main: "held_out", new_main: "fresh", new_stable: "fresh"}
    assert split_suite(history.trial) == {str(commit): split for commit, split in expected_splits.items()}


def test_finder_keeps_earliest_copy_of_backported_fix(tmp_path, builder):
    original = builder.add_commit("stable", 100, [1])
    copy = builder.add_commit("main", 20, [1])
    merge = builder.merge_branch("main", "stable", 1)

    assert MinedHistory(tmp_path, builder).mine_commit(merge) == {original: None, copy: RejectionReason.DUPLICATE}


def test_finder_rejects_branch_commit_whose_base_has_copy_of_existing_task(tmp_path, builder):
    original = builder.add_commit("stable", 100, [1])
    follower = builder.add_commit("stable", 90, [2])
    copy = builder.add_commit("main", 20, [1])
    merge = builder.merge_branch("main", "stable", 1)
    history = MinedHistory(tmp_path, builder)

    assert history.mine_commit(copy) == {copy: None}
    assert history.mine_commit(merge) == {
        merge: RejectionReason.BRANCH_SYNC,
        follower: RejectionReason.LATER_FIX_IN_BASE,
        original: RejectionReason.DUPLICATE,
    }


def test_finder_lists_topic_merges_of_unnamed_integration_branch(tmp_path, builder):
    builder.tips["sprint"] = builder.tips["main"]
    topic_merges = []
    for fix in range(3):
        builder.tips["topic"] = builder.tips["sprint"]
        builder.add_commit("topic", 50 - fix, [fix])
        topic_merges.append(builder.merge_branch("sprint", "topic", 50 - fix))
    merge = builder.merge_branch("main", "sprint", 1)

    reasons = MinedHistory(tmp_path, builder).mine_commit(merge)

    assert reasons == dict.fromkeys(topic_merges) | {merge: RejectionReason.BRANCH_SYNC}


def test_finder_ignores_commits_of_unrelated_history(tmp_path, builder):
    builder.add_commit("master", 30, [1])
    builder.add_commit("master", 20, [2])
    merge = builder.merge_branch("main", "master", 1)

    assert MinedHistory(tmp_path, builder).mine_commit(merge) == {merge: RejectionReason.BRANCH_SYNC}
