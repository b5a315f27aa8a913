import pytest

from tests.admin.clusters import real_cluster
from tests.admin.support import Site


@pytest.fixture(scope="session")
def shared_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("admin"), "--allowed-host", "Rackwise.Example") as site:
        yield site


@pytest.fixture
def site(shared_site):
    """An empty cluster. Starting a server for each test would take most of the time."""
    shared_site.empty()
    return shared_site


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """`real_cluster()`. A test that changes it puts it back."""
    with Site(tmp_path_factory.mktemp("large")) as site:
        site.apply(*real_cluster())
        yield site


@pytest.fixture(scope="session")
def locked_site(tmp_path_factory):
    with Site.locked(tmp_path_factory.mktemp("locked")) as site:
        yield site


@pytest.fixture(params=["rest", "grpc"])
def front(request, site):
    return site.rest if request.param == "rest" else site.rpc
