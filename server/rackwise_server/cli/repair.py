"""`rackwise repair`."""

from collections.abc import Sequence

import click

from rackwise_server.cli._names import find_workload
from rackwise_server.cli._options import Server, output_option, server_options
from rackwise_server.cli._output import note, say, show, show_json
from rackwise_server.cli._plans import paths_of, plan_json, plan_outline
from rackwise_server.cli._words import some
from rackwise_server.model.reasons import Code


@click.command("repair")
@click.argument("workload")
@click.option(
    "--failed-node",
    "failed_nodes",
    multiple=True,
    metavar="NODE",
    help="A node to leave, besides those that are deleted or not ready. May be repeated.",
)
@click.option("--commit", is_flag=True, help="Change the admission, if it can be repaired.")
@output_option
@server_options()
def command(
    workload: str, failed_nodes: Sequence[str], commit: bool, as_json: bool, server: Server
) -> None:
    """Find new nodes for the pods that WORKLOAD (namespace/name) has on failed nodes.

    The gang keeps its constraints, and no healthy pod moves. Nothing changes without --commit.
    """
    client = server.connect()
    status = find_workload(client, workload).workload
    name = status.name
    if unused := [node for node in failed_nodes if node not in status.nodes]:
        note(f"note: {name} has no pod on {some(unused)}")
    reply = client.repair(name, failed_nodes, commit=commit)
    is_taken = reply.HasField("standing")
    if as_json:
        result = {"decisions": [plan_json(reply.plan)], "header": reply.header}
        show_json(result | ({"standings": [reply.standing]} if is_taken else {}))
    elif reply.plan.reason.code == Code.NOTHING_TO_PLACE:
        say(f"{name}: {reply.plan.reason.message}")
    else:
        remark = "[repaired]" if is_taken else ""
        show(plan_outline(reply.plan, paths_of(reply.plan, client), remark))
