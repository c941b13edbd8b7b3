"""Handling of an agent's call to a host tool. bridge.py is the client of the same message format.

A request is the argument count, each argument and then stdin, separated by NUL bytes. A response is the line
"EXIT_CODE STDOUT_LENGTH", followed by stdout and stderr.
"""

import os
import re

from aiohttp import web

from harness.gateway.faults import InfrastructureFault
from harness.gateway.host_commands import HostCommandResult, run_host_command
from harness.gateway.meter import AttemptMeter
from harness.gateway.redaction import get_secret_variants, redact_secrets
from harness.gateway.shell_conventions import START_FAILURE_EXIT_CODES
from harness.gateway.transcript import HostCall, TranscriptPart
from harness.storage.reasons import Termination

MAX_ARGUMENT_BYTES = 100_000
MAX_RECORDED_ARGUMENTS = 100
MAX_RECORDED_ARGUMENT_BYTES = 1000
MAX_ERROR_BYTES = 300
USAGE_ERROR_EXIT_CODE = 2
LIMIT_EXCEEDED_EXIT_CODE = 124
ARGUMENT_COUNT_PATTERN = re.compile(rb"\d{1,6}")
POSITIONAL_PARAMETER_PATTERN = re.compile(r"\$\{?[@1-9]")


async def handle_host_tool_call(meter: AttemptMeter, name: str, body: bytes, secrets: set[bytes]) -> web.Response:
    """Run the host tool `name` as the request `body` specifies, record the call, and return the response.

    `secrets` and the values of the config's `key_variables` are redacted from the tool's output.
    """
    tool = meter.config.agent.host_tools[name]
    start_offset = meter.get_elapsed_seconds()
    count_field, _, payload = body.partition(b"\0")
    argument_count = int(count_field) if ARGUMENT_COUNT_PATTERN.fullmatch(count_field) else 0
    *arguments, stdin = payload.split(b"\0", argument_count)
    if len(payload) - len(stdin) > MAX_ARGUMENT_BYTES:
        message = f"bakeoff: the arguments are over {MAX_ARGUMENT_BYTES:,} bytes.\n"
        return _build_response(USAGE_ERROR_EXIT_CODE, b"", message.encode())

    if tool.providers:
        await meter.record_egress(tool.providers)

    result = HostCommandResult(exit_code=None, stdout=b"", stderr=b"")
    try:
        result = await _run_tool(meter, name, arguments, stdin, secrets)
    finally:
        _record_tool_call(meter, name, arguments, start_offset, result)

    if result.exit_code is None:
        message = f"bakeoff: {name} exceeded its timeout of {tool.timeout:g} s or the output limit.\n"
        return _build_response(LIMIT_EXCEEDED_EXIT_CODE, result.stdout, result.stderr + message.encode())
    if result.exit_code in START_FAILURE_EXIT_CODES:
        stderr_tail = result.stderr[-MAX_ERROR_BYTES:].decode(errors="replace").strip()
        cause = f"The host tool {name} cannot start: {stderr_tail}"
        meter.record_fault(InfrastructureFault(Termination.HOST_TOOL_FAULT, cause, "Correct its `command`."))
    return _build_response(result.exit_code, result.stdout, result.stderr)


async def _run_tool(
    meter: AttemptMeter, name: str, arguments: list[bytes], stdin: bytes, secrets: set[bytes]
) -> HostCommandResult:
    """Run the tool, and return its redacted result. `"$@"` is appended to a command that uses no argument."""
    config = meter.config
    tool = config.agent.host_tools[name]
    command = tool.command
    if not POSITIONAL_PARAMETER_PATTERN.search(command):
        command = f'{command.strip()} "$@"'
    env = {f"BAKEOFF_{key.upper()}": value for key, value in config.task_context.items()}

    all_secrets = set(secrets)
    for variable in config.key_variables:
        all_secrets |= get_secret_variants(os.environ.get(variable, ""))

    result = await run_host_command(command, arguments, config.working_directory, env, tool.timeout, stdin)
    stdout = redact_secrets(result.stdout, all_secrets)
    stderr = redact_secrets(result.stderr, all_secrets)
    return HostCommandResult(result.exit_code, stdout, stderr)


def _record_tool_call(
    meter: AttemptMeter, name: str, arguments: list[bytes], start_offset: float, result: HostCommandResult
) -> None:
    recorded_arguments = tuple(
        argument[:MAX_RECORDED_ARGUMENT_BYTES].decode(errors="replace")
        for argument in arguments[:MAX_RECORDED_ARGUMENTS]
    )
    output = (result.stdout + result.stderr).decode(errors="replace")
    meter.record_event(
        HostCall(
            kind="host_tool",
            at=start_offset,
            seconds=meter.get_elapsed_seconds(since=start_offset),
            name=name,
            request=recorded_arguments,
            status=result.exit_code,
            parts=meter.limit_transcript_parts([TranscriptPart.from_text("tool result", output)]),
        )
    )


def _build_response(exit_code: int, stdout: bytes, stderr: bytes) -> web.Response:
    return web.Response(body=b"%d %d\n" % (exit_code, len(stdout)) + stdout + stderr)
