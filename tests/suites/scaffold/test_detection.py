"""Tests of the settings that `init` detects for each ecosystem."""

import shutil

import pytest

from harness.protocol.repository import Repository
from harness.trial import Trial
from suites.mining.miner import mine_tasks
from suites.scaffold.protocol_file import add_repositories
from tests.support.repos import GitRepo
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

PROJECT_TABLE = '[project]\nname = "a"\n'
EXTRAS_TABLE = f"{PROJECT_TABLE}[project.optional-dependencies]\n"
# By test id: the repository's files, a part of the expected `setup`, and a part of the expected `test`.
DETECTION_CASES = {
    "pip": ({"setup.py": "", "requirements-dev.txt": ""}, "-e . -r requirements-dev.txt", "pytest"),
    "extras": ({"pyproject.toml": f"{EXTRAS_TABLE}test = []\ndev = []"}, "'.[test]'", "pytest"),
    "tox": (
        {
            "pyproject.toml": f"{EXTRAS_TABLE}crypto = []\ndocs = []\ngpu = []",
            "tox.ini": "[testenv]\nextras =\n    gpu: crypto\n[testenv:docs]\nextras = docs",
        },
        "'.[crypto]'",
        "pytest",
    ),
    "uv": (
        {"pyproject.toml": f"{PROJECT_TABLE}[dependency-groups]\ntests = []", "uv.lock": "v"},
        "--group tests >",
        "pytest",
    ),
    "poetry": ({"pyproject.toml": "[tool.poetry]"}, "poetry install", "pytest"),
    "npm": ({"package.json": '{"jest": {}}', "package-lock.json": "{}"}, "npm ci", "jest {tests}"),
    "pnpm": ({"package.json": '{"vitest": "3"}', "pnpm-lock.yaml": "v"}, "pnpm install --frozen", "vitest run"),
    "yarn": (
        {"package.json": '{"mocha": "9", "scripts": {"test": "mocha -R dot -r ts spec/"}}', "yarn.lock": "v"},
        "yarn install --frozen",
        "set -- spec/; PATH=$PWD/node_modules/.bin:$PATH mocha -r ts --no-bail --exit",
    ),
    "berry": (
        {"package.json": '{"vitest": "3"}', "yarn.lock": "__metadata:"},
        "yarn install --immutable",
        "vitest run",
    ),
    "go": ({"go.mod": "module a", "a.go": ""}, "go mod download", "go test -json"),
    "rust": ({"Cargo.toml": "[package]", "src/lib.rs": "", "tool.py": "", "src/a.rs": ""}, "vendor", "cargo test"),
    "maven": ({"pom.xml": "<project/>"}, "mvn -B", "surefire-reports"),
    "gradle": ({"build.gradle.kts": "a", "gradlew": "a"}, "./gradlew", "test-results"),
}


def detect_settings(trial_directory, source, as_of=None) -> Repository:
    """Initialize a trial on `source`, whose test command must be detected, and return the repository's settings."""
    (repository,) = add_repositories(trial_directory, [str(source)], as_of)
    assert repository.eras
    return Trial(trial_directory).protocol.repositories[source.name]


@pytest.mark.parametrize(("files", "expected_setup", "expected_test"), DETECTION_CASES.values(), ids=DETECTION_CASES)
def test_detection_recognizes_ecosystem(tmp_path, files, expected_setup, expected_test):
    GitRepo(tmp_path / "repo").commit("Start", files)

    settings = detect_settings(tmp_path / "trial", tmp_path / "repo")

    assert expected_setup in settings.setup
    assert expected_test in settings.test


def test_detection_covers_previous_and_current_test_runner(tmp_path):
    repo = GitRepo(tmp_path / "repo")
    repo.commit("Start", {"package.json": '{"devDependencies": {"jest": "29"}}'})
    repo.commit("Remove Jest", {"package.json": '{"scripts": {"test": "node --test"}}'}, days_ago=1)

    command = detect_settings(tmp_path / "trial", repo.directory).test

    offsets = [
        command.index(fragment) for fragment in ("if grep", "node --test --test-reporter", "else", "jest {tests}")
    ]
    assert offsets == sorted(offsets)


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_detected_test_command_mines_node_package(tmp_path):
    repo = GitRepo(tmp_path / "repo")
    repo.commit("Start", {"web/package.json": '{"scripts": {"test": "node --test"}}', "web/sum.js": "exports.sum = 0"})
    test_code = "require('node:test')('sum', () => require('node:assert').equal(require('../sum').sum, 3))"
    repo.commit("Make the sum three", {"web/sum.js": "exports.sum = 3", "web/test/sum.test.js": test_code})

    settings = detect_settings(tmp_path / "trial", repo.directory / "web", as_of="last")

    # `setup` is omitted, because it needs the network.
    offline_settings = settings.model_dump(mode="json", include={"package", "test", "test_paths", "test_files"})
    trial = TrialBuilder.from_repo(tmp_path / "trial", repo, offline_settings).open_trial()
    assert len(mine_tasks(trial).tasks) == 1


def test_detection_reads_license_through_symlink(tmp_path):
    repo = GitRepo(tmp_path / "repo")
    (repo.directory / "LICENSE").symlink_to("./core/LICENSE")
    repo.commit("Start", {"core/LICENSE": "Permission is hereby\ngranted, free of charge", "go.mod": "module a"})

    assert detect_settings(tmp_path / "trial", repo.directory).public
