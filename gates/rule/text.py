"""The unparsed form of a decision rule, which the seal stores. Importing it loads neither numpy nor lark."""

from harness.protocol.gates import Decision, Gate2
from harness.protocol.model import Protocol
from harness.storage.ledger import FrozenModel


class RuleText(FrozenModel):
    """The two conditions of a decision rule, with the tolerances that "not worse" stands for in them."""

    challenger_wins: str
    """The condition under which the challenger wins, in lower case."""
    incumbent_holds: str
    """The condition under which the incumbent holds, in lower case."""
    review_ratio: float
    """The largest ratio of the challenger's review time to the incumbent's that is "not worse"."""
    cost_ratio: float
    """The largest ratio of costs per resolved task that is "not worse"."""
    wall_time_ratio: float
    """The largest ratio of wall times that is "not worse"."""
    rejection_points: float
    """The largest excess of the challenger's rejection rate, in percentage points, that is "not worse"."""


def build_rule_text(decision: Decision | None = None, review_ratio: float = 1.25) -> RuleText:
    """Return the rule text of a protocol's `decision` section, or of the default section if it is None."""
    decision = decision or Decision()
    return RuleText(
        challenger_wins=decision.challenger_wins.lower(),
        incumbent_holds=decision.incumbent_holds.lower(),
        review_ratio=review_ratio,
        **decision.not_worse.model_dump(),
    )


def build_protocol_rule_text(protocol: Protocol, decision: Decision) -> RuleText:
    """Return the rule text of `decision`, with the tolerance for review time that `protocol` sets for gate 2."""
    gate_2 = protocol.gate_2 or Gate2()
    return build_rule_text(decision, gate_2.not_worse_ratio)
