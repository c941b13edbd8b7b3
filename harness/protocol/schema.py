"""The JSON Schema of protocol.yaml. It describes values as they are written, such as `30m`, not as they are parsed."""

import ast
import inspect
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple, override

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from harness.protocol.fields import ConfigSection, parse_duration, parse_size
from harness.protocol.model import Protocol

SCHEMA_FILE_NAME = "protocol.schema.json"
QUANTITY_SCHEMA_PATTERN = r"^\d+(\.\d+)?\s*[A-Za-z]+$"


class _QuantityType(NamedTuple):
    title: str
    multiplier_by_unit: Mapping[str, int]
    """The units in which defaults are shown, largest first."""

    def format_amount(self, amount: float) -> str:
        """Return `amount` in the largest unit that does not exceed it."""
        return next(
            f"{amount / multiplier:g}{unit}"
            for unit, multiplier in self.multiplier_by_unit.items()
            if amount >= multiplier
        )


_QUANTITY_TYPE_BY_PARSER = {
    parse_duration: _QuantityType("duration", {"h": 3600, "m": 60, "s": 1}),
    parse_size: _QuantityType("size", {"G": 1024**3, "M": 1024**2, "K": 1024}),
}


def build_protocol_schema() -> dict[str, Any]:
    """Return the JSON Schema of protocol.yaml, with each field's docstring as its description."""
    schema = Protocol.model_json_schema(schema_generator=_ProtocolSchemaGenerator)
    return {"$schema": _ProtocolSchemaGenerator.schema_dialect} | schema


class _ProtocolSchemaGenerator(GenerateJsonSchema):
    @override
    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """Describe the input of a `BeforeValidator`: a quantity with its unit, or a short form of the parsed type."""
        parsed_schema = super().function_before_schema(schema)
        for parser, quantity_type in _QUANTITY_TYPE_BY_PARSER.items():
            if schema["function"]["function"] is parser:
                return {"type": "string", "title": quantity_type.title, "pattern": QUANTITY_SCHEMA_PATTERN}

        if "enum" in parsed_schema or schema["schema"]["type"] == "model-fields":
            return parsed_schema
        return {"anyOf": [parsed_schema, {"type": ["string", "number"], "title": "short form"}]}

    @override
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Show a quantity's default with its unit, and omit a section's default."""
        json_schema = super().default_schema(schema)
        default = json_schema.get("default")
        for quantity_type in _QUANTITY_TYPE_BY_PARSER.values():
            if default and json_schema.get("title") == quantity_type.title:
                json_schema["default"] = quantity_type.format_amount(default)

        if "$ref" in json_schema:
            json_schema.pop("default", None)
        return json_schema

    @override
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """Add the docstrings of the model's fields, including inherited ones, as their descriptions."""
        json_schema = super().model_schema(schema)
        model = schema["cls"]
        section_classes = model.__mro__[: model.__mro__.index(ConfigSection)]
        for section_class in reversed(section_classes):
            for name, docstring in _iter_field_docstrings(section_class):
                field = model.model_fields.get(name)
                if field:
                    json_schema["properties"][field.alias or name]["description"] = docstring
        return json_schema

    @override
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _iter_field_docstrings(model: type) -> Iterator[tuple[str, str]]:
    """Yield each field's name and docstring. pydantic can read them too, but at import, which slows every command."""
    [class_definition] = ast.parse(inspect.getsource(model)).body
    for node, next_node in pairwise(ast.iter_child_nodes(class_definition)):
        if isinstance(node, ast.AnnAssign) and isinstance(next_node, ast.Expr):
            yield ast.unparse(node.target), inspect.cleandoc(ast.literal_eval(next_node.value))
