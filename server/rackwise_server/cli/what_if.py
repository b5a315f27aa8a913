"""`rackwise what-if`."""

from collections.abc import Sequence

import click

from rackwise import Plan
from rackwise.v1.scheduler_pb2 import DrainedPod
from rackwise_server.cli import _files
from rackwise_server.cli._cluster import Cluster, cluster_options, open_cluster
from rackwise_server.cli._names import find_domain
from rackwise_server.cli._options import Server, output_option, was_typed
from rackwise_server.cli._output import Outline, note, show, show_json
from rackwise_server.cli._plans import paths_of, plan_json, plan_outline

_PLANS_SHOWN = 20
_PODS_SHOWN = 100


@click.command("what-if")
@click.option("--drain-node", multiple=True, metavar="NODE", help="Empty this node.")
@click.option("--drain-domain", multiple=True, metavar="DOMAIN", help="Empty this rack or block.")
@click.option(
    "--change",
    multiple=True,
    type=click.Path(readable=False),
    help="Apply these manifests: new nodes, changed queues, new jobs.",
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
    if was_typed("files") and was_typed("server"):
        raise click.UsageError("-f is a whole cluster; give changes to a server's with --change.")
    if "-" in change and "-" in files:
        raise click.UsageError("Standard input can serve -f or --change, not both.")
    cluster = open_cluster(files, server)
    changes = _files.read(change)
    domains = [find_domain(cluster, name) for name in drain_domain]
    with _files.requesting(changes=changes.origins):
        answer = cluster.what_if(*changes.objects, drain_nodes=drain_node, drain_domains=domains)

    if answer.truncated:
        note("note: there was too much to work through, so some workloads are not listed")
    groups = {"displaced": answer.displaced, "started": answer.started, "waiting": answer.waiting}
    if as_json:
        result = {name: [plan_json(plan) for plan in plans] for name, plans in groups.items()}
        result["drainedPods"] = [
            {"name": p.name, "node": p.node, "workload": p.workload, "blockedBy": p.blocked_by}
            for p in answer.drained_pods
        ]
        show_json({**result, "truncated": answer.truncated, "header": answer.header})
        return
    show(
        _group("Displaced", answer.displaced, cluster),
        _group("Would start", answer.started, cluster),
        _group("Left waiting", answer.waiting, cluster),
        *([_pods(answer.drained_pods)] if answer.drained_pods else []),
    )


def _group(title: str, plans: Sequence[Plan], cluster: Cluster) -> Outline:
    outline = Outline([(title, "bold"), f": {len(plans) or 'none'}"])
    outline.branches += [plan_outline(p, paths_of(p, cluster)) for p in plans[:_PLANS_SHOWN]]
    if len(plans) > _PLANS_SHOWN:
        outline.add((f"and {len(plans) - _PLANS_SHOWN:,} more; -o json lists all", "dim"))
    return outline


def _pods(pods: Sequence[DrainedPod]) -> Outline:
    """Those that need a person's attention come first."""
    outline = Outline([("Pods on those nodes", "bold"), f": {len(pods):,}"])
    for pod in sorted(pods, key=lambda p: (not p.blocked_by, bool(p.workload)))[:_PODS_SHOWN]:
        remark = "" if pod.workload else ": in no workload, so no new place is sought for it"
        if pod.blocked_by:
            remark = f": the disruption budget {pod.blocked_by} would stall the drain"
        outline.add(f"{pod.name} on {pod.node}{remark}")
    if len(pods) > _PODS_SHOWN:
        outline.add((f"and {len(pods) - _PODS_SHOWN:,} more; -o json lists all", "dim"))
    return outline
