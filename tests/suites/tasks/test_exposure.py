"""Tests of which egress exposes which tasks to an agent."""

import pytest

from harness.storage.egress import Egress
from suites.tasks.exposure import compute_exposures
from tests.support.tasks import build_stub_task

SNAPSHOT_PARTS = ("statement", "snapshot")


@pytest.fixture
def ledger(create_stub_trial):
    """A ledger in which t4 went to another recipient, and agent x sent t2 to its model under configuration a."""
    tasks = [build_stub_task(f"t{depth}", depth, days_ago=104 - depth) for depth in range(1, 5)]
    unrelated_task = build_stub_task("unrelated", depth=1, days_ago=200, repository="other")
    export = Egress(tasks=("t4",), recipient="another", route="export", parts=SNAPSHOT_PARTS)
    model_traffic = Egress(
        tasks=("t2",), recipient="theirs", route="model_api", parts=SNAPSHOT_PARTS, agent="x", configuration="a"
    )
    return create_stub_trial([*tasks, unrelated_task, export, model_traffic]).open_trial().ledger


def compute_exposed_ids(ledger, side="challenger", configuration="a") -> set[str]:
    return set(compute_exposures(ledger, agent="x", recipient="theirs", side=side, configuration=configuration))


def test_compute_exposures_ignores_other_recipients_and_own_traffic(ledger):
    assert compute_exposed_ids(ledger) == set()


def test_compute_exposures_counts_traffic_of_other_configuration_with_ancestors(ledger):
    assert compute_exposed_ids(ledger, configuration="b") == {"t1", "t2"}


def test_compute_exposures_ignores_case_of_recipient(ledger):
    def compute_for_recipient(recipient):
        return compute_exposures(ledger, agent="x", recipient=recipient, side="incumbent", configuration="other")

    assert compute_for_recipient("Theirs") == compute_for_recipient("theirs") != {}


def test_compute_exposures_counts_anonymous_leak_only_against_challengers(ledger):
    ledger.append(Egress(tasks=("t3",), recipient=None, route="leak", parts=("oracle",)))

    assert compute_exposed_ids(ledger, side="challenger") == {"t3"}
    assert compute_exposed_ids(ledger, side="incumbent") == set()
