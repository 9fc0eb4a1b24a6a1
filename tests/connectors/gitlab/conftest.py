import pytest

from idkmesh.connectors.registry import Registry
from idkmesh.store.home import Home
from tests.support.gitlab import FakeGitLab


@pytest.fixture
def hub(tmp_path):
    with FakeGitLab(tmp_path / "gitlab") as made:
        yield made


@pytest.fixture
def app(hub):
    return hub.create("Group/team/app", {"value.txt": "wrong\n"})


@pytest.fixture
def connect(hub, app, tmp_path):
    """Makes a new client for the project, as each poll does."""

    def load(**keys):
        home = Home(tmp_path / "home")
        home.folder("gitlab")
        home.config_file.write_text(hub.connection(**keys))
        registry = Registry.load(home)
        return registry.drivers["gitlab"].forge(registry.host, "group/team/app")

    return load


@pytest.fixture
def forge(connect):
    return connect()
