import pytest

from tests.service.support import PATIENCE, capped, connect, deletions


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with capped(tmp_path_factory.mktemp("service")) as server:
        yield server


@pytest.fixture
def client(shared_server):
    """Of a server that holds nothing."""
    with shared_server.client(timeout=PATIENCE) as client:
        yield client
        if objects := client.dump().objects:
            client.apply(*deletions(objects))


@pytest.fixture
def stub(shared_server, client):
    with connect(shared_server.address) as stub:
        yield stub


@pytest.fixture
def source(request):
    """A name that no other test streams under."""
    return request.node.name
