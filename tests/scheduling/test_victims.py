"""Who may be evicted, and who is."""

from itertools import permutations

import pytest
from msgspec.structs import replace

from rackwise_server.model.decisions import DecisionKind, Outcome
from rackwise_server.model.objects import (
    Kind,
    Mode,
    Policy,
    PriorityClass,
    ReportedSeats,
    Running,
    VictimRule,
)
from rackwise_server.model.reasons import Code
from rackwise_server.model.values import INT64_MAX, FrozenMap
from rackwise_server.placement.budget import Budget
from rackwise_server.planner.plan import PlanOptions, plan_gang
from rackwise_server.state.advance import advance
from rackwise_server.state.snapshot import Snapshot
from tests.scheduling.support import (
    arrive,
    bind,
    decided,
    delete,
    evicted,
    exits,
    finishes,
    holding,
    holds_ended,
    running,
    seats,
    settle,
    why,
)
from tests.simulation.objects import GPU, ONE_RACK, RACKS, job, node, pod, queue
from tests.simulation.world import World

NEVER, LOWER, NEWER, ANY = VictimRule


def divided(name, share=None, parent="root", **fields):
    return queue(name, share, parent, divided=True, **fields)


ROOT = divided("root", parent="")


def grounds(world):
    return [d.reason.code for d in decided(world, DecisionKind.EVICTING)]


@pytest.mark.parametrize(
    ("rule", "victim", "goes"),
    [
        pytest.param(LOWER, {"priority": 4}, True, id="a lower priority"),
        pytest.param(LOWER, {"priority": 5, "created": 9}, False, id="not an equal"),
        pytest.param(NEWER, {"priority": 5, "created": 9}, True, id="a newer equal, if told"),
        pytest.param(NEWER, {"priority": 5, "created": 1}, False, id="never an older equal"),
        pytest.param(NEWER, {"priority": 6, "created": 9}, False, id="age never outranks"),
        pytest.param(NEVER, {}, False, id="a queue that never preempts"),
        pytest.param(LOWER, {"protected": True}, False, id="not protected work"),
    ],
)
def test_within_a_queue(rule, victim, goes):
    world = World(node("n1"), queue("q", 8, within_queue=rule), job("x", queue="q", **victim))
    arrive(world, job("p", queue="q", priority=5, created=5))
    assert grounds(world) == [Code.PRIORITY] * goes


@pytest.mark.parametrize("never", [False, True])
def test_a_priority_class_gives_the_priority_and_may_forbid_evicting(never):
    world = World(node("n1"), job("x"))
    arrive(world, job("p", priority_class="high"), PriorityClass("high", 5, never))
    assert evicted(world) == ([] if never else ["x"])


def test_work_with_no_queue_and_work_in_one_leave_each_other_alone():
    world = World(node("n1"), node("n2"), queue("q", 99))
    arrive(world, job("in", queue="q", on="n1"), job("out", on="n2"))
    arrive(world, job("p1", priority=5, on="n1"), job("p2", priority=5, queue="q", on="n2"))
    assert not evicted(world)


def pair(mine, theirs, spare=0, victim=None, **fields):
    others = queue("theirs", theirs, "c", **(victim or {})), queue("c", spare)
    return [queue("mine", mine, "c", **fields), *others]


def cousins(level, team):
    leaves = divided("mine", None, "team"), divided("theirs", 2)
    return [Policy(ancestor_reclaim_level=level), ROOT, divided("team", team), *leaves]


BORROWS = {"while_borrowing": True}


@pytest.mark.parametrize(
    ("objects", "priority", "code"),
    [
        pytest.param(pair(8, 0), 0, Code.RECLAIM, id="its own share, whatever the priority"),
        pytest.param(pair(8, 0, reclaim=LOWER), 0, None, id="only lower priorities, if told"),
        pytest.param(pair(8, 0, reclaim=NEVER), 9, None, id="or never"),
        pytest.param(pair(8, 8), 9, None, id="not from a queue within its share"),
        pytest.param(pair(8, 0, victim={"unreclaimable": True}), 9, None, id="unreclaimable"),
        pytest.param(pair(0, 0, 8), 9, None, id="not in order to borrow"),
        pytest.param(
            pair(0, 0, 8, **BORROWS), 9, Code.RECLAIM_WHILE_BORROWING, id="unless it may do so"
        ),
        pytest.param(pair(0, 0, 8, **BORROWS), 5, None, id="and then only by priority"),
        pytest.param(
            pair(0, 0, 8, **BORROWS, while_borrowing_max_priority=4), 9, None, id="up to a limit"
        ),
        pytest.param(
            [queue("mine", 8), queue("theirs", 0, "c"), queue("c", 8)],
            9,
            None,
            id="not in another tree",
        ),
        pytest.param(
            [ROOT, divided("mine", 8), divided("theirs", 2)],
            0,
            Code.RECLAIM,
            id="in a divided tree",
        ),
        pytest.param(
            [ROOT, divided("mine", 8), divided("theirs", guarantee=2)], 9, None, id="a guarantee"
        ),
        pytest.param(cousins(1, 8), 0, Code.RECLAIM, id="on a parent's share"),
        pytest.param(cousins(0, 8), 0, None, id="not without an ancestor level"),
        pytest.param(cousins(1, 7), 0, None, id="nor above the parent's share"),
        pytest.param(
            [*cousins(1, 8), divided("theirs", None, "team")], 9, None, id="shareless siblings"
        ),
    ],
)
def test_reclaim(objects, priority, code):
    world = World(node("n1"), *objects, job("x", queue="theirs", priority=5))
    assert running(world) == ["x"]
    arrive(world, job("p", queue="mine", priority=priority))
    settle(world)
    assert grounds(world) == ([code] if code else [])


def test_fair_sharing_evicts_from_the_queue_that_has_the_most():
    queues = (queue(name, 0, "c") for name in ("rich", "poor", "new"))
    world = World(Policy(fair_sharing=True), node("n1"), queue("c", 8), *queues)
    arrive(world, *(job(f"rich{i}", 2, queue="rich") for i in range(3)))
    arrive(world, job("poor", 2, queue="poor"), job("p", 2, queue="new"))
    assert (evicted(world), grounds(world)) == (["rich2"], [Code.FAIR_SHARE])


def test_one_whole_gang_goes_rather_than_a_pod_of_each():
    world = World(*(node(f"n{i}", 10) for i in range(10)))
    spread = tuple(ReportedSeats("main", 1, f"n{i}") for i in range(10))
    report = {"mode": Mode.OBSERVED, "running": Running(seats=spread, started=1)}
    world.apply(*(job(f"x{i}", 1, 10, **report) for i in range(10)))
    arrive(world, job("p", 1, 10, priority=5))
    assert len(evicted(world)) == 1


def test_work_that_holds_only_what_is_not_short_is_left_alone():
    world = World(node("n1", {GPU: 8, "licence": 4}))
    arrive(world, job("gpus", 8, priority=1), job("licences", {"licence": 2}))
    arrive(world, job("p", {GPU: 8, "licence": 2}, priority=5))
    assert evicted(world) == ["gpus"]


def test_whoever_holds_any_blocking_resource_is_a_candidate():
    world = World(node("n1", {GPU: 8, "cpu": 8, "pods": 2}), job("gpus"), job("cpus", {"cpu": 1}))
    arrive(world, job("p", 4, 2, priority=5))
    assert evicted(world) == ["cpus", "gpus"]


def test_a_pod_in_no_workload_is_never_a_victim():
    world = World(node("n1"), pod("stranger", "", 8, node="n1"), job("p", priority=5))
    assert not world.decisions


def test_a_victim_with_a_member_on_a_deleted_node_frees_all_its_quota_but_no_room_there():
    world = World(
        node("n1"), node("n2"), queue("q", 16), job("x", 8, 2, queue="q", mode=Mode.CALLER)
    )
    world.commit(world.propose("x"))
    delete(world, Kind.NODE, "n2")
    world.apply(node("n3"), job("p", 8, 2, queue="q", priority=5))
    exits(world, "x")
    assert seats(world, "p") == ["n1", "n3"]


@pytest.mark.parametrize(
    ("asked", "left"),
    [
        pytest.param(2, 3, id="one pod"),
        pytest.param(4, 2, id="down to its minimum"),
        pytest.param(6, 0, id="and below that, all of it"),
    ],
)
def test_an_elastic_gang_sheds_pods_or_goes_whole_and_grows_back(asked, left):
    world = World(node("n1"), job("x", 2, 4, least=2, elastic=True))
    arrive(world, job("p", asked, priority=5))
    assert world.standing("x").eviction.whole == (not left)
    exits(world, "x")
    assert running(world) == (["p", "x"] if left else ["p"])
    assert not left or len(seats(world, "x")) == left
    finishes(world, "p")
    assert len(seats(world, "x")) == 4


def test_a_group_that_must_go_whole_does_and_its_room_counts_on_every_node():
    pods = [pod(f"x-{i}", "x", 4, node=f"n{i}", evicts_whole=True) for i in range(2)]
    world = World(node("n0"), node("n1"), job("x", pods=0, least=1, elastic=True), *pods)
    arrive(world, job("y", 4, 2, priority=1), job("p", 4, 2, priority=5))
    assert evicted(world) == ["x"]
    assert world.standing("x").eviction.whole


@pytest.mark.parametrize(
    ("arriving", "fields", "gone"),
    [
        pytest.param({"priority": 5}, {}, ["w-low"], id="a higher pod displaces the lowest"),
        pytest.param({"priority": 1}, {}, [], id="an equal does not"),
        pytest.param(
            {"priority": 2, "pod_set": "other"},
            {"pod_set_minimums": FrozenMap(main=2)},
            [],
            id="nor if a minimum would break",
        ),
    ],
)
def test_a_waiting_pod_and_the_running_pods_of_its_own_workload(arriving, fields, gone):
    pods = pod("w-low", "w", 4, priority=1), pod("w-mid", "w", 4, priority=3)
    world = World(node("n1"), job("w", pods=0, least=2, **fields), *pods)
    bind(world, "w")
    arrive(world, pod("w-new", "w", 4, **arriving))
    assert [*getattr(world.standing("w").eviction, "pods", ())] == gone
    delete(world, Kind.POD, *gone)
    seated = {name for a in world.standing("w").admission.assignments for name in a.pods}
    assert seated == {"w-mid", "w-new" if gone else "w-low"}


def test_displacing_its_own_pod_does_not_disturb_preemption_in_another_queue():
    world = World(
        node("n1", 4), node("n2", 4), queue("a", 8, "c"), queue("b", 0, "c", while_borrowing=True)
    )
    world.apply(job("w", pods=0, least=1, queue="a"), pod("w-low", "w", 4))
    bind(world, "w")
    arrive(world, job("x", 4, queue="b"))
    arrive(world, job("p", 4, queue="b", priority=5), pod("w-new", "w", 4, priority=5))
    assert (holding(world), holds_ended(world)) == (["p"], [])
    assert [*world.standing("w").eviction.pods] == ["w-low"]


def rival(name, gpus=4, pods=1, *, queue="far", started=1, pod_priority=0, **fields):
    """Running work, as a workload and its bound Pods."""
    details = {"node": "n1", "started": started, "priority": pod_priority}
    members = [pod(f"{name}-{i}", name, gpus, **details) for i in range(pods)]
    return [job(name, pods=0, mode=Mode.OBSERVED, queue=queue, **fields), *members]


FOREST = [
    ROOT,
    divided("team"),
    divided("mine", 99, "team"),
    divided("near", 0, "team"),
    divided("far", 0),
    divided("favoured", 0, priority=1),
]


@pytest.mark.parametrize(
    ("goes", "stays"),
    [
        pytest.param({"started": 1}, {"priority": 1, "started": 9}, id="priority before age"),
        pytest.param({"gpus": 6}, {"priority": 1}, id="priority before size"),
        pytest.param({}, {"gpus": 6}, id="the smaller"),
        pytest.param({"gpus": 6}, {"eviction_cost": 2.0}, id="size times eviction cost"),
        pytest.param({"priority": 3}, {"queue": "mine"}, id="a borrower before its own queue"),
        pytest.param({"pods": 2, "least": 1, "elastic": True}, {"queue": "near"}, id="surplus"),
        pytest.param({"queue": "near", "pod_priority": 1}, {}, id="the nearer queue"),
        pytest.param({"pod_priority": 1}, {"queue": "favoured"}, id="the lower queue priority"),
        pytest.param({}, {"pod_priority": 1, "started": 9}, id="the lower pod priority"),
        pytest.param(
            {"gpus": {GPU: 4, "cpu": 1}}, {"gpus": 8, "started": 9}, id="more kinds in common"
        ),
        pytest.param({"started": 9}, {}, id="the latest start"),
    ],
)
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_least_harm_wins_and_then_the_tie_order(goes, stays, names):
    work = [*rival(names[0], **goes), *rival(names[1], **stays)]
    used = sum(each.requests[GPU] for each in work if each.kind is Kind.POD)
    world = World(node("n1", {GPU: used, "cpu": 8}), *FOREST, *work)
    asked = {GPU: 4, "cpu": 1} if isinstance(goes.get("gpus"), dict) else 4
    arrive(world, job("p", asked, queue="mine", priority=5))
    assert evicted(world) == [names[0]]


def test_the_name_ends_a_tie_in_whatever_order_the_queues_came():
    leaves = [divided(f"q{i}", 0) for i in range(3)]
    work = [each for i, name in enumerate("bac") for each in rival(name, queue=f"q{i}")]
    for queues in permutations(leaves):
        world = World(node("n1", 12), *FOREST)
        arrive(world, *queues, *work, job("p", 4, queue="mine"))
        assert evicted(world) == ["a"]


def test_a_workload_is_no_victim_until_its_minimum_runtime_is_over():
    world = World(node("n1"), job("x", min_runtime=100))
    world.apply(job("p", priority=5))
    world.restart()
    world.wait(99)
    assert not evicted(world)
    world.wait(1)
    assert evicted(world) == ["x"]


def test_a_plan_says_why_each_victim_was_chosen():
    world = World(node("n1"), *pair(8, 0), job("own", 4, queue="mine"), job("x", 4, queue="theirs"))
    world.apply(job("p", queue="mine", priority=5, mode=Mode.CALLER))
    plan = world.propose("p").plan
    assert [(v.workload, v.reason.code) for v in plan.victims] == [
        ("own", Code.PRIORITY),
        ("x", Code.RECLAIM),
    ]
    assert all("room on n1" in victim.reason.message for victim in plan.victims)
    assert not plan.incomplete


def test_a_plan_says_when_its_search_ran_out_of_steps():
    work = [job(f"x{n}-{i}", 1 + i, on=f"n{n}") for n in range(4) for i in range(4)]
    world = World(Policy(search_steps=1), *(node(f"n{n}", 10) for n in range(4)), *work)
    world.apply(job("p", 5, 3, priority=5, mode=Mode.CALLER))
    proposal = world.propose("p")
    assert (proposal.plan.outcome, proposal.plan.incomplete) == (Outcome.PREEMPT, True)
    assert world.commit(proposal).hold


def test_a_gang_that_lacks_room_for_its_last_pod_is_refused_in_few_steps(monkeypatch):
    def running_on(name, where, **fields):
        report = Running(seats=(ReportedSeats("main", 1, where),), started=1)
        return job(name, 1, mode=Mode.OBSERVED, running=report, **fields)

    nodes = [node(f"n{n}") for n in range(500)]
    work = [running_on(f"{each.name}-{i}", each.name) for each in nodes for i in range(8)]
    work[-1] = replace(work[-1], protected=True)
    snapshot = advance(Snapshot(), [*nodes, *work, job("p", 8, 500, priority=5)]).snapshot
    spent, spend = [], Budget.spend
    monkeypatch.setattr(Budget, "spend", lambda self, n: spent.append(n) or spend(self, n))
    plan = plan_gang(snapshot, snapshot.gangs["p"], PlanOptions(2, victims=True))
    assert (plan.outcome, plan.incomplete) == (Outcome.PENDING, False)
    assert sum(spent) < 1000


@pytest.mark.parametrize("queue_name", ["", "q"], ids=["with no queue", "with quota"])
def test_totals_past_int64_evict_nobody_and_do_not_wrap(queue_name):
    world = World(node("n1"), queue("q", INT64_MAX), job("x", queue=queue_name))
    [half] = job("p", INT64_MAX // 2 + 1).pod_sets
    halves = half, replace(half, name="other")
    arrive(world, job("p", priority=5, queue=queue_name, pod_sets=halves))
    assert (evicted(world), why(world, "p").code) == ([], Code.NEVER_FITS)


@pytest.mark.parametrize("name", ["a", "z"])
@pytest.mark.parametrize(("racks", "spare"), [(3, 0), (1, 40)], ids=["between racks", "in one"])
def test_a_surplus_pod_goes_before_a_whole_gang_even_if_its_own_cannot_go_whole(name, racks, spare):
    nodes = [node(f"n{i}", rack=f"r{i % racks}") for i in range(3 + spare)]
    whole = [job(f"{name}{i}", on=f"n{i}") for i in (0, *range(3, 3 + spare))]
    pods = [pod(f"e{i}", "elastic", 8, node=f"n{i}", protected=i == 1) for i in (1, 2)]
    elastic = job("elastic", pods=0, least=1, elastic=True, mode=Mode.OBSERVED)
    world = World(RACKS, *nodes, *whole, *pods, elastic)
    world.apply(job("p", priority=5, topology=ONE_RACK))
    assert evicted(world) == ["elastic"]
