"""The authors' private links. Names and tokens are stored only in blobs."""

import json
import secrets
from collections import Counter
from collections.abc import Collection, Iterable

from gates.review.authors.attribution import Author
from gates.review.server.tokens import create_token, hash_token, read_link_path
from harness.errors import InvalidInputError
from harness.storage.blobs import BlobStore
from harness.storage.ledger import Ledger
from harness.trial import Trial
from suites.tasks.approvals import AuthorLink

SALT_BYTES = 16


def label_authors(authors: Iterable[Author]) -> dict[str, Author]:
    """Return the distinct `authors` by label, sorted. A label is the name, with the address if the name is shared."""
    author_by_key = {author.key: author for author in authors}
    name_counts = Counter(name for name, _ in author_by_key)
    return {
        author.name if name and name_counts[name] == 1 else str(author): author
        for (name, _), author in sorted(author_by_key.items())
    }


def get_or_create_author_link_paths(
    trial: Trial, authors: Iterable[Author], relinked_labels: Collection[str] = ()
) -> dict[str, str]:
    """Return the URL path of each author's link, by label. Links that do not exist are appended to the ledger.

    The links of `relinked_labels` are replaced. Raise `InvalidInputError` if one of those is no author's label.
    """
    author_by_label = label_authors(authors)
    for label in relinked_labels:
        if label not in author_by_label:
            raise InvalidInputError(
                f"`--relink` is {label!r}, which is not the author of any task.",
                f"Specify one of: {', '.join(author_by_label)}.",
                code="author_not_found",
            )

    with trial.ledger.acquire_write_lock():
        link_by_key = {read_author(trial.blobs, link).key: link for link in _list_current_links(trial.ledger)}
        new_links = []
        for label, author in author_by_label.items():
            link = link_by_key.get(author.key)
            if link is None or label in relinked_labels:
                author_blob = link.author if link else trial.blobs.put(_serialize_author(author))
                link_by_key[author.key] = AuthorLink(author=author_blob, token=create_token(trial.blobs))
                new_links.append(link_by_key[author.key])
        trial.ledger.append(*new_links)
    return {
        label: read_link_path(trial.blobs, link_by_key[author.key].token) for label, author in author_by_label.items()
    }


def find_link_by_token(ledger: Ledger, token: str) -> AuthorLink | None:
    """Return the link that has `token`, or None if it is unknown or revoked."""
    presented_hash = hash_token(token)
    return next((link for link in _list_current_links(ledger) if link.token == presented_hash), None)


def read_author(blobs: BlobStore, link: AuthorLink) -> Author:
    """Return the author to whom `link` belongs."""
    fields = json.loads(blobs.get(link.author))
    return Author(name=fields["name"], email=fields["email"])


def _serialize_author(author: Author) -> str:
    return json.dumps({"name": author.name, "email": author.email, "salt": secrets.token_hex(SALT_BYTES)})


def _list_current_links(ledger: Ledger) -> list[AuthorLink]:
    return list({link.author: link for link in ledger.read_records(AuthorLink)}.values())
