"""A journal in one SQLite file.

The file holds the latest record of each key, and an entry is a transaction, so there is nothing
to replay. It is checked from end to end, read-only, before it is opened for writing: a connection
that may write would fold the log into the file on closing, even one that we had refused.
"""

import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rackwise_server.model.reasons import Code, Reason
from rackwise_server.store import _sqlite_file as file
from rackwise_server.store._contents import new_contents
from rackwise_server.store._sqlite_disk import Disk
from rackwise_server.store._sqlite_lock import Lock
from rackwise_server.store.journal import Entry, NotWriterError, StoreError, StoreFullError

_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS, a plain fsync stops at the drive's cache.
    f"journal_size_limit = {16 << 20}",  # The log shrinks again after a huge entry.
    f"cache_size = -{32 << 10}",
)


class SqliteJournal:
    writer = ""

    def __init__(self, path: Path) -> None:
        with file.explained(path), ExitStack() as opened:
            self._path = path = file.locate(path)
            self._lock = opened.enter_context(closing(Lock(path)))
            if not path.exists():
                file.create(path, self._lock, new_contents())
            # With a log, a server whose lock file was deleted may still be writing.
            with file.inspect(path, in_use=file.wal_of(path).exists()) as (
                contents,
                self._sequence,
            ):
                self._checked: list[tuple[str, bytes]] | None = list(contents.records)
                """The records as they were checked, for a `load` before any change."""
            self.store_id = contents.store_id
            self._check_nothing_is_missing()
            opened.callback(self._forget_if_at_rest)
            self._connection = opened.enter_context(closing(file.connect(path, "mode=rw")))
            for pragma in _PRAGMAS:
                self._connection.execute(f"PRAGMA {pragma}")
            self._connection.execute("SELECT 1 FROM store").fetchall()  # This opens the log.
            self._disk = Disk([path, file.wal_of(path)])
            self._opened = opened.pop_all()
        self._refusal = ""
        self._changed: Callable[[], None] = lambda: None

    @property
    def writable(self) -> bool:
        return not self._refusal

    def load(self) -> list[tuple[str, bytes]]:
        checked, self._checked = self._checked, None
        if checked is not None:
            return checked
        with file.explained(self._path):
            return list(file.records_of(self._connection, self._path))

    def poll(self) -> list[Entry]:
        if self._refusal:
            self._roll_back_and_checkpoint()  # If only the log was deleted, this saves its entries.
        return []

    def append(self, entry: Entry) -> None:
        if self._refusal:
            raise NotWriterError(self._refusal)
        if not entry:
            return
        self._checked = None
        try:
            with file.explained(self._path):
                self._stage(entry)
            self._commit()
            self._check_files()
            if self._refusal:
                raise NotWriterError(self._refusal)
        except BaseException:
            # If it was the log that could not grow, this lets the next entry start it over.
            self._roll_back_and_checkpoint()
            self._disk.forget_probe()
            raise
        self._sequence += 1
        self._lock.acknowledge(self.store_id, self._sequence)

    def faults(self) -> list[Reason]:
        self._check_files()
        if self._refusal:
            return [Reason(Code.STORE_LOST, self._refusal)]
        if error := self._disk.lack_of_space():
            return [Reason(Code.STORE_FULL, str(file.full(self._path, error.strerror)))]
        return []

    def on_change(self, callback: Callable[[], None]) -> None:
        self._changed = callback

    def close(self) -> None:
        self._refusal = "the store is closed"
        self._opened.close()

    def _check_files(self) -> None:
        if not self._refusal and (missing := self._disk.missing()):
            self._refusal = (
                f"{missing} was deleted, moved or replaced while in use, so writes are refused. "
                "Save the state with `rackwise dump`; then stop the server, put the file or a "
                "backup in its place, and start it again"
            )
            self._changed()

    def _roll_back_and_checkpoint(self) -> None:
        with suppress(sqlite3.Error):
            self._connection.rollback()
            self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _stage(self, entry: Entry) -> None:
        self._connection.execute("BEGIN IMMEDIATE")
        # Someone may take the lock file for a stale one and delete it. This fence holds even so.
        fence = self._connection.execute(
            "UPDATE store SET sequence = sequence + 1 WHERE sequence = ?", (self._sequence,)
        )
        if fence.rowcount != 1:
            self._refusal = f"another server has written to {self._path}; stop all but one"
            raise NotWriterError(self._refusal)
        file.put(self._connection, ((k, r) for k, r in entry.items() if r is not None))
        file.delete(self._connection, (key for key, record in entry.items() if record is None))

    def _commit(self) -> None:
        try:
            with file.explained(self._path):
                self._connection.execute("COMMIT")
        except StoreFullError:
            raise
        except StoreError as error:
            # After a failed sync, only recovery from the disk can say whether the entry landed.
            self._refusal = f"{error}, then restart the server"
            raise NotWriterError(self._refusal) from error

    def _forget_if_at_rest(self) -> None:
        if not file.wal_of(self._path).exists():
            self._lock.forget()

    def _check_nothing_is_missing(self) -> None:
        missing = self._lock.acknowledged(self.store_id) - self._sequence
        if missing > 0:
            raise StoreError(
                f"{self._path} lacks its last {missing} acknowledged entries: its log "
                f"{file.wal_of(self._path).name} is damaged or gone, or an older copy was put in "
                f"its place. Put the log back, or delete {self._lock.path.name} to go on without"
            )
