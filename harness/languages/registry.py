"""Selection of a test file's language."""

from collections.abc import Callable
from functools import cache
from pathlib import PurePosixPath

import tree_sitter_javascript
import tree_sitter_typescript

from harness.languages.base import TestLanguage
from harness.languages.go import GoLanguage
from harness.languages.java import JavaLanguage
from harness.languages.javascript import JavaScriptLanguage
from harness.languages.python import PythonLanguage
from harness.languages.rust import RustLanguage
from harness.languages.shell import ShellLanguage

FACTORY_BY_SUFFIXES: dict[tuple[str, ...], Callable[[], TestLanguage]] = {
    (".py",): PythonLanguage,
    (".js", ".jsx", ".cjs", ".mjs"): lambda: JavaScriptLanguage(tree_sitter_javascript.language()),
    (".ts", ".cts", ".mts"): lambda: JavaScriptLanguage(tree_sitter_typescript.language_typescript()),
    (".tsx",): lambda: JavaScriptLanguage(tree_sitter_typescript.language_tsx()),
    (".go",): GoLanguage,
    (".rs",): RustLanguage,
    (".java",): JavaLanguage,
    (".sh", ".bash"): ShellLanguage,
}


def find_language(path: str) -> TestLanguage | None:
    """Return the language of the file at `path`, by its suffix, or None if it has no grammar here."""
    return _load_language(PurePosixPath(path).suffix)


@cache
def _load_language(suffix: str) -> TestLanguage | None:
    for suffixes, create_language in FACTORY_BY_SUFFIXES.items():
        if suffix in suffixes:
            return create_language()
    return None
