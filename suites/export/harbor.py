"""Export of dev tasks as Harbor task directories."""

from pathlib import Path

from suites.export.container import build_verifier_files, write_image_build_context
from suites.export.context import ExportContext, write_export_files

DEFAULT_AGENT_TIMEOUT_SECONDS = 1800
HARBOR_TEST_SCRIPT = """\
#!/bin/sh
mkdir -p /logs/verifier
cd /workspace && python3 -I "$(dirname "$0")/verify.py"
# A verifier that could not grade leaves no reward, which Harbor counts as an error and not as a loss.
case $? in 0) reward=1 ;; 3) reward=0 ;; *) exit 1 ;; esac
echo $reward > /logs/verifier/reward.txt
"""
HARBOR_SOLVE_SCRIPT = """\
#!/bin/sh
cd /workspace && git apply --whitespace=nowarn "$(dirname "$0")/solution.patch"
"""


def write_harbor_tasks(export: ExportContext, directory: Path) -> None:
    """Write a Harbor task directory for each task, named by its id."""
    trial = export.trial
    agents = [trial.protocol.get_agent(name) for name in export.agents]
    agent_seconds = max((agent.timeout for agent in agents), default=DEFAULT_AGENT_TIMEOUT_SECONDS)
    api_hosts = sorted({api.hosts[0] for agent in agents for api in agent.all_apis.values()})
    for task in export.tasks:
        repository = export.workspace_factory.get_repository(task.repository)
        task_files = {
            "instruction.md": f"<!-- {export.canary} -->\n\n{trial.blobs.get_text(task.statement)}",
            "task.toml": export.render_template(
                "task.toml", task=task, repository=repository, agent_seconds=agent_seconds, api_hosts=api_hosts
            ),
            "solution/solve.sh": HARBOR_SOLVE_SCRIPT,
            "solution/solution.patch": trial.blobs.get(task.solution),
            "tests/test.sh": HARBOR_TEST_SCRIPT,
            **{f"tests/{name}": contents for name, contents in build_verifier_files(export, task).items()},
        }
        write_export_files(directory / task.id, task_files)
        write_image_build_context(export, task, directory / task.id / "environment")
