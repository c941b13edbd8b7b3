"""The label that follows from a comparison's facts."""

from itertools import product

import pytest

from gates.labels import LabelFacts, SideFacts, find_label_reasons, select_label

BOOLEANS = (False, True)
SIDES = ("incumbent", "challenger")
BUDGET_DAYS = 8


@pytest.mark.parametrize("tasks", ["dev", "held_out", "fresh"])
@pytest.mark.parametrize(
    "exploratory_facts",
    [{}, {"exposed_tasks": 1}, {"ways_to_later_code": ("a mount",)}, {"models_outside_pin": ("large",)}],
)
def test_select_label_uses_first_applicable_row(tasks, exploratory_facts):
    cases = product(SIDES, (None, *SIDES), BOOLEANS, BOOLEANS, BOOLEANS, BOOLEANS, (0, 7.5, BUDGET_DAYS))
    for affected_side, borrowing_side, sealed, imported, amended, incumbent_tuned, tuned_days in cases:
        fields_by_side = {
            "incumbent": {"name": "baseline", "tuned_months": 14 if incumbent_tuned else 0},
            "challenger": {"name": "vendor", "budget_days": BUDGET_DAYS, "tuned_days": tuned_days},
        }
        fields_by_side[affected_side] |= exploratory_facts
        if borrowing_side:
            fields_by_side[borrowing_side]["harness"] = "other"
        facts = LabelFacts(
            incumbent=SideFacts(**fields_by_side["incumbent"]),
            challenger=SideFacts(**fields_by_side["challenger"]),
            tasks=tasks,
            sealed=sealed,
            imported=imported,
            late_changes=("The rule changed.",) if amended else (),
        )
        label_table = [
            ("FIT", borrowing_side is not None),
            ("EXPLORATORY", tasks == "dev"),
            ("EXPLORATORY", not sealed),
            ("EXPLORATORY", amended),
            ("EXPLORATORY", bool(exploratory_facts)),
            ("EXPLORATORY", imported),
            ("FIT", tasks == "held_out" and incumbent_tuned and tuned_days < BUDGET_DAYS),
        ]
        expected_labels = [label for label, applies in label_table if applies]

        reasons = find_label_reasons(facts)

        assert [reason.label for reason in reasons] == expected_labels
        assert select_label(reasons) == (expected_labels[0] if expected_labels else "CAPABILITY")


def test_has_used_tuning_budget_is_false_for_zero_budget():
    assert not SideFacts(name="vendor", budget_days=0, tuned_days=3).has_used_tuning_budget


def test_has_used_tuning_budget_tolerates_floating_point_error():
    assert SideFacts(name="vendor", budget_days=0.8, tuned_days=0.7 + 0.1).has_used_tuning_budget
