"""`rackwise defrag`."""

from collections.abc import Sequence

import click

from rackwise import Client, DomainRef, Level, Outcome, Plan
from rackwise_server.cli._cluster import cluster_options, open_cluster
from rackwise_server.cli._names import find_domain, find_workload
from rackwise_server.cli._options import Server, output_option
from rackwise_server.cli._output import Outline, show, show_json
from rackwise_server.cli._plans import paths_of, plan_json, plan_outline, pods_summary
from rackwise_server.cli._words import counted
from rackwise_server.service.moves import level_named

_MOVES_SHOWN = 50


@click.command("defrag")
@click.option("--for", "workload", metavar="WORKLOAD", help="Make room for this waiting workload.")
@click.option("--empty", "domain", metavar="DOMAIN", help="Empty this rack or block.")
@click.option(
    "--any", "level", metavar="LEVEL", help="Empty whichever domain of this level is easiest."
)
@click.option("--movable-only", is_flag=True, help="Move only work that has agreed to it.")
@click.option("--commit", is_flag=True, help="Carry it out. It implies --movable-only.")
@output_option
@cluster_options
def command(
    workload: str | None,
    domain: str | None,
    level: str | None,
    movable_only: bool,
    commit: bool,
    as_json: bool,
    files: Sequence[str],
    server: Server,
) -> None:
    """Find the least running work to restart elsewhere, so that scattered room comes together.

    Nothing changes without --commit.

    \b
      rackwise defrag --for research/train
      rackwise defrag --any rack -f cluster.yaml
    """
    if sum(map(bool, (workload, domain, level))) != 1:
        raise click.UsageError("Give one of --for, --empty and --any.")
    cluster = open_cluster(files, server)
    goal: str | DomainRef | Level
    if workload:
        goal = find_workload(cluster, workload).workload.name
    else:
        goal = find_domain(cluster, domain) if domain else level_named(level or "")
    if not commit:
        reply = cluster.plan_moves(goal, movable_only=movable_only)
    elif isinstance(cluster, Client):
        reply = cluster.plan_moves(goal, commit=True)
    else:
        raise click.UsageError("--commit needs a server; leave out -f.")
    plan = reply.plan
    if as_json:
        moves = [
            {
                "workload": move.workload,
                "podSets": plan_json(Plan(assignments=move.moves_to))["podSets"],
                "reason": move.reason,
            }
            for move in plan.victims
        ]
        show_json(
            plan_json(plan) | {"moves": moves, "committed": reply.committed, "header": reply.header}
        )
        return
    moved = _moves(plan, "Moving" if reply.committed else "Would move")
    del plan.victims[:]
    head = Outline([plan.reason.message])
    if plan.workload:
        plan.outcome = Outcome.OUTCOME_PLACED if plan.assignments else plan.outcome
        head = plan_outline(
            plan, paths_of(plan, cluster), "after the moves" if moved.branches else ""
        )
    show(head, *([moved] if moved.branches else []))


def _moves(plan: Plan, title: str) -> Outline:
    outline = Outline([(title, "bold"), f": {counted(len(plan.victims), 'workload')}"])
    for move in plan.victims[:_MOVES_SHOWN]:
        outline.add(
            (move.workload, "bold"), f" ({pods_summary(move.moves_to)}): {move.reason.message}"
        )
    if (more := len(plan.victims) - _MOVES_SHOWN) > 0:
        outline.add((f"and {more:,} more; -o json lists all", "dim"))
    return outline
