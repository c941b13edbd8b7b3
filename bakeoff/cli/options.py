"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
JobsOption = Annotated[
    int | None, typer.Option(min=1, max=4096, help="How many at once. Default: what the machine allows.")
]
RayOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run forks on this Ray cluster.")]
AnywayOption = Annotated[bool, typer.Option("--anyway", help="Run even if it exposes or spends tasks too early.")]
NoPdfOption = Annotated[bool, typer.Option("--no-pdf", help="Omit the PDF, which takes longest.")]
PortOption = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]
HostOption = Annotated[str, typer.Option(help="The address to listen on.")]
PublicUrlOption = Annotated[str | None, typer.Option(help="The address that reviewers use, behind a proxy.")]
TlsCertificateOption = Annotated[Path | None, typer.Option(help="Serve HTTPS with this PEM certificate chain.")]
TlsKeyOption = Annotated[Path | None, typer.Option(help="Its key, if that is in another file.")]


def get_trial_directory(context: typer.Context) -> Path:
    """Return the value of `-C`, or the relative current directory if it was omitted."""
    directory: Path = context.obj
    return directory
