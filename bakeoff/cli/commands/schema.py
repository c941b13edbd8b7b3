"""`schema`."""

import json

from bakeoff.cli.options import JsonOption
from harness.protocol.schema import build_protocol_schema


def print_schema(as_json: JsonOption = False) -> None:
    """Print the JSON Schema of protocol.yaml, for editors."""
    print(json.dumps(build_protocol_schema(), default=str))
