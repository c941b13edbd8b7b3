"""The inputs and helpers that every export format uses."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import jinja2

from harness.storage.tasks import Task
from harness.trial import Trial
from harness.workspace.factory import WorkspaceFactory
from suites.export.git_history import ExportedHistories
from suites.export.kit_protocol import render_kit_protocol

ExportFiles = dict[str, str | bytes]
"""The contents of each file, by relative path."""


@dataclass(frozen=True)
class ExportContext:
    """One export. Templates get it as `export`."""

    trial: Trial
    workspace_factory: WorkspaceFactory
    tasks: Sequence[Task]
    """The dev tasks, oldest first."""
    recipient: str
    agents: Sequence[str]
    """The names of the recipient's agents."""
    canary: str
    with_environments: bool = False
    histories: ExportedHistories = field(default_factory=ExportedHistories)
    """Writes the export's git history, and lists its objects for inspection."""

    def render_protocol(self) -> str:
        """Return the part of the protocol that any format can disclose, for inspection."""
        repository_overrides: dict[str, dict[str, str]] = {task.repository: {} for task in self.tasks}
        return render_kit_protocol(self.trial, repository_overrides, self.agents)

    def render_template(self, name: str, **values: object) -> str:
        """Render `templates/NAME.j2`. No template is HTML, so nothing is escaped."""
        source = files(__package__).joinpath("templates", f"{name}.j2").read_text("utf-8")
        environment = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True, trim_blocks=True)
        return environment.from_string(source).render(export=self, **values)


def write_export_files(directory: Path, export_files: ExportFiles) -> None:
    """Write the files under `directory`, creating their parents. Shell scripts are made executable."""
    for relative_path, contents in export_files.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        if path.suffix == ".sh":
            path.chmod(0o755)
