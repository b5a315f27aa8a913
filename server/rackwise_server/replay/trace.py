"""The jobs in a trace."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from math import inf
from random import Random
from typing import TypeVar

from ..model.values import counted
from ..wire import limits
from . import sacct
from .cells import SERIAL, Spelling, decimal_mark
from .sheet import Row, Sheet, read_sheet, refusal

T = TypeVar("T")

ROLES = {
    "submit": "when the job was submitted",
    "duration": "how long it ran",
    "start": "when it started, to go with its end",
    "end": "when it ended, in place of a duration",
    "time_limit": "the longest that it may run",
    "gpus": "its GPUs in all",
    "pods": "how many pods share those GPUs",
    "queue": "its queue",
    "priority": "its priority",
    "millicpus": "its CPU in all, in thousandths of a core",
    "mebibytes": "its memory in all, in MiB",
    "milligpus": "the thousandths that it takes of each of its GPUs",
    "models": "the GPU models that it accepts, as in V100|T4",
}
"""What a column can hold. Each is also that column's title, unless another is given."""

WHOLE = 1000
"""The thousandths in a GPU."""

_TIMES = ("submit", "duration", "start", "end", "time_limit")
_NO_VALUE = {"", "-", "n/a", "na", "nan", "none", "null", "unknown"}
_NO_LIMIT = {*_NO_VALUE, "unlimited", "infinite", "inf", "partition_limit", "invalid"}
_MOST_LOOKALIKES = 10
_INT32 = 2**31 - 1
_SERIALS = (36_526, 73_051)
"""The years 2000 and 2100 as a spreadsheet's dates."""


@dataclass(frozen=True, slots=True)
class Job:
    line: int
    submit: float
    """Seconds after the first job's."""
    duration: float
    gpus: int
    pods: int = 0
    """0: as few as the nodes allow."""
    queue: str = ""
    priority: int = 0
    millicpus: int = 0
    mebibytes: int = 0
    part: int = WHOLE
    """The thousandths that it takes of each GPU."""
    models: tuple[str, ...] = ()
    """Empty: any."""
    time_limit: float = inf

    @property
    def milligpus(self) -> int:
        return self.gpus * self.part


@dataclass(frozen=True, slots=True)
class Trace:
    name: str
    jobs: list[Job]
    """In order of submission."""
    notes: list[str]

    def part(self, first: int | None, speedup: float) -> "Trace":
        """Its first jobs, arriving that many times as fast."""
        jobs = [replace(job, submit=job.submit / speedup) for job in self.jobs[:first]]
        return replace(self, jobs=jobs)

    def with_limits(self, least: float, most: float, seed: int) -> "Trace":
        """Each job's limit is its run time, times a factor that is drawn evenly from this range."""
        rng = Random(f"limits {seed}")
        limits = (max(1.0, job.duration * rng.uniform(least, most)) for job in self.jobs)
        return replace(self, jobs=[replace(j, time_limit=t) for j, t in zip(self.jobs, limits)])

    def jittered(self, most: float, seed: int) -> "Trace":
        """Each job is submitted up to this much earlier or later."""
        rng = Random(f"jitter {seed}")
        jobs = [replace(job, submit=job.submit + rng.uniform(-most, most)) for job in self.jobs]
        return replace(self, jobs=_from_zero(sorted(jobs, key=lambda job: job.submit)))


@dataclass(frozen=True, slots=True)
class Dialect:
    titles: Mapping[str, str] = field(default_factory=dict)
    """By role, where the two differ. An empty title leaves that role out."""
    priorities: Mapping[str, int] = field(default_factory=dict)
    """For a priority column that holds words."""
    time_unit: float | None = None
    """The seconds in a bare number. None: one, unless the numbers suggest otherwise."""
    time_format: str = ""
    timed: bool = True
    """If not, no times are read, and jobs that take CPU but no GPU are kept."""


def read_trace(data: bytes, name: str, dialect: Dialect) -> Trace:
    sheet = read_sheet(data, name, [*_titles(dialect).values(), *sacct.TITLES])
    notes: list[str] = []
    if sacct.is_sacct(sheet):
        sheet, titles, notes = sacct.as_trace(sheet, dialect.titles)
        dialect = replace(dialect, titles=titles)
    reader = _JobReader(sheet, _find_columns(sheet, _titles(dialect), dialect), dialect)
    jobs, skipped = [], defaultdict(list)
    for row in sheet.rows:
        if isinstance(job := reader.job(row), Job):
            jobs.append(job)
        else:
            skipped[job].append(row[0])
    notes += [
        f"left out {counted(len(lines), 'job')} with {lack}, the first on line {lines[0]}"
        for lack, lines in skipped.items()
    ]
    if not any(job.gpus for job in jobs):
        raise refusal("; ".join([f"{name} has no job to replay", *notes]))
    notes += _lookalike_queues(jobs)
    jobs.sort(key=lambda job: job.submit)
    told = dialect.time_unit or dialect.time_format
    if not told and _SERIALS[0] <= jobs[0].submit < jobs[-1].submit <= _SERIALS[1]:
        raise refusal(
            f"{name}, line {jobs[0].line}: times such as {jobs[0].submit:g} look like a "
            f"spreadsheet's dates; give --time-format {SERIAL} if they are, or else --time-unit s"
        )
    return Trace(name, _from_zero(jobs), notes)


def _titles(dialect: Dialect) -> dict[str, str]:
    roles = (role for role in ROLES if dialect.timed or role not in _TIMES)
    return {role: title for role in roles if (title := dialect.titles.get(role, role))}


def _from_zero(jobs: list[Job]) -> list[Job]:
    return [replace(job, submit=job.submit - jobs[0].submit) for job in jobs]


def column_flag(role: str) -> str:
    return f"--{role.replace('_', '-')}-column"


def _models(text: str) -> tuple[str, ...]:
    names = (name.strip() for name in text.split("|"))
    return tuple(sorted({name for name in names if name.casefold() not in _NO_VALUE}))


def _lookalike_queues(jobs: list[Job]) -> list[str]:
    """A slip in a name makes one more queue, which changes every share."""
    spellings: dict[str, dict[str, int]] = defaultdict(dict)
    for job in jobs:
        plain = unicodedata.normalize("NFKC", job.queue).casefold().strip(" .,;")
        spellings[plain].setdefault(job.queue, job.line)
    return [
        " and ".join(f"{name!r} (line {line})" for name, line in islice(lines.items(), 2))
        + " count as two queues; spell them alike if they are one"
        for lines in spellings.values()
        if len(lines) > 1
    ][:_MOST_LOOKALIKES]


def _find_columns(sheet: Sheet, titles: Mapping[str, str], dialect: Dialect) -> dict[str, int]:
    columns = {
        r: index for r, title in titles.items() if (index := sheet.column(title)) is not None
    }
    named = [role for role, title in dialect.titles.items() if title]
    if "duration" in named and ("end" in named or "start" in named):
        raise refusal("give --duration-column, or --end-column and --start-column, but not both")
    by_end = "end" in named or "start" in named or ("end" in columns and "duration" not in columns)
    for role in ("duration",) if by_end else ("start", "end"):
        columns.pop(role, None)
    needed = ["submit", "end" if by_end else "duration", "gpus", *named]
    needed = [role for role in needed if dialect.timed or role not in _TIMES]
    for role in needed + ["priority"] * bool(dialect.priorities):
        if role not in columns:
            line, found = sheet.header
            listed = ", ".join(title[:40] for title in found[:40] if title)
            raise refusal(
                f"{sheet.name}, line {line}: no column is named {titles.get(role, role)!r}; give "
                f"{column_flag(role)} the one that says {ROLES[role]}. The columns are: {listed}"
            )
    return columns


class _JobReader:
    def __init__(self, sheet: Sheet, columns: Mapping[str, int], dialect: Dialect) -> None:
        self._sheet, self._columns, self._timed = sheet, columns, dialect.timed
        self._priorities = {word.casefold(): n for word, n in dialect.priorities.items()}
        numeric = [index for role, index in columns.items() if role not in ("queue", "models")]
        cells = (cells[i] for _, cells in sheet.rows for i in numeric if i < len(cells))
        mark = decimal_mark(cells, sheet.delimiter)
        self._spelling = Spelling(mark, dialect.time_unit or 1.0, dialect.time_format)

    def job(self, row: Row) -> Job | str:
        """Or what it lacks, if it is to be left out."""
        spelling, columns = self._spelling, self._columns
        for role in ("duration", "start", "end"):
            if role in columns and self._read(row, role, str.casefold) in _NO_VALUE:
                return f"no {role}"
        submit = self._read(row, "submit", spelling.moment) if self._timed else 0.0
        gpus = self._read(row, "gpus", lambda text: spelling.whole(text, 0, limits.PODS_IN_A_GANG))
        millicpus = self._read(row, "millicpus", self._amount)
        if not gpus and (self._timed or not millicpus):
            return "no GPUs"
        if not self._timed:
            duration = 0.0
        elif "duration" in columns:
            duration = self._read(row, "duration", spelling.duration)
        else:
            start = self._read(row, "start", spelling.moment) if "start" in columns else submit
            duration = self._read(row, "end", lambda text: self._since(start, text))
        return Job(
            row[0],
            submit,
            duration,
            gpus,
            self._read(row, "pods", lambda text: spelling.whole(text, 1, gpus or 1) if text else 0),
            self._read(row, "queue", lambda text: unicodedata.normalize("NFC", text)),
            self._read(row, "priority", self._priority),
            millicpus,
            self._read(row, "mebibytes", self._amount),
            self._read(row, "milligpus", self._part) if gpus else WHOLE,
            self._read(row, "models", _models),
            self._read(row, "time_limit", self._limit),
        )

    def _limit(self, text: str) -> float:
        """As for Slurm, 0 is no limit."""
        return inf if text.casefold() in _NO_LIMIT else self._spelling.duration(text) or inf

    def _amount(self, text: str) -> int:
        return self._spelling.whole(text, 0, _INT32) if text else 0

    def _part(self, text: str) -> int:
        return self._spelling.whole(text, 1, WHOLE) if text else WHOLE

    def _since(self, start: float, text: str) -> float:
        if (end := self._spelling.moment(text)) < start:
            raise ValueError("is before the job's start")
        return end - start

    def _priority(self, text: str) -> int:
        if text.casefold() in self._priorities or not text:
            return self._priorities.get(text.casefold(), 0)
        if self._spelling.number(text) is None:
            raise ValueError(f"is not a number; give it one, as in --priority '{text[:40]}=100'")
        return self._spelling.whole(text, -_INT32, _INT32)

    def _read(self, row: Row, role: str, parse: Callable[[str], T]) -> T:
        """A column that the trace does not have reads as empty."""
        (line, cells), index = row, self._columns.get(role)
        if index is None:
            return parse("")
        title = self._sheet.header[1][index]
        place = f"{self._sheet.name}, line {line}, column {index + 1} ({title})"
        if index >= len(cells):
            raise refusal(f"{place}: the row ends before this column; complete or remove the row")
        try:
            return parse(cells[index])
        except ValueError as error:
            problem = f"{cells[index][:60]!r} {error}"
            empty = "the cell is empty; fill it in, or remove the row if it is no job"
            raise refusal(f"{place}: {problem if cells[index] else empty}") from None
