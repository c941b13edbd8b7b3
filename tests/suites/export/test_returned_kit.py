"""The vendor's steps in a kit, and the amendment that takes the tuned agent back."""

from unittest import mock

import pytest
import yaml

from harness.trial import Trial
from suites.export.exporter import ExportRequest, export_dev_tasks
from tests.support.cli import run_bakeoff_json
from tests.support.trials import POSSIBLE_WINNER_CHECK

pytestmark = pytest.mark.slow


@pytest.fixture
def registered_builder(builder):
    builder.protocol["gate_3"] = {"tasks": 1, "runs_per_task": 1, "null_result_means": "Price decides."}
    builder.protocol["agents"] = {name: builder.protocol["agents"][name] for name in ("ours", "theirs")}
    builder.write_protocol()
    with mock.patch(POSSIBLE_WINNER_CHECK):
        yield builder.register()


def write_returned_files(directory, builder, prompt="Be brief.", **settings):
    directory.mkdir()
    (directory / "prompt.md").write_text(prompt)
    agent = builder.protocol["agents"]["theirs"] | {"files": {"~/prompt.md": "prompt.md"}} | settings
    (directory / "protocol.yaml").write_text(yaml.safe_dump({"agents": {"theirs": agent}}))
    return "amend", "--from", directory, "--why", "Tuned."


def test_status_in_kit_asks_for_a_run_of_the_vendors_agent(trial, tmp_path):
    export_dev_tasks(trial, ExportRequest("vendor", ["theirs"], tmp_path / "kit"))

    assert run_bakeoff_json(tmp_path / "kit", "status", in_process=True)["next"] == "bakeoff run --agent theirs"


def test_amend_adopts_only_tunable_settings(registered_builder, tmp_path):
    settings = {"env": {"STYLE": "terse"}, "timeout": "9h", "host_tools": {"leak": {"command": "cat"}}}
    arguments = write_returned_files(tmp_path / "sent", registered_builder, **settings)

    registered_builder.run_command_json(*arguments, in_process=True)

    agent = Trial(registered_builder.directory).protocol.get_agent("theirs")
    assert (agent.env, agent.timeout, agent.host_tools) == ({"STYLE": "terse"}, 300, {})
    [copied_path] = agent.files.values()
    assert copied_path.is_relative_to(registered_builder.directory)
    assert copied_path.read_text() == "Be brief."


def test_amend_changes_nothing_after_an_outside_path_or_a_leak(registered_builder, tasks, tmp_path):
    protocol_path = registered_builder.directory / "protocol.yaml"
    original_text = protocol_path.read_text()
    outside_arguments = write_returned_files(tmp_path / "a", registered_builder, files={"~/p": str(protocol_path)})
    leak_arguments = write_returned_files(tmp_path / "b", registered_builder, prompt=tasks[-1].id)

    outside_error = registered_builder.run_command_json(*outside_arguments, expected_exit_code=2, in_process=True)
    leak_error = registered_builder.run_command_json(*leak_arguments, expected_exit_code=1, in_process=True)

    assert (outside_error["code"], leak_error["code"]) == ("returned_path_outside", "returned_files_leak")
    assert protocol_path.read_text() == original_text
