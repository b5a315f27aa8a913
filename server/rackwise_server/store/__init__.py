"""The journal, in memory, SQLite or etcd.

A backend is imported when a URL names it, so that no one pays for a store they do not use.
"""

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
    "open_journal",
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
        case EtcdUrl():
            raise StoreError("this build has no etcd store; use sqlite:PATH")
        case None:
            return MemoryJournal()
