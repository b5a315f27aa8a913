"""Each case goes through REST and through gRPC."""

import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

import rackwise
from rackwise import Mode, Node, Pod, PodSet, ReportedSeats, Reservation, Running, Workload
from tests.admin.clusters import GPU, gang, hardware, node, queue, running
from tests.admin.support import manifests, nodes_of, refusal
from tests.cli.support import Rackwise

CALLER = Mode.MODE_CALLER
A1, A2, B1, B2 = (["a1-1", "a1-2"], ["a2-1", "a2-2"], ["b1-1", "b1-2"], ["b2-1", "b2-2"])


def summary(forecast):
    """For each list that has any: the workloads, with their new nodes or else their code."""
    return {
        name: {
            plan["workload"].removeprefix("default/"): nodes_of(plan) or plan["reason"]["code"]
            for plan in forecast[name]
        }
        for name in ("displaced", "started", "waiting")
        if forecast[name]
    }


def pods_on(workload, *nodes):
    """A workload that is made up of its bound Pods."""
    common = {"requests": {GPU: 8}, "workload": workload}
    pods = [Pod(name=f"{workload}-{i}", node=each, **common) for i, each in enumerate(nodes)]
    return [Workload(name=workload), *pods]


def somewhere_in(rack, name, count):
    seats = [ReportedSeats(pod_set="main", count=count, labels={"rack": rack})]
    return gang(name, count, mode=Mode.MODE_OBSERVED, running=Running(seats=seats))


@pytest.mark.parametrize(
    ("objects", "changes", "drains", "expected"),
    [
        pytest.param([running("job", *A1)], [], {"nodes": A2}, {}, id="drain idle nodes"),
        pytest.param(
            [running("job", *A1, within="block"), running("other", "a2-1")],
            [],
            {"nodes": ["a1-1"]},
            {"displaced": {"job": ["a2-2"]}},
            id="drain a node: one pod moves, within its block",
        ),
        pytest.param(
            [running("job", *A1, within="rack"), running("other", "a2-1", "b1-1")],
            [],
            {"nodes": ["a1-1"]},
            {"displaced": {"job": B2}},
            id="drain a node: the gang restarts in another rack",
        ),
        pytest.param(
            [running("high", *A1, priority=9), running("low", "a2-1"), running("rest", *B1)],
            [],
            {"domains": [["a"]]},
            {"displaced": {"high": B2, "low": "NO_ROOM"}},
            id="drain a block: the higher priority gets the room",
        ),
        pytest.param(
            [running("high", *A1, priority=9), running("low", *A2), running("rest", *B1, *B2)],
            [],
            {"domains": [["a", "a1"]]},
            {"displaced": {"high": A2, "low": "NO_ROOM"}},
            id="drain a rack: its gang evicts another",
        ),
        pytest.param(
            [*pods_on("job", *A1), running("rest", *A2, *B1, "b2-1")],
            [],
            {"nodes": ["a1-2"]},
            {"displaced": {"job": ["b2-2"]}},
            id="drain a gang of Pods",
        ),
        pytest.param(
            [somewhere_in("a1", "job", 2), running("rest", *A2, *B1)],
            [],
            {"domains": [["a", "a1"]]},
            {"displaced": {"job": B2}},
            id="drain seats that are known only by their rack",
        ),
        pytest.param(
            [running("job", "a1-1"), running("rest", "a1-2", *A2, *B1, "b2-1")],
            [gang("new", 1)],
            {"nodes": ["a1-1"]},
            {"displaced": {"job": ["b2-2"]}, "waiting": {"new": "NO_ROOM"}},
            id="room that a moved pod takes is not promised again",
        ),
        pytest.param(
            [running("job", "a1-1"), running("rest", "a1-2", *A2, *B1, "b2-1", priority=99)],
            [gang("new", 1, priority=9)],
            {"nodes": ["a1-1"]},
            {"displaced": {"job": "NO_ROOM"}, "started": {"new": ["b2-2"]}},
            id="a moved gang is then evicted from where it went",
        ),
        pytest.param(
            [running("job", *A1), running("rest", *A2, *B1, "b2-1")],
            [node("a1-1", "a", "a1", not_ready=True)],
            {},
            {"displaced": {"job": ["b2-2"]}},
            id="a node fails",
        ),
        pytest.param(
            [running("job", *A1)], [node("a1-1", "a", "a1", cordoned=True)], {}, {}, id="a cordon"
        ),
        pytest.param(
            [gang("wide", 3, within="rack"), gang("wider", 4, within="rack")],
            [node("b1-3", "b", "b1")],
            {},
            {"started": {"wide": [*B1, "b1-3"]}, "waiting": {"wider": "NEVER_FITS"}},
            id="add a node",
        ),
        pytest.param(
            [queue("team", 8), running("rest", *A1, *A2, *B1), gang("job", 2, queue="team")],
            [queue("team", 16)],
            {},
            {"started": {"job": B2}},
            id="raise a quota",
        ),
        pytest.param(
            [
                queue("mine", 0, reclaims=True),
                queue("theirs", 64),
                running("small", *A1, queue="theirs"),
                running("large", *A2, *B1, *B2, queue="theirs"),
                gang("job", 2, queue="mine"),
            ],
            [queue("mine", 16, reclaims=True), queue("theirs", 48)],
            {},
            {"displaced": {"small": "QUOTA_SHORT"}, "started": {"job": A1}},
            id="move quota: the borrower is reclaimed from",
        ),
        pytest.param(
            [running("low", "a1-1"), running("rest", "a2-1", *B1, *B2, priority=99)],
            [gang("new", 2, within="rack", priority=9)],
            {},
            {"displaced": {"low": ["a2-2"]}, "started": {"new": A1}},
            id="submit a job: its victim finds room elsewhere",
        ),
        pytest.param(
            [
                queue("team", 64, strict_fifo=True),
                running("low", *A1, *A2, queue="team"),
                running("rest", *B1, *B2, priority=99),
            ],
            [
                gang(
                    "first", 2, queue="team", priority=9, pod_set={"node_selector": {"rack": "a1"}}
                ),
                gang("second", 2, queue="team", priority=8),
            ],
            {},
            {"displaced": {"low": "NO_ROOM"}, "started": {"first": A1, "second": A2}},
            id="a strict queue goes on behind a preemptor",
        ),
    ],
)
def test_forecast(site, front, objects, changes, drains, expected):
    before = site.apply(*hardware(), *objects)
    forecast = front.what_if(*changes, **drains)
    assert summary(forecast) == expected
    assert len(forecast["displaced"]) == len(expected.get("displaced", ()))
    assert not forecast["truncated"]
    assert site.grpc.status().header.revision == forecast["header"]["revision"] == before.revision


def test_an_elastic_gang_goes_on_with_fewer_pods(site, front):
    site.apply(*hardware(1, 1, 3), gang("job", 3, elastic=True, pod_set={"min_count": 2}))
    site.until("job", "running")
    [plan] = front.what_if(nodes=["a1-1"])["displaced"]
    assert plan["reason"]["message"].startswith("it goes on without one pod")
    [plan] = front.what_if(nodes=A1)["displaced"]
    assert plan["reason"]["message"].startswith("it must restart whole")


def test_a_holder_starts_once_its_victims_have_left(site, front):
    site.apply(*hardware(1, 1, 2), running("low", *A1), gang("high", 2, priority=9))
    site.until("high", "holding")
    assert summary(front.what_if()) == {"started": {"high": A1}}
    assert summary(front.what_if(nodes=["a1-1"])) == {"waiting": {"high": "NO_ROOM"}}


def test_deletions(site):
    site.apply(*hardware(1, 1, 3), running("job", *A1), gang("next", 2))
    without_node = site.rpc.what_if(rackwise.deletion(Node, "a1-1"))
    assert summary(without_node)["displaced"] == {"job": ["a1-3"]}
    without_job = site.rpc.what_if(rackwise.deletion(Workload, "job"))
    assert summary(without_job) == {"started": {"next": A1}}


def test_the_job_asked_about_is_answered_behind_a_long_queue(site):
    crowd = [gang(f"crowd-{i}", 1, mode=CALLER, priority=9, paused=True) for i in range(510)]
    site.apply(*hardware(1, 1, 1), *crowd)
    forecast = site.rest.what_if(gang("new", 1))
    assert summary(forecast)["started"] == {"new": ["a1-1"]}
    assert forecast["truncated"]


@pytest.mark.parametrize("seed", range(12))
def test_a_forecast_overfills_no_node_and_leaves_nobody_on_a_drained_one(site, seed):
    choose, (topology, *fleet) = random.Random(seed), hardware(2, 2, 3)

    def some_gang(name):
        shape = choose.randint(1, 3), choose.choice([4, 8]), choose.choice(["", "rack", "block"])
        return gang(name, *shape, mode=CALLER, priority=choose.randrange(4))

    site.apply(topology, *fleet)
    specs = {f"default/{s.name}": s for s in [some_gang(f"job-{i}") for i in range(12)]}
    site.grpc.plan_many(list(specs.values())[:9], commit=True)
    drained = choose.sample([each.name for each in fleet], 3)
    seats = {w["name"]: Counter(w["nodes"]) for w in site.get("/v1/workloads")["workloads"]}
    forecast = site.rest.what_if(*list(specs.values())[9:], nodes=drained)

    listed = [plan for name in ("displaced", "started", "waiting") for plan in forecast[name]]
    assert len({plan["workload"] for plan in listed}) == len(listed)
    for plan in listed:
        stays = seats.get(plan["workload"], {}) if plan["reason"]["code"] == "REPAIRED" else {}
        now = seats[plan["workload"]] = Counter({n: stays[n] for n in stays if n not in drained})
        for assignment in plan["assignments"]:
            now.update(dict(zip(assignment["nodes"], assignment["counts"])))
    load = Counter()
    for name, nodes in seats.items():
        [pods] = specs[name].pod_sets
        assert nodes.total() in (0, pods.count)
        load.update({each: count * pods.requests[GPU] for each, count in nodes.items()})
    assert max(load.values()) <= 8
    assert not load.keys() & set(drained)


@pytest.mark.parametrize(
    ("body", "expected", "words"),
    [
        ({"drain_nodes": ["x"]}, (404, "NOT_FOUND", "drain_nodes"), "no node x"),
        (
            {"drain_domains": [{"path": ["a1"]}]},
            (404, "NOT_FOUND", "drain_domains[0].path"),
            "whole",
        ),
        ({"drain_domains": [{"path": []}]}, (400, "INVALID", "drain_domains[0].path"), "empty"),
        ({"drain_nodes": "a1-1"}, (400, "INVALID", "drain_nodes"), "list"),
        ({"drain": ["a1-1"]}, (400, "INVALID", "drain"), "not permitted"),
        ({"manifests": "a: [b"}, (400, "INVALID", "manifests"), "not valid YAML"),
        (
            {"manifests": manifests(Workload(name="j", pod_sets=[PodSet(count=1, min_count=2)]))},
            (400, "INVALID", "manifests"),
            "Workload",
        ),
    ],
)
def test_a_bad_question_is_refused(site, body, expected, words):
    site.apply(*hardware())
    response = site.http.post("/v1/what-if", json=body)
    assert refusal(response) == expected
    assert words in response.json()["error"]["message"]


def test_a_drained_node_is_not_said_to_be_cordoned(site):
    site.apply(*hardware(1, 1), running("job", *A1))
    (plan,) = site.rest.what_if(nodes=["a1-1"])["displaced"]
    assert "one node is drained" in plan["reason"]["message"]


def preemption_that_is_due():
    """`urgent` would evict `low` whatever is asked, and only b2 is empty."""
    pinned = {"node_selector": {"rack": "a1"}}
    return [
        *hardware(),
        running("low", *A1, pod_set=pinned),
        running("rest", *A2, *B1, priority=99),
        gang("urgent", 2, mode=CALLER, priority=9, pod_set=pinned),
    ]


def test_what_would_happen_anyway_is_not_blamed_on_a_drain(site, front):
    site.apply(*preemption_that_is_due())
    assert summary(front.what_if()) == {"displaced": {"low": "NO_ROOM"}, "started": {"urgent": A1}}
    answer = front.what_if(domains=[["b", "b2"]])
    assert summary(answer) == {}
    assert [plan["workload"] for plan in answer["regardless"]] == ["default/low", "default/urgent"]


def test_the_command_sets_apart_what_would_happen_anyway(site):
    site.apply(*preemption_that_is_due())
    text = Rackwise("--server", site.address)("what-if", "--drain-domain", "b2").stdout
    assert text.startswith("0 displaced; 0 would start; 0 left waiting\n")
    assert "evicted in any case: default/low, default/urgent" in text


def test_a_victim_of_the_job_asked_about_is_displaced_even_if_another_would_evict_it(site, front):
    site.apply(*preemption_that_is_due())
    answer = front.what_if(gang("mine", 2, priority=10, pod_set={"node_selector": {"rack": "a1"}}))
    assert summary(answer) == {
        "displaced": {"low": "NO_ROOM"},
        "started": {"mine": A1},
        "waiting": {"urgent": "NO_ROOM"},
    }
    assert answer["delayed"] == ["default/urgent"]


def test_those_that_a_drain_delays_come_before_the_others_that_wait(site, front):
    site.apply(*hardware(1, 1), gang("vast", 9, priority=9), gang("fits", 2, mode=CALLER))
    answer = front.what_if(nodes=["a1-1"])
    assert [plan["workload"] for plan in answer["waiting"]] == ["default/fits", "default/vast"]
    assert answer["delayed"] == ["default/fits"]


def test_a_booking_that_is_put_off_or_lost_is_a_delay(site, front):
    now, hour = datetime.now(UTC), timedelta(hours=1)
    site.apply(
        *hardware(1, 3),
        running("short", *A1, time_limit=hour),
        running("long", *A2, time_limit=5 * hour),
        running("endless", "a3-1"),
        gang("next", 2, within="rack", time_limit=2 * hour),
    )
    site.until("default/next", "holding")

    def down(*nodes):
        return Reservation(name="r", nodes=nodes, start_time=now + hour, end_time=now + 9 * hour)

    assert front.what_if(down(*A1))["delayed"] == ["default/next"]
    assert front.what_if(nodes=["a1-1", "a2-1"])["delayed"] == ["default/next"]
    assert front.what_if(down(*A2))["delayed"] == []
    assert front.what_if(nodes=["a3-2"])["delayed"] == []


def test_a_replacement_does_not_inherit_the_pods_of_its_namesake(site, front):
    workload, *pods = pods_on("job", *A1)
    workload.uid = "1234"
    site.apply(*hardware(1, 1, 3), workload, *pods)
    answer = front.what_if(gang("job", 3))
    assert summary(answer) == {"started": {"job": [*A1, "a1-3"]}}
    assert answer["replaced"] == ["default/job"]


def test_every_stranded_workload_is_named_in_the_text(site):
    site.apply(
        *hardware(1, 1, 4), *(running(f"j{i}", f"a1-{i % 4 + 1}", gpus=1) for i in range(30))
    )
    text = Rackwise("--server", site.address)("what-if", "--drain-domain", "a1").stdout
    assert set(re.findall(r"default/j(\d+)", text)) == set(map(str, range(30)))
