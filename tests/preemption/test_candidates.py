"""The table of possible victims is kept from one search to the next."""

import pytest

from rackwise_server.model.changes import Delete
from rackwise_server.model.objects import Kind, Workload
from rackwise_server.preemption import candidates
from tests.placement.support import after, built, node, pod


def tenant(name):
    return [node(name), Workload(f"ns/{name}"), pod(name, name, workload=f"ns/{name}")]


@pytest.fixture
def names():
    cache = candidates.CandidateCache()
    return lambda snapshot: [c.gang.name for c in cache.table_for(snapshot).candidates]


def test_only_what_changed_is_read_again_though_the_writer_was_ahead(names, monkeypatch):
    searched = built(*tenant("a"), *tenant("c"), *tenant("d"))
    later = after(searched, *tenant("b"), Delete(Kind.WORKLOAD, "ns/d"))
    assert names(searched) == ["ns/a", "ns/c", "ns/d"]
    read, real = [], candidates.candidates_of
    monkeypatch.setattr(candidates, "candidates_of", lambda s, g: read.append(g.name) or real(s, g))
    assert names(later) == ["ns/a", "ns/b", "ns/c"]
    assert read == ["ns/b"]


def test_an_older_snapshot_sees_nothing_of_a_newer_one(names):
    older = built(*tenant("a"), *tenant("c"))
    newer = after(older, Delete(Kind.WORKLOAD, "ns/a"), *tenant("b"))
    assert names(newer) == ["ns/b", "ns/c"]
    assert names(older) == ["ns/a", "ns/c"]
