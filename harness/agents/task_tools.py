"""The host tools that a task's oracle provides to an agent."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from harness.agents.launch import AgentLaunchConfig
from harness.oracles.base import HostToolProvider, Oracle
from harness.protocol.agent import HostTool
from harness.utils.cache import create_scratch_directory


@contextmanager
def attach_task_tools(launch: AgentLaunchConfig, oracle: Oracle, run: int) -> Iterator[AgentLaunchConfig]:
    """Yield `launch` with the oracle's host tools for run number `run` added.

    Each tool prints fixed data and ignores its arguments, so no code from a task's file ever runs on the host.
    """
    output_by_tool = oracle.get_host_tool_outputs(run) if isinstance(oracle, HostToolProvider) else {}
    if not output_by_tool:
        yield launch
        return

    with create_scratch_directory() as output_directory:
        host_tools = dict(launch.agent.host_tools)
        for name, output in output_by_tool.items():
            output_path = output_directory / name
            output_path.write_bytes(output)
            # Using "$@" in a no-op stops the gateway from appending the arguments to `cat`.
            command = f': "$@"; cat {shlex.quote(str(output_path))}'
            host_tools[name] = HostTool(command=command, stops_at_base_commit=True)
        yield replace(launch, agent=launch.agent.model_copy(update={"host_tools": host_tools}))
