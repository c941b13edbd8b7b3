"""Rendering of a new protocol: the reference protocol, with the user's repositories and the examples commented out."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from datetime import date
from importlib.resources import files

import yaml

from harness.protocol.schema import SCHEMA_FILE_NAME

SETTING_COMMENTS = {
    "public": "judged by its licence; if true, fresh tasks must be later than every side's training cut-off",
    "setup": "network on",
    "build": "network off",
    "test": "network off",
    "format": "gate 2 runs it on both sides' diffs",
    "test_paths": "the oracle's files; always protected",
}
EXAMPLES_COMMENT = "# Examples follow. Remove the `# ` from the parts that you need, and put in your own values."
UNWRAPPED_LINE_WIDTH = 10_000
MAX_COMMAND_LINE_LENGTH = 90
COMMAND_BREAK_PATTERN = re.compile(r"(?<=\S) (?=&& )|(?<=;) (?=(?:elif|else|then) |fi\b)")
"""Matches each space at which a long command is folded. YAML reads the line break as that space."""
BLOCK_MAPPING_DEPTH = 2
"""Sections and repositories have a line for each key. Deeper mappings, and all lists, are written in flow style."""


def render_protocol(repositories: Mapping[str, Mapping[str, object]], as_of: date | None) -> str:
    """Return the text of protocol.yaml. `repositories` has each repository's settings by name."""
    reference_text = files("harness.protocol").joinpath("reference.yaml").read_text("utf-8")
    header, _, remainder = reference_text.partition("\nrepositories:\n")
    # The example repositories end at the first blank line. Everything from `agents:` on is an example too.
    _, _, remainder = remainder.partition("\n\n")
    default_sections, _, example_sections = remainder.partition("\nagents:\n")
    if as_of:
        default_sections = re.sub(r"# as_of: \S+", f"as_of: {as_of}  ", default_sections)

    return "\n".join(
        [
            f"# yaml-language-server: $schema={SCHEMA_FILE_NAME}",
            header,
            render_entry(("repositories",), repositories),
            default_sections,
            EXAMPLES_COMMENT,
            "",
            textwrap.indent(f"agents:\n{example_sections}", "# "),
        ]
    )


def render_entry(key_path: Sequence[str], value: object) -> str:
    """Return the unindented lines of YAML that give `value` to the last key of `key_path`, with that key's comment."""
    key = key_path[-1]
    key_text = _dump_yaml([key], flow_style=True)[1:-1]
    if isinstance(value, Mapping) and len(key_path) <= BLOCK_MAPPING_DEPTH:
        entries = [render_entry([*key_path, child_key], child) for child_key, child in value.items()]
        return f"{key_text}:\n" + textwrap.indent("".join(entries), "  ")

    comment = f"   # {SETTING_COMMENTS[key]}" if key in SETTING_COMMENTS else ""
    if (
        isinstance(value, str)
        and len(value) > MAX_COMMAND_LINE_LENGTH
        and value.isprintable()
        and value == value.strip()
    ):
        folded_text = textwrap.indent(COMMAND_BREAK_PATTERN.sub("\n", value), "  ")
        return f"{key_text}: >-{comment}\n{folded_text}\n"
    if isinstance(value, Mapping | list | tuple):
        return f"{key_text}: {_dump_yaml(value, flow_style=True)}{comment}\n"
    return f"{_dump_yaml({key: value}, flow_style=False)}{comment}\n"


def _dump_yaml(value: object, flow_style: bool) -> str:
    return yaml.safe_dump(value, width=UNWRAPPED_LINE_WIDTH, default_flow_style=flow_style, sort_keys=False).rstrip()
