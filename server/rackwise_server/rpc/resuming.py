"""What lets a Sync stream go on after a break: its epoch, and the receipts of its batches."""

from __future__ import annotations

from collections.abc import Collection

from rackwise.v1 import scheduler_pb2 as pb

from ..model.objects import Kind
from ..service.batch import Batch
from ..service.writes import Feed, fenced
from ..wire.events import Events
from ..wire.records_pb2 import Receipt, Source

_LAST_EPOCH = 2**63 - 1


class ResumableFeed(Feed):
    def __init__(self, opening: pb.SyncRequest.Open) -> None:
        super().__init__(opening)
        self._epoch = opening.epoch

    def open(self, batch: Batch) -> pb.SyncResponse:
        known = batch.source(self.source)
        latest = known.epoch if known else 0
        if not self._epoch:
            # By the clock, so that it also outranks the streams of a store that was lost.
            self._epoch = min(max(latest + 1, int(batch.txn.now * 1e6)), _LAST_EPOCH)
        elif self._epoch < latest:
            raise fenced(self.source)
        reply = super().open(batch)
        self._keep_epoch(batch)
        reply.epoch = self._epoch
        return reply

    def send(self, batch: Batch, given: pb.SyncRequest.Batch) -> pb.SyncResponse:
        return self._settle(batch, super().send(batch, given))

    def replace(
        self,
        batch: Batch,
        sequence: int,
        kinds: Collection[Kind],
        acted_through: int,
        events: Events,
    ) -> pb.SyncResponse:
        return self._settle(batch, super().replace(batch, sequence, kinds, acted_through, events))

    def _keep_epoch(self, batch: Batch) -> None:
        record = Source(epoch=self._epoch)
        if latest := batch.source(self.source):
            record.sequence, record.max_silence = latest.sequence, latest.max_silence
        batch.sources[self.source] = record
        if record == batch.known_sources.get(self.source):
            del batch.sources[self.source]  # So that a stream can resume while the store is full.

    def _settle(self, batch: Batch, reply: pb.SyncResponse) -> pb.SyncResponse:
        """Keeps what an acknowledgement lists, or gives a repeat what the first one listed."""
        self._keep_epoch(batch)
        # No request id has a tab.
        key = f"{self.source}\t{self._epoch}\t{reply.sequence}"
        if reply.errors or reply.kept:
            listed = pb.SyncResponse(errors=reply.errors, kept=reply.kept).SerializeToString()
            batch.receipts[key] = Receipt(revision=batch.txn.revision, response=listed)
        elif receipt := batch.receipts.get(key) or batch.known_receipts.get(key):
            reply.MergeFromString(receipt.response)
        return reply
