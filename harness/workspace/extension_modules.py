"""The compiled Python modules that `build` makes.

A build's exit code does not show that they work: many a setup.py falls back to pure Python when the compiler fails, and
a module with an undefined symbol links, but raises an ImportError that its package then catches.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.sandbox.base import WORKSPACE_PATH
from harness.storage.ledger import FrozenModel
from harness.workspace.factory import WorkspaceFactory, WorkspaceSource
from harness.workspace.workspace import Workspace

EXTENSION_FILE_PATTERN = re.compile(r"(?P<stem>\w+)\.(?:cpython|abi3|pypy|graalpy)[\w-]*\.so")
PROBE_SCRIPT = """
import glob, importlib, importlib.util, os, sys

def find_import_name(path, files):
    parts = path.split("/")
    for start in range(len(parts) - 1, 0, -1):
        name = ".".join(parts[start:])
        try:
            if os.path.realpath(importlib.util.find_spec(name).origin) in files:
                importlib.import_module(name)
                return name
        except BaseException:
            pass
    return ""

report = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
for index, path in enumerate(sys.argv[1:]):
    files = set(map(os.path.realpath, glob.glob(glob.escape(path) + ".*.so")))
    if files:
        print(index, file=report, flush=True)
        print(index, find_import_name(path, files), file=report, flush=True)
"""
"""Runs in a fork. Prints the index of each argument whose file exists, then the index and its import name, if any."""
PROBE_LINE_PATTERN = re.compile(r"^(\d+) ?([\w.]*)$", re.MULTILINE)


class ExtensionModule(FrozenModel):
    """A compiled module that a build must make."""

    path: str
    """Its absolute path in a fork, without the suffix, which depends on the interpreter and the architecture."""
    import_name: str = ""
    """Empty if the `python3` on the fork's PATH cannot import it. Then only its file is required."""


def list_built_extension_paths(workspace_factory: WorkspaceFactory, source: WorkspaceSource) -> list[str]:
    """Return the `ExtensionModule.path` of each module that `build` writes at the base commit of `source`.

    Raise `PreparationError` if that build fails.
    """
    unbuilt_layers = workspace_factory.prepare_fork_spec(source, with_build_outputs=False).spec.layers
    built_layers = workspace_factory.prepare_fork_spec(source, with_build_outputs=True).spec.layers
    paths = set()
    for mount_point, layers in built_layers.items():
        for relative_path, stem in _iter_extension_files(layers[-1]):
            # Without overlays, the build's layer is a full copy, which has the dependencies' modules too.
            file_version = _get_file_version(layers[-1] / relative_path)
            if all(file_version != _get_file_version(layer / relative_path) for layer in unbuilt_layers[mount_point]):
                paths.add(str(mount_point / relative_path.with_name(stem)))
    return sorted(paths)


def probe_extension_modules(workspace: Workspace, paths: Sequence[str]) -> list[ExtensionModule]:
    """Return the modules at `paths` that exist in the built `workspace`, without the build's intermediate copies."""
    result = workspace.run_in_package(shlex.join(["python3", "-c", PROBE_SCRIPT, *paths]))
    import_name_by_index = dict(PROBE_LINE_PATTERN.findall(result.stdout.decode(errors="replace")))

    modules = []
    for index, path in enumerate(paths):
        import_name = import_name_by_index.get(str(index))
        if import_name or (import_name is not None and _is_in_tracked_directory(workspace, path)):
            modules.append(ExtensionModule(path=path, import_name=import_name))
    return modules


def format_checked_build_command(build_command: str | None, modules: Sequence[ExtensionModule]) -> str | None:
    """Return a shell line that runs `build_command`, and fails unless that makes each of `modules` anew and usable."""
    if not build_command or not modules:
        return build_command

    file_patterns = " ".join(f"{shlex.quote(module.path)}.*.so" for module in modules)
    checks = [f"ls -d {file_patterns} > /dev/null"]
    import_names = [module.import_name for module in modules if module.import_name]
    if import_names:
        checks.append(shlex.join(["python3", "-c", f"import {', '.join(import_names)}"]))
    report_error = "echo 'An extension module that the base builds is missing or cannot be imported.' >&2; exit 1"
    return "\n".join(
        [
            f"rm -f {file_patterns}",
            f"sh -c {shlex.quote(build_command)} || exit",
            f"{' && '.join(checks)} || {{ {report_error}; }}",
        ]
    )


def _iter_extension_files(layer: Path) -> Iterator[tuple[Path, str]]:
    """Yield the path, relative to `layer`, and the module's unqualified name of each extension file."""
    for directory, _, file_names in layer.walk():
        for match in filter(None, map(EXTENSION_FILE_PATTERN.fullmatch, file_names)):
            yield directory.relative_to(layer) / match[0], match["stem"]


def _get_file_version(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _is_in_tracked_directory(workspace: Workspace, path: str) -> bool:
    directory = os.path.relpath(os.path.dirname(path), WORKSPACE_PATH)
    return directory == "." or workspace.base_tree.find_entry(directory) is not None
