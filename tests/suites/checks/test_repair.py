"""Tests of what the static check finds in required tests, and of how it repairs them."""

import pytest

from harness.git.mirror import RepositoryMirror
from suites.checks.changed_files import ChangedFile
from suites.checks.repair import MAX_EXAMPLES, plan_repair
from suites.checks.requirements import RequirementFinder
from suites.checks.test_code import list_test_code
from suites.tasks.findings import list_waived_tests
from tests.support.repos import GitRepo

PYTHON_BASE = "import os\n\ndef double(x):\n    return x\n"
SCALING_SOURCE = "def _scale(x):\n    return x + x\n\ndef double(x):\n    return _scale(x)\n"


@pytest.fixture(scope="module")
def base_tree(tmp_path_factory):
    repo = GitRepo(tmp_path_factory.mktemp("repair") / "repo")
    commit = repo.commit("Start", {"other.js": "exports.width = 1;\n"})
    return RepositoryMirror(str(repo.directory)).get_tree(commit)


@pytest.fixture
def repair(base_tree):
    def repair_tests(source, test_source, *, suffix="py", base=PYTHON_BASE, test_base="", request="Double numbers"):
        source_file = ChangedFile(f"core.{suffix}", base.encode(), source.encode())
        test_file = ChangedFile(f"core_test.{suffix}", test_base.encode(), test_source.encode())
        tests = list_test_code([test_file], [test.name for test in test_file.tests])
        assert tests
        result = plan_repair(RequirementFinder(base_tree, [source_file], request), tests, ())
        return "\n".join(result.format_sections()), list_waived_tests(result.findings)

    return repair_tests


def test_behaviour_test_needs_no_repair(repair):
    source = "def double(x):\n    result = x + x\n    return result\n"
    test = "def test_a():\n    result = core.double(4)\n    assert result == 8\n"

    assert repair(source, test) == ("", set())


@pytest.mark.parametrize(
    "body",
    [
        "assert core._scale(4) == 8",
        "assert helper() == 8",
        "monkeypatch.setattr('core._scale', abs)",
        "assert core.double.__code__",
    ],
)
def test_test_of_internals_is_waived(repair, body):
    helper = "def helper():\n    return core._scale(4)\n"
    test = f"{helper}def test_a():\n    assert core.double(4) == 8\ndef test_b():\n    {body}\n"

    assert repair(SCALING_SOURCE, test) == ("", {"test_b"})


def test_imported_private_name_waives_every_test_of_the_file(repair):
    test = "from core import _scale\n\ndef test_a():\n    assert core.double(4) == 8\n"

    assert repair(SCALING_SOURCE, test) == ("", {"test_a"})


def test_private_name_that_the_request_names_is_stated(repair):
    text, waived_tests = repair(SCALING_SOURCE, "def test_a():\n    assert core._scale(4)\n", request="Add _scale")

    assert "`def _scale(x)` in `core.py`" in text
    assert waived_tests == set()


@pytest.mark.parametrize(("test_base", "expected_tests"), [("", {"test_a"}), ("core._parse(0)\n", set())])
def test_changed_private_function_is_internal_unless_the_base_tests_it(repair, test_base, expected_tests):
    base = "def _parse(x):\n    return x\n"
    test = f"{test_base}def test_a():\n    assert core._parse(4) == 8\n"

    assert repair(base.replace("return x", "return x + x"), test, base=base, test_base=test_base)[1] == expected_tests


def test_patch_of_a_call_that_only_the_reference_makes_is_waived(repair):
    source = "import os\n\ndef double(x):\n    os.fsync(x)\n"
    test = "def test_a():\n    with mock.patch('os.fsync') as fake:\n        core.double(4)\n    assert fake.called\n"

    assert repair(source, test)[1] == {"test_a"}


def test_new_public_function_is_stated_with_its_summary_and_without_its_body(repair):
    source = 'def net(\n    gross,\n    rate=0,\n):\n    """Leave out tax.\n\n    Details."""\n    step = 1\n'

    text, _ = repair(source, "def test_a():\n    step = core.net(3)\n")

    assert text.splitlines()[1:] == ["- `def net(gross, rate=0)` in `core.py`: Leave out tax."]


def test_new_keyword_parameter_is_stated(repair):
    text, _ = repair("def double(x, exact=False):\n    return x\n", "def test_a():\n    core.double(1, exact=True)\n")

    assert text.splitlines()[1:] == ["- the parameter `exact` of `double`"]


def test_message_is_stated_whole_with_the_condition_for_its_error(repair):
    source = 'def double(x):\n    raise TypeError(f"The value {x!r} " "is not a number.")\n'
    test = 'def test_secret():\n    # A hint.\n    with raises(TypeError, match="not a number"):\n        double("a")\n'

    text, _ = repair(source, test)

    assert "- `TypeError` with the message `The value {x!r} is not a number.`" in text
    assert 'double("a")' in text
    assert "secret" not in text
    assert "hint" not in text


def test_value_that_the_request_gives_is_not_stated_again(repair):
    source = "VERSION = '1.5.0'\n"
    test = "def test_a():\n    assert core.VERSION == '1.5.0'\n"

    assert "1.5.0" in repair(source, test, base="VERSION = '1.4.0'\n")[0]
    assert repair(source, test, base="VERSION = '1.4.0'\n", request="Release 1.5.0")[0] == ""


def test_conditions_beyond_the_example_limit_are_waived(repair):
    source = "def double(x):\n    raise TypeError\n"
    tests = [f"def test_{index}():\n    raises(TypeError, double, {index})\n" for index in range(MAX_EXAMPLES + 1)]

    assert repair(source, "".join(tests))[1] == {f"test_{MAX_EXAMPLES}"}


@pytest.mark.parametrize(
    ("suffix", "source", "test", "expected_note"),
    [
        (
            "js",
            "/** Halve it. */\nexport function half(x) {}",
            "it('a', () => { half(2); });",
            "`function half(x)` in `core.js`: Halve it.",
        ),
        (
            "js",
            "const size = (o) => o.depth + o.width;",
            "it('a', () => { f({depth: 1, width: 2}); });",
            "the property `depth` in `core.js`",
        ),
        (
            "ts",
            "class Box { half(x: number): number { return x; } }",
            "it('a', () => { box.half(2); });",
            "`half(x: number): number` of `Box`",
        ),
        (
            "go",
            "package p\nfunc (b *Box) Half(x int) int {}",
            "func TestA(t *testing.T) { b.Half(2) }",
            "`func (b *Box) Half(x int) int` of `Box`",
        ),
        (
            "rs",
            "pub fn half(x: u8) -> u8 { x }",
            "#[test]\nfn a() { assert_eq!(half(2), 1); }",
            "`pub fn half(x: u8) -> u8` in `core.rs`",
        ),
        (
            "java",
            "class B { public int half(int x) {} }",
            "class T { @Test void a() { b.half(2); } }",
            "`public int half(int x)` of `B`",
        ),
    ],
)
def test_new_public_name_is_stated_in_each_language(repair, suffix, source, test, expected_note):
    text, waived_tests = repair(source, test, suffix=suffix, base="")

    assert text.splitlines()[1:] == [f"- {expected_note}"]
    assert waived_tests == set()


@pytest.mark.parametrize(
    ("suffix", "source", "test"),
    [
        ("js", "class Box { _half(x) {} }", "it('a', () => { box._half(2); });"),
        ("go", "package p\nfunc half(x int) int {}", "func TestA(t *testing.T) { half(2) }"),
        ("rs", "pub(crate) fn half(x: u8) -> u8 { x }", "#[test]\nfn a() { assert_eq!(half(2), 1); }"),
        ("java", "class B { int half(int x) {} }", "class T { @Test void a() { b.half(2); } }"),
    ],
)
def test_new_private_name_is_waived_in_each_language(repair, suffix, source, test):
    text, waived_tests = repair(source, test, suffix=suffix, base="")

    assert text == ""
    assert len(waived_tests) == 1


def test_field_of_a_tests_own_table_is_not_a_private_name(repair):
    source = "package p\ntype Box struct {\n\tvalue int\n}\n"
    test = "func TestA(t *testing.T) {\n\tcases := []struct{ value int }{{1}}\n\tuse(cases[0].value)\n}"

    assert repair(source, test, suffix="go", base="") == ("", set())


def test_library_constant_is_not_stated(repair):
    assert repair("mode = os.O_SYNC\n", "def test_a():\n    assert core.read(os.O_SYNC)\n") == ("", set())


def test_other_tests_of_a_package_are_not_waived_for_a_new_tests_values(base_tree):
    source_file = ChangedFile("core.go", b"", b'package p\nvar name = "quiet"\n')
    test_source = b"func TestA(t *testing.T) {\n" + b'\tuse("quiet")\n' * 40 + b"}"
    tests = list_test_code([ChangedFile("core_test.go", None, test_source)], ["TestA", "TestInAnotherFile"])

    result = plan_repair(RequirementFinder(base_tree, [source_file], "Add a mode"), tests, ())

    assert list_waived_tests(result.findings) == {"TestA"}


@pytest.mark.parametrize(("return_type", "is_stated"), [("u16", True), ("u8", False)])
def test_changed_signature_that_inline_tests_need_is_stated(repair, return_type, is_stated):
    source = f"fn half(x: u8) -> {return_type} {{ (x / 2).into() }}"
    test_base = "#[test]\nfn a() { half(0); }\n"
    test = f"{test_base}#[test]\nfn b() {{ half(2); }}\n"

    text, waived_tests = repair(source, test, suffix="rs", base="fn half(x: u8) -> u8 { x }", test_base=test_base)

    assert (f"`fn half(x: u8) -> {return_type}`" in text) == is_stated
    assert not waived_tests


def test_new_private_name_waives_every_test_of_crate(base_tree):
    source_file = ChangedFile("src/a.rs", b"", b"fn helper() {}")
    test_files = [
        ChangedFile("src/a.rs", b"", b"#[test]\nfn first() { helper(); }"),
        ChangedFile("src/b.rs", b"", b"#[test]\nfn second() {}"),
    ]
    tests = list_test_code(test_files, ["first", "second"])

    result = plan_repair(RequirementFinder(base_tree, [source_file], "Double numbers"), tests, ())

    assert list_waived_tests(result.findings) == {"first", "second"}
