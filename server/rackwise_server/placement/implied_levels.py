"""The levels that pod rules imply: groups in the demand, and trees that have their labels."""

from collections.abc import Iterator

from ..constraints.pod_rules import Tie
from ..model.objects import HYPERNODES, Level, TopologyRequest
from ..model.pod_rules import RuleKind
from ..model.reasons import Code, Reason
from ..model.values import HOSTNAME
from ..state.snapshot import Snapshot
from ..topology.forest import tree_of_labels
from ..topology.tree import Tree
from .demand import Demand, TopologyGroup

_Member = TopologyGroup | int


def add_tie(demand: Demand, tie: Tie) -> None:
    """Wraps the members of the root that have any of the tie's pods in a group for each key."""
    assert demand.rules
    root, kinds = demand.root, demand.rules.of_batch
    tied = [m for m in root.members if any(kinds[batch] in tie.kinds for batch in _batches(m))]
    root.members = [member for member in root.members if member not in tied]
    # Running pods attract by their labels, but one domain of its own is where they already are.
    whole = {
        rule
        for kind in tie.kinds
        for rule in kind.rules
        if rule.kind is RuleKind.EXCLUSIVE and not rule.size
    }
    for key in reversed(tie.keys):
        anchors = [
            a.node
            for a in demand.gang.staying()
            if a.node and (traits := a.presence()[0])
            if any(rule in whole and rule.topology_key == key for rule in traits.repels)
        ]
        level = TopologyRequest(Level(key, implied=True))
        tied = [TopologyGroup(level, anchors, tied, tie.optional)]
    root.members += tied


def with_implied_levels(
    snapshot: Snapshot, demand: Demand, ways: list[list[Tree]]
) -> list[list[Tree]] | Reason:
    """The ways in which every implied level has a tree, or why there is none."""
    found = [_way(snapshot, demand, list(way)) for way in ways]
    usable = [way for way in found if not isinstance(way, Reason)]
    return usable or next(way for way in found if isinstance(way, Reason))


def _way(snapshot: Snapshot, demand: Demand, trees: list[Tree]) -> list[Tree] | Reason:
    """The trees with the implied labels added.

    A label that all the bound pods share can go on top of a Topology, since it splits nothing that
    they could use. Any other needs a tree of its own, and so pods that ask for no other level.
    """
    root = demand.root
    is_bound = root.topology.required or root.topology.preferred
    for member in [root] if is_bound else root.members:
        batches = _batches(member)
        tree, keys = trees[batches[0]], list(dict.fromkeys(_implied_keys(demand, member)))
        if missing := [key for key in keys if key not in tree.labels]:
            on_top = set(missing) <= set(_keys_of_all(member))
            has_levels = any(demand.batches[batch].levels for batch in batches)
            fabrics = snapshot.forest.network.outline.is_split and tree.name == HYPERNODES
            if fabrics or (has_levels and not (on_top and tree.labels)):
                message = (
                    f"Rackwise cannot honour its pod rule by {missing[0]} together with the levels "
                    f"of {tree.name}; add that label to a Topology, or remove one of the two"
                )
                return Reason(Code.UNSUPPORTED_CONSTRAINT, message)
            tree = tree_of_labels(
                snapshot.fleet, (*missing, *tree.labels) if has_levels else (*keys,)
            )
        for batch in batches if keys or isinstance(member, TopologyGroup) else ():
            trees[batch] = tree
    return trees


def _batches(member: _Member) -> list[int]:
    return list(member.batches()) if isinstance(member, TopologyGroup) else [member]


def _key(topology: TopologyRequest) -> Iterator[str]:
    if (level := topology.required) and level.implied and level.label != HOSTNAME:
        yield level.label


def _implied_keys(demand: Demand, member: _Member) -> Iterator[str]:
    """The outermost first."""
    if isinstance(member, TopologyGroup):
        yield from _key(member.topology)
        for inner in member.members:
            yield from _implied_keys(demand, inner)
    else:
        for layer in demand.batches[member].slices:
            yield from _key(layer.topology)


def _keys_of_all(member: _Member) -> Iterator[str]:
    """The implied labels that all of the member's pods share."""
    if isinstance(member, TopologyGroup):
        yield from _key(member.topology)
        if len(member.members) == 1:
            yield from _keys_of_all(member.members[0])
