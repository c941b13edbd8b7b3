"""A trial whose tasks have several authors, and sessions on it."""

from pathlib import Path

from gates.review.authors.attribution import AuthorResolver
from gates.review.authors.links import find_link_by_token, get_or_create_author_link_paths
from gates.review.authors.session import AuthorSession, list_reviewable_tasks
from harness.git.changes import diff_trees, format_patch
from harness.oracles.tests import RequiredTests
from harness.storage.tasks import Split
from harness.trial import Trial
from harness.workspace.factory import WorkspaceFactory
from suites.checks.checker import TaskChecker
from suites.tasks.validity import attach_current_settings
from tests.support.repos import AS_OF, GitRepo
from tests.support.tasks import build_task
from tests.support.trials import TrialBuilder

ANA = "Ana Ruiz <ana@example.com>"
BO = "Bo Chen <bo@example.com>"
AUTHOR_BY_TASK = {"double": ANA, "triple": ANA, "quadruple": ANA, "quintuple": BO}
"""The held-out tasks, oldest first. Each adds the function that it is named after."""
HTML_MARKUP = "<img src=x onerror=\"document.title='ran'\">"
SOURCE_TEMPLATE = """def _scale_{name}(value):
    return value * {factor}


def {name}(value):
    return _scale_{name}(value)
"""
TEST_TEMPLATE = """import {name}_module


def test_positive():
    assert {name}_module.{name}(1) == {factor}


def test_zero():
    # {markup}
    assert {name}_module.{name}(0) == 0


def test_helper():
    assert {name}_module._scale_{name}(1) == {factor}
"""
TEST_NAMES = ("test_positive", "test_zero", "test_helper")
"""The static check waives the last one."""


def commit_as(repo: GitRepo, author: str, message: str, files) -> str:
    """Commit `files` with `author`, which has the form `Name <email>`, and return the commit id."""
    repo.commit(message, files)
    repo.run_git("commit", "-q", "--amend", "--no-edit", "--allow-empty", f"--author={author}")
    return repo.run_git("rev-parse", "HEAD")


def create_author_trial(directory: Path) -> TrialBuilder:
    """Return a split, unsealed trial with the checked tasks of `AUTHOR_BY_TASK`. No test is run."""
    repo = GitRepo(directory / "repo")
    commits = [repo.commit("Start", {"README.md": "Arithmetic\n"})]
    for factor, (name, author) in enumerate(AUTHOR_BY_TASK.items(), start=2):
        files = {
            f"{name}_module.py": SOURCE_TEMPLATE.format(name=name, factor=factor),
            f"tests/test_{name}.py": TEST_TEMPLATE.format(name=name, factor=factor, markup=HTML_MARKUP),
        }
        commits.append(commit_as(repo, author, f"Add {name}", files))

    builder = TrialBuilder.from_repo(directory / "trial", repo, held_out={"runs_per_task": 1})
    trial = builder.open_trial()
    checker = TaskChecker(trial, WorkspaceFactory.from_trial(trial))
    mirror = checker.workspace_factory.get_mirror("sample")
    tasks = []
    for depth, name in enumerate(AUTHOR_BY_TASK, start=1):
        base_tree = mirror.get_tree(commits[depth - 1])
        source_changes = diff_trees(base_tree, mirror.get_tree(commits[depth]))
        test_path = f"tests/test_{name}.py"
        test_changes = {test_path: source_changes.pop(test_path)}
        request = f"Callers cannot {name} a number\n\nThey should get it multiplied by {depth + 1}. {HTML_MARKUP}\n"
        fields = {
            "commit": commits[depth],
            "base_commit": commits[depth - 1],
            "environment_commit": commits[depth - 1],
            "oracle": trial.blobs.put(RequiredTests(selection=[test_path], fail_to_pass=TEST_NAMES).model_dump_json()),
            "oracle_patch": trial.blobs.put(format_patch(base_tree, test_changes)),
            "solution": trial.blobs.put(format_patch(base_tree, source_changes)),
        }
        task = build_task(name, "sample", depth, repo.date, trial.blobs.put(request), **fields)
        tasks.append(checker.check_task(attach_current_settings(trial, task)))

    split = Split(as_of=AS_OF.date(), fresh_from=AS_OF.date(), tasks=dict.fromkeys(AUTHOR_BY_TASK, "held_out"))
    return builder.add_records(*tasks, split)


def open_author_session(trial: Trial, author_name: str) -> AuthorSession:
    """Create the authors' links, and return the session of the one of `author_name`."""
    workspace_factory = WorkspaceFactory.from_trial(trial)
    resolver = AuthorResolver(trial, workspace_factory)
    authors = filter(None, map(resolver.find_author, list_reviewable_tasks(trial)))
    token = get_or_create_author_link_paths(trial, authors)[author_name].split("/")[2]
    return AuthorSession(TaskChecker(trial, workspace_factory), resolver, find_link_by_token(trial.ledger, token))
