"""Shell scripts that start a repository's services, such as a database, inside the fork before each command."""

import shlex
from collections.abc import Mapping
from dataclasses import replace

from harness.protocol.services import Service
from harness.sandbox.base import CommandResult

SERVICES_READY_MARKER = b"+"
# The subshells detach the service from the command's shell, where it would make `wait` block forever.
START_SCRIPT_TEMPLATE = """
export BAKEOFF_SERVICE_DIR={directory}; rm -rf {directory} {directory}.*; mkdir -p {directory}
( (sh -c {start} || echo "(exit code $?)" > {directory}.ended) > {directory}.log 2>&1 & )
( (sleep {timeout}; echo "(not ready after {timeout} s)" > {directory}.ended) > /dev/null 2>&1 & )
"""
WAIT_SCRIPT_TEMPLATE = """
export BAKEOFF_SERVICE_DIR={directory}
until sh -c {ready} > {directory}.ready 2>&1; do
  if [ -s {directory}.ended ]; then
    echo {error_message}; tail -n 20 {directory}.log; cat {directory}.ready {directory}.ended; exit 1
  fi >&2
  sleep 0.02
done
"""


def collect_service_variables(services: Mapping[str, Service]) -> dict[str, str]:
    """Return the merged environment variables of `services`. A later service overrides an earlier one."""
    variables: dict[str, str] = {}
    for service in services.values():
        variables.update(service.env)
    return variables


def build_service_startup_script(services: Mapping[str, Service]) -> str:
    """Return a shell command that starts `services` concurrently, and fails unless all of them become ready."""
    start_scripts = []
    wait_scripts = []
    for index, (name, service) in enumerate(services.items()):
        fields = {
            "directory": f"/tmp/bakeoff-services/{index}",
            "start": shlex.quote(service.start),
            "ready": shlex.quote(service.ready),
            "timeout": f"{service.timeout:g}",
            "error_message": shlex.quote(f"The service {name} did not start."),
        }
        start_scripts.append(START_SCRIPT_TEMPLATE.format_map(fields))
        wait_scripts.append(WAIT_SCRIPT_TEMPLATE.format_map(fields))

    script = "".join(start_scripts + wait_scripts)
    return f"({script}) < /dev/null"


def prepend_service_startup(services: Mapping[str, Service], command_line: str) -> str:
    """Return a shell command that starts `services`, prints the ready marker, and then runs `command_line`.

    The marker precedes all of the command's output, so the command cannot simulate a service failure.
    """
    return f"{build_service_startup_script(services)} || exit; printf {SERVICES_READY_MARKER.decode()}; {command_line}"


def strip_services_ready_marker(result: CommandResult) -> CommandResult | None:
    """Return `result` without the ready marker, or None if the services failed and the command never ran."""
    if not result.stdout.startswith(SERVICES_READY_MARKER):
        return None
    return replace(result, stdout=result.stdout.removeprefix(SERVICES_READY_MARKER))
