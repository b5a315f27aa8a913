"""Flavors are filtered by what the pods select, and a search over many never says "never"."""

import pytest

from rackwise_server.model.decisions import Outcome
from rackwise_server.model.objects import Filters, Flavor, PodSet, Policy, Quota, ResourceGroup
from rackwise_server.model.reasons import Code
from rackwise_server.model.selectors import NodeTerm, Requirement, Taint
from rackwise_server.model.values import FrozenMap
from tests.scheduling.support import arrive, evicted, finishes, running, seats, why
from tests.simulation.objects import GPU, ONE_RACK, amounts, job, node, queue
from tests.simulation.world import World

NEEDS = {GPU: 8, "cpu": 8}


def cluster(cpus, gpus, **policy):
    """Flavors of two resources. The one node has the last of each."""
    names = {"cpu": [f"c{i}" for i in range(cpus)], GPU: [f"g{i}" for i in range(gpus)]}
    groups = tuple(ResourceGroup((r,), tuple(flavors)) for r, flavors in names.items())
    quotas = {(name, r): Quota(64) for r, flavors in names.items() for name in flavors}
    return World(
        Policy(gather_after=0, **policy),
        *(Flavor(name, FrozenMap({r: name})) for name, r in quotas),
        queue("q", quotas=quotas, resource_groups=groups),
        node("n", NEEDS, cpu=names["cpu"][-1], gpu=names[GPU][-1]),
    )


def selecting(name, filters, **fields):
    pod_set = PodSet(requests=amounts(NEEDS), filters=filters)
    return job(name, pod_sets=(pod_set,), queue="q", **fields)


def affinity(*terms):
    return Filters(affinity=tuple(NodeTerm(labels=(Requirement(*term),)) for term in terms))


@pytest.mark.parametrize("size", [(5, 4), (12, 12)], ids=["20 choices", "144 choices"])
@pytest.mark.parametrize(
    "filters",
    [
        pytest.param(Filters(), id="no selector"),
        pytest.param(Filters(FrozenMap(host="n")), id="a selector on no flavor's label"),
    ],
)
def test_the_last_of_many_choices_is_placed_waited_for_and_preempted_in(size, filters):
    world = cluster(*size)
    arrive(world, selecting("first", filters), selecting("second", filters))
    assert (seats(world, "first"), why(world, "second").code) == (["n"], Code.NO_ROOM)
    finishes(world, "first")
    assert running(world) == ["second"]
    arrive(world, selecting("high", filters, priority=5))
    assert evicted(world) == ["second"]


@pytest.mark.parametrize(
    "filters",
    [
        pytest.param(Filters(FrozenMap(gpu="g59")), id="a selector"),
        pytest.param(affinity((GPU, "In", ("g59",))), id="an affinity"),
        pytest.param(affinity((GPU, "In", ("g58",)), (GPU, "In", ("g59",))), id="two terms"),
    ],
)
def test_flavors_that_the_pods_refuse_cost_no_steps(filters):
    world = cluster(1, 60, search_steps=1)
    arrive(world, selecting("low", filters), selecting("high", filters, priority=5))
    assert evicted(world) == ["low"]


@pytest.mark.parametrize(("size", "steps"), [((12, 12), 1), ((60, 60), 200_000)])
def test_a_search_that_is_cut_short_says_so_and_never_says_never(size, steps):
    world = cluster(*size, search_steps=steps)
    world.apply(selecting("w", Filters()))
    plan = world.propose("w").plan
    assert (plan.outcome, plan.reason.code, plan.incomplete) == (
        Outcome.PENDING,
        Code.NO_ROOM,
        True,
    )


def test_a_search_of_every_choice_may_say_never():
    world = cluster(5, 4)
    world.apply(job("w", {GPU: 9, "cpu": 1}, queue="q"))
    plan = world.propose("w").plan
    assert (plan.reason.code, plan.incomplete) == (Code.NEVER_FITS, False)


@pytest.mark.parametrize(
    ("flavor", "fields", "code"),
    [
        pytest.param({"taints": (Taint("security-level"),)}, {}, Code.NO_FLAVOR, id="a taint"),
        pytest.param({"topology": "two-level"}, {}, Code.NO_FLAVOR, id="a missing Topology"),
        pytest.param(
            {"node_labels": FrozenMap(host="level")}, {"on": "n"}, Code.NO_FLAVOR, id="a label"
        ),
        pytest.param({}, {"topology": ONE_RACK}, Code.UNKNOWN_LEVEL, id="really a level"),
    ],
)
def test_the_code_does_not_depend_on_the_words_in_a_name(flavor, fields, code):
    world = World(node("n"), Flavor("f", **flavor), queue("q", quotas={("f", GPU): Quota(8)}))
    world.apply(job("w", queue="q", **fields))
    assert why(world, "w").code is code
