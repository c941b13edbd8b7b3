"""A row of an imported file, with typed accessors whose errors name the row's location."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any

from harness.errors import InvalidInputError
from harness.utils.csv_tables import normalize_column_name

INVALID_ROW_NEXT_STEP = "Correct the row, then run the command again. Nothing was recorded."
MAX_IDENTIFIER_LENGTH = 300
MAX_EXCERPT_LENGTH = 60

UNIX_TIMESTAMP_PATTERN = re.compile(r"\d{9,13}(\.\d+)?")
MAX_TIMESTAMP_SECONDS = 1e11
"""A larger Unix timestamp is in milliseconds."""
YEAR_FIRST_DATE_PATTERN = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
BEFORE_ONE_DIGIT_HOUR_PATTERN = re.compile(r"(?<=[ T])(?=\d:)")


class InvalidRowError(InvalidInputError):
    """A field of the row at `location` is missing or has an invalid value."""

    code = "invalid_row"

    def __init__(self, location: str, field: str, description: str) -> None:
        super().__init__(f"{location}, field `{field}`: {description}.", INVALID_ROW_NEXT_STEP)


@dataclass(frozen=True)
class SourceRow:
    """One row of another tool's file. Each `get_*` method raises `InvalidRowError` if the value is invalid."""

    location: str
    """The file and row, as error messages name them."""
    fields: Mapping[str, Any]
    """The values, keyed by `normalize_column_name(field)`."""

    @classmethod
    def from_value(cls, location: str, value: object) -> SourceRow:
        """Return a parsed object as a row. Raise `InvalidInputError` if `value` is not a dict."""
        if not isinstance(value, dict):
            excerpt = _truncate_value(json.dumps(value, default=str))
            raise InvalidInputError(
                f"{location}: it holds {excerpt}, not an object with fields.", INVALID_ROW_NEXT_STEP, code="invalid_row"
            )
        return cls(location, {normalize_column_name(str(key)): item for key, item in value.items()})

    def build_field_error(self, field: str, description: str) -> InvalidRowError:
        """Return an error that names this row and `field`."""
        return InvalidRowError(self.location, field, description)

    def find_field_name(self, *aliases: str) -> str:
        """Return the first of `aliases` that the row has or, if it has none, the first alias."""
        return next((alias for alias in aliases if self._has_field(alias)), aliases[0])

    def get_text(self, field: str) -> str:
        """Return a string or integer field as text, or "" if it is missing or null."""
        value = self._get_value(field)
        if isinstance(value, bool) or not isinstance(value, str | int | None):
            raise self.build_field_error(field, f"it should be text, not {_truncate_value(value)}")
        return "" if value is None else str(value)

    def get_required_text(self, field: str) -> str:
        """Return a text field that must be present and not blank."""
        text = self.get_text(field)
        if not text.strip():
            raise self.build_field_error(field, "it is null or empty" if self._has_field(field) else "it is missing")
        return text

    def get_identifier(self, field: str) -> str:
        """Return a required text field, stripped. It must be printable and within `MAX_IDENTIFIER_LENGTH`."""
        identifier = self.get_required_text(field).strip()
        if len(identifier) > MAX_IDENTIFIER_LENGTH or not identifier.isprintable():
            raise self.build_field_error(field, f"a name is one line of at most {MAX_IDENTIFIER_LENGTH} characters")
        return identifier

    def get_patch(self, field: str) -> bytes:
        """Return a text field as UTF-8, with surrogate escapes restored to the original bytes."""
        try:
            return self.get_text(field).encode(errors="surrogateescape")
        except UnicodeEncodeError as error:
            raise self.build_field_error(field, f"character {error.start} is not valid Unicode") from None

    def get_test_names(self, field: str) -> list[str]:
        """Return a list of strings, which may be JSON-encoded in a string. A missing field gives an empty list."""
        value = self._get_value(field) or []
        try:
            test_names = json.loads(value) if isinstance(value, str) else value
        except ValueError, RecursionError:
            test_names = None

        if not isinstance(test_names, list) or not all(isinstance(name, str) for name in test_names):
            description = f"it should be a JSON list of test names, not {_truncate_value(value)!r}"
            raise self.build_field_error(field, description)
        return test_names

    def get_datetime(self, field: str) -> datetime | None:
        """Return a date field in UTC, or None if it is missing or empty. A value with no time zone is read as UTC."""
        value = self._get_value(field)
        if value in (None, ""):
            return None
        try:
            timestamp = _parse_datetime(value)
            return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).astimezone(UTC)
        except ValueError, OverflowError, OSError:
            description = f"{_truncate_value(value)!r} is not a date with the year first"
            raise self.build_field_error(field, description) from None

    def _has_field(self, field: str) -> bool:
        return normalize_column_name(field) in self.fields

    def _get_value(self, field: str) -> Any:
        return self.fields.get(normalize_column_name(field))


def _truncate_value(value: object) -> str:
    return str(value)[:MAX_EXCERPT_LENGTH]


def _parse_datetime(value: object) -> datetime:
    """Convert a date, a Unix timestamp, or ISO 8601 text that may lack zero padding and use `/` or `.` in the date."""
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, time())

    text = str(value).strip().removesuffix(" UTC")
    if UNIX_TIMESTAMP_PATTERN.fullmatch(text):
        timestamp = float(text)
        seconds = timestamp / 1000 if timestamp > MAX_TIMESTAMP_SECONDS else timestamp
        return datetime.fromtimestamp(seconds, UTC)

    text = YEAR_FIRST_DATE_PATTERN.sub(lambda match: f"{match[1]}-{match[2]:0>2}-{match[3]:0>2}", text)
    text = BEFORE_ONE_DIGIT_HOUR_PATTERN.sub("0", text)
    return datetime.fromisoformat(text)
