"""Names the Workloads of gangs. Where several kinds share a name, one gang keeps it as it is."""

from collections.abc import Collection

from rackwise_kube._gangs import Gang
from rackwise_kube._members import GangKey


def name_gangs(namesakes: Collection[Gang]) -> dict[GangKey, str]:
    """The oldest has the plain name, and the others `KIND:NAME`. A gang with neither pods nor a
    Workload gets none.

    A new name would lose a running gang its admission, so each keeps the one that it was bound in.
    """
    present = [gang for gang in namesakes if gang.shape.workload is not None or gang.members]
    if not present:
        return {}
    plain = f"{present[0].key.namespace}/{present[0].key.name}"
    names = {g.key: f"{g.key.namespace}/{g.key.kind}:{g.key.name}" for g in present}
    if rivals := [gang for gang in present if not _was_bound_in(gang, names[gang.key])]:
        first = min(rivals, key=lambda g: (not _was_bound_in(g, plain), g.created, g.key))
        names[first.key] = plain
    return names


def _was_bound_in(gang: Gang, name: str) -> bool:
    return any(
        m.pod.node and m.bound_as and m.bound_as.workload == name for m in gang.members.values()
    )
