"""The permitted deviation of a value from its expected value."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator

RELATIVE_ROUNDING_ERROR = Decimal("1e-12")
"""An upper bound on the relative change in a result when floats are added in a different order."""

TOLERANCE_SYNTAX_HELP = "a percentage such as 5%, an amount such as +-0.5, or exact"
TOLERANCE_PATTERN = re.compile(
    r"(?P<sign>±|\+/?-)?(?P<amount>\d{1,15}(?:\.\d{1,15})?(?:e-?\d{1,2})?|\.\d{1,15})(?P<percent>%)?"
)


def parse_tolerance(text: str) -> str:
    """Return the canonical form of a tolerance: `5%`, `±0.5` or `exact`.

    Raise `ValueError` for anything else, including a bare `0.05`, which could be relative or absolute.
    """
    normalized_text = "".join(text.lower().split())
    if normalized_text in ("exact", "0"):
        return "exact"

    match = TOLERANCE_PATTERN.fullmatch(normalized_text)
    if not match or not (match["sign"] or match["percent"]):
        raise ValueError(f"the tolerance {text[:60]!r} must be {TOLERANCE_SYNTAX_HELP}")
    return f"{match['amount']}%" if match["percent"] else f"±{match['amount']}"


Tolerance = Annotated[str, AfterValidator(parse_tolerance)]


def compute_absolute_tolerance(tolerance: str, expected: Decimal) -> Decimal:
    """Return the largest deviation from `expected` that a canonical `tolerance` permits."""
    if tolerance == "exact":
        return Decimal(0)
    amount = Decimal(tolerance.strip("±%"))
    return abs(expected) * amount / 100 if tolerance.endswith("%") else amount


def is_within_tolerance(tolerance: str, actual: Decimal, expected: Decimal) -> bool:
    """Return whether `actual` is within a canonical `tolerance` of `expected`, allowing for rounding error."""
    rounding_error = abs(expected) * RELATIVE_ROUNDING_ERROR
    return abs(actual - expected) <= compute_absolute_tolerance(tolerance, expected) + rounding_error
