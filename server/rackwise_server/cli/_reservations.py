"""Reservations, in words."""

from rackwise import ReservationStatus
from rackwise_server.cli._output import Outline, show_table
from rackwise_server.cli._times import show_moment
from rackwise_server.cli._words import counted, some

_OBSTACLES_SHOWN = 20


def reservation_outline(status: ReservationStatus, verb: str = "") -> Outline:
    wanted, where = status.reservation, "/".join(status.span.path)
    end = f"to {show_moment(wanted.end_time)}" if wanted.HasField("end_time") else "with no end"
    nodes = counted(status.node_count, "node") + (f" in {where}" if where else "")
    period = f"from {show_moment(wanted.start_time)} {end}"
    outline = Outline([verb, (wanted.name, "bold"), f": {nodes} for {_purpose(status)}, {period}"])
    if not status.in_the_way_count:
        outline.add("nothing is in its way")
        return outline
    branch = outline.add(f"still in its way: {counted(status.in_the_way_count, 'workload')}")
    for each in status.in_the_way[:_OBSTACLES_SHOWN]:
        until = (
            f"until {show_moment(each.end_time)}"
            if each.HasField("end_time")
            else "with no known end"
        )
        branch.add((each.workload, "bold"), f", on {counted(each.node_count, 'node')} {until}")
    if (more := status.in_the_way_count - _OBSTACLES_SHOWN) > 0:
        branch.add((f"and {more:,} more; -o json lists them", "dim"))
    return outline


def show_reservations(found: list[ReservationStatus]) -> None:
    rows = [
        [
            status.reservation.name,
            show_moment(status.reservation.start_time),
            show_moment(status.reservation.end_time)
            if status.reservation.HasField("end_time")
            else "",
            _purpose(status),
            str(status.node_count),
            "/".join(status.span.path),
            some((each.workload for each in status.in_the_way), 2, status.in_the_way_count),
        ]
        for status in found
    ]
    show_table(["RESERVATION", "START", "END", "FOR", "NODES", "DOMAIN", "IN THE WAY"], rows)


def _purpose(status: ReservationStatus) -> str:
    return some(status.reservation.queues, 3) or "maintenance"
