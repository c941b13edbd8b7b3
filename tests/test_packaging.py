"""The wheel's contents, and the declared dependencies."""

import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path

import pytest
from uv import find_uv_bin

PROJECT_DIRECTORY = Path(__file__).parents[1]
PACKAGES = ("bakeoff", "harness", "suites", "gates", "reports")
EXPORTED_MODULES = ("event_reports", "junit")
"""First-party modules that are copied into exports, where other copied files import them by their bare name."""


def iter_package_files(pattern):
    for package in PACKAGES:
        for path in (PROJECT_DIRECTORY / package).rglob(pattern):
            if path.is_file() and "__pycache__" not in path.parts:
                yield path


def iter_imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def normalize_distribution_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


@pytest.mark.slow
def test_wheel_contains_every_template_preset_and_page(tmp_path):
    options = ["--quiet", "--offline", "--no-build-isolation", "--wheel", "--out-dir", tmp_path]
    subprocess.run([find_uv_bin(), "build", *options, "--python", sys.executable], cwd=PROJECT_DIRECTORY, check=True)
    [wheel] = map(zipfile.ZipFile, tmp_path.glob("*.whl"))

    expected_names = {str(path.relative_to(PROJECT_DIRECTORY)) for path in iter_package_files("*")}
    assert expected_names - set(wheel.namelist()) == set()
    assert wheel.read("harness/protocol/reference.yaml") == (PROJECT_DIRECTORY / "protocol.yaml").read_bytes()


@pytest.mark.slow
def test_declared_dependencies_equal_imported_distributions():
    project = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text())["project"]
    extras = [requirements for name, requirements in project["optional-dependencies"].items() if name != "dev"]
    declared_names = set(map(normalize_distribution_name, chain(project["dependencies"], *extras)))

    module_names = {
        name.partition(".")[0] for path in iter_package_files("*.py") for name in iter_imported_modules(path)
    }
    third_party_names = module_names - sys.stdlib_module_names - {*PACKAGES, *EXPORTED_MODULES}
    distributions = packages_distributions()
    imported_names = set()
    for module_name in third_party_names:
        provider_names = set(map(normalize_distribution_name, distributions.get(module_name, [module_name])))
        # Several distributions share a namespace package, such as `google`.
        imported_names |= (provider_names & declared_names) or provider_names

    assert imported_names == declared_names
