"""One Sync stream, on the writer's thread. Its epoch and receipts let it go on after a break."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from math import inf

from rackwise.v1 import scheduler_pb2 as pb

from ..model.changes import Delete
from ..model.objects import Kind, Object
from ..model.reasons import Code, RefusedError
from ..model.values import INT64_MAX
from ..wire import fields as f
from ..wire import limits
from ..wire.events import Events
from ..wire.records_pb2 import Receipt, Source
from .batch import Batch
from .sources import spent


class Feed:
    def __init__(self, opening: pb.SyncRequest.Open) -> None:
        self.source = f.name("open.source", opening.source)
        self._max_silence = f.seconds("open.max_silence", opening.max_silence)
        self._epoch = opening.epoch
        self.is_open = True

    def open(self, batch: Batch) -> pb.SyncResponse:
        known = batch.source(self.source)
        latest = known.epoch if known else 0
        if not self._epoch:
            # By the clock, so that it also outranks the streams of a store that was lost.
            self._epoch = min(max(latest + 1, int(batch.txn.now * 1e6)), INT64_MAX)
        elif self._epoch < latest:
            raise fenced(self.source)
        if known is None:
            _make_room_for_a_source(batch)
        record = self._record(known.sequence if known else 0)
        if record != known:  # So that a stream can resume while the store is full.
            batch.sources[self.source] = record
        # Under a standing promise, reopening is no sign of life: a client does that by itself.
        if not (known and known.max_silence and self._max_silence):
            batch.presence.hear(self.source, time.monotonic())
        elif self.source in batch.view.stale_sources:
            batch.presence.hear(self.source, -inf)  # Nor is promising less.
        batch.presence.streams[self.source] = self
        return pb.SyncResponse(header=batch.header(), sequence=record.sequence, epoch=self._epoch)

    def _record(self, sequence: int) -> Source:
        return Source(sequence=sequence, max_silence=self._max_silence, epoch=self._epoch)

    def _acknowledge(
        self, batch: Batch, sequence: int, errors: Sequence[pb.EventError], kept: Sequence[str] = ()
    ) -> pb.SyncResponse:
        """Keeps what it lists, or gives a repeat what the first acknowledgement listed."""
        reply = pb.SyncResponse(errors=errors, kept=kept)
        key = f"{self.source}\t{self._epoch}\t{sequence}"  # No request id has a tab.
        if errors or kept:
            listed = reply.SerializeToString()
            batch.receipts[key] = Receipt(revision=batch.txn.revision, response=listed)
        elif receipt := batch.receipts.get(key) or batch.known_receipts.get(key):
            reply.MergeFromString(receipt.response)
        reply.MergeFrom(pb.SyncResponse(header=batch.header(), sequence=sequence))
        return reply

    def _is_next(self, batch: Batch, sequence: int) -> bool:
        speaker, known = batch.presence.streams.get(self.source), batch.source(self.source)
        if speaker is None or known is None:
            raise RefusedError(Code.NOT_WRITER, "the writer has changed; open the stream again")
        if speaker is not self:
            raise fenced(self.source)
        if not 0 < sequence <= known.sequence + 1:
            message = f"batch {sequence} came after {known.sequence}; send {known.sequence + 1}"
            raise RefusedError(Code.SEQUENCE_GAP, message, "sequence")
        if sequence > known.sequence:
            batch.sources[self.source] = self._record(sequence)
        return sequence > known.sequence

    def send(self, batch: Batch, given: pb.SyncRequest.Batch) -> pb.SyncResponse:
        events = Events(self.source, keep_records=True)
        if self._is_next(batch, given.sequence):
            batch.ingest(events.add_events(given.events))
        return self._acknowledge(batch, given.sequence, events.errors)

    def replace(
        self,
        batch: Batch,
        sequence: int,
        kinds: Collection[Kind],
        acted_through: int,
        events: Events,
    ) -> pb.SyncResponse:
        if not self._is_next(batch, sequence):
            return self._acknowledge(batch, sequence, ())
        snapshot, deletes, kept = batch.txn.snapshot, [], []
        for kind in (kind for kind in kinds if snapshot.objects[kind]):
            listed = {change.name for change in events.changes if change.kind is kind}
            listed |= {name for of_kind, name in events.refused if of_kind == kind}
            value: Object
            for name, value in snapshot.objects[kind].items():
                if value.source == self.source and name not in listed:
                    standing = snapshot.standings.get(name) if kind is Kind.WORKLOAD else None
                    if standing and standing.revision > acted_through:
                        kept.append(name)
                    else:
                        deletes.append(Delete(kind, name))
        batch.ingest(events, deletes)
        listed_kept = sorted(kept)[: limits.LISTED_IN_A_REPLY]
        return self._acknowledge(batch, sequence, events.errors, listed_kept)


def _make_room_for_a_source(batch: Batch) -> None:
    sources, streams = batch.all_sources(), batch.presence.streams
    if len(sources) < limits.SOURCES:
        return
    in_use = {name for name, feed in streams.items() if isinstance(feed, Feed) and feed.is_open}
    unused = spent(batch.txn.snapshot, sources) - in_use
    if (count := len(sources) - len(unused) + 1) > limits.SOURCES:
        error = f.over_limit("open.source", count, limits.SOURCES, "sources")
        error.message += "; to retire one, open it with no promise and replace it with nothing"
        raise error
    for name in unused:
        batch.sources[name] = None
        batch.presence.forget(name)


def fenced(source: str) -> RefusedError:
    return RefusedError(
        Code.FENCED, f"a newer stream speaks for the source {source}; stop this one"
    )
