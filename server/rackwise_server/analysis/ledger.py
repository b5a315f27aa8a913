"""Who used how much, and how much of that evictions threw away, by the hour and then by the day.

Each queue and namespace with work has an open account for the present hour. It is written only when
its use changes, since what it has run by any later time follows from that. Once the hour is over,
all the accounts become one closed period. Old hours are joined into days, and old days dropped.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from immutables import Map
from msgspec import Struct
from msgspec.structs import replace

from ..lifecycle.transaction import Transaction
from ..model.decisions import DecisionKind
from ..model.objects import namespace_of
from ..model.values import EMPTY, PODS, Charges, Floats
from ..state.gang import Gang

HOUR, DAY = 3600, 86400
MOST_HOURS = 8 * 24
MOST_DAYS = 400
MOST_ROWS = 500_000
"""In all the periods together. A row is one resource of one queue and namespace."""


class Owner(NamedTuple):
    queue: str
    namespace: str


class Span(NamedTuple):
    """An hour or a day of UTC."""

    start: int
    length: int


Row = tuple[tuple[str, str, str], float, float]
"""A queue, a namespace and a resource; and what was used and lost, as amount times seconds."""


class Account(Struct, frozen=True):
    """An owner's use and loss in this hour up to `time`, and the amounts that it has since."""

    time: float
    amounts: Mapping[str, int] = EMPTY
    used: Mapping[str, float] = EMPTY
    lost: Mapping[str, float] = EMPTY

    def run_until(self, time: float) -> Account:
        used = dict(self.used)
        for resource, amount in self.amounts.items():
            used[resource] = used.get(resource, 0.0) + amount * max(0.0, time - self.time)
        return replace(self, time=time, used=used)


class Period(Struct, frozen=True, eq=False):
    """Rows, packed: three indexes into `names` for each, and its two figures."""

    names: tuple[str, ...]
    keys: np.ndarray[Any, np.dtype[np.int32]]
    figures: Floats

    @staticmethod
    def of(rows: Iterable[Row]) -> Period:
        names, keys, figures = dict[str, int](), list[int](), list[float]()
        for key, used, lost in rows:
            keys += (names.setdefault(name, len(names)) for name in key)
            figures += used, lost
        packed = np.array(keys, np.int32).reshape(-1, 3), np.array(figures).reshape(-1, 2)
        return Period(tuple(names), *packed)

    @staticmethod
    def joined(periods: Sequence[Period]) -> Period:
        """The sum of one or more."""
        names, each = dict[str, int](), []
        for period in periods:
            indexes = [names.setdefault(name, len(names)) for name in period.names]
            each.append(np.array(indexes, np.int32)[period.keys])
        keys, figures = np.concatenate(each), np.concatenate([p.figures for p in periods])
        cells = np.ravel_multi_index(tuple(keys.T), (max(1, len(names)),) * 3)
        _, firsts, rows = np.unique(cells, return_index=True, return_inverse=True)
        sums = np.stack([np.bincount(rows, column) for column in figures.T], axis=1)
        return Period(tuple(names), keys[firsts], sums.astype(np.float64))

    def rows(self) -> Iterator[Row]:
        names, keys, figures = self.names, self.keys.tolist(), self.figures.tolist()
        for (queue, namespace, resource), (used, lost) in zip(keys, figures):
            yield (names[queue], names[namespace], names[resource]), used, lost


class Entries(Struct):
    """Changes to a ledger. None removes one."""

    accounts: dict[Owner, Account | None] = {}
    periods: dict[Span, Period | None] = {}


class Ledger(Struct, frozen=True, eq=False):
    accounts: Map[Owner, Account] = Map()
    periods: Map[Span, Period] = Map()
    time: float = 0.0
    """That of the latest account. All of them are in its hour."""

    def updated(self, entries: Entries) -> Ledger:
        if not (entries.accounts or entries.periods):
            return self
        time = max((a.time for a in entries.accounts.values() if a), default=self.time)
        accounts = _edited(self.accounts, entries.accounts)
        return Ledger(accounts, _edited(self.periods, entries.periods), time)

    def open_hours(self, until: float) -> Iterator[tuple[Span, Period]]:
        """The hours that are not closed yet, as far as this time.

        A writer closes each hour, so there are several only if none ran. Work is taken to have gone
        on meanwhile, but not for so long that a wrong clock would push out all the closed periods.
        """
        first = start_of(self.time, HOUR)
        ends = min(max(until, first + 1), first + MOST_HOURS * HOUR) if self.accounts else first
        for start in range(first, -start_of(-ends, HOUR), HOUR):
            yield Span(start, HOUR), Period.of(self._rows(start, min(until, start + HOUR)))

    def _rows(self, start: float, end: float) -> Iterator[Row]:
        for owner, account in self.accounts.items():
            opening = account if account.time >= start else Account(start, account.amounts)
            totals = opening.run_until(end)
            for resource in totals.used.keys() | totals.lost.keys():
                used, lost = totals.used.get(resource, 0.0), totals.lost.get(resource, 0.0)
                if used or lost:
                    yield (*owner, resource), used, lost


def start_of(time: float, length: int) -> int:
    return int(time // length) * length


def entries_for(ledger: Ledger, txn: Transaction, jump: float | None = None) -> Entries:
    """What a transaction adds to the ledger.

    `jump` is how far the clock has just been set forward. It is 0 for a new writer, which counts
    the running work anew, since an earlier release may have written last and keeps no ledger.
    """
    now, entries = txn.now, Entries()
    unjumped = max(now - (jump or 0.0), ledger.time)
    if ledger.accounts and unjumped != now:
        entries = _closing(ledger, unjumped, now)
    elif ledger.accounts and (hour := start_of(now, HOUR)) > ledger.time:
        entries = _closing(ledger, hour, hour)
    accounts = _edited(ledger.accounts, entries.accounts)
    amounts = _changed_amounts(txn, accounts) if jump is None else _all_amounts(txn, accounts)
    losses = _losses(txn, jump or 0.0)
    for owner in amounts.keys() | losses.keys():
        account = accounts.get(owner) or Account(now)
        held = {r: n for r, n in amounts.get(owner, account.amounts).items() if n > 0}
        if held != account.amounts or owner in losses:
            lost = dict(account.lost)
            for resource, seconds in losses.get(owner, EMPTY).items():
                lost[resource] = lost.get(resource, 0.0) + seconds
            entries.accounts[owner] = Account(now, held, account.run_until(now).used, lost)
    return entries


def _owner(gang: Gang) -> Owner:
    return Owner(gang.queue, namespace_of(gang.name))


def _add(total: dict[str, int], sign: int, *charges: Charges) -> None:
    for each in charges:
        for (_, resource), amount in each.items():
            if resource != PODS:
                total[resource] = total.get(resource, 0) + sign * amount


def _changed_amounts(
    txn: Transaction, accounts: Mapping[Owner, Account]
) -> dict[Owner, dict[str, int]]:
    amounts: dict[Owner, dict[str, int]] = {}
    for name in txn.touched:
        for gang, sign in (txn.base.gangs.get(name), -1), (txn.snapshot.gangs.get(name), 1):
            if gang and (gang.charges or gang.leaving_charges):
                if (owner := _owner(gang)) not in amounts:
                    amounts[owner] = dict(accounts[owner].amounts) if owner in accounts else {}
                _add(amounts[owner], sign, gang.charges, gang.leaving_charges)
    return amounts


def _all_amounts(txn: Transaction, owners: Iterable[Owner]) -> dict[Owner, dict[str, int]]:
    amounts: dict[Owner, dict[str, int]] = {owner: {} for owner in owners}
    for gang in txn.snapshot.gangs.values():
        if gang.charges or gang.leaving_charges:
            _add(amounts.setdefault(_owner(gang), {}), 1, gang.charges, gang.leaving_charges)
    return amounts


def _losses(txn: Transaction, jump: float) -> dict[Owner, dict[str, float]]:
    """All that the victims which have just left had run."""
    losses: dict[Owner, dict[str, float]] = {}
    if not (victims := sorted(filter(txn.base.leavers.__contains__, txn.touched))):
        return losses
    spared = {d.workload for d in txn.decisions if d.kind is DecisionKind.EVICTION_REFUSED}
    for gang in (txn.base.leavers[name] for name in victims if name not in spared):
        gone: dict[str, int] = {}
        _add(gone, 1, _being_evicted(gang))
        _add(gone, -1, _being_evicted(txn.snapshot.gangs.get(gang.name)))
        ran = txn.now - jump - gang.started
        for resource, amount in gone.items():
            if amount > 0 and ran > 0:
                lost = losses.setdefault(_owner(gang), {})
                lost[resource] = lost.get(resource, 0.0) + amount * ran
    return losses


def _being_evicted(gang: Gang | None) -> Charges:
    """Its charges that an eviction is about to end, whichever scheduler ordered it."""
    if gang is None:
        return EMPTY
    eviction, last = gang.standing.eviction, gang.standing.last_eviction
    # An eviction that was released stays open for the pods that linger, but has been counted.
    is_open = eviction and not (last and last.id == eviction.id)
    return gang.leaving_charges if is_open or (gang.report and gang.report.leaving) else EMPTY


def _closing(ledger: Ledger, until: float, reopened: float) -> Entries:
    """Closes the hours up to one time, and opens the accounts that have work at another."""
    periods = dict(ledger.periods.items())
    for span, period in ledger.open_hours(until):
        _add_to(periods, span, period)
    _shorten(periods)
    entries = Entries()
    for owner, account in ledger.accounts.items():
        entries.accounts[owner] = Account(reopened, account.amounts) if account.amounts else None
    for span in periods.keys() | ledger.periods.keys():
        if periods.get(span) is not ledger.periods.get(span):
            entries.periods[span] = periods.get(span)
    return entries


def _add_to(periods: dict[Span, Period], span: Span, period: Period) -> None:
    """The span is there already if the clock has jumped."""
    if len(period.keys):
        periods[span] = Period.joined([periods[span], period]) if span in periods else period


def _shorten(periods: dict[Span, Period]) -> None:
    """Joins the oldest hours into days, and then drops the oldest periods, to fit the limits."""

    def is_too_large() -> bool:
        return sum(len(period.keys) for period in periods.values()) > MOST_ROWS

    while hours := sorted(span for span in periods if span.length == HOUR):
        day = start_of(hours[0].start, DAY)
        if not (len(hours) > MOST_HOURS or (hours[-1].start >= day + DAY and is_too_large())):
            break
        of_day = [periods.pop(span) for span in hours if span.start < day + DAY]
        _add_to(periods, Span(day, DAY), Period.joined(of_day))
    for span in sorted(span for span in periods if span.length == DAY)[:-MOST_DAYS]:
        del periods[span]
    while is_too_large():
        del periods[min(periods)]


def _edited(kept: Map[Any, Any], edits: Mapping[Any, Any]) -> Map[Any, Any]:
    for key, value in edits.items():
        if value is not None:
            kept = kept.set(key, value)
        elif key in kept:
            kept = kept.delete(key)
    return kept
