"""Image pins. A trial pins each image by digest at its first use, so that a tag that moves later changes nothing."""

from weakref import WeakKeyDictionary

from harness.storage.ledger import LedgerRecord
from harness.trial import Trial
from harness.workspace.images.sources import ImageSource


class ImagePinned(LedgerRecord):
    """The digest of a repository's image. A later record with the same repository and fingerprint replaces it."""

    kind = "image_pinned"

    repository: str
    """The repository's name in the protocol."""
    fingerprint: str
    """A hash of the reference, the Dockerfile or the files that `image` named."""
    digest: str
    """The image's digest, as `sha256:HEX`."""


_resolved_pins: WeakKeyDictionary[Trial, dict[str, ImagePinned]] = WeakKeyDictionary()
"""Memoizes `_resolve_pin` by trial and repository, since a fingerprint may hash a whole root file system."""


def get_image_source(trial: Trial, repository: str) -> ImageSource | None:
    """Return the source of the repository's `image`, or None if it has no image."""
    name = trial.protocol.get_repository(repository).image
    return ImageSource(name, trial.protocol.sandbox.backend) if name else None


def resolve_image_digest(trial: Trial, repository: str) -> str | None:
    """Return the image's pinned digest, or else its source's current digest, without appending to the ledger."""
    image = get_image_source(trial, repository)
    return _resolve_pin(trial, repository, image).digest if image else None


def get_or_pin_image_digest(trial: Trial, repository: str, *, update: bool = False) -> str | None:
    """Return the image's pinned digest, after appending a pin if the ledger has none. None means no image.

    If `update` is true, pin the source's current digest in place of an existing pin.
    """
    image = get_image_source(trial, repository)
    if image is None:
        return None
    if update:
        pin = ImagePinned(repository=repository, fingerprint=image.compute_fingerprint(), digest=image.resolve_digest())
    else:
        pin = _resolve_pin(trial, repository, image)
    recorded_pin = _find_recorded_pin(trial, repository, pin.fingerprint)
    if update or recorded_pin is None:
        with trial.ledger.acquire_write_lock():
            recorded_pin = _find_recorded_pin(trial, repository, pin.fingerprint)
            if recorded_pin is None or (update and recorded_pin != pin):
                trial.ledger.append(pin)
            else:
                pin = recorded_pin
    _resolved_pins.setdefault(trial, {})[repository] = pin
    return pin.digest


def pin_trial_images(trial: Trial) -> None:
    """Pin every repository's image. Call it before storing a hash that covers an image's digest."""
    for repository in trial.protocol.repositories:
        get_or_pin_image_digest(trial, repository)


def get_or_pin_image_reference(trial: Trial, repository: str) -> str | None:
    """Return `NAME@sha256:...`, or a file's name with its digest. The result holds no absolute path."""
    image = get_image_source(trial, repository)
    digest = get_or_pin_image_digest(trial, repository)
    return image.format_pinned_reference(digest) if image and digest else None


def _resolve_pin(trial: Trial, repository: str, image: ImageSource) -> ImagePinned:
    """Return the recorded pin of `image`, or else the pin that would be recorded now."""
    pins = _resolved_pins.setdefault(trial, {})
    if repository not in pins:
        fingerprint = image.compute_fingerprint()
        pin = _find_recorded_pin(trial, repository, fingerprint)
        pins[repository] = pin or ImagePinned(
            repository=repository, fingerprint=fingerprint, digest=image.resolve_digest()
        )
    return pins[repository]


def _find_recorded_pin(trial: Trial, repository: str, fingerprint: str) -> ImagePinned | None:
    for pin in reversed(trial.ledger.read_records(ImagePinned)):
        if pin.repository == repository and pin.fingerprint == fingerprint:
            return pin
    return None
