import os

import pytest

from tests.cli.support import EXAMPLES, Rackwise
from tests.servers import Server


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("RACKWISE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def rackwise():
    return Rackwise()


@pytest.fixture
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def served(server):
    """The command, aimed at a service that holds nothing."""
    return Rackwise("--server", server.address)


@pytest.fixture
def loaded(served):
    """The same, once it holds the example cluster."""
    served("apply", "-f", EXAMPLES / "cluster.yaml")
    return served
