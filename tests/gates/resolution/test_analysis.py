"""Rates and verdicts from run counts, including their sensitivity to errors."""

import random
from itertools import product

import pytest

from gates.resolution import error_sensitivity
from gates.resolution.analysis import AgentResults, analyze_agent_results
from gates.resolution.results import RunCounts
from tests.support.rules import CHALLENGER_ADVANTAGE, build_rule

RESOLVED = RunCounts(resolved=1, graded=1)
UNRESOLVED = RunCounts(resolved=0, graded=1)
ERROR = RunCounts(errors=1)
RUNS_PER_TASK = 3


def analyze_counts(incumbent_counts, challenger_counts):
    """Analyze the agents `baseline` and `vendor` under the default rule, on tasks named t0, t1 and so on."""
    incumbent = AgentResults("baseline", incumbent_counts)
    challenger = AgentResults("vendor", challenger_counts)
    return analyze_agent_results(list_task_ids(len(incumbent_counts)), incumbent, challenger, build_rule())


def list_task_ids(task_count):
    return [f"t{index}" for index in range(task_count)]


def generate_counts(rng, task_count, rate):
    """Return random run counts for `task_count` tasks, one or two of which have an error."""
    error_counts = [0] * (task_count - 2) + [1, rng.randint(0, 1)]
    counts = []
    for error_count in rng.sample(error_counts, task_count):
        graded_count = RUNS_PER_TASK - error_count
        resolved_count = sum(rng.random() < rate for _ in range(graded_count))
        counts.append(RunCounts(resolved_count, graded_count, error_count))
    return counts


def list_retry_outcomes(counts):
    """Return every sequence of run counts that retrying the errors in `counts` can produce."""
    outcomes_by_task = [
        [RunCounts(task_counts.resolved + extra, RUNS_PER_TASK) for extra in range(task_counts.errors + 1)]
        for task_counts in counts
    ]
    return list(product(*outcomes_by_task))


def remove_errors(counts):
    return [task_counts._replace(errors=0) for task_counts in counts]


def test_analysis_excludes_errors_from_rate_and_counts_them():
    analysis = analyze_counts([UNRESOLVED] * 8, [RESOLVED] * 2 + [UNRESOLVED] * 4 + [ERROR] * 2)

    vendor = analysis.agents["vendor"]
    assert vendor.rate == pytest.approx(2 / 6)
    assert vendor.resolved == 2
    assert vendor.graded == 6
    assert vendor.errors == 2
    assert analysis.verdict == "pending"
    assert analysis.waiting_for == ("errors",)
    assert analysis.lacking == {"vendor": ("t6", "t7")}


def test_analysis_gives_verdict_if_error_cannot_change_it():
    assert analyze_counts([UNRESOLVED] * 20, [RESOLVED] * 19 + [ERROR]).verdict == "challenger_wins"


def test_analysis_is_pending_without_graded_pair():
    analysis = analyze_counts([RESOLVED] * 3, [ERROR] * 3)

    assert analysis.verdict == "pending"
    assert analysis.difference is None


@pytest.mark.slow
def test_analysis_is_pending_exactly_if_retries_can_change_verdict(monkeypatch):
    rng = random.Random(3)
    observed_verdicts = set()
    for _ in range(40):
        task_count = rng.randint(6, 14)
        incumbent_rate = rng.random() / 2
        challenger_rate = rng.random()
        incumbent_counts = generate_counts(rng, task_count, incumbent_rate)
        challenger_counts = generate_counts(rng, task_count, challenger_rate)
        outcomes = list(product(list_retry_outcomes(incumbent_counts), list_retry_outcomes(challenger_counts)))
        outcomes.append((remove_errors(incumbent_counts), remove_errors(challenger_counts)))
        possible_verdicts = {analyze_counts(*outcome).verdict for outcome in outcomes}
        expected_verdict = possible_verdicts.pop() if len(possible_verdicts) == 1 else "pending"

        assert analyze_counts(incumbent_counts, challenger_counts).verdict == expected_verdict
        with monkeypatch.context() as patch:
            patch.setattr(error_sensitivity, "MAX_ENUMERATED_OUTCOMES", 0)
            assert analyze_counts(incumbent_counts, challenger_counts).verdict in ("pending", expected_verdict)
        observed_verdicts.add(expected_verdict)

    assert {"pending", "null_result", "challenger_wins"} <= observed_verdicts


def test_analysis_gives_clear_verdict_beyond_enumeration_limit(monkeypatch):
    monkeypatch.setattr(error_sensitivity, "MAX_ENUMERATED_OUTCOMES", 100)

    assert analyze_counts([UNRESOLVED] * 1000, [RESOLVED] * 900 + [ERROR] * 100).verdict == "challenger_wins"


@pytest.mark.parametrize(
    ("condition", "challenger_usage", "expected_verdict", "expected_pending_causes"),
    [
        ("cost per resolved task not worse", {"cost": 25}, "challenger_wins", ()),
        ("cost per resolved task not worse", {"cost": 26}, "null_result", ()),
        ("cost per resolved task not worse", {}, "pending", ("cost",)),
        ("wall time < 2 minutes", {"seconds": 20 * 119}, "challenger_wins", ()),
        ("wall time not worse", {"seconds": 20 * 119}, "null_result", ()),
        ("review time not worse", {}, "pending", ("reviews",)),
    ],
)
def test_analysis_applies_metric_conditions(condition, challenger_usage, expected_verdict, expected_pending_causes):
    incumbent = AgentResults("baseline", [RESOLVED] * 5 + [UNRESOLVED] * 15, cost=5, seconds=20 * 60)
    challenger = AgentResults("vendor", [RESOLVED] * 20, **challenger_usage)
    rule = build_rule(f"{CHALLENGER_ADVANTAGE} and {condition}")

    analysis = analyze_agent_results(list_task_ids(20), incumbent, challenger, rule)

    assert analysis.verdict == expected_verdict
    assert analysis.waiting_for == expected_pending_causes
    assert analysis.agents["baseline"].cost_per_resolved == 1


def test_analysis_reports_pass_at_k_and_pass_hat_k():
    vendor = analyze_counts([RunCounts(0, 3)] * 2, [RunCounts(3, 3), RunCounts(1, 3)]).agents["vendor"]

    assert vendor.rate == pytest.approx(2 / 3)
    assert vendor.pass_at_k[3] == pytest.approx(1)
    assert vendor.pass_hat_k[3] == pytest.approx(0.5)
