"""Path patterns in .gitignore syntax."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pathspec import GitIgnoreSpec

TRAILING_SLASH_PATTERN = re.compile(r"(?<=[^!])/ *$")


def compile_path_patterns(lines: Sequence[str]) -> GitIgnoreSpec:
    """Compile `lines` into one matcher. Raise ValueError or `re.error` if a line is invalid."""
    return GitIgnoreSpec.from_lines(lines, backend="simple")


def is_valid_path_pattern(line: str) -> bool:
    """Return whether `line` compiles."""
    try:
        compile_path_patterns([line])
    except ValueError, re.error:
        return False
    return True


class _IgnoreRule(NamedTuple):
    regex: re.Pattern[str]
    is_ignored: bool | None
    is_directory_only: bool


class GitIgnoreFile:
    """The rules of one .gitignore file. Like git, the caller matches each parent directory and then the file itself.

    pathspec alone applies a directory's rule to all of its descendants, which is wrong when `!` re-includes a path.
    """

    def __init__(self, text: str) -> None:
        self._rules: list[_IgnoreRule] = []
        for line in text.removeprefix("\ufeff").splitlines():
            if not is_valid_path_pattern(line):  # git skips invalid lines too
                continue
            is_directory_only = line.rstrip().endswith("/")
            for pattern in compile_path_patterns([TRAILING_SLASH_PATTERN.sub("", line)]).patterns:
                if pattern.regex:
                    self._rules.append(_IgnoreRule(pattern.regex, pattern.include, is_directory_only))

    def match_path(self, path: str, is_directory: bool) -> bool | None:
        """Return whether the last rule that matches `path` itself ignores it, or None if no rule does."""
        for rule in reversed(self._rules):
            if rule.is_directory_only and not is_directory:
                continue
            match = rule.regex.search(path)
            if match and not match.lastgroup:  # pathspec's named group matches only if the rule matched a parent
                return rule.is_ignored
        return None
