import pytest

from tests.support.jobs import Actions


@pytest.fixture
def actions(mesh):
    made = Actions(mesh)
    with made.hub:
        yield made
        made.close()
