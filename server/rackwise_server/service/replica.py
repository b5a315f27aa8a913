"""This server's copy of what the journal holds. Only the writer's thread touches it."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ..analysis.ledger import Ledger, entries_for
from ..model.changes import Delete
from ..model.objects import Object
from ..state import recent_use
from ..state.advance import advance
from ..state.snapshot import Draft, Snapshot
from ..store.journal import FellBehindError, Journal, StoreError
from ..wire import records
from ..wire.records_pb2 import Head, Receipt, Source
from ..wire.usage_records import usage_records
from .batch import Batch
from .history import History
from .observations import Observations

MOST_RECEIPTS = 20_000
MOST_RECEIPT_BYTES = 128 << 20


@contextmanager
def bulk() -> Iterator[None]:
    """For making many objects that stay. Collecting meanwhile would scan them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # They are now in the oldest generation, without having been scanned.
        if was_on:
            gc.enable()


class Replica:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._load()

    def _load(self) -> None:
        self.snapshot = Snapshot()
        self.history = History()
        self.ledger = Ledger()
        self.observations = Observations()
        self.stale_sources: tuple[str, ...] = ()
        self.sources: dict[str, Source] = {}
        self.receipts: dict[str, Receipt] = {}
        """The oldest first."""
        self._receipt_bytes = 0
        with bulk():
            self._absorb(self.journal.load())

    def follow(self) -> bool:
        """Takes in what another writer has appended. Returns whether there was anything."""
        try:
            entries = self.journal.poll()
        except FellBehindError:
            self._load()
            return True
        if entries:
            # As one step, so that the further behind a follower is, the less each entry costs it.
            self._absorb({key: value for entry in entries for key, value in entry.items()}.items())
        return bool(entries)

    def _absorb(self, entry: Iterable[tuple[str, bytes | None]]) -> None:
        try:
            contents = records.read_records(entry)
        except records.UnreadableRecordError as error:
            # It has passed the store's checksum, so damage is the less likely cause.
            raise StoreError(
                f"{error}. If a newer release has written to this store, run that one; if none "
                "has, the store is damaged, so restore it from a backup"
            ) from error
        head = contents.head or Head(revision=self.snapshot.revision)
        # A record is the last word. The delete that let its generation fall is not in the journal.
        superseded = [
            Delete(change.kind, change.name)
            for change in (contents.changes if self.snapshot.revision else ())
            if isinstance(change, Object)
        ]
        snapshot = advance(self.snapshot, [*superseded, *contents.changes], head.revision).snapshot
        if snapshot.revision != head.revision:  # The entry's facts came to nothing in the end.
            snapshot = Draft(snapshot, head.revision).frozen()
        snapshot = recent_use.with_records(snapshot, contents.usage.recent_use)
        self.ledger = self.ledger.updated(contents.usage.entries)
        self.history.record(contents.decisions, head.horizon)
        self.observations = self.observations.plus(contents.observations)
        by_age = sorted(contents.receipts.items(), key=lambda e: e[1].revision if e[1] else 0)
        self._adopt(snapshot, head, contents.sources, by_age)

    def _adopt(
        self,
        snapshot: Snapshot,
        head: Head,
        sources: dict[str, Source | None],
        receipts: Iterable[tuple[str, Receipt | None]],
    ) -> None:
        self.snapshot, self.stale_sources = snapshot, tuple(head.stale_sources)
        for name, source in sources.items():
            if source is None:
                self.sources.pop(name, None)
            else:
                self.sources[name] = source
        for name, receipt in receipts:
            if old := self.receipts.pop(name, None):
                self._receipt_bytes -= len(old.response)
            if receipt:
                self.receipts[name] = receipt
                self._receipt_bytes += len(receipt.response)

    def append(self, batch: Batch, stale: tuple[str, ...]) -> None:
        """Makes the batch durable, and only then takes it in."""
        entry, snapshot = dict(batch.records()), batch.txn.snapshot
        usage = entries_for(self.ledger, batch.txn, batch.clock_jump)
        entry.update(usage_records(recent_use.differences(self.snapshot, snapshot), usage))
        if not entry and snapshot is self.snapshot and stale == self.stale_sources:
            return
        overdue, expired = self.history.overdue(), self._expired_receipts()
        entry |= dict.fromkeys(map(records.decisions_key, overdue))
        entry |= dict.fromkeys(records.RECEIPT + name for name in expired)
        horizon = max([self.history.horizon, *overdue])
        head = Head(
            revision=snapshot.revision, cursor=snapshot.cursor, horizon=horizon, stale_sources=stale
        )
        entry[records.HEAD] = head.SerializeToString()
        self.journal.append(entry)
        self.ledger = self.ledger.updated(usage)
        self.history.record(batch.txn.decisions, horizon)
        self.observations = self.observations.plus(batch.observations)
        self._adopt(
            snapshot,
            head,
            batch.sources,
            [*dict.fromkeys(expired).items(), *batch.receipts.items()],
        )

    def _expired_receipts(self) -> list[str]:
        count, size = len(self.receipts), self._receipt_bytes
        if count <= MOST_RECEIPTS and size <= MOST_RECEIPT_BYTES:
            return []
        expired = []
        for name, receipt in self.receipts.items():
            if count <= 0.99 * MOST_RECEIPTS and size <= 0.99 * MOST_RECEIPT_BYTES:
                break
            expired.append(name)
            count, size = count - 1, size - len(receipt.response)
        return expired
