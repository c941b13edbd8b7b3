"""The plugin of python.yaml."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import override

from harness.protocol.repository import UNITTEST_PLACEHOLDER
from suites.scaffold.declarations.documents import get_mapping, get_string
from suites.scaffold.declarations.model import DeclaredCommand, DeclaredJob
from suites.scaffold.declared_steps import find_test_job
from suites.scaffold.ecosystem import Ecosystem, EcosystemPlugin, EcosystemTool
from suites.scaffold.package_tree import PackageTree
from suites.scaffold.plugins import python_requirements, python_runners
from suites.scaffold.plugins.python_projects import PythonProject, find_local_projects
from suites.scaffold.recipe import Recipe

DJANGO_RUNNER_NAME = "Django"
APPLICATION_SERVER_PATTERN = re.compile(r"(?i)\b(?:py)?uwsgi\b(?![./-])|\bmod[-_]wsgi\b")
"""Matches the packages that compile a web server, which takes minutes and often fails. No test can import them."""
DEPENDENCY_FILE_PATTERN = re.compile(r"pyproject\.toml|setup\.(py|cfg)|requirements[^/]*(/[^/]*)?\.txt")
CATALOG_PATH_PATTERN = re.compile(r"(?!docs?/)([\w-]+)/(?:.*/)?LC_MESSAGES/[^/]*\.po")
DECLARED_VERSION_PATTERN = re.compile(r"3\.(\d+)")


class PythonPlugin(EcosystemPlugin):
    """Computes the placeholders of one tree, for which `adapt_ecosystem` must be called first."""

    _placeholders: _Placeholders

    @override
    def adapt_ecosystem(self, ecosystem: Ecosystem, tree: PackageTree) -> Ecosystem:
        self._placeholders = _Placeholders(tree, ecosystem)
        invocation = self._placeholders.django_invocation
        runners = [
            runner.model_copy(update={"env": invocation.env})
            if invocation and runner.name == DJANGO_RUNNER_NAME
            else runner
            for runner in ecosystem.runners
        ]
        return ecosystem.model_copy(update={"runners": tuple(runners)})

    @override
    def resolve_placeholders(self, tree: PackageTree, tool: EcosystemTool) -> Mapping[str, str | None]:
        return self._placeholders.values

    @override
    def refine_recipes(self, tree: PackageTree, recipes: list[Recipe]) -> Iterable[Recipe]:
        """Postpone CI's interpreter, which may be a download, and Django's runner if pytest is set up for Django."""
        version = self._placeholders.values["declared_version"]
        prefers_pytest = python_runners.uses_pytest_django(tree)

        def compute_rank(recipe: Recipe) -> tuple[bool, bool]:
            return prefers_pytest and UNITTEST_PLACEHOLDER in recipe.test, f" -p {version} " in recipe.setup[0]

        return sorted(recipes, key=compute_rank)


class _Placeholders:
    """The placeholders of python.yaml. A value of None omits the line or the tool that contains it."""

    def __init__(self, tree: PackageTree, ecosystem: Ecosystem) -> None:
        self._tree = tree
        self._projects = find_local_projects(tree)
        self._job: DeclaredJob | None
        self._test_command: DeclaredCommand | None
        self._job, self._test_command = find_test_job(tree, ecosystem) or (None, None)
        evidence = next(runner.evidence for runner in ecosystem.runners if runner.name == DJANGO_RUNNER_NAME)
        self.django_invocation = python_runners.find_django_invocation(tree, evidence)

    @cached_property
    def values(self) -> dict[str, str | None]:
        """Each placeholder's value, by its name."""
        return {
            **self._resolve_interpreters(),
            **self._resolve_requirements(),
            **self._resolve_builds(),
            **self._resolve_runners(),
        }

    def _resolve_interpreters(self) -> dict[str, str | None]:
        """`host_python` applies if uv may choose another interpreter. `declared_version` is the newest that CI uses."""
        required_version = get_string(get_mapping(self._projects.main.manifest, "project").get("requires-python"))
        is_pinned = self._tree.read_text(".python-version") or re.search("<|==|~=", required_version)
        versions = self._job.tool_versions.get("python", ()) if self._job else ()
        minor_versions = [int(match[1]) for match in map(DECLARED_VERSION_PATTERN.match, versions) if match]
        return {
            "host_python": "python3" if is_pinned else None,
            "declared_version": f"3.{max(minor_versions)}" if minor_versions else None,
        }

    def _resolve_requirements(self) -> dict[str, str | None]:
        projects = self._projects
        inferred_selection = python_requirements.infer_test_requirements(projects.main)
        selection = python_requirements.infer_test_requirements(projects.main)
        if self._job:
            python_requirements.add_declared_requirements(selection, projects, self._job)

        # Without a build system, uv installs only a project's dependencies, and setuptools may refuse its layout.
        may_be_application = "project" in projects.main.manifest and not projects.main.has_build_system
        is_application = may_be_application and bool(self._tree.read_text("uv.lock"))
        root = projects.workspace_root or projects.main
        root_path = projects.get_relative_path(root.directory)
        format_arguments = python_requirements.format_install_arguments
        install = self._format_install_command()
        return {
            "install": install,
            # `uv export` writes paths from the workspace's root.
            "install_locked": install if root is projects.main else f"{install} --directory {shlex.quote(root_path)}",
            "locked": python_requirements.format_export_arguments(projects, inferred_selection),
            "declared_locked": python_requirements.format_export_arguments(projects, selection),
            "declared_requirements": format_arguments(projects, selection, is_application),
            "requirements": format_arguments(projects, inferred_selection, is_application),
            "dependencies_only": format_arguments(projects, selection, True) if may_be_application else None,
            "path_dependencies": self._format_editable_arguments(projects.path_dependencies),
        }

    def _format_install_command(self) -> str:
        paths = filter(DEPENDENCY_FILE_PATTERN.fullmatch, self._tree.file_paths)
        texts = [re.sub(r"(?m)^\s*#.*", "", self._tree.read_text(path)) for path in paths]
        names = sorted({name.lower() for text in texts for name in APPLICATION_SERVER_PATTERN.findall(text)})
        if not names:
            return "uv pip install -p /env"
        return f"printf '%s\\n' {' '.join(names)} | uv pip install -p /env --excludes /dev/stdin"

    def _resolve_builds(self) -> dict[str, str | None]:
        projects = self._projects.all_projects
        compiled_projects = [project for project in projects if project.has_extension_modules]
        hooked_projects = [project for project in projects if project.has_build_hooks]
        generating_projects = [project for project in hooked_projects if project not in compiled_projects]
        cargo_paths = filter(None, (project.find_cargo_manifest() for project in compiled_projects))
        cargo_commands = [
            shlex.join(["cargo", "fetch", "--manifest-path", self._projects.get_relative_path(path)])
            for path in cargo_paths
        ]
        main = self._projects.main
        is_undeclared = main in compiled_projects and "build-system" not in main.manifest
        return {
            "cargo_fetch": " && ".join(cargo_commands) or None,
            "compiled_projects": self._format_editable_arguments(compiled_projects),
            "compiler_requirements": _format_build_requirements(compiled_projects),
            "undeclared_build_requirements": _format_build_requirements([main]) if is_undeclared else None,
            "generating_projects": self._format_editable_arguments(generating_projects),
            "generator_requirements": _format_build_requirements(generating_projects),
            "catalog_directories": shlex.join(self._list_catalog_directories()) or None,
        }

    def _list_catalog_directories(self) -> list[str]:
        """Return the top-level directories that have a gettext catalog whose compiled form is not committed."""
        paths = set(self._tree.file_paths)
        matches = filter(None, map(CATALOG_PATH_PATTERN.fullmatch, paths))
        return sorted({match[1] for match in matches if f"{match[0].removesuffix('.po')}.mo" not in paths})

    def _resolve_runners(self) -> dict[str, str | None]:
        invocation = self.django_invocation
        arguments = shlex.join(invocation.arguments) if invocation else None
        labels = shlex.join(invocation.default_labels) if invocation else ""
        pytest_options = python_runners.list_pytest_options(self._test_command)
        pytest_options += python_runners.list_discovery_options(self._tree)
        has_duplicates = python_runners.has_duplicate_test_modules(self._projects)
        return {
            "django_without_labels": None if labels else arguments,
            "django_with_labels": arguments if labels else None,
            "django_labels": labels,
            "pytest_options": shlex.join(pytest_options),
            "import_mode": "--import-mode=importlib" if has_duplicates else None,
        }

    def _format_editable_arguments(self, projects: Sequence[PythonProject]) -> str | None:
        paths = [self._projects.get_relative_path(project.directory) for project in projects]
        return shlex.join(argument for path in paths for argument in ("-e", path)) or None


def _format_build_requirements(projects: Sequence[PythonProject]) -> str:
    requirements = {text.replace("'", '"') for project in projects for text in project.list_build_requirements()}
    return shlex.join(sorted(requirements))
