"""Each case goes through REST and through gRPC."""

import pytest

from rackwise import Mode, NotFound, Queue, Taint, Workload
from tests.admin.clusters import GPU, gang, hardware, node, queue, running
from tests.admin.support import nodes_of, refusal
from tests.servers import eventually

CALLER, OBSERVED = Mode.MODE_CALLER, Mode.MODE_OBSERVED
ONE_IN_EACH_RACK = running("spread", "a1-1", "a2-1", "b1-1", "b2-1")
EVERYWHERE = [each.name for each in hardware()[1:]]


@pytest.mark.parametrize(
    ("objects", "code", "words", "largest_fit"),
    [
        pytest.param(
            [ONE_IN_EACH_RACK, gang("job", 2, within="rack")],
            "FRAGMENTED",
            f"32 {GPU} are free for it, but no rack has more than 8",
            1,
            id="room, but in no one rack",
        ),
        pytest.param(
            [ONE_IN_EACH_RACK, gang("job", 5)], "NO_ROOM", "4 of 5 pods fit", 4, id="full"
        ),
        pytest.param([gang("job", 3, within="rack")], "NEVER_FITS", "empty", 2, id="too wide"),
        pytest.param([gang("job", 1, within="row")], "UNKNOWN_LEVEL", "row", 0, id="no such level"),
        pytest.param([gang("job", 1, queue="x")], "UNKNOWN_QUEUE", "queue x", 0, id="no queue"),
        pytest.param([gang("job", 1, paused=True)], "PAUSED", "paused", 0, id="paused"),
        pytest.param(
            [queue("team", 24), gang("job", 4, queue="team")],
            "EXCEEDS_QUOTA",
            f"never have more than 24 {GPU}",
            3,
            id="above any quota",
        ),
        pytest.param(
            [gang("job", 1, pod_set={"unsupported": ["podAffinity"]})],
            "UNSUPPORTED_CONSTRAINT",
            "podAffinity",
            0,
            id="a constraint that cannot be honoured",
        ),
        pytest.param(
            [gang("job", 2, mode=OBSERVED)], "FITS", "another scheduler", 2, id="observed"
        ),
        pytest.param([gang("job", 2, mode=CALLER)], "FITS", "commit a plan", 2, id="uncommitted"),
        pytest.param([Workload(name="job")], "NOTHING_TO_PLACE", "no pods", 0, id="no pods"),
        pytest.param([running("job", "a1-1", "a1-2")], "RUNNING", "on 2 nodes", 0, id="running"),
    ],
)
def test_the_reason_that_binds(site, front, objects, code, words, largest_fit):
    site.apply(*hardware(), *objects)
    why = front.explain("job")
    assert (why["reason"]["code"], why["largest_fit"]) == (code, largest_fit)
    assert words in why["reason"]["message"]


def test_a_short_quota_names_its_borrower(site, front):
    site.apply(
        *hardware(),
        queue("mine", 32),
        queue("theirs", 16),
        running("greedy", *EVERYWHERE[:5], queue="theirs"),
        gang("job", 2, queue="mine"),
    )
    why = front.explain("job")
    assert why["reason"]["code"] == "QUOTA_SHORT"
    assert f"theirs borrows 24 {GPU}" in why["reason"]["message"]
    short = {"queue": "all", "flavor": "", "resource": GPU, "needed": 16, "available": 8}
    assert why["shortages"] == [{**short, "borrowers": {"theirs": 24}}]
    assert why["largest_fit"] == 1


def test_each_filter_counts_the_nodes_that_it_removed(site, front):
    fast = {"labels": {"speed": "fast"}}
    site.apply(
        node("cordoned", "a", "a1", cordoned=True, **fast),
        node("down-1", "a", "a1", not_ready=True, **fast),
        node("down-2", "a", "a1", not_ready=True, **fast),
        node("tainted", "a", "a1", taints=[Taint(key="ill", effect="NoSchedule")], **fast),
        *(node(f"slow-{index}", "a", "a1") for index in range(3)),
        node("small", "a", "a1", gpus=4, **fast),
        node("busy", "a", "a1", **fast),
        node("good", "a", "a1", **fast),
        running("other", "busy"),
        gang("job", 2, pod_set={"node_selector": {"speed": "fast"}}),
    )
    why = front.explain("job")
    removed = {each["name"]: each["removed"] for each in why["filters"]}
    by_word = {"cordoned": 1, "not ready": 2, "ill": 1, "speed": 3, "too small": 1, "short": 1}
    assert {word: n for word in by_word for name, n in removed.items() if word in name} == by_word
    assert (sum(removed.values()), why["largest_fit"]) == (9, 1)


def test_who_is_ahead_in_a_strict_queue(site, front):
    giants = [gang(f"giant-{i:02}", 8, queue="team", priority=50 - i) for i in range(12)]
    site.apply(
        *hardware(),
        queue("team", 64, strict_fifo=True),
        running("other", "a1-1", protected=True),
        *giants,
        gang("small", 1, queue="team"),
        gang("hopeless", 3, within="rack", queue="team", priority=-1),
    )
    why = front.explain("small")
    assert why["reason"]["code"] == "BEHIND_IN_QUEUE"
    assert "default/giant-00" in why["reason"]["message"]
    assert why["ahead"] == [f"default/{each.name}" for each in giants[:10]]
    assert why["ahead_count"] == 12
    assert front.explain("giant-00")["ahead"] == []
    assert front.explain("hopeless")["reason"]["code"] == "NEVER_FITS"


def test_a_preemption_from_both_sides(site, front):
    site.apply(*hardware(1, 1, 2), gang("low-1", 1), gang("low-2", 1))
    site.until("low-2", "running")
    site.apply(gang("high", 2, priority=10))
    site.until("high", "holding")

    holder, victim = front.explain("high"), front.explain("low-1")
    assert holder["reason"]["code"] == "WAITING_FOR_VICTIMS"
    assert holder["awaited"] == ["default/low-1", "default/low-2"]
    assert (victim["state"], victim["evicted_by"]) == ("evicting", "default/high")
    assert victim["reason"]["code"] == "PRIORITY"

    site.grpc.release("low-1")
    assert front.explain("high")["awaited"] == ["default/low-2"]
    requeued = front.explain("low-1")
    assert (requeued["state"], requeued["evicted_by"]) == ("pending", "default/high")
    assert victim["reason"]["message"] in requeued["reason"]["message"]

    site.grpc.delete(Workload, "low-1")
    gone = front.explain("low-1")
    assert (gone["reason"]["code"], gone["evicted_by"]) == ("DELETED", "default/high")
    assert victim["reason"]["message"] in gone["reason"]["message"]

    site.apply(gang("low-1", 1))
    assert front.explain("low-1")["evicted_by"] == "", "a namesake has a story of its own"


def test_a_refused_eviction_evicted_nobody(site, front):
    site.apply(*hardware(1, 1, 1), running("low", "a1-1"), gang("high", 1, priority=10))
    eviction = site.until("low", "evicting")["standing"]["eviction"]
    site.grpc.refuse_eviction("low", eviction["id"])
    why = front.explain("low")
    assert (why["state"], why["evicted_by"]) == ("running", "")


def test_it_shows_the_plan_that_a_commit_would_take(site, front):
    site.apply(*hardware(1, 1, 1), running("low", "a1-1"), gang("high", 1, mode=CALLER, priority=9))
    plan = front.explain("high")["plan"]
    assert (plan["outcome"], nodes_of(plan)) == ("preempt", ["a1-1"])
    assert [victim["workload"] for victim in plan["victims"]] == ["default/low"]


def test_a_closed_parent_is_named(site, front):
    site.apply(*hardware(), Queue(name="all", closed=True), queue("a", 8), gang("j", 1, queue="a"))
    assert front.explain("j")["reason"]["message"] == "queue all is closed"


def test_a_stale_source_is_the_reason_that_nobody_is_evicted(site):
    site.apply(*hardware(1, 1, 1), running("low", "a1-1"))
    with site.grpc.sync("silent", max_silence=1) as stream:
        stream.flush()
        stream.pause_heartbeats()
        eventually(lambda: site.get("/v1/status")["header"]["stale_sources"])
        site.apply(gang("high", 1, priority=10))
        codes = [front.explain("high")["reason"]["code"] for front in (site.rest, site.rpc)]
    with site.grpc.sync("silent") as stream:  # Withdraws the promise.
        stream.flush()
    assert codes == ["SOURCE_STALE"] * 2


def test_an_unknown_workload(site):
    response = site.http.get("/v1/explain", params={"workload": "nobody"})
    assert refusal(response) == (404, "NOT_FOUND", "workload")
    with pytest.raises(NotFound):
        site.grpc.explain("nobody")
