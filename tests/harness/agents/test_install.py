"""The errors of `agent install`, and of an agent that is not installed."""

import pytest

pytestmark = pytest.mark.slow


def run_failing_agent_command(task_trial, *arguments):
    """Run `bakeoff agent arguments... --json`, which must reject its input, and return the result."""
    return task_trial.builder.run_command("agent", *arguments, "--json", expected_exit_code=2, in_process=True)


@pytest.mark.parametrize(
    ("settings", "arguments", "expected_code", "expected_value"),
    [
        ({"command": "x"}, ("install", "claude"), "preset_not_found", "`claude-code`"),
        ({"command": "x"}, ("install", "a"), "nothing_to_install", "bakeoff agent check a"),
        ({"preset": "codex", "version": "latest"}, ("install", "a"), "version_not_exact", "'latest'"),
        ({"preset": "codex", "version": "0.0.1"}, ("check", "a"), "agent_not_installed", "bakeoff agent install a"),
    ],
)
def test_agent_command_reports_preset_error(task_trial, settings, arguments, expected_code, expected_value):
    task_trial.configure_agent(**settings)
    result = run_failing_agent_command(task_trial, *arguments)
    assert result.json["code"] == expected_code
    assert expected_value in result.stdout


def test_install_names_debian_package_of_missing_program(task_trial):
    preset_yaml = "{npm: x, version: 1.0.0, programs: {no-such-tool: tools}, command: x}"
    (task_trial.directory / "custom.yaml").write_text(preset_yaml)
    task_trial.configure_agent(preset="custom.yaml")
    result = run_failing_agent_command(task_trial, "install", "a")
    assert result.json["code"] == "program_not_installed"
    assert "apt-get install tools" in result.stdout
