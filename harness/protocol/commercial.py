"""The `costs` and `vendor_claims` sections. They are declared, are not sealed, and never change a verdict."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, model_validator

from harness.protocol.fields import ConfigName, ConfigSection, NormalizedText

NUMBER_PATTERN = r"\d+(?:\.\d+)?"
MONEY_PATTERN = re.compile(
    r"(?P<integer>\d+|[1-9]\d{0,2}(?:[,_'\s]\d{3})+)(?P<fraction>\.\d{1,2})?\s*(?P<suffix>[km]?)"
)
MULTIPLIER_BY_SUFFIX = {"": 1, "k": 1e3, "m": 1e6}
PERCENTAGE_PATTERN = re.compile(rf"(?P<number>{NUMBER_PATTERN})\s*(?P<unit>%?)")
POINTS_PATTERN = re.compile(rf"\+?(?P<number>{NUMBER_PATTERN})\s*(?P<unit>(?:percentage )?points?|pts?|pp)?")


def _parse_money(value: object) -> object:
    if not isinstance(value, str):
        return value

    match = MONEY_PATTERN.fullmatch(value.strip().lower())
    if not match:
        raise ValueError("write an amount such as 140000, 140,000 or 140k, and put its unit under `costs.currency`")
    integer_digits = re.sub(r"\D", "", match["integer"])
    amount = float(integer_digits + (match["fraction"] or ""))
    return round(amount * MULTIPLIER_BY_SUFFIX[match["suffix"]], 2)


def _parse_percentage(value: object) -> object:
    """Reject a number up to 1 without `%`, which could be a fraction."""
    if not isinstance(value, str):
        return value

    match = PERCENTAGE_PATTERN.fullmatch(value.strip().replace(",", "."))
    if not match or (not match["unit"] and float(match["number"]) <= 1):
        raise ValueError("write a percentage with its sign, such as 72%")
    return float(match["number"])


def _parse_percentage_points(value: object) -> object:
    """Reject a number below 1 without a unit, which could be a fraction."""
    if not isinstance(value, str):
        return value

    match = POINTS_PATTERN.fullmatch(value.strip().lower().replace(",", "."))
    if not match or (not match["unit"] and float(match["number"]) < 1):
        raise ValueError("write percentage points, such as `20 points` for a rise from 50% to 70%")
    return float(match["number"])


Money = Annotated[float, BeforeValidator(_parse_money), Field(ge=0, lt=1e15)]
ShortText = Annotated[NormalizedText, Field(max_length=400)]


class Offer(ConfigSection):
    """One agent's yearly price and commercial terms."""

    seats: PositiveInt | None = None
    """How many seats are priced."""
    seats_per_year: Money | None = None
    """The price of all those seats for a year."""
    usage_per_year: Money | None = None
    """The expected charge for a year's usage."""
    per_year: Money | None = None
    """The total price for a year. By default, seats plus usage."""
    support: ShortText | None = None
    """The support that comes with it, in a sentence."""
    data_policy: ShortText | None = None
    """What happens to the code that it is sent, in a sentence."""


class Costs(ConfigSection):
    """Declared prices and switching costs."""

    currency: Annotated[NormalizedText, Field(max_length=8)] = ""
    """Such as USD or €. It is the currency of `spending.prices` too."""
    challenger_per_year: Money | None = None
    """The challenger's quote for a year. With several challengers, use `offers`."""
    incumbent_per_year: Money | None = None
    """What the incumbent costs for a year."""
    offers: dict[ConfigName, Offer] = {}
    """By agent: its seats and usage apart, its support and its data policy."""
    switching_engineer_weeks: NonNegativeFloat | None = None
    """The work of switching to a challenger."""
    engineer_week: Money | None = None
    """The cost of one engineer for a week, which turns that work into money."""


class VendorClaim(ConfigSection):
    """A score or a gain that a vendor claims."""

    agent: ConfigName
    """The agent that the claim is about."""
    score: Annotated[float, BeforeValidator(_parse_percentage), Field(ge=0, le=100)] | None = None
    """A public score, such as `72%`."""
    gain: Annotated[float, BeforeValidator(_parse_percentage_points), Field(gt=0, le=100)] | None = None
    """A promised advantage over the incumbent, such as `20 points`."""
    source: ShortText | None = None
    """Where the vendor said it, or the benchmark's name."""

    @model_validator(mode="after")
    def _require_score_or_gain(self) -> Self:
        if (self.score is None) == (self.gain is None):
            raise ValueError("give exactly one of `score` and `gain`")
        return self
