"""The queues' recent use and the ledger, as the journal's keys and records."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..analysis.ledger import Account, Entries, Owner, Period, Span
from ..quota.recent_use import RecentUse
from ..state.recent_use import Records
from . import records_pb2 as pb

PREFIX = "decisions/usage/"
"""records.proto says why."""


@dataclass(slots=True)
class UsageContents:
    recent_use: dict[str, RecentUse | None] = field(default_factory=dict)
    entries: Entries = field(default_factory=Entries)


def usage_records(recent_use: Records, entries: Entries) -> Iterator[tuple[str, bytes | None]]:
    for queue, use in recent_use.items():
        yield f"{PREFIX}recent/{queue}", _recent_record(use) if use else None
    for (queue, namespace), account in entries.accounts.items():
        yield f"{PREFIX}account/{namespace}/{queue}", _account_record(account) if account else None
    for (start, length), period in entries.periods.items():
        yield f"{PREFIX}period/{start}/{length}", _period_record(period) if period else None


def read_usage_record(into: UsageContents, key: str, record: bytes | None) -> None:
    """One of a kind that is not known is passed over, so that a later release may add some."""
    kind, _, name = key.removeprefix(PREFIX).partition("/")
    first, _, second = name.partition("/")
    if kind == "recent":
        into.recent_use[name] = None if record is None else _recent_use(record)
    elif kind == "account":
        into.entries.accounts[Owner(second, first)] = None if record is None else _account(record)
    elif kind == "period":
        span = Span(int(first), int(second))
        into.entries.periods[span] = None if record is None else _period(record)


def _recent_record(use: RecentUse) -> bytes:
    record = pb.RecentUse(time=use.time)
    for key in sorted(use.means.keys() | use.amounts.keys()):
        mean, amount = use.means.get(key, 0.0), use.amounts.get(key, 0)
        record.resources.add(flavor=key[0], resource=key[1], mean=mean, amount=amount)
    return record.SerializeToString()


def _recent_use(record: bytes) -> RecentUse:
    m = pb.RecentUse.FromString(record)
    means = {(r.flavor, r.resource): r.mean for r in m.resources if r.mean}
    amounts = {(r.flavor, r.resource): int(r.amount) for r in m.resources if r.amount}
    return RecentUse(m.time, means, amounts)


def _account_record(account: Account) -> bytes:
    record, amounts, used, lost = pb.Account(), account.amounts, account.used, account.lost
    record.time = account.time
    for r in sorted({*amounts, *used, *lost}):
        record.resources.add(resource=r, amount=amounts.get(r), used=used.get(r), lost=lost.get(r))
    return record.SerializeToString()


def _account(record: bytes) -> Account:
    m = pb.Account.FromString(record)
    amounts = {r.resource: int(r.amount) for r in m.resources if r.amount}
    used = {r.resource: r.used for r in m.resources if r.used}
    return Account(m.time, amounts, used, {r.resource: r.lost for r in m.resources if r.lost})


def _period_record(period: Period) -> bytes:
    keys, figures = period.keys.ravel().tolist(), period.figures.ravel().tolist()
    return pb.Period(names=period.names, keys=keys, figures=figures).SerializeToString()


def _period(record: bytes) -> Period:
    m = pb.Period.FromString(record)
    keys, figures = np.array(m.keys, np.int32).reshape(-1, 3), np.array(m.figures).reshape(-1, 2)
    if len(keys) != len(figures) or not ((keys >= 0) & (keys < len(m.names))).all():
        raise ValueError("its rows do not match its names")
    return Period(tuple(m.names), keys, figures)
