"""Which tests and assertions each language finds, and how it contradicts them."""

import re
import textwrap
from random import Random

import pytest

from harness.languages.registry import find_language
from harness.oracles.controls.generation import TestFile, generate_candidates
from harness.oracles.controls.model import normalize_test_id

WRAPPERS = {
    "a.py": "def test_a(self):\n{body}\n",
    "a.js": "it('a', async (t) => {{\n{body}\n}});\n",
    "a.ts": "test('a', function (this: Context) {{\n{body}\n}});\n",
    "a_test.go": "package a\nfunc TestA(t *testing.T) {{\n{body}\n}}\n",
    "a.rs": "#[test]\nfn a() {{\n{body}\n}}\n",
    "A.java": "class A {{\n  @Test void a() {{\n{body}\n  }}\n}}\n",
    "a.sh": "{body}\n",
}


def list_contradicted_lines(path, body):
    """Return each changed line but those with a slightly wrong number, with a wrong number as N and wrong text as W."""
    source = WRAPPERS[path].format(body=textwrap.indent(body, "    "))
    groups = generate_candidates([TestFile(path, source.encode(), b"")], {}, Random(0), as_copies=True)
    changed_lines = []
    for candidate in groups.contradictions:
        [line] = set(candidate.control.text.decode().splitlines()) - set(source.splitlines())
        if re.search(r"\.\d{3}", line):
            continue
        line = re.sub(r"""(?<=["'`])[a-z]{8}""", "W", line.strip())
        changed_lines.append(re.sub(r"\d{2,}", "N", line))
    return sorted(changed_lines)


@pytest.mark.parametrize(
    ("path", "statement", "expected_line"),
    [
        ("a.py", "assert f(1) == 8", "assert f(1) == N"),
        ("a.py", "assert 8 == f(1), 'm'", "assert N == f(1), 'm'"),
        ("a.py", "assert f(1) == [x[0], 'b']", "assert f(1) == [x[0], 'Wb']"),
        ("a.py", "assert f(1) == value", 'assert f(1) == "W"'),
        ("a.py", "assert value == f(1)", 'assert "W" == f(1)'),
        ("a.py", "assert f(1) == abs(2)", 'assert f(1) == "W"'),
        ("a.py", "assert f(1) == Money(5)", "assert f(1) == Money(N)"),
        ("a.py", "assert 'b' in f(1)", "assert 'Wb' in f(1)"),
        ("a.py", "self.assertEqual(f(1), 1.5)", "self.assertEqual(f(1), N.5)"),
        ("a.py", "with open(p) as x:\n    assert f(x) == 8", "assert f(x) == N"),
        ("a.py", "cases = [(1, 2)]\nfor a, b in cases:\n    assert f(a) == b", 'assert f(a) == "W"'),
        ("a.js", "expect(f(1)).toBe(8);", "expect(f(1)).toBe(N);"),
        ("a.js", "await expect(f(1)).resolves.toEqual({a: 'b'})", "await expect(f(1)).resolves.toEqual({a: 'Wb'})"),
        ("a.js", "expect(f(1)).to.deep.equal(value, 'm')", "expect(f(1)).to.deep.equal(\"W\", 'm')"),
        ("a.js", "f(1).should.equal(8)", "f(1).should.equal(N)"),
        ("a.ts", "assert.equal(f<number>(1), 8)", "assert.equal(f<number>(1), N)"),
        ("a_test.go", 'if got := f(1); got != 8 { t.Errorf("m") }', 'if got := f(1); got != N { t.Errorf("m") }'),
        ("a_test.go", 'assert.Equal(t, "b", F(1))', 'assert.Equal(t, "Wb", F(1))'),
        ("a_test.go", "require.Equal(t, [2]int{1, 2}, F(1))", "require.Equal(t, [2]int{N, 2}, F(1))"),
        ("a.rs", 'assert_eq!(f(1), Some(8u8), "m");', 'assert_eq!(f(1), Some(Nu8), "m");'),
        ("a.rs", 'assert_eq!("b", f(1))', 'assert_eq!("Wb", f(1))'),
        ("A.java", "assertEquals(8L, f(1));", "assertEquals(NL, f(1));"),
        ("A.java", 'assertEquals("m", new Money(5), f(1));', 'assertEquals("m", new Money(N), f(1));'),
        ("A.java", "assertThat(f(1)).isEqualTo(List.of(8));", "assertThat(f(1)).isEqualTo(List.of(N));"),
        ("a.sh", '[ "$(f 1)" = 8 ]', '[ "$(f 1)" = N ]'),
        ("a.sh", '[[ b == "$x" ]] || exit 1', '[[ N == "$x" ]] || exit 1'),
        ("a.sh", 'test "$x" -eq 8', 'test "$x" -eq N'),
    ],
)
def test_contradiction_changes_only_the_expected_value(path, statement, expected_line):
    assert list_contradicted_lines(path, statement) == [expected_line]


@pytest.mark.parametrize(
    ("path", "statement"),
    [
        ("a.py", "assert f(1) != 8"),
        ("a.py", "assert f(1) < 8"),
        ("a.py", "assert f(1) == 8 or g()"),
        ("a.py", "assert 'b' not in f(1)"),
        ("a.py", "if g():\n    assert f(1) == 8"),
        ("a.py", "for x in g():\n    assert f(x) == 8"),
        ("a.py", "for x in [*g()]:\n    assert f(x) == 8"),
        ("a.py", "calls = []\ng(calls.append)\nfor x in calls:\n    assert x == 8"),
        ("a.py", "if g():\n    return\nassert f(1) == 8"),
        ("a.py", "try:\n    g()\nexcept E as error:\n    assert error.code == 8"),
        ("a.py", "with pytest.raises(E):\n    assert f(1) == 8"),
        ("a.py", "def check(x):\n    assert x == 8\ng(check)"),
        ("a.js", "expect(f(1)).not.toBe(8)"),
        ("a.js", "assert.notEqual(f(1), 8)"),
        ("a.js", "g().forEach(x => { expect(x).toBe(8) })"),
        ("a.js", "if (g()) return;\nexpect(f(1)).toBe(8)"),
        ("a_test.go", 'if f(1) != want { t.Errorf("m") }'),
        ("a_test.go", 'if f(1) != 8 { t.Log("m") }'),
        ("a_test.go", 'if f(1) == 8 { t.Errorf("m") }'),
        ("a_test.go", "assert.Equal(t, Abs(2), F(1))"),
        ("a.rs", "assert_ne!(f(1), 8);"),
        ("a.rs", "assert_eq!(f(1), g(2));"),
        ("a.rs", "assert_eq!(f(1), 0xff);"),
        ("A.java", "assertNotEquals(8, f(1));"),
        ("A.java", "assertEquals(Math.abs(2), f(1));"),
        ("a.sh", '[ "$(f 1)" != 8 ]'),
        ("a.sh", 'g && exit 0\n[ "$(f 1)" = 8 ]'),
    ],
)
def test_no_contradiction_is_made_of_an_assertion_that_a_right_fix_may_pass_either_way(path, statement):
    assert list_contradicted_lines(path, statement) == []


@pytest.mark.parametrize(
    ("path", "source", "expected_names"),
    [
        (
            "a.py",
            "def helper(): pass\n@pytest.mark.xfail\ndef test_a(): pass\nclass T:\n    async def test_b(self): pass\n",
            ["test_b"],
        ),
        (
            "a.js",
            "describe('d', () => { it.skip('a', () => {}); it.each([1])('adds %i up', x => f(x)); it('todo'); })",
            ["adds"],
        ),
        ("a_test.go", "package a\nfunc TestMain(m *testing.M) {}\nfunc TestA(t *testing.T) {}\nfunc f() {}", ["TestA"]),
        ("a.rs", "#[test]\n#[should_panic]\nfn a() {}\nmod m { #[tokio::test]\nasync fn b() {} }\nfn c() {}", ["b"]),
        ("A.java", "class A { @Test(expected = E.class) void a() {} @Test void b() {} void c() {} }", ["b"]),
    ],
)
def test_language_finds_only_tests_that_must_pass(path, source, expected_names):
    language = find_language(path)
    tests = language.iter_tests(language.parse_source(source.encode()))
    assert [test.name for test in tests] == expected_names


@pytest.mark.parametrize("path", WRAPPERS)
def test_generation_survives_truncated_and_corrupted_source(path):
    rng = Random(path)
    body = "assert f(1) == [8]\nexpect(f(1)).toBe(8);\nassert_eq!(f(1), 8);\nassertEquals(8, f(1));\n[ $a = 8 ] || exit"
    source = WRAPPERS[path].format(body=textwrap.indent(body, "    ")).encode()
    for _ in range(150):
        start, end = sorted(rng.sample(range(len(source)), 2))
        corrupted_source = source[:start] + rng.choice([b"", b"\xff", b"(", b"\n"]) + source[end:]
        groups = generate_candidates([TestFile(path, corrupted_source, b"")], {}, rng, as_copies=True)
        assert len(groups.failing) == 1


@pytest.mark.parametrize(("path", "body"), [("a.py", "assert f(1) == 8"), ("a.js", "expect(f(1)).toBe(8);")])
def test_number_is_also_contradicted_by_a_slight_difference(path, body):
    source = WRAPPERS[path].format(body=f"    {body}").encode()

    groups = generate_candidates([TestFile(path, source, b"")], {}, Random(0), as_copies=False)

    assert sum(bool(re.search(rb"8\.001|7\.999", item.control.text)) for item in groups.contradictions) == 1


@pytest.mark.parametrize("path", [path for path in WRAPPERS if path != "a.sh"])
def test_name_of_a_control_starts_with_that_of_its_test(path):
    source = WRAPPERS[path].format(body="    f(1);").encode()
    language = find_language(path)
    [test] = language.iter_tests(language.parse_source(source))
    [candidate] = generate_candidates([TestFile(path, source, b"")], {}, Random(0), as_copies=False).failing
    control = candidate.control

    root = language.parse_source(source[: control.offset] + control.text + source[control.offset :])

    [_, control_test] = language.iter_tests(root)
    assert normalize_test_id(control_test.name) == normalize_test_id(test.name) + control.marker
