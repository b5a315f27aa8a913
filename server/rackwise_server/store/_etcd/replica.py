"""The journal of one replica.

    opened or behind ─load─► following ─campaign─► elected ─poll─► writable
                                 ▲                                    │
                                 └─────────── the term ends ──────────┘

A thread of its own follows the log and campaigns, and then keeps the lease. It campaigns only from
the end of the log, so whoever wins has already read every earlier entry.

The watch is only a bell: what changed is then read by number, and is read twice a second even if
no bell rings. Taking entries from the watch would save a round trip, but would make a watch that
has died, stalled or been compacted away a matter of correctness.
"""

import threading
from collections.abc import Callable

import structlog

from rackwise_server.model.reasons import Code, Reason
from rackwise_server.store._etcd import frames
from rackwise_server.store._etcd.checkpoints import keep_house
from rackwise_server.store._etcd.client import Client, UnreachableError
from rackwise_server.store._etcd.compaction import Compactor
from rackwise_server.store._etcd.layout import KEY_WEIGHT
from rackwise_server.store._etcd.reader import Status
from rackwise_server.store._etcd.stores import find_or_create
from rackwise_server.store._etcd.term import Term
from rackwise_server.store._url import EtcdUrl
from rackwise_server.store.journal import Entry, FellBehindError, NotWriterError, StoreError

_LOOK_EVERY = 0.5
_REFRESHES_PER_LEASE = 8
_RETRY_REFRESH_AFTER = 0.05
_MOST_UNPOLLED = 32 << 20
"""Bytes of entries beyond which no more are read until `poll` takes them."""

log = structlog.get_logger()


class EtcdJournal:
    def __init__(self, url: EtcdUrl, identity: str) -> None:
        self._identity = identity
        self._client = Client(url)
        try:
            self._reader = find_or_create(self._client)
        except BaseException:
            self._client.close()
            raise
        self.store_id = self._reader.store_id
        self._compactor = Compactor(self._client)
        self._callbacks: list[Callable[[], None]] = []
        self._bell = threading.Event()
        self._campaigning = threading.Lock()
        self._closed = threading.Event()
        self._writer = ""
        self._own_lease = 0
        self._last_trouble = ""

        self._lock = threading.Lock()  # For the fields below. Never held across a call to etcd.
        self._position: int | None = None  # The last entry read; None until `load` sets it.
        self._unpolled: list[Entry] = []
        self._unpolled_size = 0
        self._failure: StoreError | None = None
        self._term: Term | None = None
        self._handed_over: Term | None = None

        self._thread = threading.Thread(target=self._run, name="etcd-replica", daemon=True)
        self._thread.start()
        threading.Thread(target=self._recheck_faults, name="etcd-faults", daemon=True).start()

    @property
    def writable(self) -> bool:
        term = self._handed_over
        return term is not None and term.live

    @property
    def writer(self) -> str:
        # Our own address there is a past life of this replica. Sending a client to it is a loop.
        return "" if self._writer == self._identity else self._writer

    def load(self) -> list[tuple[str, bytes]]:
        self._restart_from(None, None)
        try:
            image = self._reader.image()
        except StoreError as error:
            self._fail(FellBehindError(f"the store could not be loaded: {error}"))
            raise
        records = list(image.records())
        self._restart_from(image.head.sequence, None)
        self._bell.set()
        if self._term:
            self._notify()
        return records

    def poll(self) -> list[Entry]:
        with self._lock:
            if self._failure:
                raise self._failure.with_traceback(None)
            if self._unpolled_size > _MOST_UNPOLLED:
                self._bell.set()
            entries, self._unpolled, self._unpolled_size = self._unpolled, [], 0
            if self._position is not None:
                self._handed_over = self._term
            return entries

    def append(self, entry: Entry) -> None:
        term = self._handed_over
        if term is None or not term.live:
            raise NotWriterError(self._why_not_writable())
        if not entry:
            return
        before = term.head.sequence
        term.append(entry)
        with self._lock:
            # If the term ended just now, the follower may have read this entry back already.
            if self._position == before:
                self._position = before + 1
            elif self._unpolled:
                del self._unpolled[0]

    def faults(self) -> list[Reason]:
        found = {
            Code.STORE_FULL: self._client.lack_of_space,
            Code.COMPACTION_REFUSED: self._compactor.refusal,
        }
        return [Reason(code, message) for code, message in found.items() if message]

    def on_change(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        callback()  # There may have been news before anyone listened.

    def close(self) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            self._closed.set()
            if self._term:
                self._term.ended.set()
        self._bell.set()
        # A campaign that is cut off half way would leave the others to wait for its lease.
        if self._campaigning.acquire(timeout=_LOOK_EVERY):
            self._campaigning.release()
        if self._own_lease:
            self._client.revoke(self._own_lease)
        self._client.close()
        self._thread.join()

    def _run(self) -> None:
        try:
            while term := self._follow():
                self._lead(term)
        except Exception as error:
            self._fail(StoreError(f"following {self._client.url} failed: {error!r}; restart"))
            raise

    def _recheck_faults(self) -> None:
        """Notices that a fault was mended, though nothing is being written."""
        while not self._closed.is_set():
            self._compactor.catch_up()
            if self._client.lack_of_space:
                self._client.probe_space(self._reader.keys.start)
            self._closed.wait(_LOOK_EVERY)

    def _follow(self) -> Term | None:
        """Follow the log until elected, or closed."""
        keys = self._reader.keys
        with self._client.watching([keys.head, keys.writer], self._bell.set):
            while not self._closed.is_set():
                self._bell.clear()
                try:
                    if term := self._look():
                        return term
                    self._last_trouble = ""
                except UnreachableError as error:
                    self._set_writer("")
                    self._report(error)
                except StoreError as error:
                    self._fail(error)
                self._bell.wait(_LOOK_EVERY)
        return None

    def _look(self) -> Term | None:
        position = self._position
        status = self._reader.status()
        self._set_writer(status.writer)
        if status.writer_lease and status.writer_lease == self._own_lease:
            self._client.revoke(self._own_lease)
        if position is None or not self._catch_up(position, status.head.sequence):
            return None
        return self._campaign(status) if self._identity and not status.writer_lease else None

    def _catch_up(self, position: int, head: int) -> bool:
        """Whether the end of the log was reached."""
        if self._unpolled_size > _MOST_UNPOLLED:
            return False
        try:
            if head < position:
                raise FellBehindError(f"the log went back from entry {position} to {head}")
            for packed in self._reader.entries(position, head):
                entry = dict(frames.unpack(packed))
                size = len(entry) * KEY_WEIGHT + sum(map(len, filter(None, entry.values())))
                with self._lock:
                    if self._position != position:  # `load` has moved it.
                        return False
                    self._position = position = position + 1
                    self._unpolled.append(entry)
                    self._unpolled_size += size
                    first, full = len(self._unpolled) == 1, self._unpolled_size > _MOST_UNPOLLED
                if first:
                    self._notify()
                if full:
                    return False
        except FellBehindError:
            if self._position == position:
                raise
            return False
        return self._position == head

    def _campaign(self, status: Status) -> Term | None:
        with self._campaigning:
            if self._closed.is_set():
                return None
            try:
                term = Term(self._reader, status.head)
            except StoreError as error:  # A full etcd grants no lease, but can still be followed.
                self._report(error)
                return None
            self._own_lease = term.lease
            try:
                if term.campaign(self._identity):
                    term.refresh()
                    with self._lock:
                        if not self._closed.is_set() and not self._failure:
                            self._term = term
                            return term
            except StoreError as error:
                self._report(error)
            self._client.revoke(term.lease)
            return None

    def _lead(self, term: Term) -> None:
        log.info("elected the writer", store=str(self._client.url), entries=term.head.sequence)
        self._writer = self._identity
        housekeeper = threading.Thread(
            target=keep_house, args=(term, self._compactor), name="etcd-checkpoints", daemon=True
        )
        housekeeper.start()
        self._notify()
        pause = interval = self._client.url.lease / _REFRESHES_PER_LEASE
        announced = True
        while not term.ended.wait(pause):
            lapsed = not term.live
            try:
                term.refresh()
                pause, self._last_trouble = interval, ""
            except UnreachableError as error:
                self._report(error)
                pause = _RETRY_REFRESH_AFTER
            except StoreError as error:
                self._fail(error)
            if term.live != announced or (lapsed and term.live):
                announced = term.live
                self._notify()
        with self._lock:
            self._term = self._handed_over = None
        if not self._closed.is_set():
            log.warning("no longer the writer", store=str(self._client.url))
            self._notify()
        housekeeper.join(_LOOK_EVERY)  # Whatever it still sends is fenced.

    def _restart_from(self, position: int | None, failure: StoreError | None) -> None:
        with self._lock:
            self._position, self._failure = position, failure
            self._unpolled, self._unpolled_size = [], 0
            if failure and self._term:
                self._term.ended.set()

    def _fail(self, error: StoreError) -> None:
        """Have `poll` raise `error` until the next `load`."""
        known = str(self._failure) == str(error)
        self._restart_from(None, error)
        if not known:
            self._notify()

    def _set_writer(self, writer: str) -> None:
        if writer != self._writer:
            self._writer = writer
            self._notify()

    def _notify(self) -> None:
        for callback in self._callbacks:
            if not self._closed.is_set():
                callback()

    def _report(self, error: StoreError) -> None:
        if type(error).__name__ != self._last_trouble and not self._closed.is_set():
            self._last_trouble = type(error).__name__
            log.warning("trouble with etcd; still trying", error=str(error))

    def _why_not_writable(self) -> str:
        if self._closed.is_set():
            return "the store is closed"
        if self.writer:
            return f"this replica is not the writer; send writes to {self.writer}"
        if not self._identity:
            return "this replica has no address to give to clients, so it never writes"
        return "no replica is known to be the writer; try again shortly"
