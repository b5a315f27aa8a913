"""Records as bytes: a run of compressed frames, each of which can be read on its own.

A frame is laid out in columns (the lengths, then the keys, then the records), so that packing and
unpacking a million records is a few passes in C rather than a loop in Python.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice, pairwise

_RECORDS_PER_FRAME = 2048
_DELETED = -1
_HEADER = struct.Struct("<IQ")  # The number of records, and the compressed size.


def pack(changes: Iterable[tuple[str, bytes | None]]) -> Iterator[bytes]:
    changes = iter(changes)
    while batch := list(islice(changes, _RECORDS_PER_FRAME)):
        keys = [key.encode() for key, _ in batch]
        sizes = [_DELETED if record is None else len(record) for _, record in batch]
        lengths = struct.pack(f"<{2 * len(batch)}i", *map(len, keys), *sizes)
        body = zlib.compress(b"".join([lengths, *keys, *(r for _, r in batch if r)]), level=1)
        yield _HEADER.pack(len(batch), len(body)) + body


def unpack(packed: bytes) -> Iterator[tuple[str, bytes | None]]:
    offset = 0
    while offset < len(packed):
        count, size = _HEADER.unpack_from(packed, offset)
        offset += _HEADER.size + size
        body = zlib.decompress(packed[offset - size : offset])
        lengths = struct.unpack_from(f"<{2 * count}i", body)
        ends = accumulate([n if n > 0 else 0 for n in lengths], initial=8 * count)
        fields = [body[start:end] for start, end in pairwise(ends)]
        records = [None if n == _DELETED else r for n, r in zip(lengths[count:], fields[count:])]
        yield from zip(map(bytes.decode, fields[:count]), records)


def latest(checkpoint: bytes, entries: Sequence[bytes]) -> Iterator[tuple[str, bytes]]:
    """The records that stand after `entries`. Newest first, so that only keys need be kept."""
    seen: set[str] = set()
    for entry in reversed(entries):
        for key, record in unpack(entry):
            if key not in seen:
                seen.add(key)
                if record is not None:
                    yield key, record
    for key, record in unpack(checkpoint):
        if key not in seen and record is not None:
            yield key, record
