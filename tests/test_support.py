"""The shared test support: `wait_until` and `TrialBuilder`."""

import pytest

from harness.storage.attempts import read_attempts
from tests.support.processes import wait_until
from tests.support.trials import TrialBuilder, resolve_first


@pytest.fixture
def builder(tmp_path) -> TrialBuilder:
    return TrialBuilder.from_sample_repo(tmp_path)


def test_wait_until_returns_first_truthy_result():
    results = iter([None, 0, "ready"])
    assert wait_until(lambda: next(results)) == "ready"


def test_wait_until_raises_at_timeout():
    with pytest.raises(TimeoutError):
        wait_until(lambda: False, timeout=0)


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [("status",), ("suite", "list"), ("no-such-command",)])
def test_run_command_gives_same_result_in_process_and_as_subprocess(builder: TrialBuilder, arguments):
    expected = builder.run_command(*arguments, "--json", expected_exit_code=None)
    actual = builder.run_command(*arguments, "--json", expected_exit_code=None, in_process=True)
    assert actual.exit_code == expected.exit_code
    assert actual.json == expected.json


def test_copy_to_leaves_original_trial_unchanged(builder: TrialBuilder, tmp_path):
    copy = builder.add_synthetic_tasks(dev_count=3).copy_to(tmp_path / "copy")
    copy.add_synthetic_attempts("ours", resolve_first(1), "dev")
    assert len(read_attempts(copy.open_trial().ledger)) == 3
    assert not read_attempts(builder.open_trial().ledger)
