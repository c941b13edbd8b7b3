"""`doctor`: checks of this machine, and of the trial's repositories and agents."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

import typer

from bakeoff.cli.options import JsonOption, RayOption
from bakeoff.cli.output import ExitCode, emit_result, print_stdout
from harness.utils.diagnostic_check import DiagnosticCheck

WINDOWS_CHECK = DiagnosticCheck(
    "system", False, "Forks need Linux.", "Run `wsl --install`, and set bakeoff up inside WSL 2."
)


def run_doctor(context: typer.Context, ray: RayOption = None, as_json: JsonOption = False) -> None:
    """Start a real fork and, in a trial, try each repository and agent. Each failure comes with its fix."""
    checks = []
    for check in _run_checks(context, ray and ray.strip()):
        checks.append(check)
        if not as_json:
            _print_check(check)

    failure_count = sum(not check.ok for check in checks)
    summary = f"\n{failure_count} of {len(checks)} checks failed." if failure_count else "\nAll checks pass."
    result = {"ok": not failure_count, "checks": [asdict(check) for check in checks]}
    emit_result(as_json, result, summary, ExitCode.NEGATIVE if failure_count else ExitCode.SUCCESS)


def _run_checks(context: typer.Context, ray_address: str | None) -> Iterator[DiagnosticCheck]:
    if sys.platform == "win32":
        yield WINDOWS_CHECK
        return

    # Lazy: these modules cannot be imported on Windows.
    from bakeoff.cli.trials import find_trial
    from harness.protocol.sandbox import SandboxSettings
    from harness.runner import diagnostics
    from harness.workspace.factory import WorkspaceFactory
    from suites.validation.admission import list_setup_commits

    trial = find_trial(context, ray_address)
    sandbox_settings = trial.protocol.sandbox if trial else SandboxSettings()
    yield from diagnostics.run_machine_checks(sandbox_settings, ray_address)
    if trial is None:
        return

    if any(repository.setup for repository in trial.protocol.repositories.values()):
        yield from diagnostics.run_network_checks()
    workspace_factory = WorkspaceFactory.from_trial(trial)
    for repository_name in trial.protocol.repositories:
        list_commits = partial(list_setup_commits, workspace_factory, repository_name)
        yield from diagnostics.run_repository_checks(workspace_factory, repository_name, list_commits)
    for agent_name in trial.protocol.agents:
        yield diagnostics.run_agent_check(trial, agent_name)


def _print_check(check: DiagnosticCheck) -> None:
    status = "ok" if check.ok else "FAIL"
    print_stdout(f"{status:<6}{check.name}: {check.detail}")
    if check.fix:
        print_stdout(f"      Fix: {check.fix}")
