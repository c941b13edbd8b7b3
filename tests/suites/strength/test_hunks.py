"""Tests of which hunks of a reference patch are behavioural, and of undoing them."""

from random import Random

import pytest

from harness.git.trees import GitFile
from suites.strength.hunks import FileEdit, iter_hunks, list_behavioural_hunks

REGULAR_MODE = 0o100644


def build_edit(path, base_text, text):
    files = [None if item is None else GitFile(REGULAR_MODE, item.encode()) for item in (base_text, text)]
    return FileEdit(path, *files)


@pytest.mark.parametrize(
    ("path", "base_text", "text"),
    [
        ("a.py", "x = 1\n", "# One.\nx = 1  # one\n"),
        ("a.py", "def f():\n    return 1\n", '"""Module."""\ndef f():\n    """Return 1."""\n    return 1\n'),
        ("a.py", "f(a, 'b')\n", 'f(\n    a,\n    "b",\n)\n'),
        ("a.py", "x = a + \\\n  b\n", "x = (\n    a + b\n)\n"),
        ("a.py", "def f(a, b=1, *c):\n    d = a\n", "def f[T](a: T, b: int = 1, *c: str) -> None:\n    d: int = a\n"),
        ("a.py", "from t import A\nA()\n", "from __future__ import annotations\nfrom t import A, B\nx: B\nA()\n"),
        ("a.py", "x = 1\n", "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import b\nx = 1\n"),
        ("a.py", None, '"""A package."""\n'),
        ("a.js", "f('a')\n", '/** Call. */\nf("a");\n'),
        ("a.ts", "function f(a, b) { return a; }\n", "function f<T>(a: T, b?: B): T { return a! as T; }\n"),
        ("a.ts", "f();\n", "import type { B } from 'b';\nexport interface A { b: B }\ntype C = A;\nf();\n"),
        ("a.go", "package p\nfunc f() { g() }\n", "package p\n\n// f calls g.\nfunc f() {\n\tg()\n}\n"),
        ("a.rs", "fn f() {}\n", "/// Docs.\nfn f() {}\n#[cfg(test)]\nmod tests { #[test] fn a() {} }\n"),
        ("A.java", "class A { int a; }\n", "/** A. */\nclass A {\n    int a;\n}\n"),
        ("a.sh", "echo a\n", "# Print.\necho   a\n"),
        ("a.c", "int a;\n", "/*\n * A.\n */\nint   a;\n"),
    ],
)
def test_hunk_is_not_behavioural(path, base_text, text):
    assert list_behavioural_hunks([build_edit(path, base_text, text)]) == []


@pytest.mark.parametrize(
    ("path", "base_text", "text"),
    [
        ("a.py", "if a:\n    b()\nc()\n", "if a:\n    b()\n    c()\n"),
        ("a.py", "x = a[1:]\n", "x = a[:1]\n"),
        ("a.py", "x = a + b * c\n", "x = (a + b) * c\n"),
        ("a.py", "x = (a)\n", "x = (a,)\n"),
        ("a.py", "x = 'a\\n b'\n", "x = 'a\\n  b'\n"),
        ("a.py", "x = 'a'\n", "x = b'a'\n"),
        ("a.py", "x = f'{a:.1f}'\n", "x = f'{a:.2f}'\n"),
        ("a.py", "def f(a: int = 1): pass\n", "def f(a: int = 2): pass\n"),
        ("a.py", "@dataclass\nclass A:\n    a: int\n", "@dataclass\nclass A:\n    a: int\n    b: int\n"),
        ("a.py", "from a import f\nf()\n", "from b import f\nf()\n"),
        ("__init__.py", "", "from a import f\n"),
        ("a.js", "a.b;\n", "a?.b;\n"),
        ("a.go", "package p\nvar a int32\n", "package p\nvar a int64\n"),
        ("a.rs", 'fn f() -> S { "a" }\n', 'fn f() -> S { "b" }\n'),
        ("a.rs", "fn f() { g(); }\n", "fn f() { g()?; }\n"),
        ("a.sh", "echo '$a'\n", 'echo "$a"\n'),
        ("a.c", "#define A 1\n", "#define A 2\n"),
        ("a.py", "x = 1\n", None),
    ],
)
def test_hunk_is_behavioural(path, base_text, text):
    assert len(list_behavioural_hunks([build_edit(path, base_text, text)])) == 1


def test_near_edits_form_one_hunk_only_within_a_function():
    template = "def f():\n    a = {0}\n    g()\n    return {0}\n\ndef g():\n    return {0}\n"

    hunks = list_behavioural_hunks([build_edit("a.py", template.format(1), template.format(2))])

    assert [hunk.describe_location() for hunk in hunks] == [
        "the change of lines 2 to 4 of a.py",
        "the change of line 7 of a.py",
    ]


def test_moved_code_is_one_hunk_at_its_destination():
    function = "def f():\n    return 1\n"
    edits = [build_edit("a.py", f"x = 1\n{function}", "x = 1\n"), build_edit("b.py", None, function)]

    assert [hunk.edit.path for hunk in list_behavioural_hunks(edits)] == ["b.py"]


def test_undoing_any_hunk_removes_only_its_own_edits():
    rng = Random(1)
    for _ in range(100):
        base_lines = [f"base {index}{rng.choice(['', '\r'])}\n" for index in range(40)]
        lines = [rng.choices([line, "", f"new {line}", f"{line}new {line}"], [30, 1, 1, 1])[0] for line in base_lines]
        base_text = "".join(base_lines).removesuffix(rng.choice(["", "\n"]))
        edit = build_edit("a.txt", base_text, "".join(lines))

        for remaining_count in reversed(range(len(list(iter_hunks(edit))))):
            changes = rng.choice(list(iter_hunks(edit))).undo_in_changes({"a.txt": edit.file})
            edit = FileEdit("a.txt", edit.base_file, changes.get("a.txt", edit.base_file))
            assert len(list(iter_hunks(edit))) == remaining_count
        assert edit.file == edit.base_file
