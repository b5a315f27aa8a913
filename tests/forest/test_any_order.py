"""Whatever way a state is reached, it is the same state."""

import os
import re
import subprocess
import sys
from collections import Counter
from itertools import combinations
from pathlib import Path
from random import Random

from rackwise_server.model.changes import Cursor
from rackwise_server.model.objects import HYPERNODES, HyperNode, Node
from rackwise_server.model.selectors import selects
from rackwise_server.state.snapshot import Snapshot
from tests.forest import histories
from tests.forest.histories import (
    batches,
    history,
    interleaved,
    names_at,
    seen,
    survivors,
    with_a_decision,
)
from tests.placement.support import after, built, seeds


def test_any_order_and_batching_equals_a_build_from_scratch():
    for seed in seeds(60):
        rng, snapshot = Random(seed), Snapshot()
        events = history(rng, rng.randint(10, 90))
        for batch in batches(rng, interleaved(rng, events)):
            snapshot = after(snapshot, *batch)
            if rng.random() < 0.15:
                seen(snapshot)  # Fills the caches that later snapshots inherit.
        assert seen(snapshot) == seen(built(*survivors(events))), f"seed {seed}"


def test_with_decisions_among_the_events_too_and_no_snapshot_ever_changes():
    outcomes = Counter()
    for seed in seeds(30):
        rng, snapshot, past, kept = Random(f"decided {seed}"), Snapshot(), [], []
        for batch in batches(rng, history(rng, 90)):
            snapshot, past = with_a_decision(rng, after(snapshot, *batch)), past + batch
            if rng.random() < 0.2:
                facts = [*survivors(past), *snapshot.standings.values(), Cursor(snapshot.cursor)]
                fresh = seen(built(*rng.sample(facts, len(facts))))
                assert seen(snapshot) == fresh, f"seed {seed}"
                outcomes.update(plan.outcome for plan in fresh["plans"])
                kept.append((snapshot, fresh))
        for old, then in kept[:2]:
            assert seen(old) == then, f"seed {seed}"
    assert len(outcomes) == 3


def test_another_hash_seed_gives_the_same_states_and_plans():
    other = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    printed = subprocess.check_output(
        [sys.executable, "-m", histories.__name__],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONHASHSEED": other},
        text=True,
    )
    assert printed.split() == list(histories.digests())


def naive_paths(objects):
    """For each node and HyperNode, the HyperNodes above it from the top down."""
    switches = sorted(
        (o for o in objects if isinstance(o, HyperNode)), key=lambda h: (h.tier, h.name)
    )

    def claims(switch, member):
        if isinstance(member, HyperNode):
            return member.name in switch.children and member.tier < switch.tier
        return (
            member.name in switch.nodes
            or any(re.search(pattern, member.name) for pattern in switch.patterns)
            or any(selector and selects(selector, member.labels) for selector in switch.selectors)
        )

    def above(member):
        parent = next((switch for switch in switches if claims(switch, member)), None)
        return (*above(parent), parent.name) if parent else ()

    nodes = {o.name: above(o) for o in objects if isinstance(o, Node)}
    return nodes, {(*above(switch), switch.name): switch.tier for switch in switches}


def test_the_hypernode_tree_equals_a_naive_one_after_every_batch():
    for seed in seeds(40):
        rng, snapshot, past = Random(seed), Snapshot(), []
        for batch in batches(rng, history(rng, 50, [histories.a_node, histories.a_hypernode])):
            snapshot, past = after(snapshot, *batch), past + batch
            tree, (nodes, tiers) = snapshot.forest.trees[HYPERNODES], naive_paths(survivors(past))
            assert {d.path: d.tier for d in tree.domains[1:]} == tiers, f"seed {seed}"
            for path in [(), *tiers]:
                under = names_at(snapshot, tree.nodes_under(tree.find(path)))
                assert sorted(under) == sorted(n for n in nodes if nodes[n][: len(path)] == path)
            for pair in combinations(nodes, 2):
                found = tree.common_ancestor(tree.positions([snapshot.node_ids[n] for n in pair]))
                shared = tuple(a for a, b in zip(*map(nodes.get, pair)) if a == b)
                assert tree.domains[found].path == shared, f"seed {seed}"
