"""A reservation as the API shows it."""

from math import inf

from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.decisions_pb2 import DomainRef

from ..analysis.reservations import in_the_way, reserved_node_ids
from ..model.objects import Reservation
from ..state.snapshot import Snapshot
from ..wire import fields as f
from ..wire.write_objects import write_object

_OBSTACLES_SHOWN = 1000


def reservation_status(
    snapshot: Snapshot, reservation: Reservation, now: float
) -> pb.ReservationStatus:
    nodes, tree = reserved_node_ids(snapshot, reservation), snapshot.forest.default()
    obstacles, at = in_the_way(snapshot, reservation, nodes, now), tree.positions(nodes)
    status = pb.ReservationStatus(
        reservation=write_object(reservation).reservation,
        node_count=len(nodes),
        in_the_way_count=len(obstacles),
    )
    if len(at) and at.min() >= 0:
        path = tree.domains[tree.common_ancestor([int(at.min()), int(at.max())])].path
        status.span.CopyFrom(DomainRef(tree=tree.name, path=path))
    for each in obstacles[:_OBSTACLES_SHOWN]:
        end = f.timestamp(each.end) if each.end < inf else None
        status.in_the_way.add(workload=each.workload, end_time=end, node_count=each.nodes)
    return status
