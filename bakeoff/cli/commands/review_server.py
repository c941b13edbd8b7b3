"""`review serve` and `review relink`."""

from typing import Annotated

import typer

from bakeoff.cli.options import HostOption, JsonOption, PortOption, PublicUrlOption, TlsCertificateOption, TlsKeyOption
from bakeoff.cli.output import emit_result, print_stderr, print_table
from bakeoff.cli.trials import open_trial
from gates.review.server.links import replace_reviewer_link
from gates.review.server.listener import ReviewServerConfig, serve_reviews


def serve_review_page(
    context: typer.Context,
    port: PortOption = 8642,
    host: HostOption = "127.0.0.1",
    url: PublicUrlOption = None,
    tls_cert: TlsCertificateOption = None,
    tls_key: TlsKeyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve the review page, and print each reviewer's private link.

    It runs until it is interrupted. Links and clocks survive a restart.
    """

    def print_links(links: dict[str, str]) -> None:
        emit_result(as_json, {"links": links}, lambda: print_table(("reviewer", "private link"), links.items()))
        print_stderr("Serving. Send each reviewer their own link. Stop with Ctrl-C: nothing is lost.")

    config = ReviewServerConfig(host, port, url, tls_cert, tls_key)
    serve_reviews(open_trial(context), config, print_links, print_stderr)


def relink_reviewer(
    context: typer.Context,
    reviewer: Annotated[str, typer.Argument(help="The reviewer's name.")],
    as_json: JsonOption = False,
) -> None:
    """Replace a reviewer's link.

    The old one stops working at once, on a running server too. Their reviews and their clock stay.
    """
    link_path = replace_reviewer_link(open_trial(context), reviewer)
    text = f"The old link no longer works. The new one is the server's address, then {link_path}"
    emit_result(as_json, {"path": link_path}, text)
