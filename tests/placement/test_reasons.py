"""What a person is told when a gang does not fit."""

import pytest

from rackwise_server.model.reasons import Code, Reason
from rackwise_server.model.selectors import Taint
from tests.placement.support import (
    GANG,
    RACKS,
    built,
    gang,
    node,
    plan,
    pod,
    pods,
    racks,
    slices,
    within,
)

TWO_RACKS = racks({"r1/a": 4, "r1/b": 4, "r2/c": 4, "r2/d": 4})
ONE_RACK = within("rack")
NEVER = "; it would not fit even if every node were empty and healthy"

CASES = {
    "no nodes": ([gang(pods(1))], Code.NEVER_FITS, "the cluster has no nodes"),
    "larger than any rack": (
        [*TWO_RACKS, gang(pods(9), topology=ONE_RACK)],
        Code.NEVER_FITS,
        "8 of 9 pods fit in r1" + NEVER,
    ),
    "larger than any rack, and the largest is busy": (
        [
            *racks({"r1/a": 4, "r1/b": 4, "r2/c": 4}),
            *(pod("p", "a", 4), pod("q", "b", 4), gang(pods(9), topology=ONE_RACK)),
        ],
        Code.NEVER_FITS,
        "at best, 8 of 9 pods fit in r1" + NEVER,
    ),
    "larger than any node": (
        [*TWO_RACKS, gang(pods(1, 5))],
        Code.NEVER_FITS,
        "0 of 1 pods fit in the cluster: 4 nodes are too small in example.com/gpu" + NEVER,
    ),
    "filtered out": (
        [
            node("a"),
            node("b", 1, {"disk": "ssd"}, taints=(Taint("spot"),)),
            gang(pods(1, on={"disk": "ssd"})),
        ],
        Code.NEVER_FITS,
        "0 of 1 pods fit in the cluster: one node is without the label disk=ssd, "
        "one node is tainted with spot" + NEVER,
    ),
    "outside the Topology": (
        [RACKS, node("bare"), gang(pods(1), topology=ONE_RACK)],
        Code.NEVER_FITS,
        "0 of 1 pods fit in node bare: one node is missing a label of Topology racks" + NEVER,
    ),
    "a cordon": (
        [
            *racks({f"rack-a1/n{i}": 1 for i in range(3)}),
            node("rack-a1/n3", cordoned=True),
            gang(pods(4), topology=ONE_RACK),
        ],
        Code.NO_ROOM,
        "3 of 4 pods fit in rack-a1: one node is cordoned",
    ),
    "a taint that comes and goes with health": (
        [node("a", taints=(Taint("node.kubernetes.io/disk-pressure"),)), gang(pods(1))],
        Code.NO_ROOM,
        "0 of 1 pods fit in the cluster: one node is tainted for a node condition",
    ),
    "busy": (
        [*TWO_RACKS, pod("p", "a"), gang(pods(4, 4))],
        Code.NO_ROOM,
        "3 of 4 pods fit in the cluster: one node is short of example.com/gpu",
    ),
    "room, but in two racks": (
        [*TWO_RACKS, pod("p", "a"), pod("q", "c"), gang(pods(2, 4), topology=ONE_RACK)],
        Code.FRAGMENTED,
        "1 of 2 pods fit in r1: one node is short of example.com/gpu; "
        "8 example.com/gpu are free for it, but no rack has more than 4",
    ),
    "room, but not in whole slices": (
        [*TWO_RACKS, *(pod(n, n) for n in "abcd"), gang(pods(10, slices=slices((2, "host"))))],
        Code.FRAGMENTED,
        "8 of 10 pods fit in the cluster: 4 more pods would split a slice; "
        "there is room for 12 in all",
    ),
    "a rack whose name is used twice": (
        [*racks({"b1/r/a": 1, "b2/r/b": 2}), gang(pods(3), topology=ONE_RACK)],
        Code.NEVER_FITS,
        "2 of 3 pods fit in b2/r" + NEVER,
    ),
    "pod sets that are too much together": (
        [*TWO_RACKS, gang(pods(1, 1, "leader"), pods(2, 4), topology=ONE_RACK)],
        Code.NEVER_FITS,
        "each pod set fits alone, but not beside the others: they need 9 example.com/gpu, "
        "and 8 example.com/gpu is free in r1" + NEVER,
    ),
    "pod sets that fit in different racks": (
        [
            *TWO_RACKS,
            node("r3/head", 1, {"role": "head"}),
            gang(pods(1, 0, "leader", on={"role": "head"}), pods(2), topology=ONE_RACK),
        ],
        Code.NEVER_FITS,
        "1 of 2 pods of pod set main fit in r3" + NEVER,
    ),
    "no room beside the running pods": (
        [*TWO_RACKS, pod("p", "c", 4, GANG), pod("q", "d"), gang(pods(2, 4), topology=ONE_RACK)],
        Code.NO_ROOM,
        "0 of 1 pods fit in r2, where its running pods are: 2 nodes are short of example.com/gpu",
    ),
    "running pods that break the rule already": (
        [*TWO_RACKS, *(pod(n, n, 1, GANG) for n in "ac"), gang(pods(3), topology=ONE_RACK)],
        Code.NEVER_FITS,
        "its running pods are not in one rack as it requires, so no new pod can join them; "
        "restart it",
    ),
    "an unknown level": (
        [*TWO_RACKS, gang(pods(1), topology=within("row"))],
        Code.UNKNOWN_LEVEL,
        "no tree has the level row that it asks for; "
        "use one of block, rack, kubernetes.io/hostname, or add it",
    ),
    "an unknown level inside a known one": (
        [*TWO_RACKS, gang(pods(1, topology=within("row")), topology=ONE_RACK)],
        Code.UNKNOWN_LEVEL,
        "no tree has the level row that it asks for; "
        "use one of block, rack, kubernetes.io/hostname, or add it",
    ),
    "unsupported constraints": (
        [*TWO_RACKS, gang(pods(1, unsupported=("pod affinity", "host ports")))],
        Code.UNSUPPORTED_CONSTRAINT,
        "Rackwise cannot honour pod affinity, host ports; remove them",
    ),
    "an unsupported constraint on a Pod": (
        [
            *TWO_RACKS,
            pod("p", workload=GANG, template=pods(1, unsupported=("host ports",))),
            gang(),
        ],
        Code.UNSUPPORTED_CONSTRAINT,
        "Rackwise cannot honour host ports; remove it",
    ),
    "too few Pods so far": (
        [*TWO_RACKS, pod("p", workload=GANG), gang(min_count=3)],
        Code.TOO_FEW_PODS,
        "it has 1 of the 3 pods that it needs to start",
    ),
    "paused": ([*TWO_RACKS, gang(pods(1), paused=True)], Code.PAUSED, "it is paused"),
    "a missing queue": (
        [*TWO_RACKS, gang(pods(1), queue="q")],
        Code.UNKNOWN_QUEUE,
        "queue q does not exist; add it, or name another",
    ),
}


@pytest.mark.parametrize(("objects", "code", "message"), CASES.values(), ids=CASES)
def test_the_code_and_the_nearest_miss(objects, code, message):
    assert plan(built(*objects)).reason == Reason(code, message)


def test_a_bound_pod_is_counted_whatever_it_asks_for():
    odd = pod("p", "a", 5, template=pods(1, unsupported=("host ports",)))
    assert plan(built(node("a", 4), odd, gang(pods(1)))).reason.code is Code.NO_ROOM
