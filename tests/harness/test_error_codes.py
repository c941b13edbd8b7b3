"""Every error that the source constructs has a code."""

import ast
import re
from pathlib import Path

import pytest

PROJECT_DIRECTORY = Path(__file__).parents[2]
PACKAGES = ("bakeoff", "harness", "suites", "gates", "reports")


def find_error_classes_without_code(trees):
    """Return the names of `BakeoffError` and of its subclasses that neither set a code nor have a constructor."""
    classes = [node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    names = {"BakeoffError"}
    previous_count = 0
    while len(names) > previous_count:
        previous_count = len(names)
        for node in classes:
            is_subclass = any(ast.unparse(base) in names for base in node.bases)
            if is_subclass and not re.search(r"\bcode ?=", ast.unparse(node)):
                names.add(node.name)
    return names


@pytest.mark.slow
def test_every_error_is_constructed_with_a_code():
    paths = [path for package in PACKAGES for path in (PROJECT_DIRECTORY / package).rglob("*.py")]
    trees = {path.relative_to(PROJECT_DIRECTORY): ast.parse(path.read_text()) for path in paths}
    class_names = find_error_classes_without_code(trees)
    assert "InvalidInputError" in class_names

    locations = []
    for path, tree in trees.items():
        calls = [
            node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func) in class_names
        ]
        for call in calls:
            if "code" not in [keyword.arg for keyword in call.keywords]:
                locations.append(f"{path}:{call.lineno}")
    assert locations == []
