"""Which placements are so small that they may run on the event loop."""

from math import prod

from ..constraints.pod_rules import has_rules
from ..model.objects import NO_FILTERS, Filters, Strategy, Workload, namespace_of
from ..state.snapshot import Snapshot
from ..topology.fleet import Fleet

REQUEST_BYTES = 4096
"""A larger request is not even read on the event loop."""
_PODS = 4096
_RESOURCES = 32
_FLAVOR_CHOICES = 4
_TREES = 4
_TESTS = 32
"""Labels selected, values of requirements, and tolerations."""
_TAINT_SETS = 32


def is_quick(snapshot: Snapshot, spec: Workload) -> bool:
    """Whether it is one rigid pod set, with few choices, and filters that are quick to apply."""
    if len(spec.pod_sets) != 1 or spec.name in snapshot.pods_by_workload or snapshot.unlocated:
        return False
    [only] = spec.pod_sets
    rigid = only.min_count is None and spec.min_count is None
    searches = spec.topology.preferred or only.topology.preferred or only.group or only.slices
    queue = snapshot.queues.get(spec.queue or snapshot.queue_behind(spec.local_queue))
    return (
        rigid
        and not (searches or spec.sub_groups or spec.aliases or spec.running)
        and not (has_rules(only) or only.filters.volumes or snapshot.neighbours.shares)
        and not snapshot.neighbours.rules_against(namespace_of(spec.name))
        and (spec.strategy or snapshot.policy.strategy) is not Strategy.HEADROOM
        and only.count <= _PODS
        and len(only.requests) <= _RESOURCES
        and len(snapshot.forest.trees) <= _TREES
        and (not queue or prod(len(group.flavors) for group in queue.groups) <= _FLAVOR_CHOICES)
        and _are_quick(snapshot.fleet, only.filters)
    )


def _are_quick(fleet: Fleet, filters: Filters) -> bool:
    if not fleet.has_column("taints") or len(fleet.taints().values) > _TAINT_SETS:
        return False
    if filters == NO_FILTERS:
        return True
    tests = len(filters.node_selector) + len(filters.tolerations) + len(filters.affinity)
    keys = [*filters.node_selector]
    for term in filters.affinity:
        if term.names or tests + len(term.labels) > _TESTS:
            return False
        for requirement in term.labels:
            if requirement.operator in ("Gt", "Lt"):  # These test each value of the label.
                return False
            tests += max(1, len(requirement.values))
            keys.append(requirement.key)
    return tests <= _TESTS and all(fleet.has_column(("label", key)) for key in keys)
