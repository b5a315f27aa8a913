"""`rackwise reserve`."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import click

from rackwise import Client, DomainRef, Level, Reservation
from rackwise_server.cli._cluster import cluster_options, open_cluster
from rackwise_server.cli._failures import BadInputError
from rackwise_server.cli._names import find_domain
from rackwise_server.cli._options import Server, output_option
from rackwise_server.cli._output import show, show_json
from rackwise_server.cli._reservations import reservation_outline
from rackwise_server.cli._times import Length, Moment
from rackwise_server.service.moves import level_named


@click.command("reserve")
@click.argument("name")
@click.option(
    "--start",
    type=Moment(ahead=True),
    is_eager=True,
    required=True,
    help="now, 'tomorrow 09:00', 2h...",
)
@click.option(
    "--end",
    type=Moment(ahead=True, after="start"),
    help="A time of day or a weekday counts from the start.",
)
@click.option("--for", "length", type=Length(), help="How long it lasts, in place of --end.")
@click.option("--node", "nodes", multiple=True, metavar="NODE", help="Reserve this node.")
@click.option("--domain", metavar="DOMAIN", help="Reserve this rack or block.")
@click.option("--any", "level", metavar="LEVEL", help="Reserve the domain with least in the way.")
@click.option("--queue", "queues", multiple=True, help="Who may use it. With none, nobody may.")
@click.option(
    "--lead-time", type=Length(), help="Keep off work with no limit for this long.  [default: 1d]"
)
@click.option("--replace", is_flag=True, help="Replace the reservation of that name.")
@click.option("--dry-run", is_flag=True, help="Only say what would be in its way.")
@output_option
@cluster_options
def command(
    name: str,
    start: datetime,
    end: datetime | None,
    length: timedelta | None,
    nodes: Sequence[str],
    domain: str | None,
    level: str | None,
    queues: Sequence[str],
    lead_time: timedelta | None,
    replace: bool,
    dry_run: bool,
    as_json: bool,
    files: Sequence[str],
    server: Server,
) -> None:
    """Keep nodes for maintenance or for some queues, for a period.

    Work that would run into it is kept off. Nobody is evicted, so see what is still in the way.
    A time with no zone is local. With no end, it lasts until it is deleted.

    \b
      rackwise reserve cooling --domain rack-a1 --start 'tomorrow 09:00' --end 12:00
      rackwise reserve launch --any block --queue research --start friday --for 1d
    """
    if sum(map(bool, (nodes, domain, level))) != 1:
        raise click.UsageError("Give one of --node, --domain and --any.")
    wanted = Reservation(name=name, nodes=nodes, queues=queues)
    if lead_time is not None:
        wanted.lead_time.FromTimedelta(lead_time)
    wanted.start_time.FromDatetime(start)
    if until := _end(start, end, length):
        wanted.end_time.FromDatetime(until)
    cluster = open_cluster(files, server)
    if not (dry_run or isinstance(cluster, Client)):
        raise click.UsageError("Files keep no reservation; add --dry-run, or leave out -f.")
    if not replace and any(each.reservation.name == name for each in cluster.reservations()):
        raise BadInputError(f"there is a reservation {name!r}; use another name, or --replace")
    where: DomainRef | Level | None = find_domain(cluster, domain) if domain else None
    status = cluster.plan_reservation(wanted, level_named(level) if level else where)
    if isinstance(cluster, Client) and not dry_run:
        cluster.apply(status.reservation)
    if as_json:
        show_json(status)
    else:
        show(reservation_outline(status, "Would reserve " if dry_run else "Reserved "))


def _end(start: datetime, end: datetime | None, length: timedelta | None) -> datetime | None:
    if end and length is not None:
        raise click.UsageError("Give --end or --for, not both.")
    try:
        return end if length is None else start + length
    except OverflowError:
        raise click.BadParameter("it is too long.", param_hint="--for") from None
