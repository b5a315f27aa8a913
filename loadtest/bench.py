"""Times Rackwise, and checks each answer. docs/performance.md explains the rows."""

import argparse
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import mean

from benchmarks import (
    backlog,
    baseline,
    bookings,
    claims,
    in_process,
    packing,
    pod_rules,
    running,
    served,
    watchers,
)
from benchmarks.measure import Pair, Row, WrongAnswerError

_SNAPSHOT = (
    "BenchmarkTASFlavorSnapshot/nodes=2500/flavors={}/withNonTASPods/mode=invalidate-every-cycle"
)
PEER_NAMES = {
    "snapshot-change": _SNAPSHOT.format(1),
    "snapshot-change-15": _SNAPSHOT.format(15),
    "place-2500": "BenchmarkTASBestFit/nodes=2500",
    "place-10000": "BenchmarkTASBestFit/nodes=10000",
    "place-100000": "BenchmarkTASBestFit/nodes=100000",
    "place-10000-grpc": "BenchmarkTASBestFit/nodes=10000",
    "balanced": "BenchmarkTASFlavorAssignment/nodes=2500/workersOnly",
    "balanced-leader": "BenchmarkTASFlavorAssignment/nodes=2500/withLeader",
    # Kueue times a whole cycle, so `preempt`, which is the plan alone, has no peer.
    "preempt-commit": "BenchmarkSchedulerTAS/nodes=1000/nodeGroups=8/pods=200/res=30",
}
ALONE = ("preempt", "place-busy")
PAIRS: dict[str, Callable[[], list[Pair]]] = {
    "under-load": served.under_load,
    "watchers": watchers.commit_costs,
    "backlog": backlog.varied_backlog,
    "backlog-booked": partial(backlog.varied_backlog, timed=True),
    "bookings": bookings.booking_costs,
    "forecast": bookings.forecast_cost,
    "starvation": backlog.starvation,
    "queues": backlog.many_queues,
    "burst": backlog.preemptor_burst,
    "large-gang": running.large_gang,
    "empty-queue": running.empty_queue,
    "by-rack": running.reports_by_rack,
    "baseline": partial(baseline.baseline, paced=False),
    "baseline-paced": partial(baseline.baseline, paced=True),
    "pod-rules": pod_rules.rule_costs,
    "headroom": packing.headroom_cost,
    "claims": claims.reading,
    "growth": served.growth,
}


def read_peer(text: str) -> tuple[dict[str, float], list[str]]:
    """From the output of `go test -bench`: each benchmark's mean in ms, and Kueue's victims."""
    times, name = defaultdict(list), ""
    for line in text.splitlines():
        if found := re.match(r"(Benchmark\S+?)(?:-\d+)?(?:\s|$)", line):
            name = found[1]
        if found := re.search(r"([\d.]+) ns/op", line):
            times[name].append(float(found[1]) / 1e6)
    listed = re.search(r"Preempted workloads: \[([\d ]+)\]", text)
    victims = [f"default/wl-{number}" for number in listed[1].split()] if listed else []
    return {name: mean(values) for name, values in times.items()}, victims


def run(
    names: list[str], peer: dict[str, float], victims: list[str]
) -> tuple[list[Row], list[Pair]]:
    pairs: list[Pair] = []

    def over_grpc() -> float:
        ms, ratios = served.over_grpc()
        pairs.extend(ratios)
        return ms

    work: dict[str, Callable[[], float]] = {
        "snapshot-change": partial(in_process.snapshot_change, 1),
        "snapshot-change-15": partial(in_process.snapshot_change, 15),
        **{f"place-{n}": partial(in_process.place, n) for n in (2500, 10_000, 100_000)},
        "place-10000-grpc": over_grpc,
        "balanced": partial(in_process.balanced, leader=False),
        "balanced-leader": partial(in_process.balanced, leader=True),
        "preempt": partial(in_process.preempt, victims),
        "preempt-commit": partial(in_process.preempt, victims, commits=True),
        "place-busy": in_process.place_busy,
    }
    rows = []
    for name in names:
        print(f"timing {name}", file=sys.stderr)
        if name in work:
            rows.append(Row(name, work[name](), peer.get(PEER_NAMES.get(name, ""))))
        else:
            pairs += PAIRS[name]()
    return rows, pairs


def show(rows: list[Row], pairs: list[Pair]) -> None:
    if rows:
        print(f"{'row':<44}{'ours, ms':>12}{'Kueue, ms':>12}{'ratio':>9}")
    for row in rows:
        peer = f"{row.peer_ms:>12.3f}{row.ratio:>8.1f}×" if row.ratio else ""
        print(f"{row.name:<44}{row.ours_ms:>12.3f}{peer}")
    if pairs:
        print(f"\n{'against ourselves':<44}{'base':>12}{'then':>12}{'ratio':>9}")
    for pair in pairs:
        print(
            f"{pair.name:<44}{pair.base:>12.2f}{pair.value:>12.2f}{pair.ratio:>8.2f}×  {pair.unit}"
        )


def main() -> int:
    known = [*PEER_NAMES, *ALONE, *PAIRS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        metavar="ROW",
        help=f"of {', '.join(known)}; default: all but growth, which takes minutes",
    )
    parser.add_argument(
        "--peer", type=Path, metavar="FILE", help="the output of Kueue's benchmarks"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in known]:
        parser.error(f"there is no row {unknown[0]}; use some of {', '.join(known)}")
    try:
        peer, victims = read_peer(options.peer.read_text()) if options.peer else ({}, [])
    except (OSError, UnicodeError) as error:
        parser.error(f"--peer: {error}")
    if options.peer and not peer:
        parser.error(f"{options.peer} has no `ns/op` line; give it the output of `go test -bench`")
    names = options.rows or known[:-1]
    if options.peer and not victims and {"preempt", "preempt-commit"} & set(names):
        parser.error(
            f"{options.peer} lists no victims, so ours cannot be compared with them; run "
            "BenchmarkSchedulerTAS with `-v`, or leave out the preempt rows"
        )
    try:
        rows, pairs = run(names, peer, victims)
    except WrongAnswerError as error:
        print(f"wrong answer: {error}", file=sys.stderr)
        return 1
    if options.json:
        listed = [
            [asdict(entry) | {"ratio": entry.ratio} for entry in part] for part in (rows, pairs)
        ]
        print(json.dumps({"rows": listed[0], "against_ourselves": listed[1]}))
    else:
        show(rows, pairs)
    return 0


if __name__ == "__main__":
    sys.exit(main())
