"""The journal, in memory, SQLite or etcd.

A backend is imported when a URL names it, so that no one pays for a store they do not use.
"""

from contextlib import AbstractContextManager

from rackwise_server.store._contents import Contents
from rackwise_server.store._memory import MemoryJournal
from rackwise_server.store._url import EtcdUrl, SqliteUrl, parse_url
from rackwise_server.store.journal import (
    FORMAT,
    Entry,
    FellBehindError,
    Journal,
    NotWriterError,
    StoreError,
    StoreFullError,
)

__all__ = [
    "FORMAT",
    "Entry",
    "FellBehindError",
    "Journal",
    "NotWriterError",
    "StoreError",
    "StoreFullError",
    "copy_store",
    "open_journal",
    "parse_url",
]


def open_journal(url: str, *, identity: str = "") -> Journal:
    """Open the store at `url`, making it if there is none.

    `identity` is the address at which clients reach this replica. On etcd, a replica without one
    only follows.
    """
    match parse_url(url):
        case SqliteUrl(path):
            from rackwise_server.store._sqlite import SqliteJournal

            return SqliteJournal(path)
        case EtcdUrl() as place:
            from rackwise_server.store._etcd.replica import EtcdJournal

            return EtcdJournal(place, identity)
        case None:
            return MemoryJournal()


def copy_store(source_url: str, target_url: str) -> None:
    """Copy a store, as of one moment and with its id, to a place that holds none.

    A server may be using the source. The target becomes a store only once it is whole.
    """
    source, target = parse_url(source_url), parse_url(target_url)
    if source is None or target is None:
        raise StoreError("a memory store ends with its process; copy between sqlite: and etcd://")
    with _read(source) as contents:
        _write(target, contents)


def _read(source: SqliteUrl | EtcdUrl) -> AbstractContextManager[Contents]:
    if isinstance(source, SqliteUrl):
        from rackwise_server.store import _sqlite_file

        return _sqlite_file.read_store(source.path)
    from rackwise_server.store._etcd import stores

    return stores.read_store(source)


def _write(target: SqliteUrl | EtcdUrl, contents: Contents) -> None:
    if isinstance(target, SqliteUrl):
        from rackwise_server.store import _sqlite_file

        _sqlite_file.write_store(target.path, contents)
    else:
        from rackwise_server.store._etcd import stores

        stores.write_store(target, contents)
