"""`PlanReservation` and `ListReservations` requests, read and answered."""

from msgspec.structs import replace

from rackwise.v1 import objects_pb2
from rackwise.v1 import scheduler_pb2 as pb

from ..analysis.reservations import least_hindered, rival_of
from ..model.objects import Kind, Reservation
from ..model.reasons import Code, RefusedError
from ..model.values import Ints
from ..planner.backfill import describe, reserved_nodes
from ..state.snapshot import Snapshot
from ..wire import fields as f
from ..wire import read_objects
from ..wire.read_workloads import level
from .moves import domains_of
from .pages import page_by_name
from .plans import find_domain
from .reader import Reader
from .reservation_status import reservation_status


def list_reservations(
    reader: Reader, request: pb.ListReservationsRequest
) -> pb.ListReservationsResponse:
    snapshot, stored = reader.snapshot, reader.snapshot.objects[Kind.RESERVATION]
    page, token = page_by_name(
        request.page, sorted(stored), lambda n: reservation_status(snapshot, stored[n], reader.now)
    )
    header = reader.view.header()
    return pb.ListReservationsResponse(header=header, reservations=page, next_page_token=token)


def plan_reservation(
    reader: Reader, request: pb.PlanReservationRequest
) -> pb.PlanReservationResponse:
    snapshot, choice = reader.snapshot, request.WhichOneof("choice")
    (message := objects_pb2.Reservation()).CopyFrom(request.reservation)
    if choice and not (message.nodes or message.node_selectors):
        message.node_selectors.add()
    wanted = f.within("reservation", lambda m: read_objects.reservation(m, ""), message)
    _require_known(snapshot, wanted, reader.now)
    if choice:
        allowed = reserved_nodes(snapshot, wanted)
        choices = [nodes[allowed[nodes]] for nodes in _choices(snapshot, request)]
        nodes = (
            least_hindered(snapshot, wanted, choices, reader.now) if choice == "any" else choices[0]
        )
        if nodes is None:
            why = "every such domain is reserved then; choose another time, or name the nodes"
            raise RefusedError(Code.RESERVED, why, "any")
        names = sorted(map(snapshot.fleet.name_of, nodes.tolist()))
        wanted = replace(wanted, nodes=tuple(names), selectors=())
    if rival := rival_of(snapshot, wanted):
        why = f"it overlaps {describe(rival)}; choose other nodes or another time"
        raise RefusedError(Code.RESERVED, why, "reservation")
    status = reservation_status(snapshot, wanted, reader.now)
    if not status.node_count:
        raise f.invalid("reservation", "it has no node; check its selectors")
    return pb.PlanReservationResponse(header=reader.view.header(), status=status)


def _require_known(snapshot: Snapshot, wanted: Reservation, now: float) -> None:
    """A source may send a reservation before what it names. From a person, that is a slip."""
    if wanted.end_time <= now:
        raise f.invalid("reservation.end_time", "it has passed; give a later time")
    for name in wanted.nodes:
        if not snapshot.node(name):
            raise RefusedError(Code.NOT_FOUND, f"there is no node {name[:80]}", "reservation.nodes")
    for name in wanted.queues:
        if name not in snapshot.queues:
            why = f"there is no queue {name[:80]}"
            raise RefusedError(Code.NOT_FOUND, why, "reservation.queues")


def _choices(snapshot: Snapshot, request: pb.PlanReservationRequest) -> list[Ints]:
    if request.HasField("domain"):
        tree, domain = find_domain(snapshot, "domain", request.domain)
        return [tree.nodes_under(domain)]
    tree, domains = domains_of(snapshot, f.within("any", level, request.any))
    return [tree.nodes_under(domain) for domain in domains]
