"""`rackwise bridge`."""

import asyncio
import dataclasses
import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rackwise import AsyncClient, ListPreemptionsResponse, ObservedPreemption, RackwiseError
from rackwise_server.cli import _files
from rackwise_server.cli._failures import BadInputError, FailedError
from rackwise_server.cli._kube import kube_options, kubeconfigs, need_kube_extra
from rackwise_server.cli._options import (
    Seconds,
    Server,
    files_option,
    output_option,
    server_options,
)
from rackwise_server.cli._output import note, say, show_json, show_table
from rackwise_server.cli._words import counted, some

if TYPE_CHECKING:
    from rackwise_kube import Comparison, Settings

_PREEMPTIONS_IN_THE_REPORT = 20


def _address(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, _colon, port = text.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 65536):
        raise click.BadParameter(f"{text!r} is not HOST:PORT, such as 0.0.0.0:7090.")
    return host.strip("[]"), int(port)


def _lease_name(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[a-z0-9-]{1,63}/[a-z0-9][a-z0-9.-]{0,252}", text):
        raise click.BadParameter(
            f"{text!r} is not NAMESPACE/NAME in lower case, such as rackwise/rackwise-bridge."
        )
    return text


@click.command("bridge")
@kube_options("The cluster and the credentials. Without --enforce it defaults to kubectl's.")
@files_option("Topology, queues, policy and workload kinds that the cluster has no objects for.")
@click.option("--enforce", is_flag=True, help="Bind and evict pods. Without it nothing is written.")
@click.option(
    "--scheduler-name", default="rackwise", show_default=True, help="The pods to schedule."
)
@click.option(
    "--admission",
    type=click.Choice(["rackwise", "kueue"]),
    default="rackwise",
    show_default=True,
    help="Who keeps quota and picks victims. With kueue, only what it admits is placed.",
)
@click.option(
    "--evictions/--no-evictions",
    default=True,
    envvar="RACKWISE_EVICTIONS",
    help="Whether any pod may be evicted.  [default: evictions]",
)
@click.option(
    "--evictions-per-minute",
    type=click.IntRange(1, 1_000_000),
    default=600,
    show_default=True,
    help="The most pods to evict.",
)
@click.option(
    "--gang-timeout",
    type=Seconds(),
    default=300,
    show_default=True,
    help="How long a gang may stay half bound, or a node be kept for a replacement pod.",
)
@click.option(
    "--repair-after",
    type=Seconds(),
    help="Move pods off a node that is not ready this soon.  [default: their tolerationSeconds]",
)
@click.option("--source", default="kubernetes", show_default=True, help="This cluster's name.")
@click.option(
    "--max-silence",
    type=Seconds(),
    default=30,
    show_default=True,
    help="After this long without word of the cluster, the service issues no eviction.",
)
@click.option(
    "--lease",
    metavar="NAMESPACE/NAME",
    callback=_lease_name,
    help="Act only while holding this Lease, so that a second bridge can stand by.",
)
@click.option(
    "--lease-duration",
    type=click.IntRange(3, 3600),
    default=15,
    show_default=True,
    help="Seconds after which a standby takes a Lease that is not renewed.",
)
@click.option(
    "--health", metavar="HOST:PORT", callback=_address, help="Serve /healthz, /readyz, /metrics."
)
@click.option(
    "--report",
    is_flag=True,
    help="Compare others' placements and preemptions with ours, and exit. Needs only --server.",
)
@click.option(
    "--preemptions",
    is_flag=True,
    help="With --report: only the preemptions, and all that are kept.",
)
@click.option(
    "--clean-up",
    is_flag=True,
    help="Remove a stopped bridge's taints, resume what it suspended, and exit.",
)
@click.option(
    "--lift-gates",
    is_flag=True,
    help="As --clean-up, and also lift the gate rackwise/placement from every pod.",
)
@output_option
@server_options()
def command(
    kubeconfig: Path | None,
    in_cluster: bool,
    files: Sequence[str],
    report: bool,
    preemptions: bool,
    clean_up: bool,
    lift_gates: bool,
    admission: str,
    as_json: bool,
    server: Server,
    **flags: Any,
) -> None:
    """Mirror a Kubernetes cluster into the service and, with --enforce, schedule its pods.

    \b
      rackwise bridge -f topology.yaml
      rackwise bridge --kubeconfig ~/.kube/config --enforce
      rackwise bridge --kubeconfig ~/.kube/config --enforce --admission kueue
      rackwise bridge --report
    """
    need_kube_extra("the bridge")
    from rackwise_kube import CleanUpError, LeaseLostError, Settings, SettingsError

    undoer = "--lift-gates" if lift_gates else "--clean-up" if clean_up else ""
    if report and undoer:
        raise BadInputError(f"give either --report or {undoer}")
    if preemptions and not report:
        raise BadInputError("--preemptions picks a part of the report; add --report")
    if report:
        _report(server, as_json, only_preemptions=preemptions)
        return
    writer = undoer or ("--enforce" if flags["enforce"] else "")
    flags["kueue_admits"] = admission == "kueue"
    if flags["kueue_admits"] and not writer:
        raise BadInputError("--admission kueue has no effect in shadow mode; add --enforce")
    flags["kubeconfigs"] = kubeconfigs(kubeconfig, in_cluster, flags["context"], writer)
    flags["enforce"] = bool(writer)
    files = [path for path in files if not _is_empty_folder(Path(path))]
    found = _files.read(files)
    settings = Settings(objects=found.objects, workload_kinds=found.workload_kinds, **flags)
    try:
        asyncio.run(_clean_up(settings, lift_gates) if undoer else _run(server, settings))
    except (CleanUpError, LeaseLostError) as error:
        raise FailedError(str(error)) from None
    except SettingsError as error:
        raise BadInputError(str(error)) from None


def _is_empty_folder(path: Path) -> bool:
    """An empty ConfigMap is mounted as one, but for the kubelet's own `..data`."""
    return path.is_dir() and all(entry.name.startswith("..") for entry in path.iterdir())


async def _run(server: Server, settings: "Settings") -> None:
    from rackwise_kube import run
    from rackwise_server.cli._logs import configure_logs

    configure_logs()
    async with server.client(AsyncClient) as client:
        bridge = asyncio.create_task(run(client, settings))
        for stop in (signal.SIGTERM, signal.SIGINT):
            with suppress(NotImplementedError):
                asyncio.get_running_loop().add_signal_handler(stop, bridge.cancel)
        with suppress(asyncio.CancelledError):
            await bridge


async def _clean_up(settings: "Settings", lift_gates: bool) -> None:
    from rackwise_kube import clean_up
    from rackwise_server.cli._logs import configure_logs

    configure_logs()
    done = 0
    async for line in clean_up(settings, lift_gates=lift_gates):
        click.echo(line)
        done += 1
    if not done:
        left = "taint, suspension or gate" if lift_gates else "taint or suspension"
        note(f"Rackwise has left no {left} in the cluster.")


def _report(server: Server, as_json: bool, *, only_preemptions: bool) -> None:
    if only_preemptions:
        found = server.connect().preemptions()
        show_json(found) if as_json else _show_preemptions(found, len(found.preemptions))
        return
    _show(asyncio.run(_compare(server)), as_json)
    if as_json:
        return
    try:
        found = server.connect().preemptions()
    except RackwiseError as error:
        if error.reason != "UNIMPLEMENTED":
            raise
        note("The service is too old to keep other schedulers' preemptions.")
    else:
        say()
        _show_preemptions(found, _PREEMPTIONS_IN_THE_REPORT)


def _show_preemptions(found: ListPreemptionsResponse, most: int) -> None:
    from rackwise_kube import verdict_of

    def evicted(side: ObservedPreemption.Evicted) -> str:
        return f"{counted(side.gpus, 'GPU')}: {some(side.victims, 2, side.victim_count)}"

    totals = found.totals
    if not totals.count:
        note("No other scheduler has been seen to preempt while a bridge ran in shadow mode.")
        return
    rows = [
        (
            f"{each.time.ToDatetime():%Y-%m-%d %H:%M:%S}",
            each.scheduler,
            each.preemptor or "unknown",
            evicted(each.actual),
            verdict_of(each),
            each.reason or evicted(each.planned),
        )
        for each in found.preemptions[:most]
    ]
    show_table(
        ("TIME (UTC)", "SCHEDULER", "FOR", "EVICTED", "VERDICT", "RACKWISE WOULD EVICT"), rows
    )
    if len(found.preemptions) > most:
        say(f"And {len(found.preemptions) - most} earlier, which --preemptions lists.")
    judged = totals.fewer + totals.same + totals.more
    say()
    say(
        f"{counted(totals.count, 'preemption')} since {totals.since.ToDatetime():%Y-%m-%d}: "
        f"{totals.fewer} fewer, {totals.same} same, {totals.more} more, "
        f"{totals.count - judged} unjudged."
    )
    if judged:
        say(
            f"Where it could judge, {counted(totals.actual_gpus, 'GPU')} went, "
            f"and Rackwise would have evicted {totals.planned_gpus}."
        )


async def _compare(server: Server) -> "list[Comparison]":
    from rackwise_kube import compare

    async with server.client(AsyncClient) as client:
        return await compare(client)


def _show(comparisons: "list[Comparison]", as_json: bool) -> None:
    def spread(counts: dict[str, int]) -> str:
        return ", ".join(f"{count} {level.rpartition('/')[2]}" for level, count in counts.items())

    if as_json:
        show_json([dataclasses.asdict(comparison) for comparison in comparisons])
    elif not comparisons:
        note("The service knows no running gang that another scheduler placed.")
    else:
        rows = [
            (c.workload, str(c.pods), spread(c.actual), spread(c.planned) or c.reason, c.verdict)
            for c in comparisons
        ]
        show_table(("WORKLOAD", "PODS", "SPANS", "RACKWISE WOULD SPAN", "VERDICT"), rows)
