"""Turns the output of Slurm's `sacct` into a trace like any other."""

import re
from collections.abc import Mapping
from dataclasses import replace

from ..model.values import counted
from .sheet import Sheet, refusal

_TITLES = {
    "gpus": ("AllocTRES", "ReqTRES"),
    "submit": ("Submit",),
    "duration": ("Elapsed", "ElapsedRaw"),
    "queue": ("Account",),
    "time_limit": ("Timelimit", "TimelimitRaw"),
}
"""For each role, the fields that can fill it, the best first."""
_IDS = ("JobID", "JobIDRaw")
TITLES = (*_IDS, *(title for titles in _TITLES.values() for title in titles))

_NODES = "nodes in its TRES"
_TRES = re.compile(r"([^=,]+)=([^=,]+)")
_NEVER_RAN = ("0", "00:00:00")


def is_sacct(sheet: Sheet) -> bool:
    return _first(sheet, _TITLES["gpus"]) != ""


def as_trace(sheet: Sheet, named: Mapping[str, str]) -> tuple[Sheet, dict[str, str], list[str]]:
    """Its jobs with plain cells, the title of each role, and notes. The `named` titles stand."""
    found = {role: title for role, titles in _TITLES.items() if (title := _first(sheet, titles))}
    if named.get("start") or named.get("end"):
        found.pop("duration", None)
    # Slurm's Priority only orders the queue. As a priority here, it would evict.
    titles = {**found, "pods": _NODES, "priority": "", **named}
    tres, ids = sheet.column(found["gpus"]), sheet.column(_first(sheet, _IDS) or _IDS[0])
    minutes, elapsed = sheet.column("TimelimitRaw"), sheet.column(found.get("duration", "Elapsed"))
    assert tres is not None
    used = {sheet.column(title) for title in titles.values() if title} | {tres}
    (first, header), rows, steps = sheet.header, [], []
    for line, cells in sheet.rows:
        place = f"{sheet.name}, line {line}"
        if any(header[len(cells) :]):
            raise refusal(f"{place}: the row ends before the header does; complete or remove it")
        if ids is not None and "." in cells[ids]:
            steps.append(line)
            continue
        for index in sorted(index for index in used | {ids} if index is not None):
            if cells[index].endswith("+"):
                raise refusal(f"{place}: sacct cut {header[index]} short; run it with -P")
        cells = (cells + [""] * len(header))[: len(header)]
        try:
            gpus, nodes = _allocation(cells[tres])
        except ValueError:
            raise refusal(
                f"{place}, column {tres + 1} ({header[tres]}): {cells[tres][:60]!r} is not a list "
                "such as cpu=8,gres/gpu=2,node=1; correct it"
            ) from None
        cells[tres] = str(gpus)
        if minutes is not None and cells[minutes].isdigit():
            cells[minutes] += "m"
        if elapsed is not None and cells[elapsed] in _NEVER_RAN:
            cells[elapsed] = ""
        rows.append((line, [*cells, str(min(nodes, gpus) or "")]))
    notes = []
    if steps:
        count = counted(len(steps), "step")
        notes.append(f"left out {count}, as told by a dot in the id, the first on line {steps[0]}")
    if ids is None:
        notes.append("with no JobID column, steps count as jobs unless sacct was run with -X")
    return replace(sheet, header=(first, [*header, _NODES]), rows=rows), titles, notes


def _first(sheet: Sheet, titles: tuple[str, ...]) -> str:
    return next((title for title in titles if sheet.column(title) is not None), "")


def _allocation(text: str) -> tuple[int, int]:
    """The GPUs and the nodes in a list of TRES. `gres/gpu` is the total of the GPUs by type."""
    entries = [_TRES.fullmatch(entry.strip()) for entry in text.split(",") if entry.strip()]
    if not all(entries):
        raise ValueError(text)
    amounts = {entry[1].strip().casefold(): entry[2] for entry in entries if entry}
    by_type = sum(int(n) for name, n in amounts.items() if name.startswith("gres/gpu:"))
    return int(amounts.get("gres/gpu", by_type)), int(amounts.get("node", 0))
