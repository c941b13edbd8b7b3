"""No ledger yields the label CAPABILITY if an earlier row of the label table applies."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from harness.storage.attempts import AttemptUsage
from suites.tasks.tuning import log_tuning
from tests.support.reports import ReportTrialBuilder, build_report_agent
from tests.support.trials import resolve_first

pytestmark = pytest.mark.slow

VIOLATIONS = (
    "borrowed_harness",
    "exported",
    "leaked",
    "other_configuration",
    "future_commit_access",
    "outside_pin",
    "rule_amended",
    "agent_amended",
    "not_sealed",
    "dev_tasks",
    "imported",
    "no_budget",
)
TASK_COUNT = 8
BUDGET_DAYS = 8
RULE_VERDICTS = ("challenger_wins", "incumbent_holds", "null_result")


def select_split(violations, default_split):
    if "dev_tasks" in violations:
        return "dev"
    if violations & {"not_sealed", "no_budget", "imported"}:
        return "held_out"
    return default_split


def select_purpose(violations):
    if "imported" in violations:
        return "imported"
    if "not_sealed" in violations:
        return "run"
    return None


def create_registered_trial(directory, violations, split):
    """Return a trial without attempts, with those of `violations` that precede the attempts."""
    builder = ReportTrialBuilder(directory, dev_count=3, held_out_count=TASK_COUNT, fresh_count=TASK_COUNT, run_count=1)
    harness = {"harness": "ours"} if "borrowed_harness" in violations else {}
    builder.agents["vendor"] = build_report_agent(
        "challenger", model="m", tuning={"budget_days": BUDGET_DAYS}, **harness
    )
    if "future_commit_access" in violations:
        builder.update_agent("ours", host_tools={"search": {"command": "true"}})
    if split != "fresh":
        builder.update_protocol(gate_3=None)
    if split == "held_out" and "not_sealed" not in violations:
        builder.update_protocol(held_out={})
    builder.register()

    log_tuning(builder.open_trial(), "vendor", BUDGET_DAYS - 0.5 if "no_budget" in violations else BUDGET_DAYS)
    if "exported" in violations:
        builder.record_egress(split, "vendor", "export")
    if "other_configuration" in violations:
        builder.record_egress(split, "vendor", "model_api")
    return builder


def create_finished_trial(directory, violations, default_split, resolved_count):
    """Return a trial with all of `violations`, in which the challenger resolves `resolved_count` tasks."""
    split = select_split(violations, default_split)
    purpose = select_purpose(violations)
    usage = AttemptUsage(models_outside_pin=["other"] if "outside_pin" in violations else [])
    builder = create_registered_trial(directory, violations, split)

    def add_challenger_attempts():
        builder.add_synthetic_attempts("vendor", resolve_first(resolved_count), split, 1, usage, purpose)
        builder.record_lineup()

    builder.add_synthetic_attempts("ours", resolve_first(1), split, purpose=purpose)
    add_challenger_attempts()

    if "leaked" in violations:
        builder.record_egress(split, None, "leak")
    sealed_section = builder.protocol.get("gate_3", builder.protocol.get("held_out"))
    if "rule_amended" in violations and sealed_section is not None:
        sealed_section["decision"] = {"challenger_wins": "resolution advantage > 1 point"}
        builder.amend_registration("Looser")
    if "agent_amended" in violations:
        builder.update_agent("vendor", model="m2").amend_registration("Newer")
        add_challenger_attempts()
    return builder


def get_expected_label(violations):
    if not violations:
        return "CAPABILITY"
    if "borrowed_harness" in violations or violations == {"no_budget"}:
        return "FIT"
    return "EXPLORATORY"


def add_single_violation_examples(test):
    for violation in VIOLATIONS:
        test = example(violations={violation}, split="fresh", resolved_count=TASK_COUNT)(test)
    return test


@settings(max_examples=6)
@add_single_violation_examples
@example(violations=set(), split="fresh", resolved_count=TASK_COUNT)
@example(violations=set(), split="held_out", resolved_count=TASK_COUNT)
@given(
    violations=st.sets(st.sampled_from(VIOLATIONS), max_size=3),
    split=st.sampled_from(["fresh", "held_out"]),
    resolved_count=st.integers(0, TASK_COUNT),
)
def test_capability_label_requires_no_violation(tmp_path_factory, violations, split, resolved_count):
    directory = tmp_path_factory.mktemp("trial")
    with pytest.MonkeyPatch.context() as monkeypatch:
        # All examples have the same commits, so each needs its own exposure record.
        monkeypatch.setenv("XDG_STATE_HOME", str(directory / "state"))
        report = create_finished_trial(directory, violations, split, resolved_count).build_report()

    labels = {claim.label for claim in report.claims if claim.comparison.difference}
    assert labels == {get_expected_label(violations)}
    assert (report.decision.outcome in RULE_VERDICTS) == (not violations)
