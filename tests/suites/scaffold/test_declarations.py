"""Tests of what `init` reads from CI, task runner and container files."""

import random
from dataclasses import replace

import pytest

from harness.git.mirror import RepositoryMirror
from suites.scaffold.declarations.reader import read_declarations
from tests.support.repos import GitRepo

pytestmark = pytest.mark.slow

WORKFLOW_PATH = ".github/workflows/ci.yml"
FILES = {
    WORKFLOW_PATH: """\
env: {TZ: UTC, TOKEN: "${{ secrets.TOKEN }}"}
jobs:
  lint: {steps: [{run: ruff check}]}
  windows: {runs-on: windows-latest, steps: [{run: pytest --windows}]}
  test:
    strategy: {matrix: {python: ["3.10", "3.14"], extra: [fast]}}
    services: {db: {image: "postgres:17", env: {POSTGRES_DB: app}, ports: ["5433:5432"]}}
    steps:
      - {uses: actions/setup-python@v6, with: {python-version: "${{ matrix.python }}"}}
      - uses: ./.github/actions/install
      - {run: brew install gettext, if: "runner.os == 'macOS'"}
      - run: |
          pip install ".[${{ matrix.extra }}]" ${{ inputs.other }}
          make check
""",
    ".github/actions/install/action.yml": "runs: {steps: [{run: mkdir data}]}",
    "Makefile": "RUN = uv run --frozen\ncheck: assets\n\t@MODE=test $(RUN) pytest \\\n\t -q\nassets:\n\t./assets.sh\n"
    "loop: loop loop loop\n",
    "assets.sh": "cd web && npm run build > log\n",
    "web/package.json": '{"scripts": {"prebuild": "rimraf dist", "build": "tsc"}}',
    "tox.ini": "[testenv]\nextras = test\ndeps =\n  -rreq.txt\n  py39: old\n  six>=1  # why\n"
    "setenv = A = {toxinidir}/a\ncommands = {envpython} -m pytest {posargs:tests}\n",
    "noxfile.py": "@nox.session\ndef tests(s):\n    s.install('-e', '.')\n    s.run('pytest', *s.posargs)\n",
    ".gitlab-ci.yml": ".base: {services: [redis], before_script: [touch a]}\nunit: {extends: .base, script: [nox]}\n",
    ".circleci/config.yml": "jobs: {test: {docker: [{image: 'cimg/python:3.12'}, {image: redis}], steps: [run: tox]}}",
    ".travis.yml": "services: [postgresql]\nscript: npx jest\n",
    "Dockerfile": 'FROM python:3.13-slim\nENV A=b\nRUN --mount=x apt update \\\n && pip install .\nCMD ["app", "a b"]',
    ".devcontainer/devcontainer.json": '{"postCreateCommand": "uv sync", // why\n"dockerComposeFile": "c.yml",}',
    ".devcontainer/c.yml": "services: {cache: {image: 'redis:8', environment: [A=b]}}",
}


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    repo = GitRepo(tmp_path_factory.mktemp("declarations") / "repo")
    repo.commit("Start", FILES)
    return repo


@pytest.fixture(scope="module")
def declarations(repo):
    return read_declarations(RepositoryMirror(str(repo.directory)).get_raw_tree("HEAD"), "")


def find_job(declarations, path):
    return next(job for job in declarations.jobs if job.path == path)


def list_texts(commands) -> list[str]:
    return [command.text for command in commands]


def test_workflow_is_expanded_through_make_scripts_and_package_scripts(declarations):
    job = find_job(declarations, WORKFLOW_PATH)

    assert job.tool_versions == {"python": ("3.10", "3.14")}
    assert [(service.image, service.ports) for service in job.services] == [("postgres:17", ("5433:5432",))]
    assert [command.env for command in job.list_commands("pytest -q")] == [{"TZ": "UTC", "MODE": "test"}]
    assert [command.directory for command in job.list_commands("rimraf|tsc")] == ["web", "web"]
    mkdir, install, make = job.list_commands_before("pytest")
    assert list_texts([mkdir, make]) == ["mkdir data", "make assets"]
    assert install.arguments[2] == ".[fast]"
    assert not install.is_literal


def test_jobs_for_other_systems_are_omitted(declarations):
    assert declarations.list_commands("pytest --windows|brew") == []


@pytest.mark.parametrize(
    ("path", "expected_texts", "expected_images"),
    [
        (
            ".circleci/config.yml",
            ["tox", "pip install -e '.[test]' -r req.txt 'six>=1'", "python -m pytest tests"],
            ["redis"],
        ),
        (".gitlab-ci.yml", ["touch a", "nox", "pip install -e .", "pytest"], ["redis"]),
        (".travis.yml", ["jest"], ["postgresql"]),
        ("Dockerfile", ["apt update", "pip install .", "app 'a b'"], []),
        (".devcontainer/devcontainer.json", ["uv sync"], ["redis:8"]),
    ],
)
def test_job_has_commands_and_services(declarations, path, expected_texts, expected_images):
    job = find_job(declarations, path)

    assert list_texts(job.list_commands(".*")) == expected_texts
    assert [service.image for service in job.services] == expected_images


def test_malformed_files_raise_no_error(tmp_path):
    rng = random.Random(1)
    tokens = [*"\"'[]{}:#\\\n\t\0 $*&=%é", "null", ": []", "<<: a"]
    repo = GitRepo(tmp_path / "repo")
    files = {}
    for variant_number in range(12):
        for path, text in FILES.items():
            index = rng.randrange(len(text))
            files[f"{variant_number}/{path}"] = text[:index] + rng.choice(tokens) + text[index + rng.randrange(9) :]
    repo.commit("Start", files)
    root = RepositoryMirror(str(repo.directory)).get_raw_tree("HEAD")

    for entry in root.list_directory().values():
        assert read_declarations(replace(root, id=entry.id), "").jobs
