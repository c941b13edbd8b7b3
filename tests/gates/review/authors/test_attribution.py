"""Tests of who counts as the author of a task."""

import pytest

from gates.review.authors.attribution import Author, AuthorResolver
from gates.review.authors.links import label_authors
from harness.workspace.factory import WorkspaceFactory
from tests.support.authors import ANA, BO, commit_as
from tests.support.repos import GitRepo
from tests.support.tasks import build_stub_task
from tests.support.trials import create_trial

pytestmark = pytest.mark.slow

BOT = "dependabot[bot] <1+dependabot[bot]@users.noreply.github.com>"
COMMITTER = "Sample <sample@example.com>"


def merge_branch(repo, name, *commits):
    """Merge a branch of `commits`, each an author and files, and return the merge commit."""
    repo.run_git("switch", "-qc", name)
    for author, files in commits:
        commit_as(repo, author, "Change", files)
    repo.run_git("switch", "-q", "main")
    repo.run_git("merge", "-q", "--no-ff", "-m", "Merge", name)
    return repo.run_git("rev-parse", "HEAD")


@pytest.fixture(scope="module")
def find_author(tmp_path_factory):
    directory = tmp_path_factory.mktemp("attribution")
    repo = GitRepo(directory / "repo")
    trailers = f"Co-authored-by: Claude <noreply@anthropic.com>\nCo-authored-by: {BO}"
    commit_by_case = {
        "root": commit_as(repo, ANA, "Start", {"a.py": "0\n"}),
        "old address": commit_as(repo, "ana <ANA@laptop>", "Change", {"a.py": "1\n"}),
        "person with co-author": commit_as(repo, ANA, f"Change\n\n{trailers}", {"a.py": "2\n"}),
        "bot with co-author": commit_as(repo, BOT, f"Change\n\n{trailers}", {"a.py": "3\n"}),
        "declared agent": commit_as(repo, "Fixer <fixer@example.com>", "Change", {"a.py": "4\n"}),
        "name like a bot's": commit_as(repo, "Claude Talbot <talbot@example.com>", "Change", {"a.py": "5\n"}),
        "merge": merge_branch(
            repo,
            "feature",
            (BO, {"b.py": "1\n", "README.md": "Text\n" * 50, "tests/test_b.py": "1\n" * 50}),
            (ANA, {"c.py": "1\n" * 5}),
            (BO, {"b.py": "2\n"}),
            (BOT, {"d.py": "1\n" * 20}),
        ),
        "merge of a bot": merge_branch(repo, "update", (BOT, {"e.py": "1\n"})),
        "no commit": "",
        "unknown commit": "1" * 40,
    }
    repo.commit("Map addresses", {".mailmap": f"{ANA} <ana@laptop>\n"})
    trial = create_trial(directory / "trial", repo, suite={"agent_authors": ["fixer@"]})
    resolver = AuthorResolver(trial, WorkspaceFactory.from_trial(trial))
    return lambda case: resolver.find_author(build_stub_task("task", 1, 1, commit=commit_by_case[case]))


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("root", ANA),
        ("old address", ANA),
        ("person with co-author", ANA),
        ("bot with co-author", BO),
        ("declared agent", COMMITTER),
        ("name like a bot's", "Claude Talbot <talbot@example.com>"),
        ("merge", ANA),
        ("merge of a bot", COMMITTER),
    ],
)
def test_find_author_returns_person(find_author, case, expected):
    assert str(find_author(case)) == expected


@pytest.mark.parametrize("case", ["no commit", "unknown commit"])
def test_find_author_returns_none_without_history(find_author, case):
    assert find_author(case) is None


def test_label_authors_separates_people_who_share_a_name_or_an_address():
    authors = [Author("Al", "a@x"), Author("Al", "b@x"), Author("Cy", "a@x"), Author("Cy", "A@X"), Author("", "d@x")]

    assert list(label_authors(authors)) == ["<d@x>", "Al <a@x>", "Al <b@x>", "Cy"]
