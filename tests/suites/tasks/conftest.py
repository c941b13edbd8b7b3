"""Fixtures for trials whose tasks are ledger records with no repository behind them."""

import pytest

from tests.support.repos import AS_OF
from tests.support.trials import TrialBuilder, build_scripted_agent


@pytest.fixture(scope="session")
def create_stub_trial(tmp_path_factory):
    """Return a function that creates a trial with the given records and `suite` settings, and returns its builder.

    The repositories `sample` and `package` have the same source, and `other` has its own.
    """

    def create_builder(records=(), **suite_settings) -> TrialBuilder:
        directory = tmp_path_factory.mktemp("stub")
        repositories = {name: {"source": str(directory / name), "test": "true"} for name in ("sample", "other")}
        repositories["package"] = repositories["sample"] | {"package": "part"}
        protocol = {
            "repositories": repositories,
            "agents": {"ours": build_scripted_agent("incumbent"), "theirs": build_scripted_agent("challenger")},
            "suite": {"as_of": f"{AS_OF:%Y-%m-%d}", **suite_settings},
        }
        return TrialBuilder(directory / "trial", protocol).add_records(*records)

    return create_builder
