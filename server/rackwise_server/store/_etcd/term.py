"""One replica's time as the writer.

Safety rests on etcd alone: each write is conditional on the writer key still being held by this
term's lease. The clock only lets a replica that is cut off stop calling itself the writer.

A request that timed out may land at any later moment. So one that stays in doubt ends the term,
and the replica learns the outcome as any follower would. It cannot lead again until its old lease
is gone, and by then the request is fenced off.
"""

import threading
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

from rackwise_server.store._etcd import frames
from rackwise_server.store._etcd.client import (
    Message,
    UnreachableError,
    absent,
    delete,
    holds,
    leased,
    put,
    unchanged,
)
from rackwise_server.store._etcd.layout import INLINE_SIZE, KEY_WEIGHT, Head, Seal, write_pieces
from rackwise_server.store._etcd.reader import Reader
from rackwise_server.store.journal import Entry, NotWriterError, StoreError, StoreFullError

# Our clock may run slower than that of etcd's leader.
_TRUSTED_SHARE_OF_LEASE = 0.9


class Term:
    def __init__(self, reader: Reader, head: Head) -> None:
        self.reader = reader
        self.head = head
        self.ended = threading.Event()
        self._client, self._keys = reader.client, reader.keys
        self.lease = self._client.grant(self._client.url.lease)
        self._good_until = 0.0
        self._in_doubt = False

    @property
    def live(self) -> bool:
        return not self.ended.is_set() and time.monotonic() < self._good_until

    def campaign(self, identity: str) -> bool:
        """Become the writer, if there is none and the log still ends at `head`."""
        keys = self._keys
        conditions = [
            absent(keys.writer),
            holds(keys.head, self.head.encode()),
            unchanged(keys.store, self.reader.revision),
        ]
        claim = put(keys.writer, identity.encode(), self.lease)
        return bool(self._client.transact(conditions, [claim]).succeeded)

    def refresh(self) -> None:
        asked = time.monotonic()
        seconds = self._client.refresh(self.lease)
        # A deposed etcd leader goes on refreshing leases for a while. A read needs a quorum.
        if seconds and self.reader.status(patience=0).writer_lease == self.lease:
            self._good_until = asked + seconds * _TRUSTED_SHARE_OF_LEASE
        else:
            self.ended.set()

    def write(self, conditions: Sequence[Message], operations: Sequence[Message]) -> int:
        """Make a fenced change, and return its revision."""
        if not self.ended.is_set():
            reply = self._client.transact([self._fence(), *conditions], operations)
            if reply.succeeded:
                return int(reply.header.revision)
        raise NotWriterError("the store has changed hands")

    def append(self, entry: Entry) -> None:
        self._in_doubt = False
        try:
            self._append(entry)
        except (UnreachableError, NotWriterError) as error:
            self.ended.set()
            raise NotWriterError(f"this replica is no longer the writer: {error}") from error
        except StoreError as error:
            if self._in_doubt:
                self.ended.set()
                raise NotWriterError(f"this replica lost track of a write: {error}") from error
            with suppress(StoreError):
                self._write_at_head([self._discard_chunks(0)])
            if self._in_doubt:
                self.ended.set()
            raise
        except BaseException:
            self.ended.set()
            raise

    def _append(self, entry: Entry) -> None:
        keys, sequence = self._keys, self.head.sequence + 1

        def write_chunk(index: int, piece: bytes) -> None:
            if not self._write_at_head([put(keys.chunks.key(sequence, index), piece)]):
                raise NotWriterError("its lease has expired")

        packed = frames.pack(entry.items())
        inline = b""
        for frame in packed:
            inline += frame
            if len(inline) > INLINE_SIZE:
                seal, inline = write_pieces(chain([inline], packed), write_chunk), b""
                break
        else:
            seal = Seal(0, len(inline), zlib.crc32(inline))

        head = Head(sequence, self.head.weight + seal.size + KEY_WEIGHT)
        commit = [
            put(keys.log.key(sequence), seal.encode() + inline),
            put(keys.head, head.encode()),
            # Whoever failed to finish an entry left its chunks under this same number.
            self._discard_chunks(seal.pieces),
        ]
        try:
            if not self._write_at_head(commit) and not self._landed(head):
                raise NotWriterError("its lease has expired")
        except StoreFullError:
            # etcd can apply the write that takes it over its quota, and still report an error.
            if not self._landed(head):
                raise
        self.head = head

    def _write_at_head(self, operations: Sequence[Message]) -> bool:
        conditions = [self._fence(), holds(self._keys.head, self.head.encode())]
        return bool(self._client.transact(conditions, operations, on_doubt=self._doubt).succeeded)

    def _doubt(self) -> None:
        self._in_doubt = True
        if not self.live:
            raise NotWriterError("it could not refresh its lease in time")

    def _landed(self, head: Head) -> bool:
        """Whether an earlier try wrote the entry. No one else writes while the lease is ours."""
        status = self.reader.status()
        if status.writer_lease != self.lease:
            raise NotWriterError("its lease has expired")
        return status.head == head

    def _fence(self) -> Message:
        return leased(self._keys.writer, self.lease)

    def _discard_chunks(self, first: int) -> Message:
        chunks = self._keys.chunks
        return delete(chunks.key(self.head.sequence + 1, first), chunks.end)
