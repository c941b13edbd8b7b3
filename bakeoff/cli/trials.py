"""Access to the trial that `-C` selects."""

import typer

from bakeoff.cli.options import get_trial_directory
from harness.trial import Trial


def open_trial(context: typer.Context, ray_address: str | None = None) -> Trial:
    """Open the selected trial, whose forks run on the cluster at `ray_address` if that is set."""
    return Trial(get_trial_directory(context), ray_address and ray_address.strip())


def find_trial(context: typer.Context, ray_address: str | None = None) -> Trial | None:
    """Open the selected trial as `open_trial` does, or return None if its directory has no protocol.yaml."""
    protocol_path = get_trial_directory(context) / "protocol.yaml"
    return open_trial(context, ray_address) if protocol_path.exists() else None
