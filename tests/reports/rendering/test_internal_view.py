"""The internal view, on attempts that ran in a sandbox."""

import pytest

from harness.storage.tasks import read_tasks
from reports.rendering.internal_view import write_internal_view

pytestmark = pytest.mark.slow


@pytest.fixture
def trial(sandboxed_trial, tmp_path):
    return sandboxed_trial.copy_to(tmp_path / "trial").open_trial()


def test_internal_view_index_is_private_and_links_tasks(trial):
    [task_id] = read_tasks(trial.ledger)

    index_path = write_internal_view(trial)

    assert index_path.is_relative_to(trial.state_directory)
    assert f'href="{task_id}.html"' in index_path.read_text()


def test_internal_view_task_page_shows_both_sides_escaped(trial):
    [task_id] = read_tasks(trial.ledger)

    html = write_internal_view(trial).with_name(f"{task_id}.html").read_text()

    assert "Make feature 1 print" in html
    assert "+echo the answer" in html
    assert "&lt;script&gt;output" in html
    assert "test_1.sh" in html
    assert "<script" not in html
    assert html.count("+&lt;b&gt;") == 1  # The transcript does not repeat the diff.
