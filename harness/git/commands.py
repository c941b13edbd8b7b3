"""Invocation of the git program. By default it is isolated from the user's and the system's configuration."""

import os
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from harness.errors import InfrastructureError
from harness.utils.subprocesses import run_subprocess

ISOLATED_GIT_ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "LC_ALL": "C",
}
REPOSITORY_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
"""Variables that would redirect git to the caller's repository, as when bakeoff is run from a git hook."""
SHA1_ID_LENGTH = 40
OBJECT_PIPE_BYTES = 1024**2


class GitCommandError(InfrastructureError):
    """A git command failed. `stderr` is the end of its standard error."""

    code = "git_command_failed"

    def __init__(self, subcommand: str, stderr: str) -> None:
        super().__init__(f"`git {subcommand}` failed: {stderr}", "Run `bakeoff doctor`.")
        self.stderr = stderr


def run_git(
    git_directory: Path,
    *arguments: str | Path,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    allowed_exit_codes: tuple[int, ...] = (0,),
) -> bytes:
    """Run git on `git_directory` in an isolated environment, to which `env` is added, and return its stdout.

    Raise `GitCommandError` if its exit code is not in `allowed_exit_codes`.
    """
    git_env = {
        **ISOLATED_GIT_ENV,
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_DIR": str(git_directory),
        **(env or {}),
    }
    return _run_git_process(arguments, git_env, stdin, cwd, allowed_exit_codes)


def format_core_config(object_id: str) -> str:
    """Return the minimal `config` file of a repository whose hash algorithm is that of `object_id`."""
    if len(object_id) == SHA1_ID_LENGTH:
        return "[core]\n\trepositoryformatversion = 0\n"
    return "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"


def run_git_as_user(*arguments: str | Path, stdin: bytes = b"", cwd: Path | None = None) -> bytes:
    """Run git with the user's configuration but without prompts, and return its stdout, or raise `GitCommandError`.

    Use it to access a source repository, which may need the user's credentials, proxy and CA.
    """
    git_env = {name: value for name, value in os.environ.items() if name not in REPOSITORY_LOCATION_VARIABLES}
    git_env |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    return _run_git_process(arguments, git_env, stdin, cwd, allowed_exit_codes=(0,))


def _run_git_process(
    arguments: Sequence[str | Path],
    env: Mapping[str, str],
    stdin: bytes,
    cwd: Path | None,
    allowed_exit_codes: tuple[int, ...],
) -> bytes:
    result = run_subprocess(
        [_locate_git_executable(), *arguments],
        stdin=stdin,
        env=env,
        cwd=cwd,
        allowed_exit_codes=allowed_exit_codes,
        build_error=partial(GitCommandError, str(arguments[0])),
    )
    return result.stdout


@cache
def _locate_git_executable() -> str:
    path = shutil.which("git")
    if path is None:
        raise InfrastructureError(
            "git is not installed.", "Install it, for example with `apt-get install git`.", code="git_not_installed"
        )
    return path


def iter_git_objects(git_directory: Path, object_ids: Sequence[str]) -> Iterator[tuple[str, str, bytes]]:
    """Yield the id, type and content of each of `object_ids`. Unlike with `GitObjectReader`, git reads ahead.

    Raise `GitCommandError` if an object is missing or damaged.
    """
    with tempfile.TemporaryFile() as request_file:
        request_file.write("".join(f"{object_id}\n" for object_id in object_ids).encode())
        request_file.seek(0)
        with subprocess.Popen(
            [_locate_git_executable(), "cat-file", "--batch", "--buffer"],
            stdin=request_file,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=ISOLATED_GIT_ENV | {"GIT_DIR": str(git_directory)},
            start_new_session=True,
            pipesize=OBJECT_PIPE_BYTES,
        ) as process:
            assert process.stdout is not None
            for object_id in object_ids:
                match process.stdout.readline().split():
                    case [_, object_type, size]:
                        content = process.stdout.read(int(size))
                        if process.stdout.read(1):
                            yield object_id, object_type.decode(), content
                            continue
                raise GitCommandError("cat-file", f"the object {object_id} is missing or damaged")


class GitObjectReader:
    """A thread-safe reader of the objects in `git_directory`.

    It uses one long-lived `git cat-file`, since a process for each object would cost more than the rest of an attempt.
    """

    def __init__(self, git_directory: Path) -> None:
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [_locate_git_executable(), "cat-file", "--batch"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=ISOLATED_GIT_ENV | {"GIT_DIR": str(git_directory)},
            start_new_session=True,
        )
        weakref.finalize(self, self._process.communicate)

    def find_object(self, name: str) -> tuple[str, bytes] | None:
        """Return the id and content of the object `name`, which may be any revision expression, or None."""
        if "\n" in name:
            return None

        request_pipe = self._process.stdin
        response_pipe = self._process.stdout
        assert request_pipe is not None
        assert response_pipe is not None
        with self._lock:
            request_pipe.write(os.fsencode(name) + b"\n")
            request_pipe.flush()

            header_fields = response_pipe.readline().split()  # "ID TYPE SIZE", or "NAME missing"
            if not header_fields:
                raise GitCommandError("cat-file", "the process exited unexpectedly")
            size_field = header_fields[-1]
            if not size_field.isdigit():
                return None
            content_with_newline = response_pipe.read(int(size_field) + 1)
        return header_fields[0].decode(), content_with_newline[:-1]

    def read_object(self, name: str) -> bytes:
        """Return the content of the object `name`. Raise `InfrastructureError` if it does not exist."""
        git_object = self.find_object(name)
        if git_object is None:
            raise InfrastructureError(
                f"The repository lacks the object {name}. It may be a partial clone.",
                "Point `source` at a full clone, made without --filter or --depth.",
                code="git_object_missing",
            )
        _, content = git_object
        return content
