"""The arguments with which uv installs the dependencies of a Python project's tests."""

import configparser
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from suites.scaffold.declarations.documents import get_mapping, list_strings
from suites.scaffold.declarations.model import DeclaredCommand, DeclaredJob
from suites.scaffold.declarations.shell import is_literal_text, join_directory
from suites.scaffold.plugins.python_projects import LocalProjects, PythonProject, get_requirement_name

TEST_GROUP_PATTERN = re.compile(r"tests?|testing|unit-?tests?")
DEVELOPMENT_GROUP_PATTERN = re.compile(r"dev|develop|development")
SETUPTOOLS_EXTRA_PATTERN = re.compile(r"""(?m)^\s*["']?([\w-]+)["']?\s*[:=]\s*(?:\[|$)""")
TOX_FACTOR_PATTERN = re.compile(r"(?m)^.*:")
REQUIREMENTS_FILE_PATTERN = re.compile(
    r"(requirements/|tests?/)?((tests?|testing|dev)[-_])?(requirements)?([-_]?(tests?|testing|dev))?\.txt"
)

PIP_INSTALL_REGEX = r"(python[\d.]* -\w*m |uv )?pip3? install"
OPTION_WITH_VALUE_PATTERN = re.compile(
    r"-[CcefiPprt]|--(requirements?|constraints?|editable|group|extra|with|(extra-)?index(-url)?|find-links|python"
    r"|(no|only)-binary|upgrade-strategy|config-settings?|target|resolution|cache-dir|timeout|retries|progress-bar)"
)
LOCAL_PROJECT_PATTERN = re.compile(r"(?P<path>\.[\w./-]*)(?:\[(?P<extras>[\w., -]+)\])?")
NAMED_REQUIREMENT_PATTERN = re.compile(r"([A-Za-z][\w-]*(?:\.(?!whl|tar|zip)[\w-]+)*(?:\[[\w,-]+\])?)\s*([<>=!~;].*)?")
UNNEEDED_PACKAGE_PATTERN = re.compile(
    r"pip|uv|setuptools|wheel|build|twine|virtualenv|pipenv|pipx|poetry|pdm|hatch|nox|tox(-.*)?|pytest|codecov|coveralls"
    r"|flake8.*|ruff|black|isort|pylint|mypy|pre-commit|cibuildwheel"
)
"""Matches the tools that CI installs beside the tests' dependencies."""


@dataclass
class RequirementSelection:
    """The parts of a project's dependencies that its tests need."""

    extras: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    files: list[str] = field(default_factory=list)
    """Requirements files, relative to the project."""
    packages: list[str] = field(default_factory=list)


def infer_test_requirements(project: PythonProject) -> RequirementSelection:
    """Return the extras, groups and files that are named for tests or, if there are none, for development."""
    extras = _list_extras(project)
    groups = _list_groups(project)
    names = set(filter(TEST_GROUP_PATTERN.fullmatch, extras | groups))
    names = names or set(filter(DEVELOPMENT_GROUP_PATTERN.fullmatch, extras | groups))
    files = _select_requirements_files(project.tree.file_paths, has_test_group=bool(names))
    return RequirementSelection(extras & (names | _read_tox_extras(project)), groups & names, files)


def add_declared_requirements(selection: RequirementSelection, projects: LocalProjects, job: DeclaredJob) -> None:
    """Add to `selection` what `job` installs.

    Packages lose their versions, which are those of one cell of a matrix, and may not exist at an older commit.
    """
    project = projects.main
    excluded_names = {other.name for other in projects.all_projects}
    for command in (nested for outer in job.commands for nested in outer.iter_with_nested()):
        for option, value in _iter_install_arguments(command):
            path = join_directory(command.directory, value)
            project_match = LOCAL_PROJECT_PATTERN.fullmatch(value)
            requirement_match = NAMED_REQUIREMENT_PATTERN.fullmatch(value)
            if option in ("-r", "--requirement", "--requirements"):
                if project.tree.tree.has_file(path):
                    selection.files.append(os.path.relpath(path, project.directory or "."))
            elif option == "--group":
                selection.groups |= {value} & _list_groups(project)
            elif option == "--extra":
                selection.extras |= {value} & _list_extras(project)
            elif option == "--all-extras":
                selection.extras |= set(get_mapping(project.manifest, "project", "optional-dependencies"))
            elif option in ("", "-e", "--editable") and project_match:
                if join_directory(command.directory, project_match["path"]) == project.directory:
                    selection.extras.update(re.findall(r"[\w.-]+", project_match["extras"] or ""))
            elif option in ("", "--with") and requirement_match:
                name = get_requirement_name(value)
                if name not in excluded_names and not UNNEEDED_PACKAGE_PATTERN.fullmatch(name):
                    selection.packages.append(requirement_match[1])


def format_install_arguments(
    projects: LocalProjects, main_selection: RequirementSelection, is_application: bool
) -> str:
    """Return the arguments of `uv pip install`, with every member of a workspace as an editable project.

    If `is_application` is true, only the dependencies of the main project are installed.
    """
    arguments = []
    for project, selection in _iter_selections(projects, main_selection):
        path = projects.get_relative_path(project.directory)
        is_virtual = is_application if project is projects.main else not project.has_build_system
        if is_virtual and "project" in project.manifest:
            arguments += ["-r", os.path.normpath(f"{path}/pyproject.toml")]
            arguments += [f"--extra={extra}" for extra in sorted(selection.extras)]
        elif project.is_installable:
            arguments += ["-e", f"{path}[{','.join(sorted(selection.extras))}]" if selection.extras else path]
        for group in sorted(selection.groups):
            arguments += ["--group", group if project is projects.main else f"{path}/pyproject.toml:{group}"]
    for path in dict.fromkeys(main_selection.files):
        arguments += ["-r", path]
    return shlex.join([*arguments, *dict.fromkeys(main_selection.packages)])


def format_export_arguments(projects: LocalProjects, main_selection: RequirementSelection) -> str:
    """Return the arguments of `uv export`."""
    selections = [selection for _, selection in _iter_selections(projects, main_selection)]
    groups = sorted({group for selection in selections for group in selection.groups})
    extras = sorted({extra for selection in selections for extra in selection.extras})
    arguments = ["--all-packages"] if projects.workspace_root else []
    if groups or extras:
        arguments.append("--no-default-groups")
    for group in groups:
        arguments += ["--group", group]
    return shlex.join([*arguments, *(f"--extra={extra}" for extra in extras)])


def _iter_selections(
    projects: LocalProjects, main_selection: RequirementSelection
) -> Iterator[tuple[PythonProject, RequirementSelection]]:
    """Yield each project of the workspace. For a member, only the root's tools are needed, not its siblings' tests."""
    yield projects.main, main_selection
    for project in projects.workspace_members:
        has_test_requirements = projects.workspace_root in (projects.main, project)
        yield project, infer_test_requirements(project) if has_test_requirements else RequirementSelection()


def _iter_install_arguments(command: DeclaredCommand) -> Iterator[tuple[str, str]]:
    """Yield each option of pip, `uv sync` or `uv run` with its value. A requirement of pip has the option ""."""
    is_pip = command.matches(PIP_INSTALL_REGEX) and "install" in command.arguments
    if is_pip:
        arguments = iter(command.arguments[command.arguments.index("install") + 1 :])
    elif command.arguments[:2] in (("uv", "sync"), ("uv", "run")):
        arguments = iter(command.arguments[2:])
    else:
        return

    for argument in arguments:
        if not argument.startswith("-"):
            if not is_pip:
                return  # the program that `uv run` starts
            option, value = "", argument
        elif re.match(r"-[re].", argument):
            option, value = argument[:2], argument[2:]
        elif OPTION_WITH_VALUE_PATTERN.fullmatch(argument):
            option, value = argument, next(arguments, "")
        else:
            option, _, value = argument.partition("=")
        if is_literal_text(re.split("[<>=~]", value)[0]):
            yield option, value


def _list_extras(project: PythonProject) -> set[str]:
    """Return the project's extras. Those of setup.py and setup.cfg come with other names."""
    setuptools_names = SETUPTOOLS_EXTRA_PATTERN.findall(project.read_text("setup.py") + project.read_text("setup.cfg"))
    return {*get_mapping(project.manifest, "project", "optional-dependencies"), *setuptools_names}


def _list_groups(project: PythonProject) -> set[str]:
    return set(get_mapping(project.manifest, "dependency-groups"))


def _read_tox_extras(project: PythonProject) -> set[str]:
    """Return the extras that tox installs. Without one of them, its tests are skipped and its commits give no task."""
    tox_settings = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        tox_settings.read_string(project.read_text("tox.ini"))
    extras = [
        TOX_FACTOR_PATTERN.sub("", tox_settings.get("testenv", "extras", fallback="")),
        *list_strings(get_mapping(project.manifest, "tool", "tox", "env_run_base").get("extras")),
    ]
    return set(re.findall(r"[\w.-]+", " ".join(extras)))


def _select_requirements_files(file_paths: Sequence[str], has_test_group: bool) -> list[str]:
    """Return requirements.txt and the tests' requirements files. Development files are the last resort for those."""
    paths = [path for path in file_paths if "requirements" in path and REQUIREMENTS_FILE_PATTERN.fullmatch(path)]
    test_paths = [path for path in paths if "test" in path]
    if not test_paths and not has_test_group:
        test_paths = [path for path in paths if "dev" in path]
    return [path for path in paths if path in test_paths or path == "requirements.txt"]
