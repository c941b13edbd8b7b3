"""What each run of the curator is given: its instructions, and the files in its fork."""

import json
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from harness.oracles.tests import RequiredTests
from harness.sandbox.base import EXCHANGE_PATH, WORKSPACE_PATH
from harness.storage.blobs import BlobId, BlobStore
from harness.storage.curation import CurationStep
from harness.storage.tasks import Task
from harness.utils.hashing import hash_bytes, hash_values
from suites.checks.checker import TaskChecker
from suites.curation.answers import MAX_REQUEST_CHARACTERS

INPUT_DIRECTORY_NAME = "input"
ANSWER_FILE_NAMES = {
    CurationStep.WRITE: "answer.md",
    CurationStep.VERIFY: "answer.json",
    CurationStep.WRITE_TESTS: "answer.md",
    CurationStep.REPAIR: "answer.json",
}


@dataclass(frozen=True)
class CuratorInputs:
    """Everything that one run sees, besides the base of `task`."""

    task: Task
    step: CurationStep
    files: dict[str, bytes]
    """The contents of the fork's input directory, by file name."""

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that tell a command its step and its paths in the fork."""
        return {
            "BAKEOFF_CURATION_STEP": self.step.value,
            "BAKEOFF_CURATION_INPUT": f"{EXCHANGE_PATH}/{INPUT_DIRECTORY_NAME}",
            "BAKEOFF_CURATION_ANSWER": f"{EXCHANGE_PATH}/{ANSWER_FILE_NAMES[self.step]}",
        }

    def render_instructions(self) -> str:
        """Return the text that the curator gets as its statement."""
        source = files(__package__).joinpath("templates", f"{self.step}.md.j2").read_text("utf-8")
        environment = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
        return environment.from_string(source).render(
            workspace=WORKSPACE_PATH,
            inputs=self.variables["BAKEOFF_CURATION_INPUT"],
            answer=self.variables["BAKEOFF_CURATION_ANSWER"],
            max_request_characters=f"{MAX_REQUEST_CHARACTERS:,}",
        )

    def compute_hash(self) -> str:
        """Return a hash that is equal for two runs only if one can use the other's answer."""
        file_hashes = {name: hash_bytes(content) for name, content in self.files.items()}
        return hash_values(self.render_instructions(), file_hashes, self.task.base_commit)


def build_write_inputs(checker: TaskChecker, task: Task) -> CuratorInputs:
    """Return the inputs of the first run. Waived tests are listed too, since a better request may entail them."""
    blobs = checker.trial.blobs
    input_files = {
        "request.md": f"{checker.read_request(task)}\n".encode(),
        "reference.patch": blobs.get(task.solution),
        **_build_test_files(blobs, task, task.validated_oracle or task.oracle),
    }
    return CuratorInputs(task, CurationStep.WRITE, input_files)


def build_verify_inputs(blobs: BlobStore, draft: Task) -> CuratorInputs:
    """Return the inputs of the second run, for the version `draft` that has the curator's request."""
    input_files = {"task.md": blobs.get(draft.statement), **_build_test_files(blobs, draft, draft.oracle)}
    return CuratorInputs(draft, CurationStep.VERIFY, input_files)


def list_tests_to_verify(blobs: BlobStore, oracle: BlobId) -> list[str]:
    """Return the fail-to-pass tests of `oracle`, except those that the reference patch defines, which may be absent."""
    required_tests = RequiredTests.model_validate_json(blobs.get(oracle))
    return [test_id for test_id in required_tests.fail_to_pass if test_id not in required_tests.source_defined]


def _build_test_files(blobs: BlobStore, task: Task, oracle: BlobId) -> dict[str, bytes]:
    """Verdicts refer to tests by number, because the id of a parametrized test is hard to copy exactly."""
    test_id_by_number = dict(enumerate(list_tests_to_verify(blobs, oracle), start=1))
    test_ids_json = json.dumps(test_id_by_number, indent=1)
    return {"tests.patch": blobs.get(task.oracle_patch), "required_tests.json": f"{test_ids_json}\n".encode()}
