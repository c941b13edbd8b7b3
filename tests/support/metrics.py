"""A repository whose metrics are the variables that its `code.sh` sets, so comparisons are fast and deterministic."""

import difflib
from pathlib import Path

from tests.support.repos import GitRepo, create_sample_repo

BASELINE_CODE = "quality=0.5\nms=100\nrows=10\n"
SCORER_SCRIPT = '. ./code.sh\necho "{\\"quality\\": $quality, \\"ms\\": $ms, \\"rows\\": $rows}"\n'
SCORING_SETTINGS = {"score": "sh score.sh", "quality": "quality", "speed": "ms", "control": "rows", "rounds": 5}


def create_scored_repo(directory: Path, **options) -> GitRepo:
    """Create a sample repository that also has code.sh and score.sh. `options` go to `create_sample_repo`."""
    return create_sample_repo(directory, files={"code.sh": BASELINE_CODE, "score.sh": SCORER_SCRIPT}, **options)


def build_patch(path: str, old_text: str, new_text: str) -> str:
    """Return a unified diff of one file. An empty `old_text` means that the patch creates the file."""
    old_path = f"a/{path}" if old_text else "/dev/null"
    old_lines = old_text.splitlines(keepends=True)
    new_lines = new_text.splitlines(keepends=True)
    return "".join(difflib.unified_diff(old_lines, new_lines, old_path, f"b/{path}"))


def build_code_patch(line: str) -> str:
    """Return a patch that appends `line` to code.sh."""
    return build_patch("code.sh", BASELINE_CODE, f"{BASELINE_CODE}{line}\n")
