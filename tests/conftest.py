import signal
import time

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")
# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def mesh(tmp_path):
    """An installation for this test alone. Its service starts on first use."""
    from tests.support.mesh import Mesh

    made = Mesh(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="session")
def _shared_home(tmp_path_factory):
    from tests.support.mesh import Mesh

    owner = Mesh(tmp_path_factory.mktemp("shared"))
    owner.cli("up")
    yield owner.home
    owner.close()


@pytest.fixture
def shared_mesh(tmp_path, _shared_home):
    """A new repository and config.toml for this test, on a shared service that is already running."""
    from tests.support.mesh import Mesh

    made = Mesh(tmp_path, _shared_home)
    yield made
    made.cancel_open_work()


@pytest.fixture
def one_day():
    """Wait past midnight UTC if it is less than a minute away, since daily budgets reset then."""
    if (left := -time.time() % 86_400) < 60:
        time.sleep(left + 0.1)


@pytest.fixture(scope="session")
def servers():
    """Real PostgreSQL and S3 servers, for `long` tests."""
    from tests.support.servers import started

    with started() as running:
        yield running
