"""The file beside a SQLite store that keeps a second server out.

It is not the database itself that is locked: a backup must be able to read that, and closing any
descriptor of it would drop SQLite's own locks.

The file also notes the last entry that was acknowledged. SQLite takes a damaged or missing
write-ahead log for one that a crash cut short, and quietly goes back in time; the note is how we
can tell. It is never synced, since a note that lags does no harm.
"""

import fcntl
import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path

from rackwise_server.store.journal import StoreError

_NOTE = struct.Struct("<QI")


class Lock:
    def __init__(self, store: Path) -> None:
        self.path = store.with_name(f"{store.name}-lock")
        self._fd = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(self._fd)
            if isinstance(error, BlockingIOError):
                raise StoreError(
                    f"{store} is in use by another server; stop that one, choose another file, "
                    "or use etcd to share a store"
                ) from None
            raise

    def acknowledged(self, store_id: str) -> int:
        """The last entry noted for this store; 0 after a clean stop."""
        note = os.pread(self._fd, _NOTE.size, 0)
        sequence: int = _NOTE.unpack(note)[0] if len(note) == _NOTE.size else 0
        return sequence if note == _note(store_id, sequence) else 0

    def acknowledge(self, store_id: str, sequence: int) -> None:
        with suppress(OSError):
            os.pwrite(self._fd, _note(store_id, sequence), 0)

    def forget(self) -> None:
        with suppress(OSError):
            os.ftruncate(self._fd, 0)

    def close(self) -> None:
        os.close(self._fd)


def _note(store_id: str, sequence: int) -> bytes:
    return _NOTE.pack(sequence, zlib.crc32(f"{store_id} {sequence}".encode()))
