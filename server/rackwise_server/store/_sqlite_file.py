"""The format of a SQLite store: making one, and reading one without changing it."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import TypeVar
from zlib import crc32

from rackwise_server.store._contents import Contents, check_format, damaged
from rackwise_server.store._sqlite_disk import NO_SPACE
from rackwise_server.store._sqlite_lock import Lock
from rackwise_server.store.journal import FORMAT, StoreError, StoreFullError

T = TypeVar("T")

_ROWS_IN_A_STATEMENT = 50
"""Each count is a statement of its own, and Python keeps 128 of those prepared."""
_APPLICATION_ID = int.from_bytes(b"RkWs")
# Not WITHOUT ROWID: that spends a whole page on each record of over a kilobyte.
_SCHEMA = (
    "CREATE TABLE records (key BLOB PRIMARY KEY, record BLOB NOT NULL, crc INTEGER NOT NULL)",
    "CREATE TABLE store (id BLOB NOT NULL, crc INTEGER NOT NULL, sequence INTEGER NOT NULL)",
)
# SQLite calls only ENOSPC "full". A quota or a limit on file size is a failed write.
_FAILED_WRITES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the errors of SQLite and of the file system into ours."""
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0)
        if code in _FAILED_WRITES:
            raise full(path, error) from error
        if code == sqlite3.SQLITE_NOTADB:
            raise _foreign(path) from error
        if code & 0xFF in _DAMAGE:
            raise damaged(path, error) from error
        raise StoreError(f"cannot use {path}: {error}; check the file and its folder") from error
    except UnicodeDecodeError as error:  # SQLite's own message quoted a damaged schema.
        raise damaged(path, "its schema cannot be read") from error
    except OSError as error:
        if error.errno in NO_SPACE:
            raise full(path, error.strerror) from error
        raise StoreError(
            f"cannot use {path}: {error.strerror}; its folder must exist and be writable"
        ) from error


def connect(path: Path, options: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        f"{path.as_uri()}?{options}", uri=True, isolation_level=None, check_same_thread=False
    )
    connection.text_factory = bytes  # Damage can turn a blob into text that is not UTF-8.
    connection.execute("PRAGMA temp_store = MEMORY")  # There may be no folder for temporary files.
    return connection


def wal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def locate(path: Path) -> Path:
    """One name for the file, whatever links lead to it."""
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        raise StoreError(f"{path} is not a file; name one, as in sqlite:/data/rackwise.db")
    return path


def put(connection: sqlite3.Connection, records: Iterable[tuple[str, bytes]]) -> None:
    for some in _by_statement(records):
        values: list[bytes | int] = []
        for name, record in some:
            values += (key := name.encode()), record, crc32(record, crc32(key))
        connection.execute(
            f"INSERT INTO records VALUES {','.join(['(?, ?, ?)'] * len(some))}"
            " ON CONFLICT (key) DO UPDATE SET record = excluded.record, crc = excluded.crc",
            values,
        )


def delete(connection: sqlite3.Connection, names: Iterable[str]) -> None:
    for keys in _by_statement(map(str.encode, names)):
        connection.execute(f"DELETE FROM records WHERE key IN ({','.join('?' * len(keys))})", keys)


def _by_statement(items: Iterable[T]) -> Iterator[list[T]]:
    """`executemany` gives up the interpreter for each row, and on a busy server waits for it."""
    rest = iter(items)
    while some := list(islice(rest, _ROWS_IN_A_STATEMENT)):
        yield some


def records_of(connection: sqlite3.Connection, path: Path) -> Iterator[tuple[str, bytes]]:
    for key, record, crc in connection.execute("SELECT key, record, crc FROM records"):
        if type(key) is not bytes or type(record) is not bytes or crc32(record, crc32(key)) != crc:
            raise damaged(path, f"the record {key!r:.100} does not match its checksum")
        yield key.decode(), record


@contextmanager
def inspect(path: Path, *, in_use: bool) -> Iterator[tuple[Contents, int]]:
    """What the file holds at one moment, and its number of entries. Nothing is written.

    Unless it is `in_use`, no lock is taken, and so nothing may change it meanwhile.
    """
    if path.stat().st_size == 0:
        raise StoreError(
            f"{path} is empty, which a store never is; restore a backup if it was truncated, "
            "or delete it to start a new store"
        )
    # Even a read-only connection makes a log and its index, which a read-only folder forbids. It
    # needs neither for a file that is at rest, and it can keep the index of a log in memory.
    at_rest = not (in_use or _size(wal_of(path)))
    options = "mode=ro" if in_use else "immutable=1" if at_rest else "mode=ro&vfs=unix-none"
    with closing(connect(path, options)) as connection:
        if not in_use:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        connection.execute("BEGIN")
        if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise _foreign(path)
        check_format(connection.execute("PRAGMA user_version").fetchone()[0], path)
        schema = connection.execute("SELECT sql FROM sqlite_master").fetchall()
        if not {(table.encode(),) for table in _SCHEMA} <= set(schema):
            raise damaged(path, "its tables are not those of a store")
        if path.stat().st_size % connection.execute("PRAGMA page_size").fetchone()[0] and at_rest:
            raise damaged(path, "it ends in the middle of a page")
        verdict = connection.execute("PRAGMA integrity_check(1)").fetchone()[0]
        if verdict != b"ok":
            raise damaged(path, " ".join(verdict.decode(errors="replace").split()))
        match connection.execute("SELECT id, crc, sequence FROM store").fetchall():
            case [(bytes(store_id), crc, int(sequence))] if crc32(store_id) == crc:
                yield Contents(store_id.decode(), records_of(connection, path)), sequence
            case _:
                raise damaged(path, "its id does not match its checksum")


def create(path: Path, lock: Lock, contents: Contents) -> None:
    """Build the store under another name, so that it appears whole or not at all."""
    wal = wal_of(path)
    if _size(wal):
        raise StoreError(
            f"{path} is missing, but its log {wal.name} is there; "
            "put the file back, or delete the log to start a new store"
        )
    partial = path.with_name(f"{path.name}-partial")
    partial.unlink(missing_ok=True)
    partial.touch(0o600)
    try:
        with closing(connect(partial, "mode=rw")) as connection:
            connection.execute("PRAGMA journal_mode = MEMORY")
            connection.execute("BEGIN")
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {FORMAT}")
            for table in _SCHEMA:
                connection.execute(table)
            store_id = contents.store_id.encode()
            connection.execute("INSERT INTO store VALUES (?, ?, 0)", (store_id, crc32(store_id)))
            put(connection, contents.records)
            connection.execute("COMMIT")
            connection.execute("PRAGMA journal_mode = WAL")
        _sync(partial)
        lock.forget()
        partial.rename(path)
        _sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def read_store(path: Path) -> Iterator[Contents]:
    """The source of a copy. A server may be using it."""
    with explained(path):
        path = locate(path)
        if not path.exists():
            raise StoreError(f"there is no store at {path}; check the path")
        versions = _versions(path)
        in_use = wal_of(path).exists() and path.with_name(f"{path.name}-shm").exists()

        def records(contents: Contents) -> Iterator[tuple[str, bytes]]:
            with explained(path):  # Here, or the target would take the blame.
                yield from contents.records
                if not in_use and _versions(path) != versions:
                    raise StoreError(f"{path} changed while it was read; run the copy again")

        with inspect(path, in_use=in_use) as (contents, _):
            yield Contents(contents.store_id, records(contents))


def write_store(path: Path, contents: Contents) -> None:
    """The target of a copy."""
    with explained(path):
        path = locate(path)
        with closing(Lock(path)) as lock:
            if path.exists():
                raise StoreError(f"{path} already exists; copy to a new file")
            create(path, lock, contents)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _versions(path: Path) -> list[tuple[int, int]]:
    """A value that changes when the store or its log is written."""
    found = (file.stat() for file in (path, wal_of(path)) if file.exists())
    return [(status.st_size, status.st_mtime_ns) for status in found]


def _sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def full(path: Path, cause: object) -> StoreFullError:
    return StoreFullError(
        f"no space to write {path} ({cause}); nothing was lost. "
        "Free some space on its disk, or raise the quota, and try again"
    )


def _foreign(path: Path) -> StoreError:
    return StoreError(
        f"{path} is not a Rackwise store, or its header is damaged. It was left as it is; "
        "check the path, or restore a backup"
    )
