"""Detection of records that contradict each other in a valid hash chain."""

import subprocess
import sys

import pytest

from harness.errors import IntegrityError
from reports.publish import publish_report
from reports.verification.verifier import verify_evidence
from tests.support.reports import find_last_unresolved_entry, rewrite_ledger

pytestmark = pytest.mark.slow

PRINT_UNREGISTERED_KINDS_SCRIPT = """
import importlib
import pkgutil

import reports.verification.verifier
from harness.storage.ledger import RECORD_TYPES

registered_kinds = set(RECORD_TYPES)
for package_name in ("harness", "suites", "gates", "reports"):
    package = importlib.import_module(package_name)
    for module in pkgutil.walk_packages(package.__path__, f"{package_name}."):
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            if error.name != "ray":  # An optional extra.
                raise
print(sorted(set(RECORD_TYPES) - registered_kinds))
"""


@pytest.mark.parametrize(
    ("edit_entries", "expected_error"),
    [
        (lambda entries: entries.pop(-2), "whose diff is missing"),
        (lambda entries: entries.pop(-3), "whose start is missing"),
        (lambda entries: entries.append(dict(find_last_unresolved_entry(entries))), "already had its outcome"),
        (lambda entries: entries[-3]["data"].update(agent="ours"), "another task, agent"),
        (lambda entries: entries.sort(key=lambda entry: entry["kind"] == "registration"), "before the registration"),
        (lambda entries: entries[-1]["data"].update(outcome="won"), "attempt_graded"),
    ],
)
def test_inconsistent_records_fail_verify_and_report(unpublished_trial, edit_entries, expected_error):
    rewrite_ledger(unpublished_trial.open_trial().ledger.path, edit_entries)

    assert expected_error in verify_evidence(unpublished_trial.directory).problems[0]
    with pytest.raises(IntegrityError, match=expected_error):
        publish_report(unpublished_trial.open_trial())


def test_verifier_import_registers_every_record_type():
    command = [sys.executable, "-I", "-c", PRINT_UNREGISTERED_KINDS_SCRIPT]

    unregistered_kinds = subprocess.check_output(command, text=True)

    assert unregistered_kinds == "[]\n"
