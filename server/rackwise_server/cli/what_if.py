"""`rackwise what-if`."""

from collections.abc import Container, Sequence

import click

from rackwise import Plan
from rackwise.manifests import Manifests
from rackwise.v1.scheduler_pb2 import DrainedPod, WhatIfResponse
from rackwise_server.cli import _files
from rackwise_server.cli._cluster import Cluster, FileCluster, cluster_options, file_cluster
from rackwise_server.cli._names import find_domain
from rackwise_server.cli._options import Server, output_option, was_typed
from rackwise_server.cli._output import Outline, note, show, show_json
from rackwise_server.cli._plans import paths_of, plan_json, plan_outline, pods_summary
from rackwise_server.cli._reservations import reservation_outline
from rackwise_server.cli._words import some

_PLANS_SHOWN = 20
_OTHERS_SHOWN = 5
_NAMES_SHOWN = 100


@click.command("what-if")
@click.option("--drain-node", multiple=True, metavar="NODE", help="Empty this node.")
@click.option("--drain-domain", multiple=True, metavar="DOMAIN", help="Empty this rack or block.")
@click.option(
    "--change",
    multiple=True,
    type=click.Path(readable=False),
    help="Apply these manifests: new nodes, changed queues, new jobs, reservations.",
)
@output_option
@cluster_options
def command(
    drain_node: Sequence[str],
    drain_domain: Sequence[str],
    change: Sequence[str],
    as_json: bool,
    files: Sequence[str],
    server: Server,
) -> None:
    """Say who would be displaced, who would start and who would be left waiting.

    Nothing is changed. The first three flags may be repeated and mixed.

    \b
      rackwise what-if --drain-domain rack-a1
      rackwise what-if --change more-nodes.yaml --change job.yaml
    """
    if "-" in change and "-" in files:
        raise click.UsageError("Standard input can serve -f or --change, not both.")
    cluster, changes = _cluster_and_changes(files, change, server)
    domains = [find_domain(cluster, name) for name in drain_domain]
    with _files.requesting(changes=changes.origins):
        answer = cluster.what_if(*changes.objects, drain_nodes=drain_node, drain_domains=domains)

    is_change = changes.objects or drain_node or domains
    if isinstance(cluster, FileCluster) and not is_change:
        answer.reservations.extend(cluster.reservations())

    for problem in answer.problems:
        note(f"warning: {problem.reason.message}")
    if answer.truncated:
        note("note: there was too much to work through, so some workloads are not listed")
    if as_json:
        show_json(_json(answer))
        return
    submitted = [f"{w.namespace or 'default'}/{w.name}" for w, _ in _files.work_in(changes)]
    # Of those that wait with or without the change, a few are enough to show why.
    concerned = len({*submitted, *answer.delayed} & {plan.workload for plan in answer.waiting})
    waiting_shown = min(concerned + _OTHERS_SHOWN, _PLANS_SHOWN) if is_change else _PLANS_SHOWN
    show(
        _summary(answer, submitted),
        *map(reservation_outline, answer.reservations),
        _group("Displaced", answer.displaced, cluster, names_stranded=True),
        _group("Would start", answer.started, cluster),
        _group("Left waiting", answer.waiting, cluster, waiting_shown, set(answer.delayed)),
        *([_pods(answer.drained_pods)] if answer.drained_pods else []),
    )


def _cluster_and_changes(
    files: Sequence[str], change: Sequence[str], server: Server
) -> tuple[Cluster, Manifests]:
    if not files or (was_typed("server") and not was_typed("files")):
        return server.connect(), _files.read(change)
    found = _files.read(files)
    # Reservations alone are no cluster, so they can only be meant as the change.
    if not change and {item.WhichOneof("kind") for item in found.objects} == {"reservation"}:
        return server.connect(), found
    if was_typed("server"):
        raise click.UsageError("-f is a whole cluster; give changes to a server's with --change.")
    return file_cluster(found), _files.read(change)


def _json(answer: WhatIfResponse) -> dict[str, object]:
    groups = ("displaced", "started", "waiting", "regardless")
    return {
        **{name: [plan_json(plan) for plan in getattr(answer, name)] for name in groups},
        "delayed": list(answer.delayed),
        "replaced": list(answer.replaced),
        "problems": list(answer.problems),
        "reservations": list(answer.reservations),
        "drainedPods": [
            {"name": p.name, "node": p.node, "workload": p.workload, "blockedBy": p.blocked_by}
            for p in answer.drained_pods
        ],
        "truncated": answer.truncated,
        "header": answer.header,
    }


def _summary(answer: WhatIfResponse, submitted: Sequence[str]) -> Outline:
    """The counts in one line, and under it the answer for each workload that was asked about."""
    stranded = sum(not plan.assignments for plan in answer.displaced)
    counts = [
        f"{len(answer.displaced):,} displaced"
        + (f", {stranded:,} of them with nowhere to go" if stranded else ""),
        f"{len(answer.started):,} would start",
        f"{len(answer.waiting):,} left waiting"
        + (f", {len(answer.delayed):,} of them delayed by this" if answer.delayed else ""),
    ]
    outline = Outline([("; ".join(counts), "bold red" if stranded else "bold")])
    plans = {plan.workload: plan for plan in (*answer.displaced, *answer.started, *answer.waiting)}
    for name in submitted[:_PLANS_SHOWN]:
        replaces = " replaces the workload of that name, and" if name in answer.replaced else ""
        outline.add((name, "bold"), f"{replaces} {_fate(plans.get(name))}")
    if others := sorted(set(answer.replaced).difference(submitted[:_PLANS_SHOWN])):
        outline.add(f"also replaced: {some(others)}")
    if answer.regardless:
        names = some((plan.workload for plan in answer.regardless), 3)
        outline.add((f"not counted, since they start or are evicted in any case: {names}", "dim"))
    return outline


def _fate(plan: Plan | None) -> str:
    if plan is None:
        return "has no pods to place"
    if not plan.assignments:
        return f"would wait: {plan.reason.message}"
    where = f" in {plan.span.path[-1]}" if plan.span.path else ""
    victims = [victim.workload for victim in plan.victims if not victim.already_leaving]
    evicting = f", evicting {some(victims, 3)}" if victims else ""
    return f"would start with {pods_summary(plan.assignments)}{where}{evicting}"


def _group(
    title: str,
    plans: Sequence[Plan],
    cluster: Cluster,
    shown: int = _PLANS_SHOWN,
    delayed: Container[str] = (),
    *,
    names_stranded: bool = False,
) -> Outline:
    outline = Outline([(title, "bold"), f": {len(plans) or 'none'}"])
    for plan in plans[:shown]:
        remark = "(it would start sooner otherwise)" if plan.workload in delayed else ""
        outline.branches.append(plan_outline(plan, paths_of(plan, cluster), remark))
    rest = plans[shown:]
    if stranded := [plan.workload for plan in rest if names_stranded and not plan.assignments]:
        outline.add(("also with nowhere to go", "red"), f": {some(stranded, _NAMES_SHOWN)}")
    if left := len(rest) - len(stranded):
        outline.add((f"and {left:,} more; -o json lists all", "dim"))
    return outline


def _pods(pods: Sequence[DrainedPod]) -> Outline:
    """Those that need a person's attention come first."""
    outline = Outline([("Pods on those nodes", "bold"), f": {len(pods):,}"])
    for pod in sorted(pods, key=lambda p: (not p.blocked_by, bool(p.workload)))[:_NAMES_SHOWN]:
        remark = "" if pod.workload else ": in no workload, so no new place is sought for it"
        if pod.blocked_by:
            remark = f": the disruption budget {pod.blocked_by} would stall the drain"
        outline.add(f"{pod.name} on {pod.node}{remark}")
    if len(pods) > _NAMES_SHOWN:
        outline.add((f"and {len(pods) - _NAMES_SHOWN:,} more; -o json lists all", "dim"))
    return outline
