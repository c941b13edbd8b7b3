"""`suite review`."""

from typing import Annotated

import typer

from bakeoff.cli.options import HostOption, JsonOption, PortOption, PublicUrlOption, TlsCertificateOption, TlsKeyOption
from bakeoff.cli.output import emit_result, print_stderr, print_table
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from gates.registration.changes import format_task_list
from gates.review.authors.app import revalidate_unsealed_tasks, serve_author_reviews
from gates.review.server.listener import ReviewServerConfig


def review_suite(
    context: typer.Context,
    port: PortOption = 8643,
    host: HostOption = "127.0.0.1",
    url: PublicUrlOption = None,
    tls_cert: TlsCertificateOption = None,
    tls_key: TlsKeyOption = None,
    relink: Annotated[list[str] | None, typer.Option(metavar="AUTHOR", help="Replace this author's link.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Serve each author of a fix a private link, to approve, edit or drop their own tasks.

    It runs until it is interrupted. Links survive a restart. Sealed tasks are read-only, so run it before `register`.
    """

    def print_links(links: dict[str, str], unassigned_ids: list[str]) -> None:
        result = {"links": links, "unassigned": unassigned_ids}
        emit_result(as_json, result, lambda: print_table(("author", "private link"), links.items()))
        if unassigned_ids:
            print_stderr(
                f"No link opens these tasks, whose history names no person: {format_task_list(unassigned_ids)}."
            )
        print_stderr("Serving. Send each author their own link. Stop with Ctrl-C: nothing is lost.")

    config = ReviewServerConfig(host, port, url, tls_cert, tls_key)
    trial = open_trial(context)
    with open_progress_display() as progress:
        revalidate_unsealed_tasks(trial, progress)
    serve_author_reviews(trial, config, relink or (), print_links, print_stderr)
