"""Tests of validation, on commits that could give a wrong task or lose a valid one."""

import pytest

from harness.errors import InfrastructureError
from harness.oracles.tests import RequiredTests
from harness.trial import Trial
from suites.mining.miner import mine_tasks
from suites.tasks.listing import read_required_tests
from suites.tasks.rejections import REJECTION_DESCRIPTIONS, RejectionReason
from tests.support.python_project import create_python_repo, install_pytest
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

BROKEN_LIBRARY = "state = []\nfixed = False\n"
FIXED_LIBRARY = "state = []\nfixed = True\n"
STATE_LEAKING_TESTS = """\
import lib
def test_real():
    lib.state.append(1)
    assert lib.fixed
    lib.state.clear()
def test_clean_state_0(): assert not lib.state
def test_clean_state_1(): assert not lib.state
def test_clean_state_2(): assert not lib.state
"""
ORDER_DEPENDENT_TESTS = """\
import lib
class TestLib:
    def test_first(self): lib.state.append(1)
    def test_second(self): assert lib.state and lib.fixed
"""
MEMORY_EXHAUSTING_LIBRARY = """\
import time
def size():
    buffers = [b'x' * 2**24 for _ in range(30)]
    time.sleep(5)
"""


@pytest.fixture(scope="module")
def pytest_settings(tmp_path_factory):
    return install_pytest(tmp_path_factory.mktemp("pytest"))


@pytest.fixture
def open_trial(tmp_path):
    """Return a function that creates a trial on a repository, and opens it."""

    def create_trial(repo, repository_settings=None, repeat_count=1, **sections) -> Trial:
        suite = {"repeats": repeat_count}
        return TrialBuilder.from_repo(
            tmp_path / "trial", repo, repository_settings, suite=suite, **sections
        ).open_trial()

    return create_trial


def mine_required_tests(trial: Trial) -> RequiredTests:
    """Return the required tests of the trial's only candidate, which must become a task."""
    result = mine_tasks(trial)
    assert result.rejections == []
    [task] = result.tasks
    return read_required_tests(trial, task)


def mine_rejection_reason(trial: Trial) -> RejectionReason:
    """Return the reason for which the trial's only candidate is rejected."""
    result = mine_tasks(trial)
    assert result.tasks == []
    [rejection] = result.rejections
    return rejection.reason


def test_validation_confines_collection_error_to_its_file(tmp_path, open_trial, pytest_settings):
    repo = create_python_repo(tmp_path / "repo", {"lib.py": "", "tests/test_old.py": "def test_old(): pass\n"})
    files = {
        "lib.py": "def new(): return 1\n",
        "tests/test_new.py": "from lib import new\ndef test_new(): assert new()\n",
        "tests/test_old.py": "def test_old(): pass\ndef test_also(): pass\n",
    }
    repo.commit("Add new", files)

    required_tests = mine_required_tests(open_trial(repo, pytest_settings))

    assert required_tests.fail_to_pass == ("tests.test_new::test_new",)
    assert required_tests.pass_to_pass == ["tests.test_old::test_also", "tests.test_old::test_old"]


def test_validation_excludes_failures_from_leaked_state(tmp_path, open_trial, pytest_settings):
    repo = create_python_repo(tmp_path / "repo", {"lib.py": BROKEN_LIBRARY})
    repo.commit("Fix it", {"lib.py": FIXED_LIBRARY, "tests/test_lib.py": STATE_LEAKING_TESTS})

    required_tests = mine_required_tests(open_trial(repo, pytest_settings, repeat_count=2))

    assert required_tests.fail_to_pass == ("tests.test_lib::test_real",)


def test_validation_accepts_order_dependent_test(tmp_path, open_trial, pytest_settings):
    repo = create_python_repo(tmp_path / "repo", {"lib.py": BROKEN_LIBRARY})
    repo.commit("Fix it", {"lib.py": FIXED_LIBRARY, "tests/test_lib.py": ORDER_DEPENDENT_TESTS})

    required_tests = mine_required_tests(open_trial(repo, pytest_settings, repeat_count=2))

    assert required_tests.fail_to_pass == ("tests.test_lib.TestLib::test_second",)


def test_validation_isolates_test_that_exhausts_memory(tmp_path, open_trial, pytest_settings):
    repo = create_python_repo(tmp_path / "repo", {"lib.py": MEMORY_EXHAUSTING_LIBRARY})
    test_code = "import lib\ndef test_size(): assert lib.size() == 1\ndef test_other(): pass\n"
    repo.commit("Stop growing", {"lib.py": "def size(): return 1\n", "tests/test_lib.py": test_code})

    required_tests = mine_required_tests(open_trial(repo, pytest_settings, sandbox={"memory": "300M"}))

    assert required_tests.fail_to_pass == ("tests.test_lib::test_size",)


def test_validation_rejects_failure_that_depends_on_hash_seed(tmp_path, open_trial):
    repo = create_sample_repo(tmp_path / "repo")
    test_script = '[ -e src/new.sh ] || [ "$PYTHONHASHSEED" = 1 ]\n'
    repo.commit("Add new", {"src/new.sh": "echo new\n", "tests/test_new.sh": test_script})

    assert mine_rejection_reason(open_trial(repo, repeat_count=3)) == RejectionReason.UNSTABLE


def test_validation_does_not_require_flaky_test(tmp_path, open_trial):
    repo = create_sample_repo(tmp_path / "repo")
    files = {
        "src/new.sh": "echo new\n",
        "tests/test_new.sh": "[ -e src/new.sh ]\n",
        "tests/test_flaky.sh": '[ "$PYTHONHASHSEED" != 2 ]\n',
    }
    repo.commit("Add new", files)

    required_tests = mine_required_tests(open_trial(repo, repeat_count=3))

    assert required_tests.fail_to_pass == ("tests::test_new.sh",)
    assert required_tests.pass_to_pass == ["tests::test_base.sh"]


@pytest.mark.parametrize("fixture_pattern", ["tests/cases/answer.txt", "tests/cases/*"])
def test_validation_finds_tests_that_read_changed_fixture(tmp_path, open_trial, fixture_pattern):
    test_script = f'[ "$(. src/answer.sh)" = "$(cat {fixture_pattern})" ]\n'
    files = {"src/answer.sh": "echo 1\n", "tests/cases/answer.txt": "1\n", "tests/test_answer.sh": test_script}
    repo = create_sample_repo(tmp_path / "repo", files=files)
    repo.commit("Answer two", {"src/answer.sh": "echo 2\n", "tests/cases/answer.txt": "2\n"})

    assert mine_required_tests(open_trial(repo)).fail_to_pass == ("tests::test_answer.sh",)


@pytest.fixture
def generated_file_repo(tmp_path):
    """A repository whose new test is skipped unless out/answer has been generated."""
    test_script = '[ -e out/answer ] || exit 77; [ "$(cat out/answer)" = 2 ]\n'
    repo = create_sample_repo(tmp_path / "repo", files={".gitignore": "out/\n", "src/answer.sh": "echo 1\n"})
    repo.commit("Answer two", {"src/answer.sh": "echo 2\n", "tests/test_answer.sh": test_script})
    return repo


def test_validation_reports_skipped_tests_without_build(open_trial, generated_file_repo):
    assert mine_rejection_reason(open_trial(generated_file_repo)) == RejectionReason.TESTS_SKIPPED


def test_validation_builds_base_and_reference_separately(open_trial, generated_file_repo):
    build_command = "mkdir -p out && sh src/ans* > out/answer"
    trial = open_trial(generated_file_repo, {"setup": build_command, "build": build_command})

    assert mine_required_tests(trial).fail_to_pass == ("tests::test_answer.sh",)


def test_validation_accepts_change_inside_submodule(tmp_path, open_trial):
    submodule = create_sample_repo(tmp_path / "submodule")
    repo = create_sample_repo(tmp_path / "repo")
    repo.run_git("submodule", "add", "-q", submodule.directory, "vendored")
    repo.commit("Vendor it", {})
    submodule.commit("Change the base", {"src/base.sh": "echo changed\n"})
    repo.run_git("submodule", "update", "-q", "--remote")
    repo.commit("Print changed", {"tests/test_submodule.sh": '[ "$(. vendored/src/base.sh)" = changed ]\n'})

    assert mine_required_tests(open_trial(repo)).fail_to_pass == ("tests::test_submodule.sh",)


def test_validation_provides_git_lfs_content_to_tests(tmp_path, open_trial):
    repo = create_sample_repo(tmp_path / "repo")
    repo.run_git("lfs", "install", "--local")
    repo.run_git("lfs", "track", "*.dat")
    repo.commit("Add the table", {"src/table.dat": "large\n"})
    test_script = '[ "$(. src/read.sh)" = large ]\n'
    repo.commit("Read the table", {"src/read.sh": "cat src/table.dat\n", "tests/test_read.sh": test_script})
    assert "git-lfs" in repo.run_git("show", "HEAD:src/table.dat")

    assert mine_required_tests(open_trial(repo)).fail_to_pass == ("tests::test_read.sh",)


def test_validation_rejects_environment_that_contains_reference_patch(tmp_path, open_trial):
    repo = create_sample_repo(tmp_path / "repo", older_count=1)
    setup_command = "mkdir /env/src; echo echo the answer of feature 1 is 7 > /env/src/feature_1.sh"

    with pytest.raises(InfrastructureError, match=r"src/feature_1\.sh") as raised:
        mine_tasks(open_trial(repo, {"setup": setup_command}))

    assert raised.value.code == "no_tasks_mined"
    assert REJECTION_DESCRIPTIONS[RejectionReason.FIX_IN_ENVIRONMENT] in raised.value.cause
