"""Writing of the report files that `verify --rebuild` renders from verified evidence."""

import os
from pathlib import Path

from harness.errors import InvalidInputError, convert_os_error
from harness.utils.filesystem import create_output_directory
from reports.rendering.manifest import MANIFEST_FILE_NAME
from reports.rendering.report_files import BUNDLE_LEDGER_FILE_NAME, REPORT_FILE_NAMES, RenderedReport


def require_no_report_files(directory: Path) -> None:
    """Raise `InvalidInputError` if `directory` contains a file of a report or of an extracted bundle."""
    for name in (*REPORT_FILE_NAMES.values(), BUNDLE_LEDGER_FILE_NAME):
        if os.path.lexists(directory / name):
            raise InvalidInputError(
                f"The `--rebuild` directory {directory} already contains {name}, and evidence is never overwritten.",
                "Specify a new directory.",
                code="rebuild_directory_in_use",
            )


def write_rebuilt_report(rendered: RenderedReport, directory: Path, manifest: bytes | None) -> None:
    """Create the report's files, except the PDF, and any `manifest` in `directory`. An existing file is an error."""
    files = rendered.encode_files()
    if manifest:
        files[MANIFEST_FILE_NAME] = manifest
    create_output_directory(directory)
    try:
        for name, content in files.items():
            with (directory / name).open("xb") as file:
                file.write(content)
    except OSError as error:
        raise convert_os_error(error) from None
