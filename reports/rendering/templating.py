"""Jinja environments that escape every interpolated value for their format."""

import re
from collections.abc import Callable

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from reports.formatting import escape_unprintable_characters
from reports.rendering.blocks import BulletListBlock, ChartBlock, ClaimCardBlock, HeadingBlock, TextBlock

MARKDOWN_METACHARACTER_PATTERN = re.compile(
    r"""
    [\\`*\[\]|~$]                   # Inline markup.
    | (?<![^\W_])_ | _(?![^\W_])    # An underscore at the edge of a word.
    | ^[#>+=-] | \#$                # A block marker, or the end of a heading.
    | (?<=^\d)[.)](?=\ )            # The marker of an ordered list item with one digit.
    | \{(?=[{%])                    # A template tag, which a wiki might expand.
    """,
    re.VERBOSE,
)
ORDERED_LIST_MARKER_PATTERN = re.compile(r"^(\d{2,9})([.)] )")
BLOCK_TYPE_BY_TEST_NAME = {
    "heading_block": HeadingBlock,
    "text_block": TextBlock,
    "bullet_list_block": BulletListBlock,
    "chart_block": ChartBlock,
    "claim_card_block": ClaimCardBlock,
}
"""The Jinja tests with which templates dispatch on a block's type: `{% if block is heading_block %}`."""


def escape_markdown(value: object) -> str:
    """Return `str(value)` as one line of Markdown that renders as literal text."""
    text = " ".join(escape_unprintable_characters(value).split())
    text = text.replace("&", "&amp;").replace("<", "&lt;")
    text = MARKDOWN_METACHARACTER_PATTERN.sub(r"\\\g<0>", text)
    return ORDERED_LIST_MARKER_PATTERN.sub(r"\1\\\2", text)


def _create_environment(convert_value: Callable[[object], str]) -> Environment:
    """`convert_value` is applied to each value that is not `Markup`. Its result is HTML-escaped unless it is one."""
    environment = Environment(
        loader=PackageLoader("reports.rendering"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else convert_value(value),
    )
    for test_name, block_type in BLOCK_TYPE_BY_TEST_NAME.items():
        environment.tests[test_name] = _create_type_test(block_type)
    return environment


def _create_type_test(block_type: type) -> Callable[[object], bool]:
    return lambda value: isinstance(value, block_type)


HTML_TEMPLATE_ENVIRONMENT = _create_environment(escape_unprintable_characters)
MARKDOWN_TEMPLATE_ENVIRONMENT = _create_environment(lambda value: Markup(escape_markdown(value)))
