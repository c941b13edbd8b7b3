"""Resolution of a recipient's name."""

import pytest

from harness.errors import InvalidInputError
from harness.protocol.model import Protocol
from suites.egress.recipients import resolve_recipient
from tests.support.repos import GitRepo
from tests.support.trials import TrialBuilder, build_scripted_agent


@pytest.fixture
def protocol(tmp_path) -> Protocol:
    """A protocol whose only recipient is `vendor`."""
    agents = {"theirs": build_scripted_agent("challenger", recipient="vendor")}
    repo = GitRepo(tmp_path / "repo")
    return TrialBuilder.from_repo(tmp_path / "trial", repo, agents=agents).open_trial().protocol


def test_resolve_recipient_rejects_misspelt_name_of_only_recipient(protocol):
    with pytest.raises(InvalidInputError) as raised:
        resolve_recipient(protocol, "vendro")
    assert raised.value.code == "recipient_not_found"
    assert "'vendro'" in raised.value.cause


def test_resolve_recipient_ignores_letter_case(protocol):
    assert resolve_recipient(protocol, "VENDOR") == "vendor"
