"""Which edits of a registered trial differ from its seal."""

import pytest

from gates.registration.changes import list_unsealed_changes, require_registration
from gates.registration.sealing import amend_registration, register_trial
from harness.errors import InvalidInputError
from harness.storage.tasks import TaskDropped, get_task
from harness.trial import Trial


def replace_statement(builder):
    trial = builder.open_trial()
    task = get_task(trial.ledger, "held_out-3")
    builder.add_records(task.model_copy(update={"statement": trial.blobs.put("new")}))


def drop_task(builder, task_id):
    builder.add_records(TaskDropped(task=task_id, why=builder.open_trial().blobs.put("vague")))


def test_seal_ignores_formatting_unsealed_settings_and_dev_tasks(builder):
    builder.register()
    builder.protocol |= {"name": "Another title", "costs": {"challenger_per_year": 5}}
    builder.gate_3["null_result_means"] = "Price\n  decides.\n"
    builder.gate_3["decision"] = {"incumbent_holds": "Incumbent  advantage > 13 POINTS"}
    builder.agents = dict(reversed(builder.agents.items()))
    builder.protocol["repositories"]["service"]["source"] = "moved"
    builder.update_agent("baseline", timeout="30m")  # The default value.
    drop_task(builder, "dev-0")
    protocol_path = builder.open_trial().protocol_path
    protocol_path.write_text("# a comment\n" + protocol_path.read_text())

    assert register_trial(Trial(builder.directory)).hash == builder.seal


@pytest.mark.parametrize(
    ("edit", "expected_change"),
    [
        (lambda builder: builder.gate_3.update(runs_per_task=3), "gate_3.runs_per_task: 2 → 3"),
        (lambda builder: builder.gate_3.update(tasks=10), "gate_3.tasks: 20 → 10"),
        (lambda builder: builder.gate_3.update(null_result_means="We switch."), '"Price decides." → "We switch."'),
        (
            lambda builder: builder.gate_3.update(decision={"challenger_wins": "resolution advantage > 5 points"}),
            "> 5 points",
        ),
        (lambda builder: builder.update_agent("vendor", command="tuned"), 'agents.vendor.command: "vendor" → "tuned"'),
        (
            lambda builder: builder.update_agent("baseline", tuning={"months": 3}),
            "agents.baseline.tuned_months: not set → 3",
        ),
        (lambda builder: builder.update_agent("baseline", env={"TOKEN": "x"}), "agents.baseline.env.TOKEN: changed"),
        (
            lambda builder: builder.protocol["repositories"]["service"].update(setup="make"),
            "repository settings changed",
        ),
        (lambda builder: builder.update_protocol(gate_2={"tasks": 5}), "gate_2.tasks: not set → 5"),
        (lambda builder: builder.update_protocol(gate_3=None), "gate_3.runs_per_task: 2 → not set"),
        (replace_statement, "statement changed: held_out-3"),
        (lambda builder: drop_task(builder, "held_out-3"), "dropped or retired: held_out-3"),
    ],
)
def test_unsealed_change_blocks_commands_until_amended(builder, edit, expected_change):
    registration = register_trial(builder.open_trial())
    edit(builder)

    commands = [
        lambda: register_trial(builder.open_trial()),
        lambda: require_registration(builder.open_trial()),
        lambda: builder.run_held_out("baseline"),
    ]
    for command in commands:
        with pytest.raises(InvalidInputError) as raised:
            command()
        assert raised.value.code == "unsealed_changes"
        assert expected_change in raised.value.cause

    amendment = amend_registration(builder.mark_tasks_valid().open_trial(), "A reason")
    assert list_unsealed_changes(builder.open_trial()) == []
    assert amendment.record.seed == registration.record.seed
    assert amendment.hash != registration.hash
    assert amendment.record.changes
