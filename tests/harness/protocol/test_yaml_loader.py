"""Loading of protocol.yaml, and the errors for invalid documents."""

from contextlib import suppress
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import InvalidInputError
from harness.protocol.model import Protocol
from harness.protocol.yaml_loader import load_yaml_document
from harness.workspace.protected_paths import compile_protected_patterns

REFERENCE_YAML = (Path(__file__).parents[3] / "protocol.yaml").read_text()
MINIMAL_YAML = "repositories:\n  service:\n    source: repo\n    test: run {junit}\n"


def load_protocol(directory, content):
    path = directory / "protocol.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_yaml_document(path, Protocol, "protocol")


def build_exponential_aliases():
    """Return a document of 12 lists, each of which repeats the previous one 9 times."""
    lines = []
    item = "x"
    for level in range(12):
        lines.append(f"a{level}: &a{level} [{', '.join([item] * 9)}]\n")
        item = f"*a{level}"
    return "".join(lines)


def test_load_reference_protocol_resolves_paths_and_units(tmp_path):
    protocol = load_protocol(tmp_path, REFERENCE_YAML)

    assert protocol.repositories["service"].source == str(tmp_path.parent / "service")
    assert protocol.agents["ours"].timeout == 1800
    assert protocol.sandbox.memory == 4 * 1024**3


def test_load_accepts_crlf_and_byte_order_mark(tmp_path):
    windows_content = REFERENCE_YAML.replace("\n", "\r\n").encode("utf-8-sig")

    assert load_protocol(tmp_path, windows_content) == load_protocol(tmp_path, REFERENCE_YAML)


def test_load_converts_scalars_by_field_type(tmp_path):
    content = MINIMAL_YAML + (
        "    branch: 010\n"
        "    public: no\n"
        "name: 2027-01-04\n"
        "agents:\n"
        "  no: {side: Incumbent, command: true, model: 1.10}\n"
        "suite: {as_of: 2027/1/4}"
    )

    protocol = load_protocol(tmp_path, content)

    assert protocol.name == "2027-01-04"
    assert protocol.suite.as_of == date(2027, 1, 4)
    assert protocol.repositories["service"].branch == "010"
    assert protocol.repositories["service"].public is False
    assert protocol.agents["no"].model == "1.10"
    assert protocol.agents["no"].command == "true"


def test_load_merges_mappings_in_order_of_precedence(tmp_path):
    agents = "agents:\n  a: {<<: [{side: incumbent, model: first}, {model: second, command: x}], command: y}\n"

    agent = load_protocol(tmp_path, MINIMAL_YAML + agents).agents["a"]

    assert agent.model == "first"
    assert agent.command == "y"


def test_load_anchors_shell_style_path_patterns(tmp_path):
    content = MINIMAL_YAML + "    protected_paths: [./ci/, /workspace/check.sh, '!./ci/notes.md']\n"

    patterns = compile_protected_patterns(load_protocol(tmp_path, content).repositories["service"])

    assert patterns.match_file("ci/run")
    assert patterns.match_file("check.sh")
    assert not patterns.match_file("ci/notes.md")
    assert not patterns.match_file("src/ci/run")


# Each case is the document, the error's code, and what its cause must contain.
INVALID_DOCUMENTS = {
    "unknown_key": (
        MINIMAL_YAML + "    tset_paths: x\n",
        "invalid_setting",
        ["line 5", "`repositories.service.tset_paths`", "`test_paths`"],
    ),
    "duplicate_key": (MINIMAL_YAML + "    source: other\n", "duplicate_key", ["line 5", "`source`", "line 3"]),
    "day_first_date": (
        MINIMAL_YAML + "suite: {as_of: 04/01/2027}",
        "invalid_setting",
        ["line 5", "`suite.as_of`", "2027-01-04"],
    ),
    "size_without_unit": (MINIMAL_YAML + "sandbox: {memory: 4}", "invalid_setting", ["`sandbox.memory`", "4G"]),
    "missing_key": (
        MINIMAL_YAML.replace("    test: run {junit}\n", ""),
        "invalid_setting",
        ["`repositories.service.test`"],
    ),
    "tab_indentation": (MINIMAL_YAML.replace("    source", "\tsource"), "invalid_yaml", ["line 3", "spaces"]),
    "unknown_harness": (
        MINIMAL_YAML + "agents: {a: {side: challenger, harness: b}}",
        "invalid_setting",
        ["`agents.a.harness`"],
    ),
    "negated_pattern_as_tag": (
        MINIMAL_YAML + "    test_paths:\n    - tests/\n    - !tests/data\n",
        "unexpected_yaml_tag",
        ["line 7", "`!tests/data`"],
    ),
    "shell_negation_as_tag": (MINIMAL_YAML + "    build: ! grep -q x y\n", "unexpected_yaml_tag", ["line 5", "`!`"]),
    "nul_escape": (MINIMAL_YAML + '    build: "find -print0 | tr \\0 x"\n', "invalid_yaml_escape", ["line 5"]),
    "backslash_separator": (
        MINIMAL_YAML + "    protected_paths: [ci\\checks]\n",
        "invalid_setting",
        ["line 5", "protected_paths", "with /"],
    ),
    "backslash_before_wildcard": (
        MINIMAL_YAML + "    protected_paths: .github\\**\n",
        "invalid_setting",
        ["line 5", "protected_paths", "with /"],
    ),
    "comma_separated_patterns": (
        MINIMAL_YAML + "    test_paths: tests/, spec/\n",
        "invalid_setting",
        ["line 5", "test_paths", "[docs/, src/*.md]"],
    ),
    "invalid_pattern": (MINIMAL_YAML + "    test_paths: ['[z-a]']\n", "invalid_setting", ["line 5", ".gitignore"]),
    "assignment_as_key": (MINIMAL_YAML + "    env: {CI=true: x}\n", "invalid_setting", ["line 5", "`NAME: value`"]),
    "empty_document": ("", "invalid_setting", ["`repositories`"]),
    "list_document": ("- a list", "invalid_setting", ["`key: value`"]),
    "utf16": (MINIMAL_YAML.encode("utf-16"), "file_not_utf8", []),
    "deep_nesting": ("name: " + "[" * 5000, "yaml_limit_exceeded", ["32"]),
    "exponential_aliases": (build_exponential_aliases(), "yaml_limit_exceeded", ["100,000"]),
    "large_file": ("#" * 2**21, "file_too_large", ["1,048,576"]),
}


@pytest.mark.parametrize("case_name", INVALID_DOCUMENTS)
def test_load_reports_location_and_cause_of_error(tmp_path, case_name):
    content, expected_code, expected_fragments = INVALID_DOCUMENTS[case_name]

    with pytest.raises(InvalidInputError) as raised:
        load_protocol(tmp_path, content)

    assert raised.value.code == expected_code
    assert "protocol.yaml" in raised.value.cause
    for fragment in expected_fragments:
        assert fragment in raised.value.cause


@pytest.mark.slow
@given(
    offset=st.integers(0, len(REFERENCE_YAML)),
    deleted_length=st.integers(0, 30),
    inserted_text=st.text("{}[]:-&*!|>?#\"'\n\t ,.a0\0", max_size=6),
)
def test_load_raises_only_invalid_input_error_for_random_edits(tmp_path_factory, offset, deleted_length, inserted_text):
    content = REFERENCE_YAML[:offset] + inserted_text + REFERENCE_YAML[offset + deleted_length :]

    with suppress(InvalidInputError):
        assert load_protocol(tmp_path_factory.mktemp("protocol"), content).repositories


def test_service_without_settings_is_kept_beside_one_with_settings(tmp_path):
    services = "    services:\n      postgres:\n      search: {start: serve, ready: probe}\n"

    protocol = load_protocol(tmp_path, MINIMAL_YAML + services)

    assert list(protocol.repositories["service"].services) == ["postgres", "search"]
