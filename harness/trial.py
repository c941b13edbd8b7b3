"""A trial's directory: `protocol.yaml`, and `.bakeoff/` with the ledger and the blobs."""

from functools import cached_property
from pathlib import Path

from harness.errors import InvalidInputError
from harness.protocol.model import Protocol
from harness.protocol.yaml_loader import load_yaml_document
from harness.storage.blobs import BlobStore
from harness.storage.ledger import Ledger


class Trial:
    """The protocol, ledger and blob store in `directory`. Opening a trial writes nothing.

    `ray_address` is the address of the Ray cluster on which forks run, or None to run them on this machine.
    Raises `InvalidInputError` if `directory` has no protocol.yaml.
    """

    def __init__(self, directory: Path, ray_address: str | None = None) -> None:
        self.ray_address = ray_address
        self.directory = directory.resolve()
        self.protocol_path = self.directory / "protocol.yaml"
        if not self.protocol_path.is_file():
            raise InvalidInputError(
                f"There is no protocol.yaml in {self.directory}.",
                "Start a trial with `bakeoff init REPO`, or specify its directory with `bakeoff -C DIR`.",
                code="protocol_not_found",
            )

        self.state_directory = self.directory / ".bakeoff"
        self.ledger = Ledger(self.state_directory / "ledger.jsonl")
        self.blobs = BlobStore(self.state_directory / "blobs")

    @cached_property
    def protocol(self) -> Protocol:
        """The validated protocol.yaml. It is read on first access, and later edits are not seen."""
        return load_yaml_document(self.protocol_path, Protocol, "protocol")
