"""Stop-at-first-failure settings are removed from commands, variables and files, and nothing else is."""

import pytest

from harness.git.trees import GitFile
from harness.oracles.fail_fast import (
    disable_fail_fast_in_command,
    disable_fail_fast_in_env,
    disable_fail_fast_in_files,
)
from harness.protocol.repository import Repository

REPOSITORY = Repository(source=".", test="sh scripts/check {junit} && make test && python3 run.py && ./mvnw test")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python -m pytest -x {tests} --junitxml={junit}", "python -m pytest {tests} --junitxml={junit}"),
        ("pytest --maxfail 3 --sw --stepwise-skip -vxs", "pytest -vs"),
        ("pytest \\\n  --exitfirst --maxfail=2 tests", "pytest \\\n  tests"),
        ("PYTEST_ADDOPTS='-x -q' tox", "PYTEST_ADDOPTS=' -q' tox"),
        ("python manage.py test --failfast", "python manage.py test"),
        ("npx jest --bail tests/a.js", "npx jest tests/a.js"),
        ("npx vitest run --bail 1", "npx vitest run"),
        ("node_modules/.bin/mocha -b; npm test -- --bail=2", "node_modules/.bin/mocha; npm test --"),
        ("gotestsum --max-fails=1 -- -failfast ./...", "gotestsum -- ./..."),
        ("cargo +nightly test -- --fail-fast", "cargo +nightly test --no-fail-fast --"),
        ("cargo nextest run --max-fail 2", "cargo nextest run --no-fail-fast"),
        ("mvn -ff -Dsurefire.skipAfterFailureCount=1 test", "mvn -Dmaven.test.failure.ignore test"),
        ("./gradlew test --fail-fast", "./gradlew --continue test"),
    ],
)
def test_disable_fail_fast_in_command_removes_option(command, expected):
    assert disable_fail_fast_in_command(command) == expected


@pytest.mark.parametrize(
    "command",
    [
        "set -x; [ -x run ] && pytest -rx -k x | grep -x ok",
        "tsc -b && jest --bail=0 && vitest --bail 0 && mocha --no-bail",
        "cargo build && cargo test --no-fail-fast; cargo test $FLAGS",
        "command -v mvn; cd gradle/tests; gradle --continue test -x lint",
    ],
)
def test_disable_fail_fast_in_command_preserves_other_options(command):
    assert disable_fail_fast_in_command(command) == command


def test_disable_fail_fast_in_env_edits_runner_variables():
    env = {"PYTEST_ADDOPTS": "--sw -q", "GOFLAGS": "-failfast -mod=mod", "OTHER": "-x"}

    assert disable_fail_fast_in_env(env) == {"PYTEST_ADDOPTS": "-q --maxfail=0", "GOFLAGS": "-mod=mod"}


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("pyproject.toml", 'addopts = ["--sw", "-q"]', 'addopts = ["--maxfail=0", "-q"]'),
        ("package.json", '{"test": "jest -b", "build": "tsc -b"}', '{"test": "jest", "build": "tsc -b"}'),
        ("app/jest.config.js", "{bail: 1}", "{bail: 0}"),
        ("vitest.config.ts", "{bail: process.env.CI ? 1 : 0}", "{bail: 0 && process.env.CI ? 1 : 0}"),
        (".mocharc.yml", "bail: true", "bail: false"),
        ("core/pom.xml", "<skipAfterFailureCount>1</", "<skipAfterFailureCount>0</"),
        (".mvn/maven.config", "-B\n-ff\n", "-B\n--fail-at-end\n"),
        ("build.gradle.kts", "failFast = true", "failFast = false"),
        ("Makefile", "test:\n\tgo test -failfast ./...", "test:\n\tgo test ./..."),
        ("scripts/check", "#!/bin/sh\nset -x\npytest -x", "#!/bin/sh\nset -x\npytest"),
        ("tests/fixtures/app/.mocharc.yml", "bail: true", None),
        ("src/jest.js", "{bail: 1}", None),
        ("run.py", "# Like pytest -x", None),
        ("mvnw", "#!/bin/sh\nexec mvn test", None),
    ],
)
def test_disable_fail_fast_in_files_edits_only_settings(path, text, expected):
    edited_files = disable_fail_fast_in_files(REPOSITORY, {path: GitFile(mode=0o100644, data=text.encode())})

    assert edited_files == ({path: GitFile(mode=0o100644, data=expected.encode())} if expected else {})
