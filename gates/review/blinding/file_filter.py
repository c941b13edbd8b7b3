"""Decide which changed files are hidden from reviewers, and which are folded."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from gates.review.blinding.blinded_diff import FoldReason
from harness.protocol.gates import Gate2

AGENT_FILE_GLOBS = (
    ".aider*", ".claude*", ".codex*", ".gemini*", ".opencode*", ".cursor*", ".copilot*", ".continue/", ".cline*",
    ".openhands*", ".windsurf*", ".roo/", ".roomodes", ".amp/", ".goose*", ".qwen*", ".kiro/", ".junie/",
    ".mini-swe-agent*", ".swe-agent*", "*.traj", "*.traj.json", "opencode.json", "opencode.jsonc", ".mcp.json",
    "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", "QWEN.md", "AGENTS.md", "copilot-instructions.md",
)  # fmt: skip
PROJECT_DOTFILE_PATTERN = re.compile(
    r"\.(git\w*|gitlab-ci.*|.*ignore|.*rc(\..*)?|.*config(\..*)?|env(\..*)?|.*-version|tool-versions|changeset|cargo"
    r"|circleci|clang-.*|flake8|golangci.*|htaccess|keep|mvn|readthedocs.*|rubocop.*|ruff.toml|well-known)"
)
LOCK_FILE_GLOBS = (
    "*.lock", "*.lockb", "*.lockfile", "*-lock.json", "*-lock.yaml", "*.lock.json", "*.lock.hcl", "pylock*.toml",
    "go.sum", "go.work.sum", "npm-shrinkwrap.json", "Package.resolved",
)  # fmt: skip
GENERATED_FILE_GLOBS = (
    "__pycache__/", "node_modules/", ".venv/", "*.egg-info/", ".*_cache/", ".tox/", ".hypothesis/", "htmlcov/",
    ".coverage", ".DS_Store", "*.min.js", "*.min.css", "*.js.map", "*.css.map", "*_pb2.py", "*_pb2.pyi", "*.pb.go",
)  # fmt: skip
GENERATED_MARKER_PATTERN = re.compile(rb"@generated\b|Code generated .{0,200} DO NOT EDIT")
GENERATED_MARKER_SCAN_BYTES = 1000
BINARY_SCAN_BYTES = 8000
MAX_DISPLAYED_FILE_BYTES = 1_000_000


def is_binary_content(data: bytes) -> bool:
    """Return whether `data` is binary by git's heuristic: a NUL byte near its start."""
    return b"\0" in data[:BINARY_SCAN_BYTES]


class FileFilter:
    """Classifies the changed files of one task. `base_paths` are the paths of the task's base tree."""

    def __init__(self, settings: Gate2, base_paths: Iterable[str], statement: str) -> None:
        self._statement = statement
        self._base_dotfile_names = {name for path in base_paths for name in _list_dotfile_names(path)}
        self._agent_file_spec = GitIgnoreSpec.from_lines([*AGENT_FILE_GLOBS, *settings.hide_paths])
        self._lock_file_spec = GitIgnoreSpec.from_lines(LOCK_FILE_GLOBS)
        self._generated_file_spec = GitIgnoreSpec.from_lines([*GENERATED_FILE_GLOBS, *settings.fold_paths])

    def is_agent_file(self, path: str) -> bool:
        """Return whether `path` is an agent's state or configuration, and is not named in the statement.

        Besides the listed patterns, that includes every new dotfile that is not a common project file.
        """
        if self._agent_file_spec.match_file(path):
            statement_words = self._statement.replace("`", " ").split()
            return PurePosixPath(path).name not in statement_words

        new_names = (name for name in _list_dotfile_names(path) if name not in self._base_dotfile_names)
        return any(not PROJECT_DOTFILE_PATTERN.fullmatch(name) and name not in self._statement for name in new_names)

    def get_fold_reason(self, path: str, before: bytes, after: bytes) -> FoldReason | None:
        """Return why the file is folded, or None if it is not.

        A generated-file marker counts only in `before`, so that an agent cannot fold its work by adding one.
        """
        if is_binary_content(before) or is_binary_content(after):
            return FoldReason.BINARY
        if self._lock_file_spec.match_file(path):
            return FoldReason.LOCK_FILE
        if self._generated_file_spec.match_file(path):
            return FoldReason.GENERATED
        if GENERATED_MARKER_PATTERN.search(before[:GENERATED_MARKER_SCAN_BYTES]):
            return FoldReason.GENERATED
        if max(len(before), len(after)) > MAX_DISPLAYED_FILE_BYTES:
            return FoldReason.TOO_LARGE
        return None


def _list_dotfile_names(path: str) -> list[str]:
    """Return the components of `path` that start with a dot."""
    return [name for name in path.split("/") if name.startswith(".")]
