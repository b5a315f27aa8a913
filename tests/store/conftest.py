import pytest

from tests.etcd_cluster import EtcdCluster
from tests.store.support import Counter, Replica


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    """One member, for tests that leave it be."""
    with EtcdCluster(tmp_path_factory.mktemp("etcd")) as cluster:
        yield cluster


@pytest.fixture
def new_url(request, tmp_path_factory):
    def new_url(kind):
        if kind == "etcd":
            return request.getfixturevalue("etcd").url()
        if kind == "sqlite":
            return f"sqlite:{tmp_path_factory.mktemp('store') / 'rackwise.db'}"
        return kind

    return new_url


@pytest.fixture
def replica(request):
    def replica(url, identity=""):
        opened = Replica(url, identity)
        request.addfinalizer(opened.journal.close)
        return opened

    return replica


@pytest.fixture
def counter(request):
    def counter(*arguments, **options):
        started = Counter(*arguments, **options)
        request.addfinalizer(started.kill)
        return started

    return counter
