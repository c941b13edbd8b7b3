"""Registration and amendment."""

import pytest

from gates.registration.changes import list_unsealed_changes
from harness.errors import InvalidInputError
from harness.storage.attempts import AttemptUsage
from harness.workspace.images.pins import ImagePinned
from tests.support.resolution import STUB_API, ResolutionTrialBuilder

COST_RULE = {"challenger_wins": "resolution advantage > 13 points and cost per resolved task < 2"}
REVIEW_RULE = {"challenger_wins": "resolution advantage > 1 point and review time better"}


def set_image(builder):
    """Give the repository a minimal root file system as its image."""
    root_directory = builder.directory / "rootfs"
    (root_directory / "bin").mkdir(parents=True)
    builder.protocol["repositories"]["service"]["image"] = str(root_directory)
    builder.mark_tasks_valid()


def assert_registration_rejected(builder) -> InvalidInputError:
    """Assert that registration fails and appends nothing, and return its error."""
    head_hash = builder.read_head_hash()
    with pytest.raises(InvalidInputError) as raised:
        builder.register()
    assert builder.read_head_hash() == head_hash
    return raised.value


def test_seals_contain_no_command_or_reviewer_name(builder):
    builder.update_protocol(gate_2={"reviewers": ["first-private-name"]}).register()
    builder.update_agent("vendor", command="private-command").amend_registration("Tuned")

    assert "private" not in builder.open_trial().ledger.path.read_text()


def test_register_pins_images_before_sealing(builder):
    set_image(builder)

    ledger = builder.register().open_trial().ledger

    assert [pin.repository for pin in ledger.read_records(ImagePinned)] == ["service"]
    assert ledger.read_head_hash() == builder.seal
    assert list_unsealed_changes(builder.open_trial()) == []


def test_amend_pins_images_before_sealing(builder):
    set_image(builder.register())

    ledger = builder.amend_registration("Use an image").open_trial().ledger

    assert [line["kind"] for line in ledger.read_lines()[-2:]] == ["image_pinned", "registration"]


def test_register_rejects_different_seed(builder):
    builder.register(seed="first")

    with pytest.raises(InvalidInputError) as raised:
        builder.register(seed="second")

    assert raised.value.code == "seed_already_sealed"


def test_amend_requires_registration(builder):
    with pytest.raises(InvalidInputError) as raised:
        builder.amend_registration("Early")

    assert raised.value.code == "not_registered"


@pytest.mark.parametrize(
    ("reason", "expected_code"), [("No change", "nothing_to_amend"), (" ", "invalid_amendment_reason")]
)
def test_amend_requires_change_and_reason(builder, reason, expected_code):
    builder.register()

    with pytest.raises(InvalidInputError) as raised:
        builder.amend_registration(reason)

    assert raised.value.code == expected_code


@pytest.mark.parametrize(
    ("edit", "expected_code"),
    [
        (lambda builder: builder.gate_3.update(decision={"challenger_wins": "wall time better"}), "rule_ambiguous"),
        (lambda builder: builder.gate_3.update(decision=REVIEW_RULE), "rule_requires_gate_2"),
        (lambda builder: builder.update_agent("vendor", side="incumbent"), "invalid_incumbent_count"),
        (lambda builder: builder.agents.pop("vendor"), "no_challenger"),
        (lambda builder: builder.gate_3.update(challengers=["baseline"]), "not_a_challenger"),
        (lambda builder: builder.update_protocol(policy={"contract_months": 12}), "agent_declined"),
    ],
)
def test_register_rejects_invalid_terms(builder, edit, expected_code):
    edit(builder)

    assert assert_registration_rejected(builder).code == expected_code


@pytest.mark.parametrize(
    ("edit", "expected_values"),
    [
        (lambda builder: builder.gate_3.pop("null_result_means"), ["null_result_means"]),
        (lambda builder: builder.gate_3.update(null_result_means=" "), ["null_result_means"]),
        (lambda builder: builder.gate_3.update(decision={"null_result": "never"}), ["null_result", "otherwise"]),
        (lambda builder: builder.gate_3.update(challengers=["vendr"]), ["vendr", "baseline, vendor"]),
    ],
)
def test_register_rejects_invalid_protocol(builder, edit, expected_values):
    edit(builder)

    message = str(assert_registration_rejected(builder))

    for value in expected_values:
        assert value in message


def test_register_requires_split(tmp_path):
    unsplit_builder = ResolutionTrialBuilder(tmp_path, record_split=False)

    assert assert_registration_rejected(unsplit_builder).code == "suite_not_split"


def test_register_requires_prices_for_cost_rule(builder):
    builder.gate_3["decision"] = COST_RULE
    builder.update_agent("vendor", api=STUB_API, model="m")

    error = assert_registration_rejected(builder)

    assert error.code == "cost_not_measurable"
    assert "vendor" in error.cause


def test_register_seals_prices_for_cost_rule(builder):
    builder.gate_3["decision"] = COST_RULE
    builder.update_agent("vendor", api=STUB_API, model="m")
    builder.update_protocol(spending={"prices": {"m": {"input": 1, "output": 4}}}).register()
    builder.usage = AttemptUsage(cost=3)
    assert builder.run_gate_3().null_cause == "other_condition"

    builder.protocol["spending"]["prices"]["m"]["output"] = 2
    builder.amend_registration("A discount")

    assert builder.read_registration().changes == ("spending.prices.m.output: 4.0 → 2.0",)
    assert builder.run_gate_3().label == "EXPLORATORY"
