"""The results as one HTML file, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from html import escape

from ..model.values import counted
from . import charts, tables
from .measures import Result
from .trace import Trace

# Okabe and Ito's palette, which stays distinct under colour blindness.
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 60rem; margin: 0 auto; padding: 1rem 1.5rem 3rem }
h1 { margin-bottom: 0; overflow-wrap: anywhere } h2 { margin: 2.2rem 0 .5rem }
h3 { margin: 1rem 0 .3rem; font-size: 1rem; font-weight: 500 }
.legend { position: sticky; top: 0; display: flex; flex-wrap: wrap; gap: .2rem 1.4rem;
  padding: .6rem 0; background: Canvas; border-bottom: 1px solid #8885 }
.legend i { display: inline-block; width: .8em; height: .8em; margin-right: .4em;
  background: var(--colour) }
.note { padding-left: .7rem; border-left: 3px solid #e69f00 }
.scroll { overflow-x: auto }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: right; white-space: nowrap;
  border-bottom: 1px solid #8883 }
tr > :first-child { padding-left: 0; text-align: left }
text { fill: currentColor; font-size: 12px } .grid { stroke: #8883 }
polyline { fill: none; stroke: var(--colour); stroke-width: 1.7 } rect { fill: var(--colour) }
.again { opacity: .5; stroke-dasharray: 5 3 }
.s0 { --colour: #0072b2 } .s1 { --colour: #e69f00 } .s2 { --colour: #009e73 }
.s3 { --colour: #cc79a7 } .s4 { --colour: #56b4e9 } .s5 { --colour: #d55e00 }
.s6 { --colour: #f0e442 } .s7 { --colour: #888 }
"""


def render(trace: Trace, results: Sequence[Result]) -> str:
    title = escape(f"Replay of {trace.name}")
    legend = "".join(
        f'<span><i class="{charts.series_class(index)}"></i>{escape(result.name)}</span>'
        for index, result in enumerate(results)
    )
    notes = (*trace.notes, *tables.warnings(results))
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<link rel="icon" href="data:,"><title>{title}</title><style>{_STYLE}</style>',
        f"<h1>{title}</h1><p>Rackwise scheduled {counted(len(trace.jobs), 'job')} on a virtual",
        "clock. Utilisation is measured up to the last submission. A wait includes the time spent",
        "waiting again after an eviction.</p>",
        *(f'<p class="note">Note: {escape(note)}</p>' for note in notes),
        f'<div class="legend">{legend}</div>',
        _table(tables.overall(results)),
        *_sections(results),
        "</html>\n",
    ]
    return "\n".join(parts)


def _sections(results: Sequence[Result]) -> Iterator[str]:
    yield "<h2>Over time</h2><p>Where replays agree, the last one's line hides the others.</p>"
    timelines = [(result.name, result.timeline) for result in results]
    yield charts.lines("GPUs in use", [(n, t.step_seconds, t.busy_gpus) for n, t in timelines])
    waiting = [(name, line.step_seconds, line.waiting_gpus) for name, line in timelines]
    yield charts.lines("GPUs that waiting jobs ask for", waiting)
    for breakdown in tables.breakdowns(results):
        means = [
            (result.name, [waits[g].mean if g in waits else 0 for g in breakdown.groups])
            for result, waits in zip(results, breakdown.waits)
        ]
        yield f"<h2>Waiting, by {breakdown.trait}</h2>"
        yield charts.bars("Mean wait", breakdown.groups, means, charts.time_axis)
        yield _table(breakdown.table(results))
    if spans := sorted({racks for result in results for racks in result.gangs_by_racks}):
        counts = [(r.name, [r.gangs_by_racks.get(racks, 0) for racks in spans]) for r in results]
        groups = [counted(racks, "rack") for racks in spans]
        yield "<h2>Racks per gang</h2>"
        yield charts.bars("Starts of gangs of several pods", groups, counts, charts.count_axis)
    if any(result.evictions for result in results):
        lost = [(result.name, [result.gpu_hours_lost]) for result in results]
        yield "<h2>Eviction</h2>"
        yield charts.bars("GPU-hours lost", ["all jobs"], lost, charts.count_axis)


def _table(table: tables.Table) -> str:
    head = "".join(f"<th>{escape(cell)}</th>" for cell in table.heads)
    rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in table.rows)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="scroll"><table><tr>{head}</tr>{body}</table></div>'
