"""What the service needs of a store.

A journal is a map from keys to records, changed by atomic entries. It does not look inside a
record. One thread makes every call but `faults`; `on_change` callbacks come from others.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from rackwise_server.model.reasons import Reason

FORMAT = 1
"""The version of the keys and records. A store with a higher one is refused."""

Entry = Mapping[str, bytes | None]
"""Records to put, and with None, keys to delete."""


class StoreError(Exception):
    """The store cannot be used. The message gives the cause and the mend."""


class StoreFullError(StoreError):
    """There is no space for the entry. Nothing of it was written."""


class NotWriterError(StoreError):
    """This process may not write, or can no longer tell.

    The entry may have landed all the same; if so, `poll` delivers it like another writer's.
    """


class FellBehindError(StoreError):
    """The entries that `poll` would return are gone. `load` again."""


class Journal(Protocol):
    @property
    def store_id(self) -> str:
        """Made with the store, and kept by a copy of it."""

    @property
    def writable(self) -> bool:
        """Whether this process is the writer and has been handed every earlier entry."""

    @property
    def writer(self) -> str:
        """The address of the writer, if that is another process and is known."""

    def load(self) -> Iterable[tuple[str, bytes]]:
        """Every record, as of one moment. `poll` goes on from there."""

    def poll(self) -> list[Entry]:
        """The entries that others have appended since the last call. Never waits."""

    def append(self, entry: Entry) -> None:
        """Returns once all of the entry is durable."""

    def faults(self) -> list[Reason]:
        """What an operator must mend: `STORE_LOST`, `STORE_FULL` or `COMPACTION_REFUSED`.

        Any thread may ask. It may wait for the disk, but not for the network.
        """

    def on_change(self, callback: Callable[[], None]) -> None:
        """Has `callback` called when `poll` has news, or the writer has changed."""

    def close(self) -> None: ...
