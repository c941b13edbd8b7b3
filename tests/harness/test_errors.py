"""Error codes, and pickling of errors, which cross process boundaries on a cluster."""

import errno
import pickle

import pytest

from harness.errors import InvalidInputError, convert_os_error
from harness.git.changes import PatchError
from harness.git.commands import GitCommandError
from harness.storage.reasons import Termination
from harness.workspace.environments import PreparationError


@pytest.mark.parametrize(
    "error",
    [
        InvalidInputError("Cause.", "Next step.", code="example_condition"),
        PatchError("does not apply.", "Next step."),
        GitCommandError("fetch", "fatal: no such ref"),
        PreparationError("setup", "the log", Termination.TIMEOUT),
    ],
    ids=lambda error: type(error).__name__,
)
def test_error_survives_pickling(error):
    restored_error = pickle.loads(pickle.dumps(error))

    assert type(restored_error) is type(error)
    assert vars(restored_error) == vars(error)
    assert restored_error.args == error.args
    assert str(restored_error) == str(error)


def test_error_code_defaults_to_class_attribute():
    assert PatchError("does not apply.", "Next step.").code == "patch_does_not_apply"


def test_convert_os_error_names_file():
    error = convert_os_error(OSError(errno.ENOSPC, "No space left on device", b"/cache/entry"))

    assert error.code == "os_error"
    assert "/cache/entry" in error.cause
