"""The keys of a store in etcd, and their values. docs/storage.md has them in a table.

Entries, chunks and parts never change once something refers to them, and are deleted only well
after a checkpoint has covered them. So readers need no old revisions, and do not care who compacts
etcd's history or when.
"""

import json
import struct
import zlib
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from rackwise_server.store._contents import check_format, damaged
from rackwise_server.store._url import EtcdUrl
from rackwise_server.store.journal import FORMAT, StoreError

PIECE_SIZE = 512 << 10
"""etcd takes 1.5 MiB in a request, and a large one delays every other."""

INLINE_SIZE = 64 << 10
"""An entry up to this size lies in its own key, and takes one round trip."""

KEY_WEIGHT = 256
"""Roughly what etcd spends on a key, besides its value."""

_SEAL = struct.Struct("<IQI")
_HEAD = struct.Struct("<QQ")


class Keys:
    def __init__(self, url: EtcdUrl) -> None:
        # No prefix has an @ in it, so the stores /a and /a/log cannot meet.
        self.start = start = f"/{url.prefix}/@".encode()
        self.end = start[:-1] + b"A"
        self.meta = Series(start + b"meta/")  # Side by side, so that one read takes all four.
        self.store = self.meta.start + b"store"
        self.writer = self.meta.start + b"writer"
        self.head = self.meta.start + b"head"
        self.checkpoint = self.meta.start + b"checkpoint"
        self.log = Series(start + b"log/")
        self.chunks = Series(start + b"chunks/")
        self.parts = Series(start + b"parts/")


class Series:
    """A range of keys, in the order of an entry's number, and then of a piece's."""

    def __init__(self, start: bytes) -> None:
        self.start = start
        self.end = start + b"~"

    def key(self, sequence: int, piece: int = 0) -> bytes:
        return b"%s%016x/%08x" % (self.start, sequence, piece)


class Seal(NamedTuple):
    """What makes separate pieces one value: until it is written, they are nothing."""

    pieces: int = 0
    size: int = 0
    crc: int = 0

    def encode(self) -> bytes:
        return _SEAL.pack(*self)

    @classmethod
    def decode(cls, value: bytes, url: EtcdUrl) -> tuple[Self, bytes]:
        """The seal at the start of `value`, and what follows it."""
        if len(value) < _SEAL.size:
            raise damaged(url, "a value is cut short")
        return cls(*_SEAL.unpack_from(value)), value[_SEAL.size :]


class Head(NamedTuple):
    """A place in the log. The weight is the space taken by every entry up to it."""

    sequence: int = 0
    weight: int = 0

    def encode(self) -> bytes:
        return _HEAD.pack(*self)

    @classmethod
    def decode(cls, value: bytes, url: EtcdUrl) -> Self:
        if len(value) != _HEAD.size:
            raise damaged(url, "a place in the log cannot be read")
        return cls(*_HEAD.unpack(value))


class Checkpoint(NamedTuple):
    seal: Seal = Seal()
    covers: Head = Head()

    def encode(self) -> bytes:
        return self.seal.encode() + self.covers.encode()

    @classmethod
    def decode(cls, value: bytes, url: EtcdUrl) -> Self:
        seal, rest = Seal.decode(value, url)
        return cls(seal, Head.decode(rest, url))


def write_pieces(frames: Iterable[bytes], write: Callable[[int, bytes], None]) -> Seal:
    """Cut `frames` into pieces that fit in a request, and `write` each with its number."""
    pieces = size = crc = 0
    buffer = bytearray()
    for frame in frames:
        size += len(frame)
        crc = zlib.crc32(frame, crc)
        buffer += frame
        while len(buffer) >= PIECE_SIZE:
            write(pieces, bytes(buffer[:PIECE_SIZE]))
            del buffer[:PIECE_SIZE]
            pieces += 1
    if buffer:
        write(pieces, bytes(buffer))
        pieces += 1
    return Seal(pieces, size, crc)


def encode_store(store_id: str, **more: str) -> bytes:
    return json.dumps({"format": FORMAT, "id": store_id, **more}).encode()


class UnfinishedCopyError(StoreError):
    pass


def decode_store(value: bytes, url: EtcdUrl) -> str:
    """The id of the store, if it is one that can be used."""
    try:
        fields = json.loads(value)
        check_format(fields["format"], url)
        store_id = str(fields["id"])
    except (ValueError, TypeError, KeyError):
        raise damaged(url, "its @meta/store key cannot be read") from None
    if "copying" in fields:
        raise UnfinishedCopyError(
            f"{url} holds a copy that has not finished; wait for it, or run the copy again"
        )
    return store_id
