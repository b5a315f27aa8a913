"""Enforce mode: preemption, budgets and lost nodes."""

from datetime import datetime

from rackwise import State
from tests.bridge import objects
from tests.bridge.site import racks_of
from tests.servers import eventually

URGENT = {"priorityClassName": "urgent"}


def start_in(site, rack, name, size, **options):
    site.group(name, size, nodeSelector={objects.RACK: rack}, **options)
    site.await_bound(name, size)
    site.run(name)


def allow(site, name, groups, disruptions):
    (budget,) = site.kube.create(objects.budget(site.namespace, name, *groups))
    status = {
        "observedGeneration": 1,
        "disruptionsAllowed": disruptions,
        "currentHealthy": disruptions + 1,
        "desiredHealthy": 1,
        "expectedPods": disruptions + 1,
    }
    return site.kube.patch(budget, {"status": status}, "status")


def test_a_preemptor_waits_for_its_slowest_victim(site):
    site.kube.create(*objects.racks(a=3))
    site.bridge("enforce", "--evictions-per-minute=120")
    start_in(site, "a", "low", 3)
    allow(site, "enough", ["low"], 3)
    site.group("high", 2, **URGENT)

    eventually(lambda: site.terminating() == {"low-0", "low-1", "low-2"})
    eventually(lambda: len(site.events("Preempted")) == 3)
    assert "high" in site.events("Preempted")["low-0"]
    asked = site.evictions()
    first, _, last = (datetime.fromisoformat(r["requestReceivedTimestamp"]) for r in asked)
    assert (last - first).total_seconds() > 0.8

    pods = site.pods()
    site.kube.delete(pods["low-1"], pods["low-2"])
    site.await_reason("high-0", "WAITING_FOR_VICTIMS")
    assert site.bindings("high") == {}
    site.kube.delete(pods["low-0"])
    site.await_bound("high", 2)


def test_a_gang_that_its_budget_would_stop_halfway_is_spared_and_planned_round(site):
    site.kube.create(*objects.racks(a=2, b=2))
    site.bridge("enforce")
    start_in(site, "a", "guarded", 2)
    dearer = objects.ONE_RACK | {"rackwise/eviction-cost": "10"}
    start_in(site, "b", "free", 2, annotations=dearer)
    allow(site, "tight", ["guarded"], 1)
    site.group("high", 2, **URGENT)

    eventually(lambda: site.terminating() == {"free-0", "free-1"})
    assert "tight allows 1 of the 2" in site.events("EvictionRefused")["guarded-0"]
    site.kube.delete(*site.pods("free").values())
    assert racks_of(site.await_bound("high", 2)) == {"b"}
    assert {r["objectRef"]["name"] for r in site.evictions()} == {"free-0", "free-1"}


def test_no_victim_goes_if_a_budget_keeps_another_that_the_plan_needs(site):
    site.kube.create(*objects.racks(a=2))
    site.bridge("enforce")
    start_in(site, "a", "one", 1)
    start_in(site, "a", "two", 1)
    allow(site, "shared", ["one", "two"], 1)
    site.group("high", 2, **URGENT)

    eventually(lambda: len(site.events("EvictionRefused")) == 2)
    eventually(lambda: {site.status(n).state for n in ("one", "two")} == {State.STATE_RUNNING})
    assert site.evictions() == []
    assert site.bindings("high") == {}


def test_a_begun_eviction_is_finished_when_its_budget_allows_again(site, turnstile):
    site.kube.create(*objects.racks(a=2))
    site.bridge("enforce")
    start_in(site, "a", "low", 2)
    budget = allow(site, "changing", ["low"], 2)

    def tighten_in_mid_gang():
        if site.terminating():
            turnstile.before_eviction = lambda: None
            site.kube.patch(budget, {"status": {"disruptionsAllowed": 0}}, "status")

    turnstile.before_eviction = tighten_in_mid_gang
    site.group("high", 2, **URGENT)

    eventually(lambda: 429 in [r["responseStatus"]["code"] for r in site.evictions()])
    site.kube.patch(budget, {"status": {"disruptionsAllowed": 1}}, "status")
    eventually(lambda: site.terminating() == {"low-0", "low-1"})
    assert site.events("EvictionRefused") == {}


def test_nothing_is_evicted_with_the_switch_off_or_from_another_scheduler(site):
    site.kube.create(*objects.racks(a=1, b=1))
    site.group("foreign", 1, schedulerName="other", nodeName="b0")
    site.bridge("enforce", "--no-evictions")
    start_in(site, "a", "low", 1)
    site.group("high", 1, **URGENT)

    eventually(lambda: site.events("EvictionRefused"))
    site.await_reason("high-0", "NO_ROOM")
    assert list(site.events("EvictionRefused")) == ["low-0"]
    assert "--no-evictions" in site.events("EvictionRefused")["low-0"]
    assert site.evictions() == []


def test_a_lost_node_moves_one_pod_if_the_rack_has_room_and_else_the_gang(site):
    nodes = {n["metadata"]["name"]: n for n in site.kube.create(*objects.racks(a=3, b=4))}
    site.bridge("enforce", "--repair-after=0.5")
    first, second = objects.group(site.namespace, "train", 2)
    site.kube.create(first, second)
    assert site.await_bound("train", 2) == {"train-0": "a0", "train-1": "a1"}

    site.set_ready("Unknown", "a1")
    eventually(lambda: site.terminating() == {"train-1"})
    # With no kubelet, the old pods linger while they are replaced.
    site.kube.create(renamed(second, "train-1-b"))
    assert site.await_bound("train-1-b", 1) == {"train-1-b": "a2"}

    site.kube.delete(nodes["a2"])
    eventually(lambda: site.terminating() == {"train-0", "train-1", "train-1-b"})
    site.kube.create(renamed(first, "again-0"), renamed(second, "again-1"))
    site.kube.delete(site.pods()["train-0"])
    assert racks_of(site.await_bound("again", 2)) == {"b"}


def renamed(pod, name):
    return pod | {"metadata": pod["metadata"] | {"name": name}}
