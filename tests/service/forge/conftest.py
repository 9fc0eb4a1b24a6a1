import pytest

from tests.support.issues import ForgeScenario


@pytest.fixture
def unwatched(shared_mesh):
    """A fake forge that the service is not yet configured to poll."""
    made = ForgeScenario(shared_mesh)
    with made.hub:
        yield made
        shared_mesh.configure()


@pytest.fixture
def scenario(unwatched):
    unwatched.configure()
    return unwatched
