import pytest

from idkmesh.domain.cluster import Cluster
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.home import Home
from idkmesh.store.ledger import Ledger


class Stores:
    """A ledger and an artifact store. Each call opens them again, as another process would."""

    def __init__(self, folder, cluster=None):
        self.home, self.cluster = Home(folder), cluster

    def ledger(self):
        return Ledger(self.home, self.cluster)

    def artifacts(self):
        return Artifacts.of(self.home, self.cluster)


@pytest.fixture(params=["local", pytest.param("shared", marks=pytest.mark.long)])
def home(request, tmp_path, monkeypatch):
    """The stores, either SQLite with a folder or PostgreSQL with S3."""
    if request.param == "local":
        return Stores(tmp_path)
    servers = request.getfixturevalue("servers")
    for name, value in servers.aws.items():
        monkeypatch.setenv(name, value)
    return Stores(tmp_path, Cluster(**servers.new_stores()))
