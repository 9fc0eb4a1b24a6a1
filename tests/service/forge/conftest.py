import pytest

from tests.support.issues import Scene


@pytest.fixture
def unwatched(warm):
    """A fake forge that the service is not yet configured to poll."""
    made = Scene(warm)
    with made.hub:
        yield made
        warm.configure()


@pytest.fixture
def scene(unwatched):
    unwatched.configure()
    return unwatched
