import pytest

from tests.support.issues import Scene


@pytest.fixture
def unwatched(warm):
    """A scene that the service has not been told of."""
    made = Scene(warm)
    with made.hub:
        yield made
        warm.configure()


@pytest.fixture
def scene(unwatched):
    unwatched.configure()
    return unwatched
