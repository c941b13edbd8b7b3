"""Tests of the separation of inline tests from the other code of a Rust file."""

from random import Random

import pytest

from harness.languages.inline_tests import extract_inline_tests, list_test_module_paths, replace_inline_tests

PRODUCT_ITEMS = [
    "pub fn double(x: i32) -> i32 { x * 2 } // trailing",
    'const TEXT: &str = "#[cfg(test)] mod tests { }";',
    "// #[test]\n\nfn commented() {}",
    "/// ```\n/// #[test]\n/// ```\npub struct Documented;",
    "#[cfg(not(test))]\nfn release_only() {}",
    "#[cfg(any(test, fuzzing))]\nfn shared() {}",
    '#[cfg(all(unix, feature = "test"))]\nfn feature() {}',
    "#[cfg(test)]\nconst LIMIT: u8 = 1;\n#[cfg(not(test))]\nconst LIMIT: u8 = 9;",
    "#[cfg_attr(test, derive(Debug))]\nstruct Plain;",
]
TEST_ITEMS = [
    "#[cfg(test)]\nmod unit { #[test] fn hidden() {} }",
    "/// Hidden.\n#[allow(unused)]\n// Between.\n#[cfg(all(unix, test))]\nfn hidden_helper() {}",
    "// About hidden.\n#[test]\n#[should_panic]\nfn hidden_panics() {}",
    '#[tokio::test(flavor = "multi_thread")]\nasync fn hidden_async() {}',
    "#[cfg(test)]\nuse std::hidden;",
    "mod inner { #![cfg(test)] fn hidden() {} }",
    "mod tests { use super::*; #[test] fn hidden() {} }",
    "#[cfg(test)]\nmod hidden_file;",
]


def replace_tests(source: str, donor: str, **options) -> str:
    return " ".join(replace_inline_tests(source.encode(), donor.encode(), **options).decode().split())


def build_random_source(rng: Random) -> tuple[bytes, list[str], list[str]]:
    """Return a file with a nested module, and its product items and its test items."""
    scopes = [rng.sample(PRODUCT_ITEMS, 3) + rng.sample(TEST_ITEMS, rng.randrange(4)) for _ in range(2)]
    outer, inner = ("\n\n".join(rng.sample(items, len(items))) for items in scopes)
    items = scopes[0] + scopes[1]
    source = f"{outer}\n\nmod nested {{\n{inner}\n}}\n".encode()
    return source, [item for item in items if item in PRODUCT_ITEMS], [item for item in items if item in TEST_ITEMS]


def test_replace_inline_tests_keeps_code_of_source_and_tests_of_donor():
    rng = Random(0)
    for _ in range(40):
        source, product_items, _ = build_random_source(rng)
        donor, _, test_items = build_random_source(rng)

        result = replace_inline_tests(source, donor)

        assert replace_inline_tests(source, source) == source
        assert replace_inline_tests(result, b"").split() == replace_inline_tests(source, b"").split()
        assert b"idden" not in replace_inline_tests(result, b"")
        assert all(item.removesuffix(" // trailing").encode() in result for item in product_items)
        assert sorted(extract_inline_tests(result).split()) == sorted(" ".join(test_items).encode().split())


@pytest.mark.parametrize(
    ("source", "donor", "expected"),
    [
        ("mod a { fn f() {} }", "mod a { #[test] fn t() {} }", "mod a { fn f() {} #[test] fn t() {} }"),
        ("fn f() {}", "mod a { #[test] fn t() {} }", "fn f() {}"),
        ("impl A { fn f() {} }", "impl A { #[cfg(test)] fn h() {} }", "impl A { fn f() {} #[cfg(test)] fn h() {} }"),
        ("fn f() {}", "impl A { #[cfg(test)] fn h() {} }", "fn f() {} #[cfg(test)] impl A { #[cfg(test)] fn h() {} }"),
        ("#[cfg(any())] #[test] fn t() {}", "#[test] fn t() {}", "#[test] fn t() {}"),
        ("fn f() {} #[cfg(any())]", "#[test] fn t() {}", "fn f() {} #[test] fn t() {} #[cfg(any())]"),
        (
            "#[test] fn t() {} fn f() {}",
            "#[cfg(test)] mod m; #[test] fn t() {}",
            "#[cfg(test)] mod m; #[test] fn t() {} fn f() {}",
        ),
    ],
    ids=["module", "missing module", "impl", "missing impl", "disabled", "trailing attribute", "order"],
)
def test_replace_inline_tests_places_tests_in_their_scope(source, donor, expected):
    assert replace_tests(source, donor) == expected


def test_replace_inline_tests_adds_only_imports_that_tests_lose():
    tests = "#[cfg(test)] mod tests { use super::*; use own::Own; fn t(_: Lost, _: Kept, _: Own) { io::x(a.field) } }"
    donor = f"use std::{{io::{{self}}, old::Name as Lost, Kept, Own, field, Unused}}; {tests}"

    result = replace_tests("struct Kept;", donor, add_imports=True)

    assert result == f"struct Kept; {tests[:-1]}use std::old::Name as Lost; use std::io; }}"


@pytest.mark.parametrize(
    ("path", "source", "expected_paths"),
    [
        ("src/lib.rs", "#[cfg(test)] mod support; mod product;", ["src/support.rs", "src/support/"]),
        ("src/a.rs", "mod b { #[cfg(test)] pub mod c; }", ["src/a/b/c.rs", "src/a/b/c/"]),
        ("src/a.rs", '#[cfg(test)] #[path = "a_tests.rs"] mod tests;', ["src/a_tests.rs"]),
    ],
)
def test_list_test_module_paths_follows_declarations(path, source, expected_paths):
    assert list_test_module_paths(path, source.encode()) == expected_paths
