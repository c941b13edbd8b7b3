"""The generated parts of a statement. Their wording is recognized in stored statements, so it must not change."""

from collections.abc import Sequence

CLOSING_REQUEST = (
    "Make this change in the code in /workspace. "
    "Work unattended: nobody can answer a question, and there is no network."
)
NOTES_HEADING = "The change is expected to provide these:"
EXAMPLES_HEADING = "For example, this is expected to hold:"
INTERFACE_NOTE_HEADING = "Interface: the change is expected to provide these."
"""The heading of the generated part of a statement that release 0.2.0 stored."""
GENERATED_LINES = (CLOSING_REQUEST, NOTES_HEADING, EXAMPLES_HEADING, INTERFACE_NOTE_HEADING)


def format_statement(request: str, sections: Sequence[str] = ()) -> str:
    """Return the text that an agent gets: `request`, the generated `sections`, and `CLOSING_REQUEST`."""
    return "\n\n".join([request, *sections, CLOSING_REQUEST]) + "\n"


def extract_request(statement: str) -> str:
    """Return `statement` without the closing request, and without surrounding white space."""
    return statement.replace("\r\n", "\n").replace(CLOSING_REQUEST, "").strip()
