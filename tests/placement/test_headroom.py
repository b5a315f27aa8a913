"""The headroom strategy: what it keeps free, and that it loses nothing that best fit has."""

from random import Random

import pytest
from msgspec.structs import replace

from rackwise_server.model.changes import Delete
from rackwise_server.model.objects import Device, DeviceRequest, Kind, PodSet, Strategy
from rackwise_server.model.values import HOSTNAME, FrozenMap
from tests.placement import cases
from tests.placement.support import (
    GANG,
    GPU,
    RACKS,
    admitted,
    after,
    built,
    gang,
    node,
    plan,
    pod,
    pods,
    seeds,
    summary,
    within,
)

RARE = {"model": "rare"}
PICKY = gang(pods(3, on=RARE), name="default/picky")


@pytest.mark.parametrize(
    ("others", "new", "best_fit", "headroom"),
    [
        pytest.param(
            [node("r1/a", 2, RARE), node("r2/b", 4), node("r2/c", 4), PICKY],
            gang(pods(1)),
            {"a": 1},
            {"b": 1},
            id="a pod that could go anywhere leaves the scarce model alone",
        ),
        pytest.param(
            [node("r1/a", 4, cpu=8), node("r1/b", 4, cpu=32), gang(pods(9, cpu=2), name="d/more")],
            gang(pods(1, cpu=8)),
            {"a": 1},
            {"b": 1},
            id="it does not strand GPUs by taking their CPU",
        ),
        pytest.param(
            [
                node("r1/a", 2, RARE),
                node("r1/b", 2, RARE),
                *(node(f"r2/{n}", 2) for n in "cde"),
                PICKY,
            ],
            gang(pods(2, 2), topology=within("rack")),
            {"a": 1, "b": 1},
            {"c": 1, "d": 1},
            id="a gang takes the cheaper rack",
        ),
        pytest.param(
            [node("r1/a", 2, RARE), node("r1/b", 2), node("r1/c", 2), PICKY],
            gang(pods(2, 2)),
            {"a": 1, "b": 1},
            {"b": 1, "c": 1},
            id="and the cheaper nodes in it",
        ),
        pytest.param(
            [node("r1/a", 2, RARE), node("r1/b", 2), node("r2/c", 2), PICKY],
            gang(pods(2, 2), topology=within(preferred="rack")),
            {"a": 1, "b": 1},
            {"a": 1, "b": 1},
            id="a preferred level comes first",
        ),
        pytest.param([], gang(pods(1, 0, cpu=1)), "NEVER_FITS", "NEVER_FITS", id="no nodes"),
        pytest.param(
            [node("r1/a", 0, cpu=4), node("r1/b", 0, cpu=2)],
            gang(pods(1, 0, cpu=1)),
            {"b": 1},
            {"b": 1},
            id="with no devices it is best fit",
        ),
    ],
)
def test_what_it_keeps_free(others, new, best_fit, headroom):
    for strategy, expected in (Strategy.BEST_FIT, best_fit), (Strategy.HEADROOM, headroom):
        assert summary(plan(built(RACKS, *others, replace(new, strategy=strategy)))) == expected


def test_a_part_of_a_device_joins_a_shared_one_and_leaves_the_others_whole():
    def shareable(name):
        plain, capacity = node(name, 2), FrozenMap(percent=100)
        devices = tuple(Device(str(index), capacity, GPU) for index in range(2))
        return replace(plain, allocatable=FrozenMap({GPU: 2, "percent": 200}), devices=devices)

    def part(name, percent, **fields):
        asked = FrozenMap(percent=percent)
        return gang(PodSet(requests=asked, devices=DeviceRequest(asked)), name=name, **fields)

    snapshot = built(shareable("a"), shareable("b"), pod("whole", "a"), part("d/first", 60))
    first = summary(plan(snapshot, "d/first"))
    snapshot = after(admitted(snapshot, "d/first"), part(GANG, 40, strategy=Strategy.HEADROOM))
    assert summary(plan(snapshot)) == first


def test_a_mix_that_no_node_suits_or_that_pins_every_node_still_gives_a_plan():
    asked = FrozenMap(percent=50)
    others = [
        gang(PodSet(requests=asked, devices=DeviceRequest(asked)), name="d/part"),
        gang(pods(1, 2**62), name="d/huge"),
        *(gang(pods(1, on={HOSTNAME: f"n{index}"}), name=f"d/on-{index}") for index in range(70)),
    ]
    members = [node(f"r/n{index}") for index in range(80)]
    [chosen] = summary(plan(built(*members, *others, gang(pods(1), strategy=Strategy.HEADROOM))))
    assert int(chosen[1:]) >= 70


def with_strategy(objects, strategy):
    return [replace(each, strategy=strategy) if each.name == GANG else each for each in objects]


@pytest.mark.parametrize("family", [cases.one_shape, cases.several_shapes, cases.growing])
def test_it_places_as_many_pods_as_best_fit_in_any_order_of_arrival(family):
    for seed in seeds(60):
        objects = [*family(Random(seed)), gang(pods(4, on={"disk": "ssd"}), name="d/picky")]
        ours = plan(built(*(objects := with_strategy(objects, Strategy.HEADROOM))))
        theirs = plan(built(*with_strategy(objects, Strategy.BEST_FIT)))
        assert [a.ranks for a in ours.assignments] == [a.ranks for a in theirs.assignments], seed
        snapshot = built()
        for each in Random(seed).sample(objects, len(objects)):
            snapshot = after(snapshot, each)
        assert plan(snapshot) == ours, seed


def test_the_mix_follows_the_workloads_and_their_pods():
    members = [pod(f"p{rank}", gpu=2, workload=GANG) for rank in range(3)]
    snapshot = after(built(PICKY, gang(), gang(pods(5, 0, cpu=1), name="d/no-gpu")), *members)
    assert {shape.requests[GPU]: n for shape, n in snapshot.pod_mix.items()} == {1: 3, 2: 3}
    snapshot = after(snapshot, Delete(Kind.WORKLOAD, PICKY.name), Delete(Kind.POD, "default/p0"))
    assert list(snapshot.pod_mix.values()) == [2]
