"""The identifier of the code that seals a trial and generates its report."""

import json
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path

from harness.utils.hashing import hash_bytes
from harness.utils.subprocesses import run_subprocess

RELEASE_SOURCE_GLOBS = ("gates/**/*.py", "reports/**/*.py", "reports/rendering/templates/*", "suites/**/*.py")
SOURCE_HASH_LENGTH = 8
SOURCE_ROOT = Path(__file__).parents[2]


@cache
def compute_release_id() -> str:
    """Return `VERSION+SOURCE_HASH`. Two installs from git can have the same version and different wording."""
    source_paths: list[Path] = []
    for pattern in RELEASE_SOURCE_GLOBS:
        source_paths += sorted(SOURCE_ROOT.glob(pattern))
    source_hash = hash_bytes(b"".join(path.read_bytes() for path in source_paths))
    return f"{version('bakeoff')}+{source_hash[:SOURCE_HASH_LENGTH]}"


def find_release_commit() -> str | None:
    """Return the git commit that bakeoff was installed from or is checked out at, or None for any other install."""
    origin = json.loads(distribution("bakeoff").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        return str(origin["vcs_info"]["commit_id"])
    if not (SOURCE_ROOT / ".git").exists():
        return None
    result = run_subprocess(["git", "-C", SOURCE_ROOT, "rev-parse", "HEAD"], allowed_exit_codes=None)
    return result.stdout.decode().strip() or None
