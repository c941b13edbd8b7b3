"""The `--verbose` option, which prints the packages' debug log on stderr."""

import sys
from typing import Annotated

import typer

from bakeoff.cli.output import escape_control_characters

LOGGED_PACKAGES = ("bakeoff", "reports", "gates", "suites", "harness")
"""Third-party loggers stay disabled, since they may log headers and request bodies."""
LOG_FORMAT = "%(asctime)s %(name)s: %(message)s"


def configure_logging(verbose: bool) -> None:
    """If `verbose` is true, write the debug records of `LOGGED_PACKAGES` to stderr."""
    if not verbose:
        return
    import logging  # Lazy: `--help` does not need it.

    class EscapingFormatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return escape_control_characters(super().format(record))

    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(EscapingFormatter(LOG_FORMAT))
    for package in LOGGED_PACKAGES:
        logger = logging.getLogger(package)
        logger.setLevel(logging.DEBUG)
        logger.handlers = [handler]
        logger.propagate = False


VerboseOption = Annotated[
    bool, typer.Option("--verbose", callback=configure_logging, expose_value=False, help="Print a debug log on stderr.")
]
