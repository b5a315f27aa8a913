"""What the core calls immutable is so, and a standing changes only as the table allows."""

import operator

import pytest

from rackwise_server.lifecycle import transaction
from rackwise_server.lifecycle.commit import apply_plan
from rackwise_server.lifecycle.transitions import ADMIT, END_HOLD, REFUSE_EVICTION
from rackwise_server.model.objects import Mode
from rackwise_server.model.values import FrozenMap
from tests.simulation.objects import job, node
from tests.simulation.world import World


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda m: m.update(b=2), id="update"),
        pytest.param(lambda m: operator.ior(m, {"b": 2}), id="|="),
        pytest.param(lambda m: m.setdefault("b", 2), id="setdefault"),
        pytest.param(lambda m: m.pop("a"), id="pop"),
        pytest.param(lambda m: m.popitem(), id="popitem"),
        pytest.param(lambda m: m.clear(), id="clear"),
        pytest.param(lambda m: operator.delitem(m, "a"), id="del"),
        pytest.param(lambda m: operator.setitem(m, "a", 2), id="="),
    ],
)
def test_a_frozen_map_cannot_be_changed(change):
    with pytest.raises(TypeError):
        change(frozen := FrozenMap(a=1))
    assert frozen == {"a": 1}


def test_nothing_that_a_snapshot_holds_can_be_set():
    snapshot = World(node("n"), job("w")).snapshot
    gang = snapshot.gangs["w"]
    for value, field in [
        (snapshot, "revision"),
        (snapshot.node("n"), "ready"),
        (snapshot.available, "free"),
        (gang, "priority"),
        (gang.standing, "admission"),
        (gang.allocations[0], "node"),
    ]:
        with pytest.raises((AttributeError, TypeError)):
            setattr(value, field, None)


@pytest.fixture
def evicting():
    world = World(node("n"), job("low"))
    world.apply(job("high", priority=5))
    return world


@pytest.mark.parametrize(
    ("name", "transition"),
    [
        pytest.param("low", ADMIT, id="admitting one that is being evicted"),
        pytest.param("low", END_HOLD, id="ending a hold that is not there"),
        pytest.param("high", REFUSE_EVICTION, id="refusing an eviction that is not there"),
    ],
)
def test_an_illegal_transition_is_refused(evicting, name, transition):
    txn, standing = transaction.Transaction(evicting.snapshot, 0), evicting.standing("low")
    with pytest.raises(AssertionError, match="not legal"):
        txn.decide(
            transition, txn.snapshot.gangs[name], standing.eviction.reason, standing.admission
        )
    assert not txn.facts


def test_a_commit_with_many_victims_is_one_state_update(monkeypatch):
    world = World(node("n"), *(job(f"low-{i}", 1) for i in range(8)))
    world.apply(job("high", priority=5, mode=Mode.CALLER))
    plan, txn = world.propose("high").plan, transaction.Transaction(world.snapshot, world.now)
    updates, advance = [], transaction.advance
    monkeypatch.setattr(transaction, "advance", lambda *args: updates.append(1) or advance(*args))
    apply_plan(txn, txn.snapshot.gangs["high"], plan)
    assert (len(txn.decisions), len(updates)) == (9, 1)
