"""The placeholders in a `test` command that stand for the shell scripts beside this module."""

import shlex
from importlib.resources import files

SCRIPT_NAME_BY_PLACEHOLDER = {"{each_package}": "each_package.sh", "{tap}": "tap_junit.sh"}


def expand_shell_helpers(command_line: str) -> str:
    """Return `command_line` with each placeholder replaced by a command that contains its script's source."""
    for placeholder, script_name in SCRIPT_NAME_BY_PLACEHOLDER.items():
        if placeholder in command_line:
            source = files(__package__).joinpath(script_name).read_text("utf-8")
            code = "\n".join(line for line in source.splitlines() if line and not line.lstrip().startswith("#"))
            command_line = _replace_word(command_line, placeholder, shlex.join(["sh", "-c", code, script_name]))
    return command_line


def _replace_word(command_line: str, placeholder: str, replacement: str) -> str:
    """Replace `placeholder`. Inside single quotes, as in the command of `{each_package}`, escape `replacement`."""
    expanded_line = ""
    quote = ""
    is_escaped = False
    *segments, last_segment = command_line.split(placeholder)
    for segment in segments:
        for character in segment:
            if is_escaped or (character == "\\" and quote != "'"):
                is_escaped = not is_escaped
            elif character in "'\"" and quote in ("", character):
                quote = "" if quote else character
        expanded_line += segment + (replacement.replace("'", "'\\''") if quote == "'" else replacement)
    return expanded_line + last_segment
