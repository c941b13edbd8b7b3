"""Self-contained copies of a Python or a program, which run on any root filesystem, even with another C library.

A copy includes its dynamic loader and shared libraries, and none of the host's installed Python packages.
"""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from harness.errors import InfrastructureError
from harness.utils.subprocesses import run_subprocess

PYTHON_PATHS_SCRIPT = (
    "import _socket, json, os, sys;"
    "print(json.dumps([os.path.realpath(sys.executable), os.path.dirname(os.__file__),"
    " getattr(_socket, '__file__', '')]))"
)
"""Prints the paths of the executable, the standard library and `_socket`. The last is "" for a built-in module."""
EXCLUDED_STDLIB_PATTERNS = (
    "site-packages",
    "dist-packages",
    "test",
    "idlelib",
    "tkinter",
    "_tkinter*",
    "config-*",
    "ensurepip",
    "*.opt-?.pyc",
    "sitecustomize.*",
)
LDD_LIBRARY_PATTERN = re.compile(r"^\s+(?:\S+ => )?(/.+) \(0x", re.MULTILINE)
LOADER_NAME_PATTERN = re.compile(r"ld(-|64|\.so)")
LAUNCHER_TEMPLATE = """#!/bin/sh
here=${{0%/*}}
exec "$here/{library_path}/{loader_name}" --library-path "$here/{library_path}" "$here/{program_path}" "$@"
"""
# The interpreter cannot start without its loader, so `sys.executable` must name the launcher.
SITECUSTOMIZE_SOURCE = """import os, sys
here = os.path.dirname(os.path.dirname(__file__))
sys.executable = os.path.join(here, "python")
__import__("site").addsitedir(os.path.join(os.path.dirname(here), "packages"))
"""


def copy_python(python: str, target_directory: Path, packages_directory: Path | None = None) -> None:
    """Copy the interpreter `python`, and create its launcher `target_directory`/python.

    With `packages_directory`, which must be the sibling `packages` of `target_directory`, the copy has the standard
    library and can import those packages. Without it, the copy has only `encodings`, `_socket` and built-in modules.
    """
    result = run_subprocess([python, "-I", "-c", PYTHON_PATHS_SCRIPT])
    executable, stdlib_directory, socket_module = json.loads(result.stdout)

    modules_directory = target_directory / "modules"
    path_configuration = "modules\nmodules/lib-dynload\n"
    if packages_directory:
        extension_modules = _copy_full_stdlib(Path(stdlib_directory), modules_directory)
        extension_modules += packages_directory.rglob("*.so")
        path_configuration += "import site\n"
    else:
        extension_modules = _copy_minimal_stdlib(Path(stdlib_directory), socket_module, modules_directory)
    shutil.copy(executable, target_directory / "interpreter")
    (target_directory / "interpreter._pth").write_text(path_configuration)

    binaries = [Path(executable), *extension_modules]
    loader_name = _copy_shared_libraries(binaries, target_directory / "system", packages_directory)
    if loader_name is None:
        raise InfrastructureError(
            f"`ldd` finds no dynamic loader for {executable}.",
            "Run bakeoff on a dynamically linked Python.",
            code="python_statically_linked",
        )
    _write_launcher(target_directory / "python", "system", loader_name, "interpreter")


def copy_program(program: Path, target_directory: Path) -> None:
    """Copy `program` and its shared libraries, so that `target_directory`/bin/NAME runs it."""
    bin_directory = target_directory / "bin"
    bin_directory.mkdir(exist_ok=True)
    library_directory = target_directory / f"{program.name}.d"
    loader_name = _copy_shared_libraries([program], library_directory)
    if loader_name is None:
        shutil.copy(program, bin_directory)
        return

    shutil.copy(program, library_directory)
    library_path = f"../{library_directory.name}"
    _write_launcher(bin_directory / program.name, library_path, loader_name, f"{library_path}/{program.name}")


def _copy_full_stdlib(stdlib_directory: Path, destination: Path) -> list[Path]:
    """Copy the standard library, and return the paths of its extension modules."""
    shutil.copytree(stdlib_directory, destination, ignore=shutil.ignore_patterns(*EXCLUDED_STDLIB_PATTERNS))
    (destination / "sitecustomize.py").write_text(SITECUSTOMIZE_SOURCE)
    return list((stdlib_directory / "lib-dynload").glob("*.so"))


def _copy_minimal_stdlib(stdlib_directory: Path, socket_module: str, destination: Path) -> list[Path]:
    """Copy `encodings` and `_socket`, and return the paths of the extension modules among them."""
    shutil.copytree(
        stdlib_directory / "encodings", destination / "encodings", ignore=shutil.ignore_patterns("__pycache__")
    )
    if not socket_module:
        return []
    return [Path(shutil.copy(socket_module, destination))]


def _copy_shared_libraries(
    binaries: Iterable[Path], destination: Path, excluded_directory: Path | None = None
) -> str | None:
    """Copy the libraries that `binaries` link to, except those under `excluded_directory`, to a new directory.

    Return the file name of the dynamic loader, or None for a static binary.
    """
    result = run_subprocess(["ldd", *binaries], allowed_exit_codes=None)  # ldd fails on a static binary.
    libraries = {Path(path) for path in LDD_LIBRARY_PATTERN.findall(result.stdout.decode())}

    destination.mkdir()
    for library in libraries:
        if not (excluded_directory and library.is_relative_to(excluded_directory)):
            shutil.copy(library, destination / library.name)
    return next((library.name for library in libraries if LOADER_NAME_PATTERN.match(library.name)), None)


def _write_launcher(launcher: Path, library_path: str, loader_name: str, program_path: str) -> None:
    """Write a script that starts a program with its copied loader. Both paths are relative to the script."""
    script = LAUNCHER_TEMPLATE.format(library_path=library_path, loader_name=loader_name, program_path=program_path)
    launcher.write_text(script)
    launcher.chmod(0o755)
