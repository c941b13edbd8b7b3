"""A repository with three features, and an empty trial on it."""

import pytest

from harness.trial import Trial
from tests.support.repos import GitRepo, create_sample_repo
from tests.support.trials import TrialBuilder


@pytest.fixture(scope="package")
def repo(tmp_path_factory) -> GitRepo:
    return create_sample_repo(tmp_path_factory.mktemp("import") / "service", older_count=2, fresh_count=1)


@pytest.fixture(scope="package")
def commits(repo: GitRepo) -> list[str]:
    """The root commit, and then the commits of features 1 to 3."""
    return repo.run_git("rev-list", "--reverse", "HEAD").split()


@pytest.fixture
def builder(repo: GitRepo, tmp_path) -> TrialBuilder:
    return TrialBuilder.from_repo(tmp_path / "trial", repo, suite={"dev": 1})


@pytest.fixture
def trial(builder: TrialBuilder) -> Trial:
    return builder.open_trial()
