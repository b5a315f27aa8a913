"""`rackwise demo`."""

import os
from contextlib import suppress
from dataclasses import replace
from importlib import resources

import click

from rackwise import Client, Object, State, manifests
from rackwise_server.cli._child_service import child_service
from rackwise_server.cli._failures import BadInputError, FailedError
from rackwise_server.cli._options import DEFAULT_SERVER, Server, server_options, was_typed
from rackwise_server.cli._output import Outline, say, show
from rackwise_server.cli._plans import paths_of, plan_outline

_ANY_PORT = "127.0.0.1:0"
_GPUS = "nvidia.com/gpu"
_JOBS = {
    "job-fits.yaml": "A placement: 4 pods of 8 GPUs, all in one rack",
    "job-preempts.yaml": "A preemption: 8 such pods in one block, for the team that lent quota",
    "job-does-not-fit.yaml": "Does not fit: 6 such pods in one block, at the lowest priority",
}
_SUGGESTIONS = (
    "get workloads",
    "explain research/distill",
    "forecast",
    "what-if --drain-domain rack-a1",
)


@click.command("demo")
@click.option("--stay", is_flag=True, help="Leave the service up, with the cluster, until Ctrl-C.")
@click.option(
    "--grpc", default=DEFAULT_SERVER, show_default=True, metavar="HOST:PORT", help="With --stay."
)
@click.option(
    "--admin", default="127.0.0.1:7080", show_default=True, metavar="HOST:PORT", help="With --stay."
)
# Not RACKWISE_SERVER, which may name a real cluster's service.
@server_options("Instead, load the cluster into this service.", envvar="RACKWISE_DEMO_SERVER")
def command(stay: bool, grpc: str, admin: str, server: Server) -> None:
    """Start a service, stream it an example cluster, and plan three jobs on it.

    One is placed, one preempts and one does not fit. Nothing is left behind.
    """
    if stay and server.addresses:
        raise click.UsageError("--stay starts a service and --server names one; give one of them.")
    if not stay and (was_typed("grpc") or was_typed("admin")):
        raise click.UsageError("--grpc and --admin go with --stay.")
    if server.addresses:
        _load(server.connect(), server.addresses)
    elif stay:
        _stay(grpc, admin, server)
    else:
        _tour()


def _tour() -> None:
    settings = {key: value for key, value in os.environ.items() if not key.startswith("RACKWISE_")}
    with child_service(_ANY_PORT, _ANY_PORT, settings) as service, Client(service.grpc) as client:
        say(f"Started a service on {service.grpc}.")
        _stream(client, _example("cluster.yaml"))
        for number, (file, title) in enumerate(_JOBS.items(), 1):
            (job,) = _example(file)
            plan = client.plan(job.workload, preempt=True)
            say()
            heading = Outline([(f"{number}. {title}", "bold underline")])
            show(heading, plan_outline(plan, paths_of(plan, client)))
    say()
    say("Stopped the service. To keep one up, with its web page: rackwise demo --stay")


def _stay(grpc: str, admin: str, server: Server) -> None:
    with child_service(grpc, admin, os.environ) as service, suppress(KeyboardInterrupt):
        _load(replace(server, addresses=service.grpc).connect(), service.grpc)
        say()
        say(f"gRPC:      {service.grpc}")
        say(f"Web page:  {service.admin_url}/")
        say("Ctrl-C stops the service.")
        if status := service.process.wait():
            raise FailedError(f"the service ended with status {status}")


def _load(client: Client, address: str) -> None:
    objects = _example("cluster.yaml", "time-limits.yaml", "waiting.yaml")
    present = {status.node.name for status in client.nodes()}
    if present and present.isdisjoint(item.node.name for item in objects):
        raise BadInputError(
            f"{address} holds another cluster, and the example could replace its queues; "
            "use an empty service, or `rackwise demo --stay`"
        )
    _stream(client, objects)
    flag = "" if address == DEFAULT_SERVER else f" --server {address}"
    say()
    say("Try:")
    for words in _SUGGESTIONS:
        say(f"  rackwise {words}{flag}")


def _example(*files: str) -> list[Object]:
    folder = resources.files(__package__) / "example"
    found = (manifests.parse((folder / file).read_bytes(), file) for file in files)
    return [item for part in found for item in part.objects]


def _stream(client: Client, objects: list[Object]) -> None:
    with client.sync("demo") as stream:
        stream.send(*objects)
    nodes = list(client.nodes())
    used = sum(status.used[_GPUS] for status in nodes)
    total = sum(status.node.allocatable[_GPUS] for status in nodes)
    running = sum(1 for _ in client.workloads(state=State.STATE_RUNNING))
    say(
        f"Streamed it the example cluster: {len(nodes)} nodes, "
        f"and {running} running jobs that use {used} of their {total} GPUs."
    )
