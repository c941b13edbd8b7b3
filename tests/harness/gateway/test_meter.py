"""Costs and spending caps."""

import pytest

from harness.storage.reasons import Termination
from tests.support.model_server import OUTPUT_TOKENS, ModelReply, RawResponse

PRICES = {"m1": {"input": 0, "output": 1_000_000}}
COST_PER_CALL = OUTPUT_TOKENS


def test_meter_terminates_agent_at_attempt_cap(start_gateway):
    gateway = start_gateway(spending={"prices": PRICES, "per_attempt": 1.5 * COST_PER_CALL})
    assert [gateway.send_chat().status for _ in range(3)] == [200, 200, 403]
    assert gateway.meter.stop_reason == Termination.BUDGET
    assert gateway.meter.fault is None


def test_meter_records_fatal_fault_at_trial_cap(start_gateway):
    gateway = start_gateway(spending={"prices": PRICES, "trial": 0.5 * COST_PER_CALL})
    assert [gateway.send_chat().status for _ in range(2)] == [200, 403]
    assert gateway.meter.fault.reason == Termination.TRIAL_BUDGET
    assert gateway.meter.fault.is_fatal


def test_meter_reports_unknown_cost_for_unpriced_model(start_gateway):
    gateway = start_gateway()
    gateway.send_chat()
    usage = gateway.compute_usage()
    assert usage.output_tokens == OUTPUT_TOKENS
    assert usage.cost is None


def test_meter_reports_unknown_totals_if_any_call_lacks_token_counts(start_gateway):
    responses = iter([ModelReply(), RawResponse(chunks=[b'{"choices": []}'])])
    gateway = start_gateway(lambda request: next(responses), spending={"prices": PRICES})
    gateway.send_chat()
    gateway.send_chat()
    usage = gateway.compute_usage()
    assert usage.input_tokens is None
    assert usage.cost is None
    assert usage.known_cost == pytest.approx(COST_PER_CALL)
