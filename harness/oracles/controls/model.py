"""A task's controls: how they are added to its test files, and what they must report."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from pydantic import ConfigDict

from harness.git.changes import FileChanges
from harness.git.trees import GitFile
from harness.oracles.junit import CaseStatus
from harness.storage.ledger import FrozenModel


def normalize_test_id(test_id: str) -> str:
    """Return the lowercase letters of `test_id`, which are the same under every naming convention."""
    return "".join(filter(str.isalpha, test_id.lower()))


class Control(FrozenModel):
    """A test that must fail: a contradiction of a fail-to-pass test, or a test that always fails."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    marker: str
    """The random words of its name, normalized. The id of each of its cases contains it."""
    description: str
    source_path: str
    """The test file from which it was derived."""
    copy_path: str | None
    """The path of a changed copy of that file, or None if the control is inserted into the file itself."""
    offset: int
    """Where `text` is inserted. It is 0 for a copy."""
    text: bytes
    """The control's definition, or the contents of the copy."""

    def list_statuses(self, statuses_by_normalized_id: Iterable[tuple[str, CaseStatus]]) -> list[CaseStatus]:
        """Return the statuses of this control's cases."""
        return [status for normalized_id, status in statuses_by_normalized_id if self.marker in normalized_id]

    def has_passed(self, statuses: Sequence[CaseStatus]) -> bool:
        """Return whether its cases' `statuses` include a pass that is impossible. A copy also has unchanged tests."""
        if self.copy_path and CaseStatus.FAILED in statuses:
            return False
        return CaseStatus.PASSED in statuses


class ControlSet(FrozenModel):
    """The controls of one task."""

    controls: tuple[Control, ...] = ()

    @cached_property
    def copy_paths(self) -> tuple[str, ...]:
        return tuple(control.copy_path for control in self.controls if control.copy_path)

    def build_files(self, test_files: Mapping[str, GitFile]) -> FileChanges:
        """Return the files that hold the controls. `test_files` has each control's `source_path`."""
        files: dict[str, GitFile] = {}
        for control in sorted(self.controls, key=lambda control: control.offset, reverse=True):
            source = files.get(control.source_path, test_files[control.source_path])
            if control.copy_path:
                files[control.copy_path] = GitFile(source.mode, control.text)
            else:
                data = source.data[: control.offset] + control.text + source.data[control.offset :]
                files[control.source_path] = GitFile(source.mode, data)
        return {**files}

    def extend_selection(self, selection: Sequence[str]) -> tuple[str, ...]:
        """Return the test files of a run with the controls. An empty selection, the entire suite, stays empty."""
        return (*selection, *self.copy_paths) if selection else ()

    def is_control(self, test_id: str) -> bool:
        """Return whether `test_id` is a case of a control."""
        normalized_id = normalize_test_id(test_id)
        return any(control.marker in normalized_id for control in self.controls)

    def group_statuses(self, statuses: Mapping[str, CaseStatus]) -> dict[Control, list[CaseStatus]]:
        """Return the statuses of each control's cases in a report."""
        normalized_statuses = [(normalize_test_id(test_id), status) for test_id, status in statuses.items()]
        return {control: control.list_statuses(normalized_statuses) for control in self.controls}
