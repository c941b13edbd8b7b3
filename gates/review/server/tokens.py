"""The tokens of private links. The ledger holds only a token's hash, which is also the id of the token's blob."""

import secrets

from harness.storage.blobs import BlobId, BlobStore
from harness.utils.hashing import hash_bytes

TOKEN_BYTES = 20


def create_token(blobs: BlobStore) -> BlobId:
    """Store a new random token, and return its hash."""
    return blobs.put(secrets.token_hex(TOKEN_BYTES))


def hash_token(token: str) -> BlobId:
    """Return the hash of `token`, which is any text that a request presents."""
    return hash_bytes(token.encode(errors="replace"))


def read_link_path(blobs: BlobStore, token_hash: BlobId) -> str:
    """Return the URL path of the link whose token has `token_hash`."""
    return f"/r/{blobs.get_text(token_hash)}/"
