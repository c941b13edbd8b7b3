"""The recipes of Python projects, and the services of CI files. Nothing is installed."""

import random
import subprocess

import pytest

from harness.git.mirror import RepositoryMirror
from harness.git.trees import GitTree
from harness.protocol.repository import Repository
from suites.scaffold import declared_services
from suites.scaffold.detection import detect_ecosystems, list_recipes
from suites.scaffold.package_tree import PackageTree
from suites.scaffold.recipe import Recipe
from tests.support.repos import GitRepo

pytestmark = pytest.mark.slow

WORKFLOW = ".github/workflows/ci.yml"
PROJECT = '[project]\nname = "a"\n'
REINSTALL = "--no-build-isolation --no-deps --reinstall"
MANAGE_SCRIPT = "from django.core.management import execute_from_command_line"


def format_manifest(backend: str, requirement: str = "x") -> str:
    return f'{PROJECT}[build-system]\nrequires = ["{requirement}"]\nbuild-backend = "{backend}"\n'


def format_workflow(script: str, job_settings: str = "") -> str:
    return f"jobs:\n  test:\n    steps: [{{run: '{script}'}}]\n    {job_settings}\n"


FILES_BY_PROJECT = {
    "pure": {"pyproject.toml": format_manifest("hatchling.build") + "[tool.hatch.build.hooks.vcs]", "tests/a.c": ""},
    "c": {"setup.py": "setup(ext_modules=[])"},
    "unittest": {"setup.py": "x", "tests/tests.py": "def test_a(self): pass"},
    "container": {
        "setup.py": "x",
        "Makefile": "test:\n\tpytest\n",
        "Dockerfile": "FROM python\nRUN pip install freezegun && mkdir data /srv\nRUN mkdir media\n",
    },
    "numpy": {"setup.py": "import numpy\nsetup(ext_modules=[])"},
    "quoted": {"setup.py": "x", "tox.ini": "[testenv]\ncommands = python -c 'x manage.py test y'"},
    "cython": {"pyproject.toml": format_manifest("hooks", "setuptools>=77") + 'backend-path = ["."]', "a.pyx": ""},
    "rust": {"pyproject.toml": format_manifest("maturin", "maturin>=1,<2"), "Cargo.toml": "[package]", "src/a.rs": ""},
    "hook": {"pyproject.toml": format_manifest("hatchling.build"), "hatch_build.py": "x"},
    "translations": {"setup.py": "x", "src/fr/LC_MESSAGES/a.po": "", "docs/fr/LC_MESSAGES/a.po": ""},
    "compiled translations": {"setup.py": "x", "a/fr/LC_MESSAGES/a.po": "", "a/fr/LC_MESSAGES/a.mo": ""},
    "application": {"pyproject.toml": f'{PROJECT}dependencies = ["uWSGI>=2"]', "uv.lock": "x"},
    "declared": {
        "pyproject.toml": format_manifest("x") + "[project.optional-dependencies]\nfast = []",
        "ci.txt": "x",
        WORKFLOW: format_workflow('pip install -U tox a "six<2" .[fast] -rci.txt; pytest -n 2 -m "not slow" --ds s'),
    },
    "workspace": {
        "pyproject.toml": '[tool.uv.workspace]\nmembers = ["libs/*"]\nexclude = ["libs/old"]\n'
        "[dependency-groups]\ndev = []",
        "uv.lock": "x",
        "libs/a/pyproject.toml": format_manifest("x") + '[tool.uv.sources]\nv = {path = "../../vendored"}',
        "libs/a/tests/test_api.py": "",
        "libs/b/pyproject.toml": format_manifest("mesonpy") + "[dependency-groups]\ntest = []",
        "libs/b/tests/test_api.py": "",
        "libs/old/pyproject.toml": format_manifest("x"),
        "vendored/setup.py": "x",
    },
    "django": {"requirements.txt": "django", "site/manage.py": MANAGE_SCRIPT},
    "pytest-django": {"requirements.txt": "pytest-django", "manage.py": MANAGE_SCRIPT},
    "django-admin": {
        "setup.py": "x",
        "tox.ini": "[testenv]\nsetenv = DJANGO_SETTINGS_MODULE = s\n"
        "commands = coverage run --source django -m django test -v 2 --parallel --pythonpath=. app {posargs}",
    },
    "services": {
        "setup.py": "x",
        "compose.yaml": "services: {cache: {image: 'valkey/valkey:8'}, other: {image: mongo}}",
        WORKFLOW: format_workflow(
            "docker compose up -d cache; pytest",
            "services: {db: {image: 'postgres:17', env: {POSTGRES_USER: app}, ports: ['5433:5432']},"
            " queue: {image: kafka}}\n"
            "    env: {URL: 'postgres://db:db@db:5433/db', NAME: db, CACHE_HOST: cache,"
            " CACHE_PORT: '${{ job.services.cache.ports[6379] }}'}",
        ),
    },
}


@pytest.fixture(scope="module")
def tree_by_project(tmp_path_factory) -> dict[str, GitTree]:
    """Each project is a directory of one commit, and is read as the root of a repository."""
    repo = GitRepo(tmp_path_factory.mktemp("python") / "repo")
    files = {f"{name}/{path}": text for name, project in FILES_BY_PROJECT.items() for path, text in project.items()}
    files |= {f"malformed {index}/pyproject.toml": text for index, text in enumerate(generate_malformed_manifests())}
    commit = repo.commit("Start", files)
    root = RepositoryMirror(str(repo.directory)).get_raw_tree(commit)
    entries = root.list_directory()
    return {name: GitTree(root.git_directory, root.object_reader, entry.id) for name, entry in entries.items()}


def generate_malformed_manifests() -> list[str]:
    """Return manifests in which the keys that are read have values of arbitrary types."""
    keys = (
        "project.name", "project.requires-python", "project.optional-dependencies", "dependency-groups",
        "build-system.requires", "build-system.build-backend", "tool.uv.workspace.members", "tool.uv.sources.a",
        "tool.poetry.group", "tool.poetry.build", "tool.maturin.manifest-path", "tool.tox.env_run_base.extras",
    )  # fmt: skip
    values = ("1", '""', '"maturin"', '["/", "", "**"]', "[[1]]", "{test = 1}", '{path = "../.."}', '{path = "."}')
    rng = random.Random(0)
    return ["\n".join(f"{key} = {rng.choice(values)}" for key in keys) for _ in range(10)]


def detect_recipes(tree: GitTree, package: str = "") -> list[Recipe]:
    package_tree = PackageTree(tree, package)
    return list_recipes(package_tree, detect_ecosystems(package_tree))


@pytest.mark.parametrize(
    ("project", "expected_setup", "expected_build"),
    [
        ("c", "-p /env setuptools wheel", f"{REINSTALL} -e ."),
        ("cython", "-p /env cython setuptools wheel", f"{REINSTALL} -e ."),
        ("rust", "cargo fetch --manifest-path ./Cargo.toml && uv pip install -p /env 'maturin>=1,<2'", "touch"),
        ("workspace", "--no-deps -e ./vendored", f"{REINSTALL} -e ./libs/b"),
    ],
)
def test_every_recipe_compiles_extension_modules(tree_by_project, project, expected_setup, expected_build):
    recipes = detect_recipes(tree_by_project[project])

    assert recipes
    for recipe in recipes:
        assert expected_setup in " && ".join(recipe.setup)
        assert expected_build in " && ".join(recipe.build)


@pytest.mark.parametrize(("project", "expected_build"), [("hook", REINSTALL), ("translations", "find src -name")])
def test_generated_files_are_tried_first_but_are_optional(tree_by_project, project, expected_build):
    first_recipe, last_recipe = detect_recipes(tree_by_project[project])

    assert expected_build in first_recipe.build[0]
    assert last_recipe.build == ()


@pytest.mark.parametrize("project", ["pure", "compiled translations"])
def test_project_without_outputs_has_no_build(tree_by_project, project):
    assert [recipe.build for recipe in detect_recipes(tree_by_project[project])] == [()]


@pytest.mark.parametrize(
    ("project", "package", "expected_arguments"),
    [
        ("application", "", "uwsgi | uv pip install -p /env --excludes /dev/stdin -r pyproject.toml pytest"),
        ("numpy", "", "numpy setuptools wheel && uv pip install -p /env --no-build-isolation -e . pytest"),
        ("declared", "", "-p /env -e '.[fast]' -r ci.txt six pytest"),
        ("workspace", "", "--all-packages --no-default-groups --group dev --group test >"),
        ("workspace", "", "--group dev -e ./libs/a -e ./libs/b --group ./libs/b/pyproject.toml:test pytest"),
        ("workspace", "libs/a", "--group dev > /tmp/locked.txt && uv pip install -p /env --directory ../.. -r"),
        ("workspace", "libs/a", "-e . --group ../../pyproject.toml:dev -e ../b pytest"),
    ],
)
def test_some_recipe_installs_test_dependencies(tree_by_project, project, package, expected_arguments):
    install_steps = [recipe.setup[1] for recipe in detect_recipes(tree_by_project[project], package)]

    assert any(expected_arguments in step for step in install_steps), install_steps


@pytest.mark.parametrize(
    ("project", "expected_test"),
    [
        ("django", 'set -- site; /env/bin/python {unittest} {junit} site/manage.py test --noinput "$@"'),
        ("django-admin", "set -- app; /env/bin/python {unittest} {junit} -m django test --noinput --pythonpath . "),
        ("pytest-django", "-m pytest {tests}"),
        ("unittest", "-m pytest -o 'python_files=test*.py *_test.py' {tests}"),
        ("declared", "-m pytest -m 'not slow' --ds=s {tests}"),
        ("workspace", "-m pytest --import-mode=importlib {tests}"),
    ],
)
def test_first_recipe_uses_project_runner(tree_by_project, project, expected_test):
    assert expected_test in detect_recipes(tree_by_project[project])[0].test


def test_task_that_installs_nothing_gets_steps_of_dockerfile(tree_by_project):
    recipes = detect_recipes(tree_by_project["container"])

    assert {recipe.build for recipe in recipes} == {("mkdir -p media",), ()}
    assert any("freezegun" in step for recipe in recipes for step in recipe.setup)


def test_django_runner_gets_declared_settings_module(tree_by_project):
    assert detect_recipes(tree_by_project["django-admin"])[0].settings["env"] == {"DJANGO_SETTINGS_MODULE": "s"}


def test_recipes_start_services_of_test_job(tree_by_project, monkeypatch):
    programs = {"postgres": "/usr/bin/postgres"}
    monkeypatch.setattr(declared_services, "_find_host_program", programs.get)

    all_services, available_services, no_services, *_ = detect_recipes(tree_by_project["services"])

    postgres_options = {"user": "app", "database": "app", "port": 5433}
    assert all_services.settings["services"] == {"postgres": postgres_options, "redis": {}}
    assert all_services.settings["env"] == {
        "URL": "postgres://db:db@127.0.0.1:5433/db",
        "NAME": "db",
        "CACHE_HOST": "127.0.0.1",
        "CACHE_PORT": "6379",
    }
    assert all_services.needs_proof
    assert available_services.name.endswith("postgres but not queue or cache")
    assert "services" not in no_services.settings


def test_every_recipe_is_valid_shell_and_protocol(tree_by_project):
    recipes = [recipe for tree in tree_by_project.values() for recipe in detect_recipes(tree)]
    script = "\n".join(" && ".join([*recipe.setup, *recipe.build, recipe.test]) for recipe in recipes)

    subprocess.run(["sh", "-n"], input=script, text=True, check=True)
    for recipe in recipes:
        Repository.model_validate({"source": "/repo", "test": recipe.test, **recipe.settings})
