"""The table of possible victims is kept from one search to the next."""

from rackwise_server.model.changes import Delete
from rackwise_server.model.objects import Kind, Workload
from rackwise_server.preemption import candidates as tenancy
from tests.placement.support import after, built, node, pod


def tenant(name):
    return [node(name), Workload(f"ns/{name}"), pod(name, name, workload=f"ns/{name}")]


def names(snapshot):
    return [unit.gang.name for unit in snapshot.tenancy.units]


def test_only_what_changed_is_read_again_though_the_writer_was_ahead(monkeypatch):
    searched = built(*tenant("a"), *tenant("c"), *tenant("d"))
    later = after(searched, *tenant("b"), Delete(Kind.WORKLOAD, "ns/d"))
    assert names(searched) == ["ns/a", "ns/c", "ns/d"]
    read, units_of = [], tenancy.units_of
    monkeypatch.setattr(tenancy, "units_of", lambda s, g: read.append(g.name) or units_of(s, g))
    assert names(later) == ["ns/a", "ns/b", "ns/c"]
    assert read == ["ns/b"]


def test_an_older_snapshot_sees_nothing_of_a_newer_one():
    older = built(*tenant("a"), *tenant("c"))
    newer = after(older, Delete(Kind.WORKLOAD, "ns/a"), *tenant("b"))
    assert names(newer) == ["ns/b", "ns/c"]
    assert names(older) == ["ns/a", "ns/c"]
