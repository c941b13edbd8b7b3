"""Removal of stop-at-first-failure settings, which would leave every test after a failing one unreported.

The options are edited out of the test command, of the shell scripts that it runs and of the runners' settings files.
Only the forks that run tests have the edited files.
"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from harness.git.changes import FileChanges
from harness.git.trees import SYMLINK_MODE, GitTree
from harness.protocol.repository import Repository
from harness.workspace.protected_paths import MAKEFILE_NAMES, list_test_programs

PYTEST_NO_LIMIT_OPTION = "--maxfail=0"
STEPWISE_OPTION = r"--(?:sw|stepwise)(?:-skip|-reset)?"
SHELL_SHEBANG_PATTERN = re.compile(r"#!.*\b(?:ba|da|z)?sh\b")
FIXTURE_PATH_PATTERN = re.compile(r"(?:^|/)(?:(?:_*fixtures?_*|testdata|node_modules)/|(?:_*tests?_*|spec)/.*/)")
"""Matches a path whose file is data for the tests, even if it has the name of a settings file."""


@dataclass(frozen=True)
class RunnerOptions:
    """The command-line options of one test runner. All fields but `added` are regular expressions."""

    program: str
    removed: str
    added: str = ""
    """An option that the runner needs in order to continue after a failure."""


RUNNER_OPTIONS = (
    RunnerOptions(r"(?i:py\.?test(?:_addopts)?)", rf"-x|--exitfirst|--maxfail[= ][1-9]\d*|{STEPWISE_OPTION}"),
    RunnerOptions(r"unittest|xmlrunner|manage\.py|django(?:-admin)?", r"-f|--failfast"),
    RunnerOptions(r"jest|_?mocha", r"-b(?: \d+)?"),
    RunnerOptions(r"jest|vitest|_?mocha|npm|pnpm|yarn|bun", r"--bail(?:[= ](?:[1-9]\d*|true))?(?! (?:0|false)\b)"),
    RunnerOptions(r"go|gotestsum|GOFLAGS", r"--?(?:test\.)?failfast(?:=true)?|--max-fails[= ]\d+"),
    RunnerOptions(r"rspec|phpunit", r"--fail-fast(?:=\d+)?|--stop-on-(?:failure|error|defect)"),
    RunnerOptions(
        r"cargo(?: \+\S+)? (?:test|nextest run)", r"--fail-fast|--ff|--nff|--max-fail[= ]\S+", "--no-fail-fast"
    ),
    RunnerOptions(
        r"mvnw?(?= [^\n;&|]*\b(?:test|verify|package|install)\b)",
        r"-ff|--fail-fast|-D(?:surefire|failsafe)\.skipAfterFailureCount=\d+|-Dmaven\.test\.failure\.ignore=false",
        "-Dmaven.test.failure.ignore",
    ),
    RunnerOptions(r"gradlew?(?= [^\n;&|]*(?:[tT]est|check|build)\b)", r"--fail-fast", "--continue"),
)
ARGUMENTS_PATTERN = r"""(?:\\\n|(?!",)[^\n;&|])*"""
"""The rest of a simple command. It also ends with a string in package.json."""
PYTEST_FLAG_GROUP_PATTERN = re.compile(r"""(?<=[\s"'=])-(?=[lqsv]*x)(?=[lqsvx]{2})([lqsvx]+)(?![^\s"')])""")

JAVASCRIPT_SETTINGS_NAME = r"package\.json|\.mocharc.*|(?:jest|vitest|vite)\b.*\bconfig\..+"
SETTINGS_REPLACEMENTS = (
    # PYTEST_ADDOPTS overrides `-x` and `--maxfail` in these files, but no option overrides `--stepwise`.
    (
        r"\.?pytest\.(?:ini|toml)|pyproject\.toml|setup\.cfg|tox\.ini",
        rf"(?<![\w-]){STEPWISE_OPTION}(?![\w-])",
        PYTEST_NO_LIMIT_OPTION,
    ),
    (JAVASCRIPT_SETTINGS_NAME, r"""(\bbail["']?\s*:\s*)true\b""", r"\1false"),
    (JAVASCRIPT_SETTINGS_NAME, r"""(\bbail["']?\s*:\s*)\d+""", r"\g<1>0"),
    (
        rf"(?=.*\.[cm]?[jt]s$)(?:{JAVASCRIPT_SETTINGS_NAME})",
        r"(\bbail\s*:\s*)(?=[!(]|process\b|is[A-Z]|CI\b)",
        r"\g<1>0 && ",
    ),
    (r"mocha\.opts|\.rspec", r"(?<!\S)(?:--bail|--fail-fast(?:=\d+)?)(?!\S)", ""),
    (r"pom\.xml", r"(<(?:\w+\.)?skipAfterFailureCount>)[^<]+", r"\g<1>0"),
    (r"pom\.xml", r"(<testFailureIgnore>)[^<]+", r"\1true"),
    (r"maven\.config", r"(?<!\S)(?:-ff|--fail-fast)(?!\S)", "--fail-at-end"),
    (r"maven\.config", r"(skipAfterFailureCount=)\d+", r"\g<1>0"),
    (r".+\.gradle(?:\.kts)?", r"(\b(?:failFast|setFailFast)(?:\.set)?[ =(]+)true\b", r"\1false"),
)
"""Each is a pattern of file names, a pattern in those files, and its replacement."""
SETTINGS_NAME_PATTERN = re.compile("|".join(name_pattern for name_pattern, _, _ in SETTINGS_REPLACEMENTS))
COMMAND_FILE_NAMES = ("package.json", "tox.ini", "justfile", *MAKEFILE_NAMES)


def disable_fail_fast_in_command(command_line: str) -> str:
    """Return `command_line`, or a shell script, with each runner's options changed so that it runs every test."""
    for runner in RUNNER_OPTIONS:
        command_line = _edit_runner_commands(command_line, runner)
    return command_line


def disable_fail_fast_in_env(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that override `env` so that every test runs."""
    overrides = {}
    for name in ("PYTEST_ADDOPTS", "GOFLAGS"):
        if name in env:
            overrides[name] = disable_fail_fast_in_command(f"{name} {env[name]}").removeprefix(name).strip()
    overrides["PYTEST_ADDOPTS"] = f"{overrides.get('PYTEST_ADDOPTS', '')} {PYTEST_NO_LIMIT_OPTION}".strip()
    return overrides


def disable_fail_fast_in_tree(repository: Repository, tree: GitTree) -> FileChanges:
    """Return the edited version of each file of `tree` that makes the repository's tests stop at a failure."""
    paths = _filter_settings_paths(repository, tree.iter_file_paths())
    return disable_fail_fast_in_files(repository, {path: tree.read_file(path) for path in paths})


def disable_fail_fast_in_files(repository: Repository, files: FileChanges) -> FileChanges:
    """Return the edited version of each of `files` that makes the repository's tests stop at a failure."""
    edited_files: FileChanges = {}
    for path in _filter_settings_paths(repository, files):
        file = files[path]
        if file and file.mode != SYMLINK_MODE:
            text = _edit_file_text(os.path.basename(path), file.data.decode(errors="surrogateescape"))
            data = text.encode(errors="surrogateescape")
            if data != file.data:
                edited_files[path] = file._replace(data=data)
    return edited_files


def _filter_settings_paths(repository: Repository, paths: Iterable[str]) -> list[str]:
    # The build tools' wrappers only forward their arguments.
    programs = {path for path in list_test_programs(repository) if not path.endswith(("mvnw", "gradlew"))}
    return [
        path
        for path in paths
        if path in programs
        or (SETTINGS_NAME_PATTERN.fullmatch(os.path.basename(path)) and not FIXTURE_PATH_PATTERN.search(path))
    ]


def _edit_file_text(file_name: str, text: str) -> str:
    if file_name in COMMAND_FILE_NAMES or file_name.endswith(".sh") or SHELL_SHEBANG_PATTERN.match(text):
        text = disable_fail_fast_in_command(text)
    for name_pattern, pattern, replacement in SETTINGS_REPLACEMENTS:
        if re.fullmatch(name_pattern, file_name):
            text = re.sub(pattern, replacement, text)
    return text


def _edit_runner_commands(text: str, runner: RunnerOptions) -> str:
    def edit_command(match: re.Match[str]) -> str:
        program, arguments = match.groups()
        arguments = re.sub(rf"""(?:[ \t]|(?<==)|(?<==["']))(?:{runner.removed})(?![^\s"')])""", "", arguments)
        if program.lower().startswith("py"):
            arguments = PYTEST_FLAG_GROUP_PATTERN.sub(lambda group: "-" + (group[1].replace("x", "") or "q"), arguments)
        # A variable may already hold the option, and cargo rejects a duplicate.
        may_have_option = runner.added in arguments or (program.startswith("cargo") and "$" in arguments)
        return program + arguments if may_have_option else f"{program} {runner.added}{arguments}"

    return re.sub(rf"(?<![\w-])({runner.program})(?![\w/-])({ARGUMENTS_PATTERN})", edit_command, text)
