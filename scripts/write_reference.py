"""Generate the reference pages and the report's JSON Schema from the code. A test fails if they are out of date."""

import importlib
import inspect
import json
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bakeoff.cli.registry import COMMANDS, load_command
from harness.protocol.schema import build_protocol_schema
from harness.storage.ledger import RECORD_TYPES
from reports.rendering.report_files import build_report_schema

JsonSchema = dict[str, Any]

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
GENERATED_MARKER = "<!-- The rest is written by scripts/write_reference.py. -->\n"
LIBRARY_PACKAGES = ("harness", "suites", "gates", "reports")
TYPE_NAMES = {
    "string": "text",
    "integer": "whole number",
    "boolean": "true or false",
    "object": "keys and values",
}
COMMON_OPTIONS = ("--json", "--verbose")


def format_cell(text: str) -> str:
    """Return `text` on one line, escaped for a Markdown table."""
    return " ".join(text.split()).replace("|", "\\|")


def describe_value_type(schema: JsonSchema) -> str:
    """Return the kind of value that `schema` accepts, in the manual's terms."""
    if "anyOf" in schema:
        choices = [choice for choice in schema["anyOf"] if choice.get("type") != "null"]
        descriptions = [describe_value_type(choice) for choice in choices if choice.get("title") != "short form"]
        return " or ".join(dict.fromkeys(descriptions))
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if "$ref" in schema:
        return "section"
    json_type = schema.get("type", "")
    if json_type == "array":
        return "list"
    return schema.get("title") or schema.get("format") or TYPE_NAMES.get(json_type, json_type)


def describe_default(section: JsonSchema, key: str) -> str:
    """Return "required", the key's default as code, or "" if its default is empty."""
    if key in section.get("required", ()):
        return "required"
    default = section["properties"][key].get("default")
    if default in (None, "", [], {}):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def iter_nested_sections(schema: object, key_path: str) -> Iterator[tuple[str, str]]:
    """Yield the key path and the definition's name of each section that a value of `schema` can hold."""
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        yield key_path, schema["$ref"].rpartition("/")[2]
    for choice in schema.get("anyOf", ()):
        yield from iter_nested_sections(choice, key_path)
    yield from iter_nested_sections(schema.get("items"), f"{key_path}[]")
    yield from iter_nested_sections(schema.get("additionalProperties"), f"{key_path}.NAME")


def render_protocol_reference() -> Iterator[str]:
    """Yield a table for each section of protocol.yaml. A section that occurs twice is described once."""
    protocol_schema = build_protocol_schema()
    key_path_by_definition: dict[str, str] = {}

    def render_section(section: JsonSchema, key_path: str) -> Iterator[str]:
        title = f"`{key_path}`" if key_path else "Top level"
        yield f"\n## {title}\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|"
        for key, field in section["properties"].items():
            default = format_cell(describe_default(section, key))
            description = format_cell(field.get("description", ""))
            yield f"| `{key}` | {describe_value_type(field)} | {default} | {description} |"

        for key, field in section["properties"].items():
            for nested_path, definition_name in iter_nested_sections(field, f"{key_path}.{key}".lstrip(".")):
                first_path = key_path_by_definition.setdefault(definition_name, nested_path)
                if first_path == nested_path:
                    yield from render_section(protocol_schema["$defs"][definition_name], nested_path)
                else:
                    yield f"\n## `{nested_path}`\n\nThe keys of `{first_path}`."

    return render_section(protocol_schema, "")


def get_metavar(parameter: Any) -> str:
    """Return the placeholder for the value of a command's parameter."""
    return parameter.metavar or parameter.name.upper()


def render_parameter_row(parameter: Any) -> str:
    """Return the table row of a command's argument or option."""
    description = format_cell(parameter.help)
    if parameter.param_type_name == "argument":
        return f"| `{format_cell(get_metavar(parameter))}` | {description} |"
    usage = ", ".join(parameter.opts)
    if not parameter.is_flag:
        usage += f" {get_metavar(parameter)}"
    if parameter.required:
        description += " Required."
    return f"| `{format_cell(usage)}` | {description} |"


def render_command_reference() -> Iterator[str]:
    """Yield the usage, help and parameters of each command, in alphabetical order."""
    for name in sorted(name for name, info in COMMANDS.items() if info.target):
        command = load_command(name)
        arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
        usage = " ".join([name, *map(get_metavar, arguments)])
        yield f"\n## `{usage}`\n\n{command.help}"

        parameters = [
            parameter for parameter in command.params if parameter.help and parameter.opts[0] not in COMMON_OPTIONS
        ]
        if parameters:
            yield "\n| | |\n|---|---|"
            yield from map(render_parameter_row, parameters)


def import_library_modules() -> None:
    """Import every module that may define a record type. The cluster's modules need Ray, and define none."""
    for package_name in LIBRARY_PACKAGES:
        package = importlib.import_module(package_name)
        for module in pkgutil.walk_packages(package.__path__, f"{package_name}."):
            if not module.name.startswith("harness.sandbox.cluster."):
                importlib.import_module(module.name)


def render_record_reference() -> Iterator[str]:
    """Yield a table row for each registered ledger record type."""
    import_library_modules()
    yield "\n| Kind | Meaning | Fields |\n|---|---|---|"
    for kind, record_type in sorted(RECORD_TYPES.items()):
        if record_type.__module__.partition(".")[0] not in LIBRARY_PACKAGES:
            continue
        summary = inspect.cleandoc(record_type.__doc__ or "").partition("\n\n")[0]
        record_type.model_rebuild()
        fields = []
        for name, field in record_type.model_fields.items():
            blob_marker = "†" if "'blob'" in f"{field.annotation}{field.metadata}" else ""
            fields.append(f"`{field.serialization_alias or name}`{blob_marker}")
        yield f"| `{kind}` | {format_cell(summary)} | {', '.join(fields)} |"


def render_pages() -> dict[Path, str]:
    """Return the contents of each generated file. A page keeps its text above `GENERATED_MARKER`."""
    lines_by_file_name = {
        "protocol.md": render_protocol_reference(),
        "commands.md": render_command_reference(),
        "ledger.md": render_record_reference(),
    }
    pages = {DOCS_DIRECTORY / "report.schema.json": json.dumps(build_report_schema(), indent=1)}
    for file_name, lines in lines_by_file_name.items():
        path = DOCS_DIRECTORY / file_name
        introduction = path.read_text().partition(GENERATED_MARKER)[0]
        pages[path] = introduction + GENERATED_MARKER + "\n".join(lines) + "\n"
    return pages


if __name__ == "__main__":
    for page_path, text in render_pages().items():
        page_path.write_text(text)
