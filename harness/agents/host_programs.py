"""Discovery of the programs that a host tool's shell line runs. Nothing is executed."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InvalidInputError
from harness.sandbox.mount_contents import get_or_compute_content_hash
from harness.utils.hashing import hash_values

MAX_SCRIPT_BYTES = 1024**2
MAX_PROGRAM_FILES = 2000
SCRIPT_SUFFIXES = frozenset(
    {".sh", ".bash", ".py", ".pyz", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".lua", ".awk", ".jq", ".jar"}
)
SHELL_SUFFIXES = (".sh", ".bash")
SHELL_NAMES = ("sh", "bash", "dash", "zsh")
INTERPRETER_PATTERN = re.compile(r"(ba|da|z)?sh|python[\d.]*|node|ruby|perl|php|source|\.")
COMMAND_PREFIXES = frozenset(
    {"exec", "env", "command", "nice", "timeout", "xargs", "if", "then", "else", "do", "!", "{"}
)
"""Words that are followed by another command."""
SHELL_BUILTINS = frozenset({"echo", "printf", "test", "[", "true", "false", "pwd", "kill"})
"""Commands that /bin/sh implements, although PATH has an executable of the same name."""
NON_COMMAND_PATTERN = re.compile(r"\w+=.*|-.*|\d[\d.]*[smh]?", re.DOTALL)
"""Matches an assignment, or an option or duration of one of `COMMAND_PREFIXES`."""
SEPARATOR_CHARACTERS = "();|&\n"
WORD_PATTERN = re.compile(r"[\w-]+")


@dataclass(frozen=True)
class HostPrograms:
    """The files that a host tool runs, as they were at one time."""

    paths: tuple[Path, ...]
    hash: str
    """The hash of their contents. It does not depend on their locations."""
    modification_times: tuple[int, ...]
    """They reveal an edit that was reverted."""

    @classmethod
    def from_paths(cls, paths: tuple[Path, ...]) -> HostPrograms:
        """Return the current state of `paths`, without those that are not files."""
        files = tuple(filter(os.path.isfile, paths))
        modification_times = tuple(path.stat().st_mtime_ns for path in files)
        return cls(files, hash_values(*map(get_or_compute_content_hash, files)), modification_times)


def find_host_programs(command: str, working_directory: Path, search_path: str) -> HostPrograms:
    """Return the programs of the shell line `command`.

    They are its commands, the scripts that it names, and, transitively, the dependencies of those scripts.
    Data files are not included, since a tool may write to them.
    """
    paths = _normalize_paths(_iter_command_programs(command, working_directory, search_path))
    for path in paths:  # The loop appends to `paths`.
        dependencies = _normalize_paths(_iter_script_dependencies(path, working_directory, search_path))
        paths.extend([dependency for dependency in dependencies if dependency not in paths])
        if len(paths) > MAX_PROGRAM_FILES:
            raise InvalidInputError(
                f"The host tool command {command!r} refers to more than {MAX_PROGRAM_FILES:,} scripts.",
                "Move its script to a separate directory.",
                code="host_tool_too_large",
            )
    return HostPrograms.from_paths(tuple(paths))


def _normalize_paths(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` in their order, without `..` components and duplicates."""
    return list(dict.fromkeys(Path(os.path.normpath(path)) for path in paths))


def _iter_command_programs(command: str, directory: Path, search_path: str) -> Iterator[Path]:
    expects_command = True
    expects_script = False
    previous_token = ""
    for token in _tokenize_command(command):
        word = _expand_word(token)
        if not token.strip(SEPARATOR_CHARACTERS):
            expects_command = bool(token)
            expects_script = False
        elif previous_token.endswith(">"):
            pass
        elif previous_token == "cd":
            directory = directory / word
        elif expects_command:
            if word not in COMMAND_PREFIXES and not NON_COMMAND_PATTERN.fullmatch(word):
                yield from _iter_executable(word, directory, search_path)
                expects_command = False
                expects_script = bool(INTERPRETER_PATTERN.fullmatch(os.path.basename(word)))
        elif expects_script and previous_token == "-c":
            yield from _iter_command_programs(token, directory, search_path)
            expects_script = False
        elif expects_script and previous_token == "-m":
            yield from _iter_module_scripts(directory / word.partition(".")[0])
            expects_script = False
        elif os.path.isfile(directory / word) and (expects_script or _is_script(directory / word)):
            yield directory / word
            expects_script = False
        previous_token = token


def _expand_word(word: str) -> str:
    """Expand `~`, `$PWD` and the caller's variables, as the tool's shell does."""
    return os.path.expanduser(os.path.expandvars(word.replace("${PWD}", ".").replace("$PWD", ".")))


def _tokenize_command(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=f"{SEPARATOR_CHARACTERS}<>")
    lexer.whitespace = " \t"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:  # A comment or a here-document may have an unbalanced quote.
        return command.split()


def _iter_executable(word: str, directory: Path, search_path: str) -> Iterator[Path]:
    """Yield the file that the shell runs for the command `word` in `directory`, if there is one."""
    if "/" in word:
        if os.path.isfile(directory / word):
            yield directory / word
    elif word not in SHELL_BUILTINS:
        absolute_entries = [str(directory / entry) for entry in search_path.split(os.pathsep)]
        if executable := shutil.which(word, path=os.pathsep.join(absolute_entries)):
            yield Path(executable)


def _is_script(path: Path) -> bool:
    return os.path.isfile(path) and (path.suffix in SCRIPT_SUFFIXES or _read_prefix(path, 2) == b"#!")


def _iter_module_scripts(module_path: Path) -> Iterator[Path]:
    """Yield the Python module or the modules of the package at `module_path`, which has no suffix."""
    if os.path.isfile(f"{module_path}.py"):
        yield Path(f"{module_path}.py")
    elif os.path.isdir(module_path):
        yield from sorted(module_path.rglob("*.py"))


def _iter_script_dependencies(path: Path, working_directory: Path, search_path: str) -> Iterator[Path]:
    """Yield the interpreter of `path`, its commands if it is a shell script, and the siblings that it names."""
    if _read_prefix(path, 4) == b"\x7fELF":
        return
    text = _read_prefix(path, MAX_SCRIPT_BYTES).decode(errors="replace")
    interpreter_words = text.partition("\n")[0].removeprefix("#!").split() if text.startswith("#!") else []
    for word in interpreter_words:
        yield from _iter_executable(word, working_directory, search_path)

    # A directory on PATH holds unrelated programs, whose names are common words.
    if str(path.parent) in search_path.split(os.pathsep):
        return
    if path.suffix in SHELL_SUFFIXES or any(os.path.basename(word) in SHELL_NAMES for word in interpreter_words):
        for line in text.replace("\\\n", " ").splitlines():
            if not line.lstrip().startswith("#"):
                yield from _iter_command_programs(line, working_directory, search_path)

    words = set(WORD_PATTERN.findall(text))
    for sibling in sorted(path.parent.glob("*")):
        if sibling.stem not in words:
            continue
        if _is_script(sibling):
            yield sibling
        elif path.suffix == ".py" and os.path.isfile(sibling / "__init__.py"):
            yield from _iter_module_scripts(sibling)


def _read_prefix(path: Path, byte_count: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(byte_count)
    except OSError:
        return b""
