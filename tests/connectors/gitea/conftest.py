import pytest

from tests.support.gitea import GiteaSite, started


@pytest.fixture(scope="session")
def gitea():
    with started() as server:
        yield server


@pytest.fixture
def site(gitea, tmp_path):
    return GiteaSite(gitea, tmp_path)
