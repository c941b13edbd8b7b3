"""The trial that the tests of `suite review` share."""

import pytest

from tests.support.authors import create_author_trial


@pytest.fixture(scope="session")
def author_template(tmp_path_factory):
    return create_author_trial(tmp_path_factory.mktemp("authors"))


@pytest.fixture
def builder(author_template, tmp_path):
    return author_template.copy_to(tmp_path / "trial")


@pytest.fixture
def trial(builder):
    return builder.open_trial()
