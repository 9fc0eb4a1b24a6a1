import pytest

from idkmesh.connectors.registry import Registry
from idkmesh.store.home import Home
from tests.support.github import FakeGitHub


@pytest.fixture
def hub(tmp_path):
    with FakeGitHub(tmp_path / "github") as made:
        yield made


@pytest.fixture
def app(hub):
    return hub.create("Octo/app", {"value.txt": "wrong\n"})


@pytest.fixture
def connect(hub, tmp_path):
    def load(**keys):
        home = Home(tmp_path / "home")
        home.folder("github")
        home.config_file.write_text(hub.connection(**keys))
        return Registry.load(home)

    return load


@pytest.fixture
def repo(connect, app):
    registry = connect()
    return registry.drivers["github"].forge(registry.host, "octo/app")
