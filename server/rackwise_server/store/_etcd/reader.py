"""Reading a store in etcd."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from rackwise_server.store._contents import damaged
from rackwise_server.store._etcd import frames
from rackwise_server.store._etcd.client import PATIENCE, Client
from rackwise_server.store._etcd.layout import Checkpoint, Head, Keys, Seal, Series
from rackwise_server.store.journal import FellBehindError, StoreError

_ENTRIES_PER_READ = 256
_PIECES_PER_READ = 8
_IMAGE_TRIES = 8


class Status(NamedTuple):
    head: Head
    checkpoint: Checkpoint
    checkpoint_revision: int
    writer: str
    writer_lease: int


class Image(NamedTuple):
    """All of a store at one moment, still compressed."""

    head: Head
    checkpoint: bytes
    entries: list[bytes]

    def records(self) -> Iterator[tuple[str, bytes]]:
        return frames.latest(self.checkpoint, self.entries)


class Reader:
    """Reads the store that was made at `revision`, and no other that takes its place."""

    def __init__(self, client: Client, store_id: str, revision: int) -> None:
        self.client = client
        self.keys = Keys(client.url)
        self.store_id = store_id
        self.revision = revision

    def status(self, patience: float = PATIENCE) -> Status:
        keys, url = self.keys, self.client.url
        meta = {kv.key: kv for kv in self.client.read(keys.meta.start, keys.meta.end, patience)}
        store, writer = meta.get(keys.store), meta.get(keys.writer)
        head, checkpoint = meta.get(keys.head), meta.get(keys.checkpoint)
        if not store or store.mod_revision != self.revision:
            raise StoreError(f"{url} was deleted or replaced while in use; restart the server")
        if not head or not checkpoint:
            raise damaged(url, "its @meta/head or @meta/checkpoint key is missing")
        return Status(
            Head.decode(head.value, url),
            Checkpoint.decode(checkpoint.value, url),
            checkpoint.mod_revision,
            writer.value.decode(errors="replace") if writer else "",
            writer.lease if writer else 0,
        )

    def entries(self, after: int, through: int) -> Iterator[bytes]:
        log = self.keys.log
        while after < through:
            last = min(through, after + _ENTRIES_PER_READ)
            page = self.client.read(log.key(after + 1), log.key(last + 1))
            if len(page) != last - after:
                raise FellBehindError(f"entries between {after + 1} and {last} are gone")
            for sequence, marker in enumerate(page, after + 1):
                seal, inline = Seal.decode(marker.value, self.client.url)
                yield self._gather(self.keys.chunks, sequence, seal, inline)
            after = last

    def image_at(self, status: Status) -> Image:
        seal, covers = status.checkpoint
        checkpoint = self._gather(self.keys.parts, covers.sequence, seal)
        entries = list(self.entries(covers.sequence, status.head.sequence))
        return Image(status.head, checkpoint, entries)

    def image(self) -> Image:
        status = self.status()
        for _ in range(_IMAGE_TRIES):
            try:
                return self.image_at(status)
            except FellBehindError as error:
                tried, status = status, self.status()
                if status.checkpoint == tried.checkpoint:
                    raise damaged(self.client.url, error) from None
        raise StoreError(
            f"{self.client.url} changes faster than it can be read from here; "
            "try again closer to etcd, or when the load is lower"
        )

    def _gather(self, series: Series, sequence: int, seal: Seal, inline: bytes = b"") -> bytes:
        pieces = [inline]
        for first in range(0, seal.pieces, _PIECES_PER_READ):
            end = min(seal.pieces, first + _PIECES_PER_READ)
            page = self.client.read(series.key(sequence, first), series.key(sequence, end))
            if len(page) != end - first:
                raise FellBehindError(f"pieces of {series.key(sequence).decode()} are gone")
            pieces += (piece.value for piece in page)
        packed = b"".join(pieces)
        if len(packed) != seal.size or zlib.crc32(packed) != seal.crc:
            raise damaged(self.client.url, f"the data of entry {sequence} fails its checksum")
        return packed
