"""Recognition of the tests that a reference patch defines: doctests, inline tests, and cases generated from source."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from harness.git.changes import FileChanges
from harness.git.trees import GitTree
from harness.oracles.matching import ORDINAL_PATTERN, PARAMETRIZED_ID_PATTERN

IDENTIFIER_PATTERN = re.compile(r"(?<!\w)[A-Za-z_]\w{2,}")


def list_reference_defined_tests(
    test_ids: Iterable[str],
    base_tree: GitTree,
    reference_changes: FileChanges,
    oracle_files: FileChanges,
    selection: Sequence[str],
) -> list[str]:
    """Return the `test_ids` that are in a file of `reference_changes`, or are named after an identifier that it adds.

    Use it for tests that the base does not report, when a collection error on the base could be another explanation.
    An identifier does not count if the hidden tests or the test files in `selection` contain it.
    """
    source_files = {path: file.data for path, file in reference_changes.items() if file}
    added_identifiers: set[str] = set()
    for path, data in source_files.items():
        added_identifiers |= _extract_identifiers(data) - _extract_identifiers(base_tree.read_bytes(path) or b"")

    for path in {*oracle_files, *selection}:
        file = oracle_files.get(path)
        test_source = file.data if file else base_tree.read_bytes(path) or b""
        added_identifiers -= {*_extract_identifiers(test_source), *IDENTIFIER_PATTERN.findall(path)}

    return [
        test_id
        for test_id in test_ids
        if any(_is_doctest_of(test_id, path) for path in source_files)
        or not added_identifiers.isdisjoint(_list_name_identifiers(test_id))
    ]


def _extract_identifiers(data: bytes) -> set[str]:
    return set(IDENTIFIER_PATTERN.findall(data.decode(errors="replace")))


def _is_doctest_of(test_id: str, path: str) -> bool:
    """Return whether `test_id` is a doctest in `path`, as pytest or rustdoc names it, whatever their root directory."""
    class_name, _, name = test_id.partition("::")
    suffix = PurePosixPath(path).suffix
    if suffix == ".rs":
        return " - " in name and f"/{path}".endswith(f"/{class_name}")

    dotted_path = "." + path.removesuffix(".py").replace("/", ".")
    if not class_name or not dotted_path.endswith(f".{class_name}"):
        return False
    # pytest names a doctest after its module or its text file, and any other test after its function.
    module_name = class_name.removesuffix(".__init__").rpartition(".")[2]
    return module_name in name.split(".")


def _list_name_identifiers(test_id: str) -> list[str]:
    """Return the identifiers in the test's parameters if it has any, and otherwise in its name."""
    match = PARAMETRIZED_ID_PATTERN.fullmatch(test_id)
    name = match[2] if match else ORDINAL_PATTERN.sub("", test_id).rpartition("::")[2]
    return IDENTIFIER_PATTERN.findall(name)
