"""A journal that ends with its process."""

from collections.abc import Callable

from rackwise_server.model.reasons import Reason
from rackwise_server.store._contents import new_contents
from rackwise_server.store.journal import Entry, NotWriterError


class MemoryJournal:
    writer = ""

    def __init__(self) -> None:
        self.store_id = new_contents().store_id
        self.writable = True
        self._records: dict[str, bytes] = {}

    def load(self) -> list[tuple[str, bytes]]:
        return list(self._records.items())

    def poll(self) -> list[Entry]:
        return []

    def append(self, entry: Entry) -> None:
        if not self.writable:
            raise NotWriterError("the store is closed")
        for key, record in entry.items():
            if record is None:
                self._records.pop(key, None)
            else:
                self._records[key] = record

    def faults(self) -> list[Reason]:
        return []

    def on_change(self, callback: Callable[[], None]) -> None:
        """No one else writes here, so there is never news."""

    def close(self) -> None:
        self.writable = False
