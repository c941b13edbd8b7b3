"""Collection of a repository's jobs, in which each call of a task runner or of a script is expanded."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from harness.git.trees import GitTree
from suites.scaffold.declarations.ci import iter_ci_jobs
from suites.scaffold.declarations.containers import iter_container_jobs
from suites.scaffold.declarations.model import Declarations, DeclaredCommand, DeclaredJob, JobKind
from suites.scaffold.declarations.shell import join_directory, parse_commands
from suites.scaffold.declarations.task_runners import (
    DEFAULT_TOX_ENVIRONMENT,
    FileReader,
    TaskScript,
    TaskScripts,
    read_make_targets,
    read_nox_sessions,
    read_package_scripts,
    read_tox_environments,
)

MAX_NESTING_DEPTH = 8
MAX_EXPANSION_COUNT = 500
"""How many tasks and scripts are expanded for one commit. Nested calls could otherwise multiply."""
TEST_NAME_PATTERN = re.compile(r"(?i)(unit[-_: ]?|run[-_]?)?(py)?test(s|env)?([-_: ]unit)?")
SHELL_SHEBANG_PATTERN = re.compile(r"#!.*\b(ba|da|z)?sh\b")

type TaskReader = Callable[[FileReader], TaskScripts]
TASK_READERS: tuple[TaskReader, ...] = (
    read_package_scripts,
    read_tox_environments,
    read_nox_sessions,
    read_make_targets,
)


def read_declarations(tree: GitTree, package: str) -> Declarations:
    """Return the jobs of the repository's CI, and of the task runner and container files of `package`."""
    expander = _CommandExpander(tree)
    task_jobs = []
    for read_tasks in TASK_READERS:
        for name, task in expander.get_tasks(read_tasks, package).items():
            commands = tuple(parse_commands(task.script, task.env, package))
            task_jobs.append(DeclaredJob(join_directory(package, task.path), name, commands, kind=JobKind.TASK))

    jobs = [*sorted(iter_ci_jobs(tree), key=_rank_job), *sorted(task_jobs, key=_rank_job)]
    jobs += iter_container_jobs(tree, package)
    return Declarations(tuple(replace(job, commands=expander.expand_commands(job.commands)) for job in jobs))


def _rank_job(job: DeclaredJob) -> tuple[bool, bool, bool]:
    """Return a sort key that is lowest for the job that most likely runs the ordinary tests."""
    is_ordinary_file = re.search(r"(?i)\b(tests?|ci|main|build)\.ya?ml$", job.path)
    return not TEST_NAME_PATTERN.fullmatch(job.name), not is_ordinary_file, "test" not in job.name.lower()


class _CommandExpander:
    """Fills in `DeclaredCommand.nested_commands` from the files of `tree`."""

    def __init__(self, tree: GitTree) -> None:
        self._tree = tree
        self._tasks_by_location: dict[tuple[TaskReader, str], TaskScripts] = {}
        self._expansion_count = 0

    def get_tasks(self, read_tasks: TaskReader, directory: str) -> TaskScripts:
        """Return the memoized result of `read_tasks` for the files in `directory`."""
        key = (read_tasks, directory)
        if key not in self._tasks_by_location:
            self._tasks_by_location[key] = read_tasks(partial(self._read_file, directory))
        return self._tasks_by_location[key]

    def expand_commands(
        self, commands: Sequence[DeclaredCommand], callers: Sequence[TaskScript] = ()
    ) -> tuple[DeclaredCommand, ...]:
        """Return `commands`, each with the commands that it runs. `callers` are the tasks that are being expanded."""
        if len(callers) >= MAX_NESTING_DEPTH:
            return tuple(commands)

        expanded_commands = []
        for command in commands:
            nested_commands: list[DeclaredCommand] = []
            for task in self._iter_called_tasks(command):
                self._expansion_count += 1
                if task not in callers and self._expansion_count <= MAX_EXPANSION_COUNT:
                    task_commands = parse_commands(task.script, {**command.env, **task.env}, command.directory)
                    nested_commands += self.expand_commands(task_commands, [*callers, task])
            expanded_commands.append(replace(command, nested_commands=tuple(nested_commands)))
        return tuple(expanded_commands)

    def _read_file(self, directory: str, file_name: str) -> str:
        return self._tree.read_text(join_directory(directory, file_name))

    def _iter_called_tasks(self, command: DeclaredCommand) -> Iterator[TaskScript]:
        try:
            program, *arguments = shlex.split(re.sub(r"^(python[\d.]* -m|uvx|pipx run|(ba)?sh) ", "", command.text))
        except ValueError:
            return
        names = [name for argument in arguments if not argument.startswith("-") for name in argument.split(",")]

        match program:
            case "make" if "-C" not in arguments:
                tasks = self.get_tasks(read_make_targets, command.directory)
                names = [name for name in names if "=" not in name] or list(tasks)[:1]
            case "npm" | "pnpm" | "yarn":
                tasks = self.get_tasks(read_package_scripts, command.directory)
                names = [name for name in names if name not in ("run", "run-script")][:1]
            case "tox":
                tasks = self.get_tasks(read_tox_environments, command.directory)
                names = [name for name in names if name in tasks] or [DEFAULT_TOX_ENVIRONMENT]
            case "nox":
                tasks = self.get_tasks(read_nox_sessions, command.directory)
                session_names = [re.split(r"[-(]", name)[0] for name in names]
                names = [name for name in session_names if name in tasks]
                names = names or list(filter(TEST_NAME_PATTERN.fullmatch, tasks))
            case _:
                script = self._read_file(command.directory, program)
                if script and (program.endswith(".sh") or SHELL_SHEBANG_PATTERN.match(script)):
                    yield TaskScript(program, script)
                return
        yield from (tasks[name] for name in names if name in tasks)
