"""The planner and an exhaustive search must agree on small clusters."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from rackwise_server.model.objects import Node, Pod, Strategy
from rackwise_server.model.reasons import Code
from tests.placement import cases
from tests.placement.brute_force import Puzzle
from tests.placement.support import (
    RACKS,
    built,
    by_rank,
    gang,
    level,
    plan,
    pods,
    seeds,
    slices,
    within,
)

FAMILIES = [
    cases.one_shape,
    cases.several_shapes,
    cases.elastic,
    cases.growing,
    cases.sub_groups,
    cases.overlapping_flavors,
]


def solved(objects, seed):
    puzzle, answer = Puzzle(objects), plan(built(*objects))
    seating = by_rank(answer.assignments)
    assert not seating or puzzle.is_legal(seating), f"seed {seed}"
    return puzzle, answer, seating


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_a_plan_is_legal_and_places_the_most_pods(family):
    fits = Counter()
    for seed in seeds(200):
        puzzle, answer, seating = solved(family(Random(seed)), seed)
        assert len(seating) == puzzle.most_pods(), f"seed {seed}: {answer.reason}"
        fits[bool(seating)] += 1
    assert min(fits[True], fits[False]) >= 20


@pytest.mark.parametrize("family", [*FAMILIES[:3], FAMILIES[-1]], ids=lambda f: f.__name__)
def test_never_fits_means_not_even_on_empty_healthy_nodes(family):
    codes = Counter()
    for seed in seeds(150):
        objects = family(Random(f"never {seed}"))
        code = plan(built(*objects)).reason.code
        if code in (Code.NEVER_FITS, Code.NO_ROOM, Code.FRAGMENTED):
            ideal = [
                replace(o, ready=True, cordoned=False) if isinstance(o, Node) else o
                for o in objects
                if not isinstance(o, Pod)
            ]
            assert (code is Code.NEVER_FITS) == (not Puzzle(ideal).most_pods()), f"seed {seed}"
            codes[code is Code.NEVER_FITS] += 1
    assert codes[True] and codes[False]


@pytest.mark.parametrize("shapes", [1, 2])
def test_a_preferred_level_gets_the_fewest_domains_from_the_top_down(shapes):
    for seed in seeds(150):
        objects = cases.preferring(Random(seed), shapes)
        puzzle, _, seating = solved(objects, seed)
        levels = [level(name) for name in cases.LABEL_LEVELS]
        levels = levels[: levels.index(puzzle.spec.topology.preferred) + 1]
        spreads = (puzzle.domains_used(s, levels) for s in puzzle.seatings(len(puzzle.waiting)))
        used = puzzle.domains_used(seating, levels) if seating else None
        assert used == min(spreads, default=None), f"seed {seed}"


def test_a_preferred_tier_of_an_uneven_tree_gets_the_lowest_span():
    for seed in seeds(150):
        rng = Random(seed)
        members = cases.nodes(rng, 6, plain=True)
        sets = [pods(rng.randint(1, 4), cpu=1), pods(1, 2, "leader")][: rng.randint(1, 2)]
        spec = gang(*sets, topology=within(preferred=1), strategy=rng.choice(cases.STRATEGIES[:3]))
        puzzle, _, seating = solved([*members, *cases.network(rng, members), spec], seed)

        def span(seating, puzzle=puzzle):
            for tier in (1, 2, 4):
                domains = {puzzle.domain(name, level(tier)) for name in seating.values()}
                if len(domains) == 1 and None not in domains:
                    return tier
            return 5

        best = min(map(span, puzzle.seatings(len(puzzle.waiting))), default=5)
        assert span(seating) == best, f"seed {seed}"


def test_balanced_has_the_largest_smallest_share_and_then_the_fewest_racks():
    checked = 0
    for seed in seeds(150):
        rng = Random(seed)
        size = rng.choice([1, 1, 2])
        only = pods(size * rng.randint(2, 7 // size), slices=slices((2, "host"))[: size - 1])
        spec = gang(only, topology=within(preferred="rack"), strategy=Strategy.BALANCED)
        puzzle, _, seating = solved([RACKS, *cases.nodes(rng, 6, plain=True), spec], seed)

        def score(seating, puzzle=puzzle):
            blocks, racks = puzzle.domains_used(seating, [level("block"), level("rack")])
            return blocks, -min(Counter(seating.values()).values()), racks

        best = min(map(score, puzzle.seatings(only.count)), default=None)
        assert bool(seating) == bool(best), f"seed {seed}"
        if best and best[0] == 1:
            assert score(seating) == best, f"seed {seed}"
            checked += 1
    assert checked >= 50


def test_large_tight_gangs_that_are_known_to_fit_nearly_always_do_or_say_so():
    missed = 0
    for seed in seeds(40):
        answer = plan(built(*cases.planted(Random(seed))))
        assert answer.assignments or answer.incomplete, f"seed {seed}"
        missed += not answer.assignments
    assert missed <= len(seeds(40)) // 20
