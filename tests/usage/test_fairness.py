"""Past use orders the queues that borrow, and does nothing else."""

from collections import Counter

import pytest

from rackwise_server.model.changes import Delete
from rackwise_server.model.objects import Kind, Policy, Strategy, VictimRule
from rackwise_server.replay.cluster import Cluster, Rules, grid
from rackwise_server.replay.engine import replay
from rackwise_server.replay.trace import Job, Trace
from tests.scheduling.support import evicted, started
from tests.simulation.objects import job, node, queue
from tests.simulation.world import World

HOUR = 3600


def part_of_a(policy, gpus=32, time_limit=float("inf"), queues=()):
    """Each of two queues has work enough for all four nodes, and that of `a` came first."""
    length, end = HOUR / 12, 3 * HOUR
    count = int(end / length * 32 / gpus)
    work = [(submit, name) for submit, name in enumerate("ab") for _ in range(count)]
    jobs = [Job(0, at, length, gpus, queue=name, time_limit=time_limit) for at, name in work]
    objects = [*grid("gpu", 4, 8, 4, 4), policy, *queues]
    cluster = Cluster(objects, Trace("", jobs, []), Rules("gpu"), Strategy.UNSPECIFIED)
    used = Counter()
    for result in replay(cluster, jobs):
        used[result.job.queue] += sum(max(0, min(r.end, end) - r.start) for r in result.runs)
    assert used.total() * gpus == pytest.approx(32 * end, rel=0.01)
    return used["a"] / used.total()


@pytest.mark.parametrize("time_limit", [float("inf"), HOUR / 12], ids=["no limits", "bookings"])
@pytest.mark.parametrize("fair_sharing", [False, True])
def test_two_equal_queues_are_even_after_three_half_lives(fair_sharing, time_limit):
    part = part_of_a(Policy(fair_sharing=fair_sharing, usage_half_life=HOUR), 32, time_limit)
    assert part == pytest.approx(0.5, rel=0.05)


def test_without_a_half_life_the_queue_that_came_first_has_it_all():
    assert part_of_a(Policy()) == 1


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        pytest.param({"share": 0}, {"share": 0}, 1 / 2, id="no shares"),
        pytest.param({"share": 0, "weight": 3}, {"share": 0}, 3 / 4, id="weights"),
        pytest.param({"share": 0}, {"share": 16}, 1 / 4, id="its own share is not held against it"),
        pytest.param({"share": 0, "weight": 0}, {"share": 0}, 0, id="a weight of 0"),
    ],
)
def test_what_is_lent_goes_by_weight(a, b, expected):
    own = {"parent": "all", "reclaim": VictimRule.NEVER}
    pool = queue("all", 32 - b["share"])
    queues = pool, queue("a", **own, **a), queue("b", **own, **b)
    part = part_of_a(Policy(usage_half_life=HOUR / 2), 8, queues=queues)
    assert part == pytest.approx(expected, abs=0.06)


def test_queues_with_no_shares_in_a_divided_tree_take_turns():
    queues = [queue(name, parent="root", divided=True, reclaim=VictimRule.NEVER) for name in "ab"]
    assert part_of_a(Policy(usage_half_life=HOUR), queues=queues) == pytest.approx(0.5, rel=0.05)


def after_a_heavy_past(fair_sharing, *queues):
    """Queue `heavy` has had the node to itself for a day, and a job with no queue has it now."""
    policy = Policy(usage_half_life=24 * HOUR, fair_sharing=fair_sharing, gather_after=0)
    world = World(node("n"), policy, *queues, job("past", 8, queue="heavy"))
    world.wait(24 * HOUR)
    world.apply(Delete(Kind.WORKLOAD, "past"), job("blocker", 8))
    return world


def first_to_start(world, *jobs):
    for each in jobs:
        world.apply(each)
        world.wait(1)
    world.apply(Delete(Kind.WORKLOAD, "blocker"))
    assert evicted(world) == []
    return started(world)[2]


@pytest.mark.parametrize("fair_sharing", [False, True])
@pytest.mark.parametrize(("gpus", "first"), [(4, "heavy"), (5, "light")])
def test_history_never_delays_a_queue_within_its_share(fair_sharing, gpus, first):
    shares = {"heavy": 4, "light": 0, "lender": 4}
    queues = (queue(name, share, "all", reclaim=VictimRule.NEVER) for name, share in shares.items())
    world = after_a_heavy_past(fair_sharing, *queues)
    assert (
        first_to_start(world, job("heavy", gpus, queue="heavy"), job("light", 5, queue="light"))
        == first
    )


@pytest.mark.parametrize("fair_sharing", [False, True])
def test_a_queue_answers_for_its_department_s_past(fair_sharing):
    teams = queue("heavy", 0, "x"), queue("sibling", 0, "x"), queue("cousin", 0, "y")
    world = after_a_heavy_past(
        fair_sharing, *teams, queue("x", 0, "all"), queue("y", 0, "all"), queue("all", 8)
    )
    jobs = (job(name, 8, queue=name) for name in ("heavy", "sibling", "cousin"))
    assert first_to_start(world, *jobs) == "cousin"


@pytest.mark.parametrize("fair_sharing", [False, True])
def test_history_never_evicts(fair_sharing):
    world = after_a_heavy_past(
        fair_sharing, queue("heavy", 0, "all"), queue("light", 0, "all"), queue("all", 8)
    )
    world.apply(Delete(Kind.WORKLOAD, "blocker"), job("heavy", 8, queue="heavy"))
    world.apply(job("light", 8, queue="light"))
    world.wait(24 * HOUR)
    assert (started(world)[2:], evicted(world)) == (["heavy"], [])


@pytest.mark.parametrize("fair_sharing", [False, True])
def test_history_starts_nothing_that_a_rival_would_evict_at_once(fair_sharing):
    heavy = queue("heavy", 4, "all", while_borrowing=True)
    world = after_a_heavy_past(fair_sharing, heavy, queue("light", 0, "all"), queue("all", 4))
    jobs = job("light", 5, queue="light"), job("heavy", 5, queue="heavy", priority=1)
    world.trusted = False  # So that it does not evict the blocker.
    world.apply(*jobs)
    world.trusted = True
    assert first_to_start(world) == "heavy"
