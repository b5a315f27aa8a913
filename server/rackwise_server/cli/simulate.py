"""`rackwise simulate`."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from rackwise_server.cli._failures import BadInputError
from rackwise_server.cli._files import offline, read
from rackwise_server.cli._options import Callback, files_option, output_option, was_typed
from rackwise_server.cli._output import note, say, show_json, show_table
from rackwise_server.cli._words import counted, enum_word, printable
from rackwise_server.model.objects import Kind, Object, Policy, Strategy
from rackwise_server.replay import page, tables
from rackwise_server.replay.cells import UNITS, Spelling
from rackwise_server.replay.cluster import Cluster, Rules, grid
from rackwise_server.replay.engine import replay
from rackwise_server.replay.fill import fill
from rackwise_server.replay.measures import Result, measure
from rackwise_server.replay.trace import ROLES, Dialect, Trace, column_flag, read_trace
from rackwise_server.wire import limits

_STRATEGIES = {enum_word(strategy.name, ""): strategy for strategy in Strategy if strategy}
_GRID = ("gpus_per_node", "nodes_per_rack", "racks_per_block")
_COUNT = click.IntRange(1, limits.OBJECTS[Kind.NODE])
_RULES = Rules()
_FACTORS = re.compile(r"(\d{1,6}(?:\.\d+)?)x?(?: ?(?:-|–|to|\.\.) ?(\d{1,6}(?:\.\d+)?)x?)?")
_OVER_TIME = ("jitter", "seed", "time_limit_factor", "over_time_limit")


def _duration(_context: click.Context, _option: click.Parameter, text: str) -> float:
    try:
        return Spelling().duration(text)
    except ValueError as error:
        raise click.BadParameter(f"{text!r} {error}.") from None


def _factors(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    match = _FACTORS.fullmatch(text.strip())
    least, most = (float(match[1]), float(match[2] or match[1])) if match else (0, 0)
    if not 0 < least <= most:
        raise click.BadParameter(f"{text!r} is not a factor above 0 or a range; write 1.5 or 2-5.")
    return least, most


def _priorities(_context: click.Context, _option: click.Parameter, pairs: Sequence[str]) -> Any:
    try:
        split = (pair.rsplit("=", 1) for pair in pairs)
        return {
            word.strip(): Spelling().whole(n.strip(), 1 - 2**31, 2**31 - 1) for word, n in split
        }
    except ValueError:
        raise click.BadParameter("write a word and a 32-bit number, as in high=100.") from None


def _column_options(callback: Callback) -> Callback:
    for role, meaning in reversed(ROLES.items()):
        help = f"Says {meaning}.  [default: {role}]"
        callback = click.option(column_flag(role), metavar="TITLE", help=help)(callback)
    return callback


@click.command("simulate", context_settings={"show_default": True})
@click.argument("path", metavar="TRACE", type=click.Path(dir_okay=False, allow_dash=True))
@_column_options
@click.option(
    "--priority",
    "priorities",
    metavar="WORD=NUMBER",
    multiple=True,
    callback=_priorities,
    help="What a word in the priority column means; may be repeated.",
)
@click.option("--time-unit", type=click.Choice(list(UNITS)), help="Of bare numbers.  [default: s]")
@click.option("--time-format", default="", help="For other dates than ISO's: '%d/%m/%Y %H:%M'.")
@click.option("--first", type=click.IntRange(1), metavar="N", help="Replay only the first N jobs.")
@click.option(
    "--speedup",
    type=click.FloatRange(0.001, 1e6),
    default=1.0,
    metavar="FACTOR",
    help="Submit the jobs this many times as fast. They run as long as before.",
)
@click.option(
    "--jitter",
    metavar="TIME",
    default="0",
    callback=_duration,
    help="Submit each job up to this much earlier or later, at random.",
)
@click.option(
    "--time-limit-factor",
    metavar="FACTOR",
    callback=_factors,
    help="Give each job a limit of its run time times this: 1, or a range to draw from, as in 2-5.",
)
@click.option("--seed", type=int, metavar="N", default=0, help="For --jitter and a range.")
@click.option(
    "--over-time-limit",
    metavar="TIME",
    default="0",
    callback=_duration,
    help="How long past its limit a job runs before it is ended.",
)
@files_option("The cluster's nodes, topology, queues and Policy.")
@click.option(
    "--nodes", type=_COUNT, metavar="N", help="Make this many nodes, in racks and blocks."
)
@click.option("--gpus-per-node", type=_COUNT, metavar="N", default=8, help="With --nodes.")
@click.option("--nodes-per-rack", type=_COUNT, metavar="N", default=4, help="With --nodes.")
@click.option("--racks-per-block", type=_COUNT, metavar="N", default=4, help="With --nodes.")
@click.option("--gpu-resource", default=_RULES.gpu_resource, help="What the nodes call a GPU.")
@click.option("--model-label", default=_RULES.model_label, help="Says a node's GPU model.")
@click.option("--level", default="", help="The level that is a rack.  [default: the lowest]")
@click.option(
    "--locality",
    type=click.Choice(["preferred", "required", "none"]),
    default=_RULES.locality,
    help="How a gang of several pods asks for one rack.",
)
@click.option(
    "--reclaim", is_flag=True, help="With no Queue in the files: evict to get an equal share back."
)
@click.option(
    "--eviction-delay",
    metavar="TIME",
    default=f"{_RULES.eviction_delay:g}s",
    callback=_duration,
    help="How long a victim takes to leave.",
)
@click.option(
    "--checkpoint-every",
    metavar="TIME",
    default="0",
    callback=_duration,
    help="A victim resumes from its last checkpoint. 0: it starts over.",
)
@click.option(
    "--movable-up-to",
    type=click.IntRange(0),
    metavar="GPUS",
    default=0,
    help="Jobs of at most this size may be moved, within the Policy's movesPerHour.",
)
@click.option(
    "--strategy",
    "strategies",
    type=click.Choice([*_STRATEGIES, "all"]),
    multiple=True,
    help="Replay with this one, not the Policy's; may be repeated.",
)
@click.option(
    "--policy",
    "policies",
    type=click.Path(readable=False),
    multiple=True,
    help="Replay again with this Policy, or other objects, laid over the cluster; may be repeated.",
)
@click.option(
    "--fill",
    "percents",
    type=click.IntRange(1, 1000),
    metavar="PERCENT",
    multiple=True,
    help="Measure packing, not time: offer jobs that never end, in random order, until they ask "
    "for this share of the GPUs; may be repeated.",
)
@click.option(
    "--seeds", type=click.IntRange(1), metavar="N", default=1, help="With --fill: so many orders."
)
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write charts here.")
@output_option
def command(path: str, html: Path | None, as_json: bool, **given: Any) -> None:
    """Replay a CSV file of jobs through the scheduler, on a virtual clock, to compare policies.

    The cluster comes from -f, from --nodes, or from both. No server is used.

    \b
    The output of Slurm's sacct is read as it comes:
      sacct -aXP -S now-30days -o JobID,Account,Submit,Elapsed,Timelimit,AllocTRES
    """
    _check_flags(path, html, given)
    trace = _read_trace(path, given)
    clusters = dict(_clusters(trace, given))
    if given["percents"]:
        _fill(trace, clusters, sorted(set(given["percents"])), given["seeds"], as_json)
        return
    results = []
    with _progress(len(trace.jobs)) as begin:
        for name, cluster in clusters.items():
            results.append(measure(name, cluster, replay(cluster, trace.jobs, begin(name))))
    try:
        _show(trace, results, as_json)
    finally:  # A closed pipe must not cost a long replay's page.
        if html:
            html.write_text(page.render(trace, results), encoding="utf-8", errors="replace")
            note(f"Wrote {html}.")


def _fill(
    trace: Trace, clusters: dict[str, Cluster], percents: list[int], seeds: int, as_json: bool
) -> None:
    if not any(job.gpus for job in trace.jobs):
        raise BadInputError("those jobs ask for no GPU, so they fill nothing; raise --first")
    with _progress(None) as begin:
        results = [
            fill(name, cluster, trace.jobs, percents, seeds, begin(name))
            for name, cluster in clusters.items()
        ]
    if as_json:
        show_json({"jobs": len(trace.jobs), "results": [asdict(result) for result in results]})
        return
    rows = [
        [f"{points[0].asked}%", *(f"{point.mean:.2f}%" for point in points)]
        for points in zip(*(result.allocated for result in results))
    ]
    show_table(["GPUs allocated, with this asked for", *clusters], rows)


def _check_flags(path: str, html: Path | None, given: dict[str, Any]) -> None:
    """Before a long replay, not after it."""
    inputs = [path, *given["files"], *given["policies"]]
    if not given["nodes"] and not given["files"]:
        raise BadInputError("there is no cluster to replay on; give --nodes, or manifests with -f")
    if not given["nodes"] and (typed := next(filter(was_typed, _GRID), None)):
        raise BadInputError(
            f"--{typed.replace('_', '-')} shapes the nodes of --nodes; give that too"
        )
    if was_typed("seeds") and not given["percents"]:
        raise BadInputError("--seeds repeats the experiment of --fill; give that too, or --seed")
    if given["percents"] and (typed := next(filter(was_typed, _OVER_TIME), None)):
        raise BadInputError(
            f"--{typed.replace('_', '-')} shapes a replay over time, and --fill has none; give one"
        )
    least, most = given["time_limit_factor"] or (1, 1)
    if was_typed("seed") and not given["jitter"] and least == most:
        raise BadInputError("--seed would change nothing; give --jitter, or a range of factors")
    if given["time_limit_factor"] and given["time_limit_column"]:
        raise BadInputError("give --time-limit-factor or --time-limit-column, but not both")
    if html and given["percents"]:
        raise BadInputError("--html charts a replay over time, and --fill has none; give one")
    if math.isnan(given["speedup"]):
        raise BadInputError("--speedup must be a number, such as 2")
    if inputs.count("-") > 1:
        raise BadInputError("standard input can be read only once; put the rest in files")
    if html and not html.parent.is_dir():
        raise BadInputError(f"--html: there is no folder {html.parent}; make it first")
    if html and html.exists() and any(Path(p).exists() and html.samefile(p) for p in inputs):
        raise BadInputError(f"--html would overwrite the input {html}; name another file")


def _read_trace(path: str, given: dict[str, Any]) -> Trace:
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from None
    titles = {role: title for role in ROLES if (title := given[f"{role}_column"]) is not None}
    times = UNITS.get(given["time_unit"]), given["time_format"], not given["percents"]
    dialect = Dialect(titles, given["priorities"], *times)
    trace = read_trace(data, "standard input" if path == "-" else path, dialect)
    for line in trace.notes:
        note(f"note: {line}")
    trace = trace.part(given["first"], given["speedup"])
    if factors := given["time_limit_factor"]:
        trace = trace.with_limits(factors[0], factors[1], given["seed"])
    return trace.jittered(given["jitter"], given["seed"]) if given["jitter"] else trace


def _objects(paths: Sequence[str]) -> list[Object]:
    stored = offline(read(paths)).reader.snapshot.objects
    if count := len(stored[Kind.WORKLOAD]) + len(stored[Kind.POD]):
        note(
            f"note: a replay starts empty, so the files' workloads and pods ({count:,}) went unused"
        )
    if stored[Kind.RESERVATION]:
        note("note: a replay has a clock of its own, so the files' reservations went unused")
    kinds = (kind for kind in Kind if kind not in (Kind.WORKLOAD, Kind.POD, Kind.RESERVATION))
    return [stored[kind][name] for kind in kinds for name in sorted(stored[kind])]


def _clusters(trace: Trace, given: dict[str, Any]) -> Iterator[tuple[str, Cluster]]:
    """One for each strategy, without and then with each policy."""
    rules = replace(_RULES, **{field: given[field] for field in asdict(_RULES)})
    base = _objects(given["files"]) if given["files"] else []
    if given["nodes"]:
        base += grid(rules.gpu_resource, *(given[flag] for flag in ("nodes", *_GRID)))
    overlays: dict[str, list[Object]] = {"base": []}
    for path in dict.fromkeys(given["policies"]):
        name = path if Path(path).stem in overlays else Path(path).stem
        overlays[f"./{name}" if name in overlays else name] = objects = _objects([path])
        if not objects:
            raise BadInputError(f"--policy {path} would change nothing; put a Policy in it")
    policies = (item for objects in (base, *overlays.values()) for item in objects)
    if rules.movable_up_to and not any(
        isinstance(p, Policy) and p.moves_per_hour for p in policies
    ):
        raise BadInputError("--movable-up-to needs a Policy with movesPerHour; give it by --policy")
    words = list(
        _STRATEGIES if "all" in given["strategies"] else dict.fromkeys(given["strategies"])
    )
    for name, objects in overlays.items():
        if rules.reclaim and any(item.kind is Kind.QUEUE for item in (*base, *objects)):
            note(f"note: in {name}, the Queues in the files decide who is evicted, not --reclaim")
        for word in words or [""]:
            strategy = _STRATEGIES.get(word, Strategy.UNSPECIFIED)
            cluster = Cluster([*base, *objects], trace, rules, strategy)
            used = enum_word((cluster.snapshot.policy.strategy or Strategy.BEST_FIT).name, "")
            yield (f"{name} {word}".strip() if given["policies"] else used), cluster


@contextmanager
def _progress(jobs: int | None) -> Iterator[Callable[[str], Callable[[], None]]]:
    """Gives a function that begins a replay's bar, and returns the function that advances it."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    name_column = TextColumn("{task.description}", markup=False)
    columns = (name_column, BarColumn(), MofNCompleteColumn(), "jobs", TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bars:

        def begin(name: str) -> Callable[[], None]:
            if not console.is_terminal:
                note(f"Replaying {counted(jobs, 'job')}: {name}" if jobs else f"Filling: {name}")
            task = bars.add_task(printable(name), total=jobs)
            return lambda: bars.advance(task)

        yield begin


def _show(trace: Trace, results: Sequence[Result], as_json: bool) -> None:
    if as_json:
        show_json({"jobs": len(trace.jobs), "results": [asdict(result) for result in results]})
    else:
        overall = tables.overall(results)
        show_table(overall.heads, overall.rows)
        for table in (breakdown.table(results) for breakdown in tables.breakdowns(results)):
            say()
            show_table(table.heads, table.rows)
    for line in tables.warnings(results):
        note(f"note: {line}")
