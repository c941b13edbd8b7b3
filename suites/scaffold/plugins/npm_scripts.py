"""Analysis of the scripts in package.json: how they invoke a test runner, and what they generate before that."""

import fnmatch
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile

from suites.scaffold.declarations.model import DeclaredCommand
from suites.scaffold.declarations.shell import is_literal_text, parse_commands
from suites.scaffold.ecosystem import EcosystemTool
from suites.scaffold.plugins.npm_workspace import NpmPackage

MAX_SCRIPT_DEPTH = 4
MAX_SCRIPT_COMMANDS = 100
SCRIPT_CALL_PATTERN = re.compile(
    r"(?:npm|pnpm|yarn|bun|node(?= --run))(?: (?:run|run-script|--run|-s|--silent))* (\S+)"
)
MEMBER_CALL_PATTERN = re.compile(
    r"(npm|pnpm|yarn)( \S+)* (-[rwF]|-ws|--recursive|--filter|(--)?workspaces?)(=\S*)?( .*)?"
)
"""Matches a call of the scripts of other packages."""
STATIC_CHECK_PATTERN = re.compile(r"tsc|tsd|tstyche|attw|publint|eslint|xo|biome|oxlint|prettier|echo|exit|true")
MULTIPLE_SCRIPT_PROGRAMS = ("run-s", "run-p", "npm-run-all", "npm-run-all2", "concurrently")
LAUNCHER_PROGRAMS = ("cross-env", "env", "c8", "nyc", "istanbul", "dotenv", "npx", "npm", "pnpm", "yarn", "node")
ASSIGNMENT_PATTERN = re.compile(r"([A-Za-z_]\w*)=(.*)")
UNIT_TEST_SCRIPT_PATTERN = re.compile(r"(?!.*(watch|e2e|browser|bench|update|debug)).*(test|unit|spec|cover).*")

OPTION_WITH_VALUE_PATTERN = re.compile(
    r"-[CcRrt]|--(require|config|file|loader|import|timeout|ui|env|environment|extension|ignore|exclude|dir|root"
    r"|rootDir|project|projects|conditions|setupFiles\w*|reporters?|test-reporter\S*|reporter-options?|outputFile\S*)"
)
EXCLUDED_OPTION_PATTERN = re.compile(
    r"-[Rbiw]|--(no-)?(reporters?|reporter-options?|outputFile\S*|watch\w*|bail|fail-fast|tap|run|runInBand|maxWorkers"
    r"|update\S*|changed\S*|onlyChanged|typecheck\S*|coverage\S*|collectCoverage\w*|test|test-reporter\S*"
    r"|(experimental-)?test-coverage\S*|inspect\S*)"
)
"""Matches the options that would interfere with the report, accept new snapshots, or only cost time."""
SUBCOMMANDS = ("run", "watch", "dev")

GENERATOR_SCRIPT_PATTERN = re.compile(
    r"(?!.*(lint|check|doc|site|watch|clean))(.*\W)?(build|compile|bundle|transpile|(code)?gen(erate)?)(\W.*)?"
)
GENERATOR_COMMAND_PATTERN = re.compile(
    r"(?!.*(--noEmit|--watch))(tsc|tsup|tsdown|tshy|unbuild|rollup|rolldown|esbuild|babel|swc|webpack|microbundle|peggy"
    r"|pegjs|nearleyc|jison|graphql-codegen|(nux[it]|wxt) prepare|svelte-kit sync|preconstruct (dev|build)"
    r"|(vite|tsx?|turbo( run)?|lerna run) build|(node|tsx) \S*(build|gen|compile)\S*)( .*)?"
)


@dataclass(frozen=True)
class RunnerInvocation:
    """A call of the test runner `tool`."""

    tool: EcosystemTool
    launcher: tuple[str, ...] = ()
    """The runner's program, such as `tsx` or `react-scripts test`."""
    options: tuple[str, ...] = ()
    specs: tuple[str, ...] = ()
    """The paths and glob patterns that select the entire suite."""
    env: Mapping[str, str] = field(default_factory=dict)
    script_name: str = ""
    """The outermost script that leads to the call, if there is one."""


@dataclass(frozen=True)
class GeneratorStep:
    """A step of `package` that creates files: the script `script_name`, or else the shell line `command`."""

    package: NpmPackage
    script_name: str = ""
    command: str = ""


def find_runner_invocation(package: NpmPackage, runners: Sequence[EcosystemTool]) -> RunnerInvocation | None:
    """Return the first call of one of `runners` in the script that most likely runs the unit tests.

    It also has the specs of that script's other calls that are otherwise the same.
    """
    script_names = filter(UNIT_TEST_SCRIPT_PATTERN.fullmatch, package.scripts)
    for script_name in sorted(script_names, key=lambda name: (name != "test", "unit" not in name, len(name))):
        commands = [nested for command in _read_script(package, script_name) for nested in command.iter_with_nested()]
        invocations = list(filter(None, (_parse_invocation(package, command, runners) for command in commands)))
        if invocations:
            first = replace(invocations[0], specs=())
            specs = [spec for other in invocations if replace(other, specs=()) == first for spec in other.specs]
            return replace(
                first, specs=tuple(dict.fromkeys(specs)) if invocations[0].specs else (), script_name=script_name
            )
    return None


def may_run_tests(package: NpmPackage) -> bool:
    """Return whether the script `test` or `test:unit` calls a program other than a type checker or a linter."""
    commands = [
        command for name in ("test", "test:unit") for command in _read_script(package, name, with_pre_script=False)
    ]
    return any(
        not nested.nested_commands and not STATIC_CHECK_PATTERN.fullmatch(nested.arguments[0])
        for command in commands
        for nested in command.iter_with_nested()
    )


def list_generator_steps(
    package: NpmPackage, script_name: str, runners: Sequence[EcosystemTool]
) -> list[GeneratorStep]:
    """Return the steps that create files in the script `script_name`, before it calls one of `runners`."""
    return list(_iter_generator_steps(package, _read_script(package, script_name), runners))


def _iter_generator_steps(
    package: NpmPackage, commands: Sequence[DeclaredCommand], runners: Sequence[EcosystemTool]
) -> Iterator[GeneratorStep]:
    for command in commands:
        has_runner = any(_parse_invocation(package, nested, runners) for nested in command.iter_with_nested())
        script_name = _get_called_script(package, command)
        if has_runner or (script_name and not GENERATOR_SCRIPT_PATTERN.fullmatch(script_name)):
            if has_runner or not re.search("lint|check|type", script_name):
                yield from _iter_generator_steps(package, command.nested_commands, runners)
        elif script_name:
            yield GeneratorStep(package, script_name=script_name)
        elif command.is_literal and not command.directory and _is_generator_command(command):
            yield GeneratorStep(package, command=command.text)
        if has_runner:
            return


def _is_generator_command(command: DeclaredCommand) -> bool:
    if MEMBER_CALL_PATTERN.fullmatch(command.text):
        return any(map(GENERATOR_SCRIPT_PATTERN.fullmatch, command.arguments))
    return bool(GENERATOR_COMMAND_PATTERN.fullmatch(command.text))


def _read_script(package: NpmPackage, name: str, with_pre_script: bool = True) -> list[DeclaredCommand]:
    """Return the commands of the script `name` and of its `pre` script, with those of the scripts that they call."""
    remaining_count = MAX_SCRIPT_COMMANDS

    def read_commands(script_name: str, env: Mapping[str, str], depth: int) -> list[DeclaredCommand]:
        nonlocal remaining_count
        pre_script = package.scripts.get(f"pre{script_name}", "") if with_pre_script else ""
        script = f"{pre_script}\n{package.scripts.get(script_name, '')}"
        commands = []
        for command in islice(_iter_single_calls(package, parse_commands(script, env, "")), max(remaining_count, 0)):
            remaining_count -= 1
            called_script = _get_called_script(package, command) if depth < MAX_SCRIPT_DEPTH else ""
            nested_commands = read_commands(called_script, command.env, depth + 1) if called_script else []
            commands.append(replace(command, nested_commands=tuple(nested_commands)))
        return commands

    return read_commands(name, {}, 0)


def _iter_single_calls(package: NpmPackage, commands: Sequence[DeclaredCommand]) -> Iterator[DeclaredCommand]:
    """Yield `commands`, with `cross-env` as variables, and with `run-s a b` as one `npm run` for each script."""
    for command in commands:
        program, *arguments = command.arguments
        if program in ("cross-env", "env"):
            assignments = list(takewhile(ASSIGNMENT_PATTERN.fullmatch, arguments))
            variables = dict(text.split("=", 1) for text in assignments if is_literal_text(text))
            command = replace(command, arguments=tuple(arguments[len(assignments) :]), env={**command.env, **variables})
        if program in MULTIPLE_SCRIPT_PROGRAMS:
            patterns = [re.sub(r"^(npm|pnpm|yarn):", "", argument) for argument in arguments]
            names = [name for pattern in patterns for name in fnmatch.filter(package.scripts, pattern)]
            yield from (replace(command, arguments=("npm", "run", name)) for name in names)
        elif command.arguments:
            yield command


def _get_called_script(package: NpmPackage, command: DeclaredCommand) -> str:
    """Return the name of the package's script that `command` runs, or ""."""
    match = SCRIPT_CALL_PATTERN.match(" ".join(_strip_coverage_tool(command.arguments)))
    is_own_script = not command.directory and not MEMBER_CALL_PATTERN.fullmatch(command.text.partition(" -- ")[0])
    return match[1] if match and match[1] in package.scripts and is_own_script else ""


def _strip_coverage_tool(arguments: Sequence[str]) -> Sequence[str]:
    if arguments[0] not in ("c8", "nyc"):
        return arguments
    return next((arguments[index:] for index, word in enumerate(arguments) if word in ("npm", "pnpm", "yarn")), ())


def _parse_invocation(
    package: NpmPackage, command: DeclaredCommand, runners: Sequence[EcosystemTool]
) -> RunnerInvocation | None:
    """Return the call of one of `runners` that `command` makes, directly or through a launcher such as `c8`."""
    if command.directory or _get_called_script(package, command) or MEMBER_CALL_PATTERN.fullmatch(command.text):
        return None

    arguments = command.arguments
    for index in range(len(arguments) if arguments[0] in LAUNCHER_PROGRAMS else 1):
        program = os.path.basename(arguments[index])
        if "node_modules/" in arguments[index]:
            program = re.sub(r"\.[cm]?js$", "", program)
        text = " ".join([program, *arguments[index + 1 :]])
        tool = next((tool for tool in runners if re.match(rf"(?:{tool.evidence})(?!\S)", text)), None)
        if tool:
            launcher = (program, "test") if program in ("react-scripts", "craco") else (program.lstrip("_"),)
            options, specs = _split_arguments(package, arguments[index + len(launcher) :], tool)
            env = dict(command.env)
            node_options = [word for word in arguments[1:index] if arguments[0] == "node" and word.startswith("--")]
            if node_options:
                env["NODE_OPTIONS"] = shlex.join(node_options)
            return RunnerInvocation(tool, launcher, options, specs, env)
    return None


def _split_arguments(
    package: NpmPackage, arguments: Sequence[str], tool: EcosystemTool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the options to keep, and the specs."""
    options: list[list[str]] = []
    specs = []
    awaits_value = False
    for argument in arguments:
        is_path = re.search(r"[/*]|\.[cm]?[jt]sx?$", argument) or package.has_path(argument)
        if argument.startswith("-"):
            options.append([argument])
        elif awaits_value and (OPTION_WITH_VALUE_PATTERN.fullmatch(options[-1][0]) or not is_path):
            if argument not in SUBCOMMANDS:
                options[-1].append(argument)
        elif argument not in SUBCOMMANDS and is_literal_text(argument):
            specs.append(argument)
        awaits_value = argument.startswith("-") and "=" not in argument

    def is_kept(option: Sequence[str]) -> bool:
        name = option[0].partition("=")[0]
        if name in ("-u", "--ui"):  # Mocha's interface; for other runners, it updates snapshots or starts a server
            return tool.name == "mocha"
        return name != "--" and not EXCLUDED_OPTION_PATTERN.fullmatch(name) and all(map(is_literal_text, option))

    return tuple(word for option in filter(is_kept, options) for word in option), tuple(specs)
