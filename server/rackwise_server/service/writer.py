"""The one thread that changes state.

Each round it takes the commands that have queued up, runs them and a slice of the cycle in one
transaction, appends that to the journal, publishes the new view, and only then answers. So one
sync to disk serves many callers, and no reader sees what a crash could lose.

While another replica is the writer, the same thread follows the journal.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, replace
from math import inf
from typing import Any, TypeVar

import structlog

from ..cycle.cycle import Cycle
from ..lifecycle.clock import follow_clock_jump
from ..lifecycle.reconcile import reconcile
from ..lifecycle.transaction import Transaction
from ..model.reasons import Code, RefusedError
from ..model.values import EMPTY
from ..state import recent_use
from ..store.journal import Journal, NotWriterError, StoreError, StoreFullError
from ..wire import limits
from .batch import Batch
from .replica import Replica, bulk
from .sources import Presence, spent
from .view import View

T = TypeVar("T")

log = structlog.get_logger()

_MOST_COMMANDS = 64
_CYCLE_SLICE = 0.01
"""Seconds for which the cycle may start new attempts before the commands get their turn."""
_RETRY_AFTER = 1.0
_BULK_BYTES = 1 << 20
_CLOCK_JUMP = 5.0
"""Seconds. A smaller step of the wall clock is taken as time that passed."""


@dataclass(slots=True)
class _Command:
    act: Callable[[Batch], Any]
    future: Future[Any]
    size: int


class Writer:
    def __init__(
        self, journal: Journal, *, grace: float, clock: Callable[[], float] = time.time
    ) -> None:
        self.clock = clock
        self._grace = grace
        self._replica = Replica(journal)
        self._cycle: Cycle | None = None
        self._presence: Presence | None = None
        self._commands: deque[_Command] = deque()
        self._queued_bytes = 0
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._stopping = False
        self._rest_until = 0.0
        self._clock_offset: float | None = None
        self._listeners: list[Callable[[], None]] = []
        self.observers: list[Callable[[Batch], None]] = []
        """Told of each batch once it is durable, on the writer's thread."""
        self.failure: BaseException | None = None
        """Why the thread ended by itself."""
        self.view = View(self._replica.snapshot)
        self._take_role()
        self._publish()
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)

    def start(self) -> None:
        self._replica.journal.on_change(self._wake.set)
        self._thread.start()

    def stop(self) -> None:
        """Finishes the commands that it has taken, and closes the journal."""
        self._stopping = True
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join()
        self._replica.journal.close()

    def on_publish(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    @property
    def leads(self) -> bool:
        """Unlike the view's word, this holds even just after the process was paused."""
        return self.view.is_writer and self._replica.journal.writable

    def hear(self, source: str) -> None:
        if presence := self._presence:
            presence.hear(source, time.monotonic())
            if not self.view.trusted:
                self._wake.set()

    def submit(self, act: Callable[[Batch], T], size: int = 0) -> Future[T]:
        """Cancelling the future drops the command, unless it has begun."""
        with self._lock:
            if self._stopping:
                raise RefusedError(Code.SHUTTING_DOWN, "the server is stopping; try again")
            if len(self._commands) >= limits.WRITES_IN_FLIGHT:
                raise overloaded(f"{limits.WRITES_IN_FLIGHT} writes")
            if self._queued_bytes >= limits.WRITE_BYTES_IN_FLIGHT:
                raise overloaded(f"{limits.WRITE_BYTES_IN_FLIGHT} bytes of writes")
            self._commands.append(command := _Command(act, Future(), size))
            self._queued_bytes += size
        self._wake.set()
        return command.future

    def _take_commands(self) -> list[_Command]:
        with self._lock:
            count = min(len(self._commands), _MOST_COMMANDS)
            taken = [self._commands.popleft() for _ in range(count)]
            self._queued_bytes -= sum(command.size for command in taken)
        return [command for command in taken if command.future.set_running_or_notify_cancel()]

    def _run(self) -> None:
        commands: list[_Command] = []
        try:
            while not self._stopping or self._commands:
                self._wake.clear()
                commands = self._take_commands()
                large = sum(command.size for command in commands) >= _BULK_BYTES
                with bulk() if large else nullcontext():
                    pause = self._round(commands)
                commands = []  # They may hold a whole cluster's messages.
                if pause > 0 and not self._commands and not self._stopping:
                    self._wake.wait(min(pause, 60.0))
        except Exception as error:
            log.error(
                "the writer has stopped",
                exc_info=not isinstance(error, StoreError),
                cause=str(error),
            )
            with self._lock:
                self.failure, self._stopping = error, True
            while commands := commands or self._take_commands():
                _fail(
                    commands, RefusedError(Code.SHUTTING_DOWN, f"the server is stopping: {error}")
                )
                commands = []
            self._publish()

    def _take_role(self) -> None:
        replica = self._replica
        # If another has written, a term ended and a new one began since the last round.
        others_wrote, writable = replica.follow(), replica.journal.writable
        if writable == bool(self._presence) and not (writable and others_wrote):
            return
        log.info("role", writer=writable, revision=replica.snapshot.revision)
        self._cycle = self._presence = self._clock_offset = None
        if writable:
            awaited = replica.sources.keys() - spent(replica.snapshot, replica.sources)
            self._presence = Presence(awaited, replica.stale_sources, time.monotonic(), self._grace)

    def _round(self, commands: list[_Command]) -> float:
        """Returns how long the next may wait."""
        self._take_role()
        replica, presence = self._replica, self._presence
        if presence is None:
            self._publish()
            _fail(commands, not_writer())
            return _RETRY_AFTER
        tick = time.monotonic()
        stale = presence.stale(replica.sources, tick)
        trusted = not stale and not presence.in_grace(tick)
        cache = self.view.candidates
        txn = Transaction(replica.snapshot, self.clock(), trusted=trusted, cache=cache, errors=[])
        offset = txn.now - time.monotonic()
        jump = self._follow_clock(txn, offset)
        view = replace(self.view, observations=replica.observations, stale_sources=stale)
        batch = Batch(txn, view, presence, replica.sources, replica.receipts, clock_jump=jump)
        answers: list[tuple[Callable[[Any], None], Any]] = []
        for command in commands:
            undo = batch.savepoint()
            try:
                result = command.act(batch)
                reconcile(batch.txn)
                answers.append((command.future.set_result, result))
            except Exception as error:
                undo()
                if isinstance(error, RefusedError):
                    detach(error)
                answers.append((command.future.set_exception, error))
        pause = self._schedule(batch.txn)
        for name, fault in batch.txn.errors or ():
            log.error("planning failed", workload=name, exc_info=fault)
        try:
            replica.append(batch, presence.stale(batch.all_sources(), time.monotonic()))
        except (StoreFullError, NotWriterError) as error:
            log.warning("a write was refused", cause=str(error))
            self._cycle, self._rest_until = None, time.monotonic() + _RETRY_AFTER
            full = isinstance(error, StoreFullError)
            self._presence = presence if full else None
            self._publish()
            _fail(commands, RefusedError(Code.STORE_FULL, str(error)) if full else not_writer())
            return _RETRY_AFTER if full else 0.05
        self._clock_offset = offset
        self._publish()
        for answer, value in answers:
            answer(value)
        for observer in self.observers:
            observer(batch)
        heard_meanwhile = presence.stale(replica.sources, time.monotonic()) != replica.stale_sources
        if self.view.trusted != trusted or heard_meanwhile:
            return 0
        return min(pause, presence.next_change(replica.sources, tick) - time.monotonic())

    def _follow_clock(self, txn: Transaction, offset: float) -> float | None:
        """Moves the deadlines if the wall clock's `offset` from the steady one has changed.

        Returns the batch's `clock_jump`.
        """
        if self._clock_offset is None:  # A new writer has only the last decision to go by.
            last = self._replica.history.before((txn.revision, 0), 1)
            jump, jumped = None, bool(last and last[0].time - txn.now >= _CLOCK_JUMP)
        else:
            jumped = abs(jump := offset - self._clock_offset) >= _CLOCK_JUMP
        if not jumped and self._clock_offset is not None:
            return None
        txn.snapshot = recent_use.resumed(txn.snapshot, txn.now, jump or 0.0)
        if jumped:
            log.warning("the clock jumped", seconds=jump and round(jump))
            follow_clock_jump(txn, jump)
            self._cycle = None
        return jump or 0.0

    def _schedule(self, txn: Transaction) -> float:
        """Runs a slice of the cycle. Returns how long it may then rest."""
        if (rest := self._rest_until - time.monotonic()) > 0:
            return rest
        cycle = self._cycle = self._cycle or Cycle(self._replica.snapshot)
        start, until = txn.savepoint(), time.monotonic() + _CYCLE_SLICE
        try:
            while more := cycle.run(txn, 1):
                if time.monotonic() > until:
                    break
        except Exception:
            # The cycle contains errors in planning. One of its own must not cost callers' writes.
            log.exception("the cycle failed")
            txn.roll_back(start)
            self._cycle, self._rest_until = None, time.monotonic() + _RETRY_AFTER
            return _RETRY_AFTER
        due = cycle.next_wake(txn.snapshot)
        return 0 if more else inf if due is None else max(0.001, due - self.clock())

    def _publish(self) -> None:
        replica, presence, old = self._replica, self._presence, self.view
        in_grace = presence is not None and presence.in_grace(time.monotonic())
        view = View(
            replica.snapshot,
            replica.journal.store_id,
            replica.history,
            replica.stale_sources,
            trusted=not replica.stale_sources and not in_grace,
            is_writer=presence is not None and not self.failure,
            writer=replica.journal.writer,
            store_faults=replica.journal.faults,
            candidates=old.candidates,
            observations=replica.observations,
            failures=self._cycle.failures if self._cycle else EMPTY,
            ledger=replica.ledger,
        )
        if view.stale_sources != old.stale_sources:
            log.warning("stale sources", sources=view.stale_sources)
        if view != old or self.failure:
            self.view = view
            for listener in self._listeners:
                listener()


def _fail(commands: list[_Command], error: RefusedError) -> None:
    for command in commands:
        if not command.future.done():
            command.future.set_exception(RefusedError(error.code, error.message))


def detach(error: BaseException) -> None:
    """Its frames hold a request, in a cycle that the collector may not look at for a long time."""
    error.__traceback__ = error.__context__ = error.__cause__ = None


def not_writer() -> RefusedError:
    return RefusedError(Code.NOT_WRITER, "this replica is not the writer; send writes there")


def overloaded(limit: str) -> RefusedError:
    return RefusedError(
        Code.OVERLOADED, f"the limit of {limit} in flight is reached; try again soon"
    )
