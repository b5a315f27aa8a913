"""`rackwise plan`."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import click

from rackwise import Client, Object, PlanResponse, Strategy, Workload, manifests
from rackwise.manifests import Manifests
from rackwise_server.cli import _files
from rackwise_server.cli._cluster import Cluster, FileCluster
from rackwise_server.cli._failures import as_failure
from rackwise_server.cli._options import (
    Server,
    files_option,
    output_option,
    server_options,
    strategy_option,
    was_typed,
)
from rackwise_server.cli._output import note, say, show, show_json
from rackwise_server.cli._plans import paths_of, plan_json, plan_outline
from rackwise_server.model.reasons import Code


@click.command("plan")
@files_option("Workloads, and the cluster or changes to it.")
@click.option(
    "--batch",
    type=click.File("rb"),
    help="Plan offline for each line of this file, a JSON List of manifests.",
)
@click.option("--commit", is_flag=True, help="Store the files, and take each plan that fits.")
@strategy_option
@output_option
@server_options("Plan on this service's cluster. Without it, the files are the whole cluster.")
def command(
    files: Sequence[str],
    batch: BinaryIO | None,
    commit: bool,
    strategy: Strategy.ValueType,
    as_json: bool,
    server: Server,
) -> None:
    """Say where the waiting workloads in files would run, and who would have to leave.

    Nothing changes without --commit. "Pending" is an answer, so it exits 0.

    \b
      rackwise plan -f cluster.yaml -f job.yaml
      rackwise plan -f job.yaml --server 127.0.0.1:7070 --commit
    """
    if batch:
        if any(map(was_typed, ("files", "server", "commit"))):
            raise click.UsageError("--batch goes with none of -f, --server and --commit.")
        _plan_batch(batch, strategy)
        return
    if not files:
        raise click.UsageError("Name the files to plan with -f, or give --batch.")
    if commit and not server.addresses:
        raise click.UsageError("--commit needs a service to commit to; name it with --server.")

    found = _files.read(files)
    cluster: Cluster
    if server.addresses:
        _files.note_if_sent_alone(found)
        cluster = server.connect()
        reply = _plan_on_server(cluster, found, strategy, commit=commit)
    else:
        offline = _files.offline(found)
        _files.note_if_no_nodes(found)
        cluster, reply = FileCluster(offline), offline.plan_waiting(strategy)

    if not reply.plans:
        note("No workload in the files has pods left to place.")
    if as_json:
        show_json(_result(reply))
        return
    taken = {
        standing.workload: "[held]" if standing.HasField("hold") else "[admitted]"
        for standing in reply.standings
    }
    # A service knows nothing of the nodes that were only supposed.
    maps = [cluster]
    if server.addresses and not commit and any(item.HasField("node") for item in found.objects):
        maps.append(FileCluster(_files.offline(found)))
    for index, plan in enumerate(reply.plans):
        if index:
            say()
        show(plan_outline(plan, paths_of(plan, *maps), taken.get(plan.workload, "")))


def _result(reply: PlanResponse) -> dict[str, Any]:
    result: dict[str, Any] = {"decisions": [plan_json(plan) for plan in reply.plans]}
    if reply.header.store_id:
        result["header"] = reply.header
    if reply.standings:
        result["standings"] = list(reply.standings)
    return result


def _plan_batch(lines: BinaryIO, strategy: Strategy.ValueType) -> None:
    context = click.get_current_context()
    has_failed = False
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            found = manifests.parse(line, f"line {number}")
            result = _result(_files.offline(found).plan_waiting(strategy))
        except Exception as error:
            failure = as_failure(error)
            if failure.exit_code == 1:
                if context.find_root().params.get("debug"):
                    raise
                has_failed = True
            result = {"error": {"code": failure.code, "message": failure.message}}
        show_json(result, one_line=True)
    if has_failed:
        context.exit(1)


def _plan_on_server(
    client: Client, found: Manifests, strategy: Strategy.ValueType, *, commit: bool
) -> PlanResponse:
    if found.standings:
        note("note: a dump's standings are not sent; replay it without --server")
    entries = list(zip(found.objects, found.origins))
    gangs = _files.work_in(found)
    # A workload that already runs is part of the cluster, whatever else it has to place.
    bound = (item.pod for item in found.objects if item.pod.node)
    placed = {(pod.namespace or "default", pod.workload) for pod in bound}
    others = [(item, origin) for item, origin in entries if _is_fact(item, placed)]
    if len(gangs) > 1:
        classes = _priority_classes(client, found)
        gangs.sort(key=lambda gang: _precedence(gang[0], classes))

    if commit and others:
        with _files.applying([origin for _, origin in others]):
            client.apply(*(item for item, _ in others))
        others = []
    if not gangs:
        return PlanResponse()
    with _files.requesting(
        workloads=[origin for _, origin in gangs], supposed=[origin for _, origin in others]
    ):
        reply = client.plan_many(
            [workload for workload, _ in gangs],
            preempt=True,
            commit=commit,
            strategy=strategy,
            supposed=[item for item, _ in others],
        )
    plans = [plan for plan in reply.plans if plan.reason.code != Code.NOTHING_TO_PLACE]
    return PlanResponse(header=reply.header, plans=plans, standings=reply.standings)


def _is_fact(item: Object, placed: set[tuple[str, str]]) -> bool:
    if not item.HasField("workload") or item.workload.HasField("running"):
        return True
    workload = item.workload
    names = (workload.name, *workload.aliases)
    return any((workload.namespace or "default", name) in placed for name in names)


def _priority_classes(client: Client, found: Manifests) -> dict[str, int]:
    objects = found.objects
    given = {"", *(item.priority_class.name for item in objects)}
    if any(
        item.workload.priority_class not in given and not item.workload.HasField("priority")
        for item in objects
    ):
        objects = [*client.dump().objects, *objects]
    classes = (item.priority_class for item in objects if item.HasField("priority_class"))
    return {found.name: found.value for found in classes}


def _precedence(workload: Workload, classes: dict[str, int]) -> tuple[int, bool, int, str, str]:
    has_own = workload.HasField("priority")
    priority = workload.priority if has_own else classes.get(workload.priority_class, 0)
    is_new = not workload.HasField("create_time")
    age = workload.create_time.ToNanoseconds()
    return -priority, is_new, age, workload.namespace or "default", workload.name
