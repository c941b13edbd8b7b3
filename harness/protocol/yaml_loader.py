"""Loading of hand-written YAML into a pydantic model, with a line number for each error.

Scalars stay text until a field's type converts them, so `no`, `1.10` and an unquoted date never change meaning.
"""

import difflib
import re
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from harness.errors import InvalidInputError
from harness.protocol.fields import BASE_DIRECTORY_CONTEXT_KEY
from harness.utils.filesystem import read_text_with_limit

MAX_DOCUMENT_BYTES = 1024 * 1024
MAX_DOCUMENT_DEPTH = 32
MAX_DOCUMENT_VALUES = 100_000
MAX_REPORTED_ERRORS = 10
MAX_QUOTED_CHARACTERS = 60
MERGE_KEY = "<<"
YAML_TAG_PATTERN = re.compile(r"!(?!!)\S{0,60}")
NUL_OR_SURROGATE_PATTERN = re.compile("[\0\ud800-\udfff]")

KeyPath = tuple[str | int, ...]
"""The mapping keys and list indices that lead from the document's root to a value."""


def load_yaml_document[M: BaseModel](path: Path, model: type[M], description: str) -> M:
    """Read `path` into `model`, or raise `InvalidInputError`. `description` names the file in errors.

    Relative paths in the document are resolved against its directory. A key with no value is treated as absent.
    """
    parser = _DocumentParser(path.name, read_text_with_limit(path, MAX_DOCUMENT_BYTES, description))
    content = parser.parse_document()
    try:
        return model.model_validate(content or {}, context={BASE_DIRECTORY_CONTEXT_KEY: path.absolute().parent})
    except ValidationError as error:
        messages = [
            f"{path.name}, {_format_validation_error(details, model, parser.line_numbers)}"
            for details in error.errors()[:MAX_REPORTED_ERRORS]
        ]
        raise InvalidInputError(
            "\n".join(dict.fromkeys(messages)),
            f"Correct {path.name} and run the command again.",
            code="invalid_setting",
        ) from None


class _DocumentParser:
    """Converts YAML text to dicts, lists, strings and None, and records the line number of every key path."""

    def __init__(self, file_name: str, text: str) -> None:
        self.line_numbers: dict[KeyPath, int] = {(): 1}
        self._file_name = file_name
        self._text = text
        self._value_count = 0

    def parse_document(self) -> Any:
        """Return the document's content, or None if it is empty. Raise `InvalidInputError` for invalid YAML."""
        try:
            root_node = yaml.compose(self._text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line_number = error.problem_mark.line + 1 if error.problem_mark else 1
            message = f"{error.problem}. Indent with spaces, and quote text that contains ': '"
            raise self._build_error(line_number, message, code="invalid_yaml") from None
        except yaml.YAMLError as error:
            raise self._build_error(1, str(error).splitlines()[0], code="invalid_yaml") from None
        except RecursionError:
            message = f"it nests deeper than {MAX_DOCUMENT_DEPTH} levels"
            raise self._build_error(1, message, code="yaml_limit_exceeded") from None
        return self._convert_node(root_node, ()) if root_node else None

    def _convert_node(self, node: yaml.Node, key_path: KeyPath) -> Any:
        line_number = self.line_numbers.setdefault(key_path, node.start_mark.line + 1)

        self._value_count += 1  # counts every expansion of an alias
        if len(key_path) > MAX_DOCUMENT_DEPTH or self._value_count > MAX_DOCUMENT_VALUES:
            message = f"it is over the limit of {MAX_DOCUMENT_DEPTH} levels or {MAX_DOCUMENT_VALUES:,} values"
            raise self._build_error(line_number, message, code="yaml_limit_exceeded")
        if match := YAML_TAG_PATTERN.match(self._text, node.start_mark.index):
            message = f"YAML parses `{match[0]}` as a tag, and discards it. Quote text that starts with !"
            raise self._build_error(line_number, message, code="unexpected_yaml_tag")

        if isinstance(node, yaml.SequenceNode):
            return [self._convert_node(item, (*key_path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, key_path)

        if NUL_OR_SURROGATE_PATTERN.search(node.value):
            message = "a backslash escape gives a NUL or a surrogate, which no command accepts. Use single quotes"
            raise self._build_error(line_number, message, code="invalid_yaml_escape")
        return None if node.tag.endswith(":null") else node.value

    def _convert_mapping(self, node: yaml.MappingNode, key_path: KeyPath) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key_node, value_node in node.value:
            line_number = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                message = "a key must be plain text. Quote a value that starts with {"
                raise self._build_error(line_number, message, code="invalid_yaml")

            key = key_node.value
            child_path = (*key_path, key)
            if key in values:
                message = f"`{key}` repeats line {self.line_numbers[child_path]}"
                raise self._build_error(line_number, message, code="duplicate_key")
            self.line_numbers[child_path] = line_number
            values[key] = self._convert_node(value_node, child_path)

        inherited_values = self._merge_mappings(values.pop(MERGE_KEY, []), (*key_path, MERGE_KEY))
        # An empty value selects a setting's default, but a repository's service is selected by its name alone.
        keeps_empty_values = key_path[:1] == ("repositories",) and key_path[2:][-1:] == ("services",)
        items = (inherited_values | values).items()
        return {key: value for key, value in items if value is not None or keeps_empty_values}

    def _merge_mappings(self, merge_value: Any, key_path: KeyPath) -> dict[str, Any]:
        """Merge the value of a `<<` key, which is a mapping or a list of them. Earlier mappings take precedence."""
        mappings = merge_value if isinstance(merge_value, list) else [merge_value]
        merged_values: dict[str, Any] = {}
        for mapping in mappings:
            if not isinstance(mapping, dict):
                message = f"`{MERGE_KEY}` needs a mapping to merge"
                raise self._build_error(self.line_numbers[key_path], message, code="invalid_yaml")
            merged_values = mapping | merged_values
        return merged_values

    def _build_error(self, line_number: int, message: str, *, code: str) -> InvalidInputError:
        return InvalidInputError(
            f"{self._file_name}, line {line_number}: {message}.", f"Correct {self._file_name} and try again.", code=code
        )


def _format_validation_error(details: ErrorDetails, model: type[BaseModel], line_numbers: Mapping[KeyPath, int]) -> str:
    """Return "line N: message", for the longest prefix of the error's key path that is in the document."""
    error_path = details["loc"]
    document_path = error_path
    while document_path not in line_numbers:
        document_path = document_path[:-1]
    location = f"line {line_numbers[document_path]}"
    key_name = _format_key_path(document_path)

    if details["type"] == "extra_forbidden":
        valid_keys = _list_valid_keys(model, error_path[:-1])
        closest_keys = difflib.get_close_matches(str(error_path[-1]).lower(), valid_keys, n=1, cutoff=0)
        hint = f" The nearest known key is `{closest_keys[0]}`." if closest_keys else ""
        return f"{location}: unknown key `{key_name}`.{hint}"
    if details["type"] == "missing":
        return f"{location}: `{_format_key_path(error_path)}` is required."

    if details["type"] in ("model_type", "dict_type"):
        message = "it should be a mapping of `key: value` lines"
    else:
        message = details["msg"].removeprefix("Value error, ").rstrip(".")
    if not key_name:
        return f"{location}: {message}."

    input_value = details["input"]
    input_note = f" (found {input_value[:MAX_QUOTED_CHARACTERS]!r})" if isinstance(input_value, str) else ""
    return f"{location}: `{key_name}`: {message}{input_note}."


def _format_key_path(key_path: KeyPath) -> str:
    return ".".join(map(str, key_path))


def _list_valid_keys(model: type[BaseModel], key_path: KeyPath) -> list[str]:
    """Return the keys of the model that is nested at `key_path` in `model`."""
    is_dict_key = False  # a user-chosen name, such as an agent's, may be equal to a field's name
    for key in key_path:
        field = None if is_dict_key else model.model_fields.get(str(key))
        is_dict_key = field is not None and typing.get_origin(field.annotation) is dict
        if field:
            model = next(_iter_model_types(field.annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _iter_model_types(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the pydantic models in a type annotation, including its type arguments."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _iter_model_types(argument)
