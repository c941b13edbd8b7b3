"""`image update`."""

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result
from bakeoff.cli.trials import open_trial
from harness.workspace.images.pins import get_or_pin_image_digest, get_or_pin_image_reference


def update_images(context: typer.Context, as_json: JsonOption = False) -> None:
    """Pin each image to the current digest of its name. Results under another digest are never mixed with new ones."""
    trial = open_trial(context)
    references = {}
    for repository_name in trial.protocol.repositories:
        digest = get_or_pin_image_digest(trial, repository_name, update=True)
        if digest:
            references[repository_name] = get_or_pin_image_reference(trial, repository_name)
    text = "\n".join(f"{name}: {reference}" for name, reference in references.items())
    emit_result(as_json, {"images": references}, text or "No repository has an `image`.")
