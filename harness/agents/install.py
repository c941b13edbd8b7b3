"""Installation of a preset's package into the cache. None of the package's code runs outside a sandbox."""

import logging
import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from harness.agents.portable import copy_program, copy_python
from harness.agents.preset import Preset
from harness.errors import InfrastructureError, InvalidInputError
from harness.sandbox.mount_contents import compute_content_hash, get_or_compute_content_hash
from harness.storage.ledger import FrozenModel
from harness.utils.cache import get_cache_entry_path, get_or_build_entry
from harness.utils.hashing import hash_values
from harness.utils.subprocesses import run_subprocess
from harness.utils.text import strip_url_credentials

logger = logging.getLogger(__name__)

CACHE_KIND = "agents"
MANIFEST_FILENAME = "installed.json"
MAX_ERROR_CHARACTERS = 1500
EXACT_NPM_VERSION_PATTERN = re.compile(r"\d+\.\d+\.\d+[\w.+-]*")
EXACT_PYPI_VERSION_PATTERN = re.compile(r"\d[\w.+!-]*")
PACKAGE_NOT_FOUND_PATTERN = re.compile(r"ETARGET|E404|No solution found")
"""Matches the errors of npm and uv for a name or version that the registry does not have."""
RECORD_SCRIPT_LINE_PATTERN = re.compile(r"(?m)^(\.\./)*bin/.*\n")
NPM_INSTALL_OPTIONS = (
    "--ignore-scripts",
    "--no-audit",
    "--no-fund",
    "--no-save",
    "--no-update-notifier",
    "--include=optional",
)
UV_INSTALL_OPTIONS = ("--compile-bytecode", "--link-mode", "copy", "--only-binary", ":all:")


class InstalledPackage(FrozenModel):
    """The manifest of an installed npm or PyPI package."""

    name: str
    version: str
    hash: str
    """The content hash of the installed package and its dependencies."""


def get_install_directory(preset: Preset) -> Path:
    """Return the path of the cache entry for the package of `preset`, whether or not it exists."""
    return get_cache_entry_path(CACHE_KIND, _compute_cache_key(preset))


def find_installed_package(preset: Preset) -> InstalledPackage | None:
    """Return the manifest of the package of `preset`, or None if it is not installed."""
    try:
        return _read_manifest(get_install_directory(preset))
    except FileNotFoundError:
        return None


def require_intact_package(preset: Preset, package: InstalledPackage) -> None:
    """Raise `InvalidInputError` unless the installed files of `preset` have the hash in the manifest `package`."""
    install_directory = get_install_directory(preset)
    if get_or_compute_content_hash(install_directory / "packages") != package.hash:
        raise InvalidInputError(
            f"The files of {package.name} {package.version} changed after they were installed.",
            f"Delete {install_directory}, then run `bakeoff agent install` again.",
            code="package_modified",
        )


def install_preset(preset: Preset) -> InstalledPackage:
    """Install the package of `preset` and its runtime, unless they are cached, and return the manifest.

    Raise `InvalidInputError` for a wrong name or version or a missing prerequisite, and `InfrastructureError` if the
    package manager fails for another reason.
    """
    package_name = preset.package
    version = preset.version
    if not package_name or not version:
        raise InvalidInputError(
            "This preset names no `npm` or `pypi` package.",
            "There is nothing to install: run it as it is.",
            code="nothing_to_install",
        )
    version_pattern = EXACT_NPM_VERSION_PATTERN if preset.npm else EXACT_PYPI_VERSION_PATTERN
    if not version_pattern.fullmatch(version):
        raise InvalidInputError(
            f"{version!r} is not one exact version of {package_name}.",
            "Write `version` in full, such as 1.2.3.",
            code="version_not_exact",
        )

    def build_entry(directory: Path) -> None:
        logger.debug("Installing %s %s", package_name, version)
        packages_directory = _install_into(directory, preset)
        manifest = InstalledPackage(name=package_name, version=version, hash=compute_content_hash(packages_directory))
        (directory / MANIFEST_FILENAME).write_text(manifest.model_dump_json())

    return _read_manifest(get_or_build_entry(CACHE_KIND, _compute_cache_key(preset), build_entry))


def _compute_cache_key(preset: Preset) -> str:
    return hash_values(preset.npm, preset.pypi, preset.version, preset.node, preset.python, *preset.programs)


def _read_manifest(install_directory: Path) -> InstalledPackage:
    return InstalledPackage.model_validate_json((install_directory / MANIFEST_FILENAME).read_bytes())


def _install_into(directory: Path, preset: Preset) -> Path:
    """Create `packages` and `runtime` in `directory`, and return the path of `packages`."""
    directory.chmod(0o755)  # A container may run under another uid.
    packages_directory = directory / "packages"
    packages_directory.mkdir()
    runtime_directory = directory / "runtime"
    runtime_directory.mkdir()

    for program, debian_package in preset.programs.items():
        program_path = shutil.which(program)
        if not program_path:
            raise InvalidInputError(
                f"{preset.package} needs `{program}`.",
                f"Run `apt-get install {debian_package}`.",
                code="program_not_installed",
            )
        copy_program(Path(program_path), runtime_directory)

    if preset.npm:
        _install_from_npm(preset, packages_directory, runtime_directory)
    else:
        _install_from_pypi(preset, packages_directory, runtime_directory)
    return packages_directory


def _install_from_npm(preset: Preset, packages_directory: Path, runtime_directory: Path) -> None:
    if not shutil.which("npm"):
        raise InvalidInputError(
            f"{preset.npm} comes from npm, which is not installed.",
            "Install Node.js and npm.",
            code="program_not_installed",
        )

    if preset.node:
        node_output = _run_installer(["node", "-p", "process.versions.node + ' ' + process.execPath"])
        node_version, node_path = node_output.split(maxsplit=1)
        major_version = int(node_version.partition(".")[0])
        if major_version < preset.node:
            raise InvalidInputError(
                f"{preset.npm} needs Node.js {preset.node}, but `node` is version {node_version}.",
                "Put a newer Node.js on PATH.",
                code="node_too_old",
            )
        shutil.copy(node_path, runtime_directory / "node")

    requirement = f"{preset.npm}@{preset.version}"
    _run_installer(["npm", "install", "--prefix", packages_directory, *NPM_INSTALL_OPTIONS, requirement])
    # This file contains the install path and the registry's URL, which must not affect the content hash.
    (packages_directory / "node_modules/.package-lock.json").unlink(missing_ok=True)


def _install_from_pypi(preset: Preset, packages_directory: Path, runtime_directory: Path) -> None:
    from uv import find_uv_bin  # Imported lazily, because every command that hashes an agent loads this module.

    uv = find_uv_bin()
    python = _find_python(uv, preset)
    requirement = f"{preset.pypi}=={preset.version}"
    options = ["--python", python, "--target", str(packages_directory), *UV_INSTALL_OPTIONS]
    _run_installer([uv, "pip", "install", *options, requirement])

    # Scripts contain the path of the host's Python, and RECORD files contain the hashes of the scripts.
    shutil.rmtree(packages_directory / "bin", ignore_errors=True)
    for record_path in packages_directory.glob("*.dist-info/RECORD"):
        record_path.write_text(RECORD_SCRIPT_LINE_PATTERN.sub("", record_path.read_text()))

    copy_python(python, runtime_directory, packages_directory)


def _find_python(uv: str, preset: Preset) -> str:
    """Return the path of an interpreter that satisfies `preset.python`, preferring the one that runs bakeoff."""
    interpreter_directory = os.path.dirname(os.path.realpath(sys.executable))
    env = os.environ | {"PATH": os.pathsep.join([interpreter_directory, os.environ["PATH"]])}
    try:
        return _run_installer([uv, "python", "find", "--system", "--no-project", preset.python], env)
    except InfrastructureError:
        raise InvalidInputError(
            f"{preset.pypi} needs Python {preset.python}, which is not installed.",
            f"Run `uv python install '{preset.python}'`.",
            code="python_not_found",
        ) from None


def _run_installer(command: list[str | Path], env: Mapping[str, str] | None = None) -> str:
    """Run node, npm or uv in /, where no project's configuration applies, and return its stdout."""
    result = run_subprocess(command, env=env, cwd=Path("/"), allowed_exit_codes=None)
    if result.returncode == 0:
        return result.stdout.decode().strip()

    stderr = strip_url_credentials(result.stderr.decode(errors="replace")).strip()
    cause = f"`{os.path.basename(command[0])} {command[1]}` failed: {stderr[-MAX_ERROR_CHARACTERS:]}"
    if PACKAGE_NOT_FOUND_PATTERN.search(stderr):
        raise InvalidInputError(cause, "Check the package's name and version.", code="package_not_found")
    raise InfrastructureError(
        cause, "Check that this machine reaches your package registry, then try again.", code="package_install_failed"
    )
