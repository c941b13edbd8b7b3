"""Dev rates by size band, the recommended floor, and what `plan` and `register` say about them."""

import pytest

from gates.plan.headroom import DevRate, analyze_headroom
from gates.plan.inputs import collect_plan_inputs
from gates.rule.decision import build_margin_rule
from tests.support.trials import TrialBuilder

LINE_COUNTS = (1, 10, 30)
TASKS_PER_BAND = 10


@pytest.fixture
def create_builder(builder, tmp_path):
    def create(*resolved_counts):
        """Return a trial whose incumbent resolved these numbers of its ten tiny, small and medium dev tasks."""
        sized_builder = TrialBuilder(tmp_path / "sized", builder.protocol).add_synthetic_tasks(30, 0, 20)
        for band_index, line_count in enumerate(LINE_COUNTS):
            task_ids = [f"dev-{band_index * TASKS_PER_BAND + index}" for index in range(TASKS_PER_BAND)]
            sized_builder.update_tasks([*task_ids, f"fresh-{band_index}"], lines_changed=line_count)

        def is_resolved(task_index, _run):
            band_index, index = divmod(task_index, TASKS_PER_BAND)
            return index < resolved_counts[band_index]

        return sized_builder.add_synthetic_attempts("baseline", is_resolved, split="dev")

    return create


def analyze(builder):
    return analyze_headroom(builder.open_trial(), build_margin_rule())


@pytest.mark.parametrize(
    ("resolved_counts", "expected_min_lines"),
    [((8, 7, 2), 0), ((10, 9, 5), 5), ((10, 10, 7), 20), ((10, 9, 8), 20), ((7, 9, 9), 0), ((10, 10, 9), None)],
)
def test_analyze_headroom_recommends_lowest_sufficient_floor(create_builder, resolved_counts, expected_min_lines):
    recommendation = analyze(create_builder(*resolved_counts)).recommendation

    assert (recommendation and recommendation.min_lines) == expected_min_lines


def test_analyze_headroom_ignores_losses_on_ineligible_tasks(create_builder):
    builder = create_builder(10, 10, 6).update_tasks([f"dev-{index}" for index in range(26, 30)], eligible=False)

    headroom = analyze(builder)

    assert headroom.bands[2].rates == {"baseline": DevRate(rate=1, tasks=6)}
    assert headroom.recommendation is None


def test_plan_rate_is_incumbents_rate_above_floor(create_builder):
    builder = create_builder(10, 10, 7).add_synthetic_attempts("vendor", lambda *_: False, split="dev")
    assert collect_plan_inputs(builder.open_trial(), {})["rate"].value == pytest.approx(0.9)

    builder.update_protocol(suite={"min_lines": 20})

    assert collect_plan_inputs(builder.open_trial(), {})["rate"].value == pytest.approx(0.7)


@pytest.mark.slow
def test_plan_and_register_say_that_no_challenger_could_win(create_builder):
    builder = create_builder(10, 10, 7)

    plan_text = builder.run_command("plan", in_process=True).stdout
    register_text = builder.run_command("register", in_process=True).stdout

    assert plan_text.startswith("NO CHALLENGER COULD WIN")
    assert "70% of 10" in plan_text
    assert "`suite.min_lines: 20`" in plan_text
    assert "that floor leaves 1." in plan_text
    assert "NO CHALLENGER COULD WIN" in register_text
    assert "% at" not in register_text
