"""`rackwise get`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import click

from rackwise import (
    Domain,
    DomainRef,
    ForecastResponse,
    NodeStatus,
    QueueStatus,
    State,
    WorkloadStatus,
)
from rackwise_server.cli import usage
from rackwise_server.cli._cluster import Cluster, cluster_options, open_cluster
from rackwise_server.cli._decisions import KINDS, past_decisions, show_decisions
from rackwise_server.cli._forecasts import forecast_if_offered, start_in_short
from rackwise_server.cli._names import find_domain, full_name
from rackwise_server.cli._options import Server, was_typed
from rackwise_server.cli._output import Outline, note, show, show_json, show_table
from rackwise_server.cli._reservations import show_reservations
from rackwise_server.cli._words import amount, counted, enum_word, some

_Item = TypeVar("_Item")

_STATES = {enum_word(name, "STATE_"): number for name, number in State.items() if number}
_FILTERS = {
    "topology": ("under", "depth"),
    "nodes": ("under",),
    "queues": (),
    "workloads": ("namespace", "queue", "state"),
    "reservations": (),
    "decisions": ("workload", "queue", "kind", "since", "until"),
    "usage": ("namespace", "queue", *usage.FLAGS),
}
# Every node lists these, and they seldom decide anything. JSON has them.
_MINOR = ("pods", "ephemeral-storage", "hugepages-", "attachable-volumes-")


@click.command("get")
@click.argument("what", type=click.Choice(list(_FILTERS)))
@click.option("--under", metavar="DOMAIN", help="Topology and nodes: only in this domain.")
@click.option("--depth", type=click.IntRange(min=0), help="Topology: only so many levels down.")
@click.option("-n", "--namespace", default="", help="Workloads, usage: only this namespace.")
@click.option("--queue", default="", help="Workloads, decisions, usage: only this queue.")
@click.option("--state", type=click.Choice(list(_STATES)), help="Workloads: only in this state.")
@click.option("--workload", default="", help="Decisions: only about this workload.")
@click.option(
    "--kind", multiple=True, type=click.Choice(list(KINDS)), help="Decisions: only these."
)
@usage.options
@click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json", "csv"]),
    default="text",
    show_default=True,
    help="The form of the result; csv is for usage.",
)
@cluster_options
def command(
    what: str,
    under: str | None,
    depth: int | None,
    namespace: str,
    queue: str,
    state: str | None,
    workload: str,
    kind: Sequence[str],
    output: str,
    files: Sequence[str],
    server: Server,
    **period: Any,
) -> None:
    """List the topology, nodes, queues, workloads or reservations; or past decisions or usage.

    \b
      rackwise get workloads --state pending
      rackwise get decisions --kind evicting --since 02:30 --until 03:30
      rackwise get usage --since 7d -o csv
    """
    for name in {name for names in _FILTERS.values() for name in names} - set(_FILTERS[what]):
        if was_typed(name):
            raise click.UsageError(f"--{name} does not apply to {what}.")
    if what in ("usage", "decisions") and was_typed("files"):
        raise click.UsageError(f"files hold no past {what}; ask a server, without -f.")
    if what == "usage":
        usage.report(server.connect(), output, queue, namespace, **period)
        return
    if output == "csv":
        raise click.UsageError(f"-o csv does not apply to {what}.")
    as_json = output == "json"
    if what == "decisions":
        times = period["since"], period["until"]
        found = past_decisions(
            server.connect(), workload and full_name(workload), queue, kind, *times
        )
        _report("decisions", found, show_decisions, as_json)
        return
    cluster = open_cluster(files, server)
    top = find_domain(cluster, under) if under and "under" in _FILTERS[what] else None

    if what == "topology":
        _report("domains", _to_depth(cluster.domains(under=top), top, depth), _topology, as_json)
    elif what == "nodes":
        _report("nodes", cluster.nodes(under=top), _nodes, as_json)
    elif what == "queues":
        _report("queues", cluster.queues(), _queues, as_json)
    elif what == "reservations":
        _report("reservations", cluster.reservations(), show_reservations, as_json)
    else:
        wanted = _STATES[state] if state else State.STATE_UNSPECIFIED
        workloads = cluster.workloads(namespace=namespace, queue=queue, state=wanted)
        _report("workloads", workloads, partial(_workloads, cluster), as_json)


def _report(
    key: str, found: Iterable[_Item], render: Callable[[list[_Item]], None], as_json: bool
) -> None:
    items = list(found)
    if as_json:
        show_json({key: items})
    elif items:
        render(items)
    else:
        note(f"Found no {key}.")


def _to_depth(domains: Iterable[Domain], top: DomainRef | None, depth: int | None) -> list[Domain]:
    start = len(top.path) if top else 0
    return [d for d in domains if depth is None or len(d.ref.path) <= start + depth]


def _by_weight(resource: str) -> tuple[bool, str]:
    return resource in ("cpu", "memory"), resource


def _resources(holdings: Iterable[Mapping[str, int]]) -> list[str]:
    """Those worth a column, devices first."""
    names = {name for held in holdings for name, value in held.items() if value}
    return sorted((name for name in names if not name.startswith(_MINOR)), key=_by_weight)


def _use(resource: str, used: Mapping[str, int], allocatable: Mapping[str, int]) -> str:
    part, whole = used.get(resource, 0), allocatable.get(resource, 0)
    return f"{amount(resource, part)}/{amount(resource, whole)}" if part or whole else ""


def _topology(domains: list[Domain]) -> None:
    trees: dict[str, Outline] = {}
    placed: dict[tuple[str, ...], Outline] = {}
    for domain in domains:
        tree, path = domain.ref.tree, domain.ref.path
        resources = _resources([domain.allocatable])
        figures = [counted(domain.node_count, "node")]
        for name in [name for name in resources if name not in ("cpu", "memory")] or resources:
            use, free = _use(name, domain.used, domain.allocatable), domain.free.get(name, 0)
            figures.append(f"{use} {name} used, {amount(name, free)} free")
        summary = (f"  {', '.join(figures)}", "dim")
        root = trees.setdefault(tree, Outline([(tree, "bold")]))
        if path:
            parent = placed.get((tree, *path[:-1]), root)
            placed[tree, *path] = parent.add((path[-1], "cyan"), summary)
        else:
            root.spans = [*root.spans, summary]
    show(*trees.values())


def _nodes(nodes: list[NodeStatus]) -> None:
    resources = _resources(status.node.allocatable for status in nodes)
    rows = []
    for status in nodes:
        node = status.node
        marks = {"not-ready": node.not_ready, "cordoned": node.cordoned, "held": status.held}
        path = list(status.domain.path)
        rows.append(
            [
                node.name,
                ",".join(mark for mark, applies in marks.items() if applies) or "ready",
                "/".join(path[:-1] if path[-1:] == [node.name] else path),
                *(_use(name, status.used, node.allocatable) for name in resources),
                some(status.workloads, 2),
            ]
        )
    show_table(["NODE", "STATE", "DOMAIN", *map(str.upper, resources), "WORKLOADS"], rows)


def _queues(queues: list[QueueStatus]) -> None:
    rows, has_past = [], any(quota.recent_use for status in queues for quota in status.quotas)
    for status, depth in _parents_first(queues):
        name = "  " * depth + status.queue.name + (" (closed)" if status.queue.closed else "")
        lead = [name, str(status.running), str(status.waiting)]
        if not status.quotas:
            rows.append([*lead, *[""] * (6 + has_past)])
        for quota in sorted(status.quotas, key=lambda q: (q.flavor, _by_weight(q.resource))):
            figures = (
                quota.used,
                quota.share if quota.HasField("share") else None,
                quota.borrowed,
                quota.ceiling if quota.HasField("ceiling") else None,
                *[round(quota.recent_use)] * has_past,
            )
            cells = ["" if value is None else amount(quota.resource, value) for value in figures]
            rows.append([*lead, quota.flavor, quota.resource, *cells])
            lead = [" "] * len(lead)
    heads = (
        "QUEUE RUNNING WAITING FLAVOR RESOURCE USED SHARE BORROWED CEILING" + " RECENT" * has_past
    )
    show_table(heads.split(), rows)


def _parents_first(queues: list[QueueStatus]) -> list[tuple[QueueStatus, int]]:
    """Each queue with its depth, after its parent. Queues in a cycle are listed all the same."""
    parents = {status.queue.name: status.queue.parent for status in queues}

    def lineage(name: str) -> list[str]:
        line = {name: None}
        while (name := parents[name]) in parents and name not in line:
            line[name] = None
        return list(reversed(line))

    lines = {name: lineage(name) for name in parents}
    ordered = sorted(queues, key=lambda status: lines[status.queue.name])
    return [(status, len(lines[status.queue.name]) - 1) for status in ordered]


def _workloads(cluster: Cluster, workloads: list[WorkloadStatus]) -> None:
    waits = any(status.state in (State.STATE_PENDING, State.STATE_HOLDING) for status in workloads)
    ahead = forecast_if_offered(cluster) if waits else ForecastResponse()
    starts = {found.workload: start_in_short(found, ahead.time) for found in ahead.forecasts}
    rows = []
    for status in workloads:
        placed = sum(status.nodes.values())
        rows.append(
            [
                status.name,
                enum_word(State.Name(status.state), "STATE_"),
                status.queue,
                str(status.priority),
                f"{placed}/{placed + status.waiting}",
                some(sorted(status.nodes), 2),
                "NODE_LOST" if status.failed_nodes else status.reason.code,
                starts.get(status.name, ""),
            ]
        )
    heads = ["WORKLOAD", "STATE", "QUEUE", "PRIORITY", "PODS", "NODES", "REASON", "START"]
    columns = len(heads) if set(starts.values()) - {"unknown"} else -1
    show_table(heads[:columns], [row[:columns] for row in rows])
