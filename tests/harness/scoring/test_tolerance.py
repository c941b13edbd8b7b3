from decimal import Decimal

import pytest

from harness.scoring.tolerance import is_within_tolerance, parse_tolerance


@pytest.mark.parametrize(
    ("text", "accepted_value", "rejected_value"),
    [("5 %", "210", "210.1"), ("+-0.5", "199.5", "199.4"), ("+/- 2", "202", "203"), ("Exact", "200.0", "200.001")],
)
def test_tolerance_includes_its_boundary(text, accepted_value, rejected_value):
    tolerance = parse_tolerance(text)

    assert is_within_tolerance(tolerance, Decimal(accepted_value), expected=Decimal(200))
    assert not is_within_tolerance(tolerance, Decimal(rejected_value), expected=Decimal(200))


@pytest.mark.parametrize("text", ["0.05", "-5%", "", "five"])
def test_parse_tolerance_rejects_ambiguous_text(text):
    with pytest.raises(ValueError, match=f"{text!r}.*5%"):
        parse_tolerance(text)
