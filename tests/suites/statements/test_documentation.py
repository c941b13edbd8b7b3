"""Tests of the extraction of what a commit adds to the user documentation."""

import pytest

from harness.git.changes import diff_trees
from harness.git.mirror import RepositoryMirror
from suites.statements.documentation import extract_documentation_additions
from tests.support.repos import create_sample_repo


@pytest.mark.slow
def test_extract_documentation_additions_returns_only_new_sentences_of_user_pages(tmp_path):
    old_files = {"README.md": "Fields are split. They\nare trimmed.\n", "docs/old.md": "This text moves.\n"}
    repo = create_sample_repo(tmp_path / "repo", files=old_files)
    new_files = {
        "README.md": "# Quotes\n\nFields are split. [Quotes](#quotes) protect commas. They are\ntrimmed.\n",
        "docs/old.md": "",
        "docs/api.rst": "This text moves.\n\n.. data:: QUOTE\n\n    The quote character.\n",
        "docs/internals.md": "The scanner has two states.\n",
    }
    repo.commit("Support quotes", new_files)
    mirror = RepositoryMirror(str(tmp_path / "repo"))
    base_tree = mirror.get_tree(mirror.resolve_commit("HEAD~1"))
    changes = diff_trees(base_tree, mirror.get_tree(mirror.resolve_commit("HEAD")))

    additions = extract_documentation_additions(base_tree, changes)

    assert sorted(additions) == ["Quotes protect commas.", "The quote character."]
