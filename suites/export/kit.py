"""Export of a kit: a separate trial with only the dev tasks, in which the recipient can use `bakeoff run`."""

import json
import tarfile
from pathlib import Path

from harness.git.changes import apply_patch, write_files
from harness.git.trees import SYMLINK_MODE
from harness.storage.egress import KitOrigin
from harness.storage.tasks import Split, Task
from harness.trial import Trial
from harness.utils.release import compute_release_id, find_release_commit
from harness.workspace.images.pins import get_or_pin_image_reference
from suites.export.context import ExportContext, ExportFiles, write_export_files
from suites.export.kit_protocol import render_kit_protocol
from suites.tasks.blobs import list_task_blobs
from suites.tasks.validity import attach_current_settings

KIT_TASK_UPDATE = {"revalidated": False, "toolchain": None, "check": None, "validated_oracle": None}
"""A kit has no earlier versions of a task, no pinned toolchain and no findings."""


def write_kit(export: ExportContext, directory: Path) -> None:
    """Write the kit's repositories, protocol, README, ledger and readable task files to `directory`."""
    workspace_factory = export.workspace_factory
    repository_overrides = {}
    toolchains = {}
    separate_images = {}
    for name in dict.fromkeys(task.repository for task in export.tasks):
        repository = workspace_factory.get_repository(name)
        tasks = [task for task in export.tasks if task.repository == name]
        tasks.sort(key=lambda task: task.position)
        overrides = {"source": f"history/{name}.git"}
        commits = [task.environment_commit for task in tasks] + [task.base_commit for task in tasks]
        export.histories.write_repository(workspace_factory.get_mirror(name), commits, directory / overrides["source"])

        if image_reference := get_or_pin_image_reference(export.trial, name):
            overrides["image"] = image_reference
            image_path = Path(repository.image or "")
            if image_path.is_absolute():
                overrides["image"] = f"./images/{image_path.name}"
                separate_images[overrides["image"]] = image_reference

        if export.with_environments and repository.setup:
            overrides["prebuilt"] = f"environments/{name}"
            toolchains[name] = workspace_factory.get_root(name).identity
            task_by_environment = {task.environment_commit: task for task in tasks}
            for task in task_by_environment.values():
                _write_environment(export, task, directory / overrides["prebuilt"])
        repository_overrides[name] = overrides

    agent_names = [name for name in export.agents if not export.trial.protocol.get_agent(name).harness]
    kit_files: ExportFiles = {
        "protocol.yaml": f"# {export.canary}\n{render_kit_protocol(export.trial, repository_overrides, agent_names)}",
        "README.md": export.render_template(
            "kit.md",
            agents=agent_names,
            toolchains=toolchains,
            images=separate_images,
            release=compute_release_id(),
            commit=find_release_commit(),
        ),
    }
    write_export_files(directory, kit_files)
    _record_tasks(export, Trial(directory))
    for task in export.tasks:
        _write_task_files(export, task, directory / "tasks" / task.id)


def _record_tasks(export: ExportContext, kit: Trial) -> None:
    """Copy the tasks and their blobs into the kit, all in its dev split, as valid under the exported settings."""
    for task in export.tasks:
        for blob_id in list_task_blobs(task):
            kit.blobs.put(export.trial.blobs.get(blob_id))
    last_date = max(task.date for task in export.tasks).date()
    split = Split(as_of=last_date, fresh_from=last_date, tasks={task.id: "dev" for task in export.tasks})
    tasks = [attach_current_settings(export.trial, task) for task in export.tasks]
    kit.ledger.append(
        *(task.model_copy(update=KIT_TASK_UPDATE) for task in tasks), split, KitOrigin(release=compute_release_id())
    )


def _write_task_files(export: ExportContext, task: Task, directory: Path) -> None:
    """Write a readable copy of the task. Grading uses the same bytes from the kit's blob store."""
    blobs = export.trial.blobs
    metadata = {
        "canary": export.canary,
        **task.model_dump(mode="json", include={"id", "repository", "base_commit", "date", "oracle_kind"}),
        "oracle": json.loads(blobs.get(task.oracle)),
    }
    oracle_patch = blobs.get(task.oracle_patch)
    task_files: ExportFiles = {
        "task.json": json.dumps(metadata, indent=2),
        "statement.md": blobs.get(task.statement),
        "oracle.patch": oracle_patch,
        "solution.patch": blobs.get(task.solution),
    }
    write_export_files(directory, task_files)

    oracle_changes = apply_patch(export.workspace_factory.get_base_tree(task), oracle_patch)
    regular_files = [(path, file) for path, file in oracle_changes.items() if file and file.mode != SYMLINK_MODE]
    (directory / "oracle").mkdir()
    write_files(directory / "oracle", regular_files)


def _write_environment(export: ExportContext, task: Task, directory: Path) -> None:
    environment = export.workspace_factory.get_or_build_environment(task)
    if environment is None:
        return
    directory.mkdir(parents=True, exist_ok=True)
    with tarfile.open(directory / f"{task.environment_commit}.tar.gz", "w:gz", compresslevel=1) as archive:
        for layer in (environment.env_layer, environment.workspace_layer):
            archive.add(layer, layer.name, filter=_remove_ownership)


def _remove_ownership(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)
