"""Tests of a vendor's declared score or gain against the trial's intervals."""

from collections.abc import Sequence
from typing import Literal

from gates.resolution.formatting import DIFFICULTY_PHRASES, format_percent
from gates.resolution.task_difficulty import find_saturation
from harness.protocol.commercial import VendorClaim
from reports.formatting import format_interval_bounds
from reports.model import Claim, VendorFinding

VendorClaimStatus = Literal["ruled_out", "not_ruled_out", "met"]
STATUS_DISPLAY_NAMES: dict[VendorClaimStatus, str] = {
    "ruled_out": "Ruled out",
    "not_ruled_out": "Neither ruled out nor confirmed",
    "met": "Met",
}


def evaluate_vendor_claim(vendor_claim: VendorClaim, claims: Sequence[Claim]) -> VendorFinding:
    """Test `vendor_claim` against the first finished CAPABILITY claim about its agent. Gate 3's claims come first."""
    relevant_claims = [claim for claim in claims if _is_relevant(claim, vendor_claim)]
    claim = next(filter(_is_finished_capability_claim, relevant_claims), None)
    if claim is None or claim.comparison.difference is None:
        return _build_untested_finding(vendor_claim, has_result=bool(relevant_claims))

    if vendor_claim.gain:
        difference = claim.comparison.difference
        bounds = (difference.low, difference.high)
        status = _classify_percentage(vendor_claim.gain, *bounds)
        detail = f"on our tasks: the interval of the difference is {format_interval_bounds(difference)} points."
        if status == "ruled_out" and (saturation := find_saturation(claim.comparison)):
            status = "not_ruled_out"
            detail = f"on our tasks, which were {DIFFICULTY_PHRASES[saturation.difficulty]}."
    else:
        side = claim.comparison.agents[vendor_claim.agent]
        bounds = (side.low, side.high)
        status = _classify_percentage(vendor_claim.score or 0, *bounds)
        detail = (
            f"as a rate on our tasks: the interval is {format_percent(side.low)} to {format_percent(side.high)}. "
            "The score itself comes from other tasks, so the trial could not test it."
        )
    text = f"{STATUS_DISPLAY_NAMES[status]} {detail}"
    return VendorFinding(claim=vendor_claim, status=status, text=text, interval=bounds, tested_by=claim.number)


def _is_relevant(claim: Claim, vendor_claim: VendorClaim) -> bool:
    """Return whether `claim` has a rate for the agent. To test a gain, the agent must also be its challenger."""
    if vendor_claim.agent not in claim.comparison.agents:
        return False
    return vendor_claim.gain is None or vendor_claim.agent == claim.comparison.challenger


def _is_finished_capability_claim(claim: Claim) -> bool:
    return claim.label == "CAPABILITY" and {"attempts", "regrading", "errors"}.isdisjoint(claim.comparison.waiting_for)


def _classify_percentage(percentage: float, low: float, high: float) -> VendorClaimStatus:
    """Compare a declared `percentage` with an interval whose bounds are fractions."""
    fraction = percentage / 100
    if fraction > high:
        return "ruled_out"
    if fraction <= low:
        return "met"
    return "not_ruled_out"


def _build_untested_finding(vendor_claim: VendorClaim, has_result: bool) -> VendorFinding:
    missing_result = "finished CAPABILITY comparison of" if has_result else "result for"
    role = " as a challenger" if vendor_claim.gain else ""
    text = f"Could not be tested: the trial has no {missing_result} {vendor_claim.agent}{role}."
    return VendorFinding(claim=vendor_claim, status="not_tested", text=text, interval=None, tested_by=None)
