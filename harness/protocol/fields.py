"""The value types of protocol fields. Every scalar arrives as text, and its field's type determines its meaning."""

import os
import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo

SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
BYTES_PER_UNIT = {
    **dict.fromkeys(("k", "kb", "kib"), 1024),
    **dict.fromkeys(("m", "mb", "mib"), 1024**2),
    **dict.fromkeys(("g", "gb", "gib"), 1024**3),
    **dict.fromkeys(("t", "tb", "tib"), 1024**4),
}
QUANTITY_PATTERN = re.compile(r"(?P<amount>\d{1,9}(?:\.\d+)?)\s*(?P<unit>[a-z]+)")
DATE_PATTERN = re.compile(r"(?P<year>\d{4})[-/.](?P<month>\d{1,2})[-/.](?P<day>\d{1,2})([T ].*)?")
BASE_DIRECTORY_CONTEXT_KEY = "base_directory"
"""The key, in pydantic's validation context, of the directory against which relative paths are resolved."""


class ConfigSection(BaseModel):
    """An immutable section that rejects unknown keys.

    Each field's docstring is its entry in the schema and in the manual, and must directly follow the field.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


def _parse_quantity(text: str, multiplier_by_unit: Mapping[str, float], examples: str) -> float:
    match = QUANTITY_PATTERN.fullmatch(text.strip().lower())
    if not match or match["unit"] not in multiplier_by_unit or float(match["amount"]) == 0:
        raise ValueError(f"write an amount above zero with its unit, such as {examples}")
    return float(match["amount"]) * multiplier_by_unit[match["unit"]]


def parse_duration(value: object) -> object:
    """Convert text such as `30m` to seconds, or raise ValueError. Return a value that is not text unchanged."""
    return _parse_quantity(value, SECONDS_PER_UNIT, "2s, 30m or 1h") if isinstance(value, str) else value


def parse_size(value: object) -> object:
    """Convert text such as `4G` to bytes, or raise ValueError. Return a value that is not text unchanged."""
    return int(_parse_quantity(value, BYTES_PER_UNIT, "512M or 4G")) if isinstance(value, str) else value


def parse_date(text: str) -> date:
    """Parse a year, month and day separated by `-`, `/` or `.`, ignoring any time of day, or raise ValueError."""
    match = DATE_PATTERN.fullmatch(text.strip())
    if not match:
        raise ValueError("write the year first, such as 2027-01-04")
    return date(int(match["year"]), int(match["month"]), int(match["day"]))


def resolve_document_path(path: Path | str, info: ValidationInfo) -> Path:
    """Return `path` as an absolute path, relative to the document's directory. Expand `~`, but not symlinks."""
    base_directory = (info.context or {}).get(BASE_DIRECTORY_CONTEXT_KEY, ".")
    return Path(os.path.abspath(Path(base_directory, os.path.expanduser(path))))


def _parse_date_if_text(value: object) -> object:
    return parse_date(value) if isinstance(value, str) else value


def _normalize_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _wrap_scalar_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _normalize_whitespace(text: str) -> str:
    return " ".join(text.split())


def _validate_config_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.@+ -]{0,79}", name):
        raise ValueError("a name has up to 80 letters, digits, spaces and . _ - + @, and starts with a letter or digit")
    return name


def _validate_environment_key(name: str) -> str:
    if not name or "=" in name:
        raise ValueError("write `NAME: value`")
    return name


def _normalize_path_pattern(pattern: str) -> str:
    """Validate `pattern`, and replace a leading `./` or `/workspace/` with the `/` that anchors a gitignore pattern."""
    from harness.utils.path_patterns import is_valid_path_pattern  # Lazy: most protocols do not need pathspec.

    if not is_valid_path_pattern(pattern):
        raise ValueError("write a pattern as in a .gitignore file")
    return re.sub(r"^(!?)(\.|/workspace)/", r"\1/", pattern)


def _reject_mistyped_pattern(pattern: str) -> str:
    """Reject Windows separators and comma-separated lists. Both are valid patterns that silently match nothing."""
    if re.search(r"\\[\w*.]|, ", pattern):
        raise ValueError("write a list, such as [docs/, src/*.md], with / between directories")
    return pattern


CaseInsensitive = BeforeValidator(_normalize_case)
ScalarOrList = BeforeValidator(_wrap_scalar_in_list)

Duration = Annotated[float, BeforeValidator(parse_duration)]
SizeInBytes = Annotated[int, BeforeValidator(parse_size)]
CalendarDate = Annotated[date, BeforeValidator(_parse_date_if_text)]
ConfigName = Annotated[str, AfterValidator(_validate_config_name)]
NormalizedText = Annotated[str, AfterValidator(_normalize_whitespace)]
HostPath = Annotated[Path, AfterValidator(resolve_document_path)]
StringList = Annotated[tuple[str, ...], ScalarOrList]
PathPattern = Annotated[str, AfterValidator(_normalize_path_pattern)]
PathPatternList = Annotated[tuple[Annotated[PathPattern, AfterValidator(_reject_mistyped_pattern)], ...], ScalarOrList]
EnvironmentVariables = dict[Annotated[str, AfterValidator(_validate_environment_key)], str]
