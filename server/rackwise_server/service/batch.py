"""One entry of the journal in the making: a transaction, and the records that go with it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from google.protobuf.message import Message
from msgspec.structs import replace

from rackwise.v1.scheduler_pb2 import Header

from ..lifecycle.reconcile import reconcile
from ..lifecycle.transaction import Transaction
from ..model.changes import Cursor, Delete
from ..model.objects import Kind, Object, Workload
from ..wire import fields, limits, records
from ..wire.events import Events
from ..wire.records_pb2 import Observation, Receipt, Source
from .sources import Presence
from .view import View

R = TypeVar("R", bound=Message)


@dataclass(slots=True)
class Batch:
    txn: Transaction
    view: View
    presence: Presence
    known_sources: Mapping[str, Source]
    known_receipts: Mapping[str, Receipt]
    sources: dict[str, Source | None] = field(default_factory=dict)
    """None forgets one."""
    receipts: dict[str, Receipt] = field(default_factory=dict)
    events: list[Events] = field(default_factory=list)
    clock_jump: float | None = None
    """How far the clock was set forward since the last batch, if it was. 0 for a writer's first."""
    observations: tuple[Observation, ...] = ()

    def savepoint(self) -> Callable[[], None]:
        """Returns a function that undoes all that is done from now on."""
        start, kept = (
            self.txn.savepoint(),
            (dict(self.sources), dict(self.receipts), [*self.events], self.observations),
        )

        def undo() -> None:
            self.txn.roll_back(start)
            self.sources, self.receipts, self.events, self.observations = kept

        return undo

    def header(self) -> Header:
        header = self.view.header()
        header.revision = self.txn.snapshot.revision
        return header

    def source(self, name: str) -> Source | None:
        return self.sources.get(name, self.known_sources.get(name))

    def all_sources(self) -> dict[str, Source]:
        merged = {**self.known_sources, **self.sources}
        return {name: source for name, source in merged.items() if source is not None}

    def ingest(self, events: Events, deletes: list[Delete] | None = None) -> None:
        self.events.append(events)
        run: list[Object | Delete] = list(deletes or ())
        deleted: set[str] = set()
        for change in events.within_limits(self.txn.snapshot, deletes or ()):
            if change.kind is Kind.WORKLOAD:
                if isinstance(change, Delete):
                    deleted.add(change.name)
                elif change.name in deleted:  # What was decided about the old one must end first.
                    self.txn.apply(run)
                    reconcile(self.txn)
                    run, deleted = [], set()
            run.append(change)
        self.txn.apply(run)

    def once(self, request_id: str, request: Message, kind: type[R], act: Callable[[], R]) -> R:
        """Acts, unless a request with this id has: then it gets that answer again."""
        if not request_id:
            return _sendable(act())
        fields.reference("request_id", request_id)
        content = request.DESCRIPTOR.name.encode() + request.SerializeToString(deterministic=True)
        digest = hashlib.blake2b(content, digest_size=16).digest()
        if receipt := self.receipts.get(request_id) or self.known_receipts.get(request_id):
            if receipt.request_digest != digest:
                raise fields.invalid("request_id", "another request had this id; use a new one")
            return kind.FromString(receipt.response)
        before = len(self.txn.facts)
        response = _sendable(act())
        if len(self.txn.facts) > before:
            self.receipts[request_id] = Receipt(
                revision=self.txn.revision,
                request_digest=digest,
                response=response.SerializeToString(),
            )
        return response

    def records(self) -> Iterable[tuple[str, bytes | None]]:
        ready: dict[int, bytes] = {}
        undated: dict[str, Workload] = {}
        for events in self.events:
            ready |= events.records
            undated |= events.undated
        for fact in self.txn.facts:
            record = ready.get(id(fact))
            if record is None and isinstance(fact, Workload) and fact.created is not None:
                given = undated.get(fact.name)
                if given and replace(given, created=fact.created) == fact:
                    record = records.dated_record(ready[id(given)], fact.created)
            if not isinstance(fact, Cursor):
                yield records.fact_record(fact, record)
        if self.txn.decisions:
            key = records.decisions_key(self.txn.revision)
            yield key, records.decisions_record(self.txn.decisions)
        yield from map(records.observation_record, self.observations)
        for name, source in self.sources.items():
            yield records.SOURCE + name, None if source is None else source.SerializeToString()
        for name, receipt in self.receipts.items():
            yield records.RECEIPT + name, receipt.SerializeToString()


def _sendable(response: R) -> R:
    """A change that the caller could never be told of is not made."""
    fields.limited("", response.ByteSize(), limits.MESSAGE_BYTES, "bytes in the reply")
    return response
