"""Work that goes on through faults, and an audit of what the service acknowledged."""

import itertools
import threading
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import rackwise
from rackwise import DecisionKind, Namespace, Outcome, State
from tests.servers import eventually
from tests.service.support import PATIENCE, gang, names, node

_SHARED, _APART = {"pool": "shared"}, {"pool": "apart"}


class Load:
    """A source, two schedulers that compete for too few nodes, and a watcher.

    Every call is retried until it is answered, so the state that must result is known exactly.
    """

    def __init__(self, addresses):
        self.client = rackwise.Client(addresses, timeout=PATIENCE)
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(4)
        self._streamed, self._admitted, self._decisions, self._victims = [], [], [], []
        self._running = [deque(), deque()]

    def __enter__(self):
        shared = [node(f"n{index}", labels=_SHARED) for index in range(9)]
        self._start = self.client.apply(*shared, node("apart", labels=_APART))
        self._workers = [self._pool.submit(self._schedule, index) for index in range(2)]
        self._workers.append(self._pool.submit(self._stream))
        self._watcher = self._pool.submit(self._watch)
        return self

    def __exit__(self, failed, *_):
        self._stopping.set()
        try:
            if not failed:
                self._audit()
        finally:
            self.client.close()
            self._pool.shutdown()

    def advance(self):
        """Waits until more events and more commits have been acknowledged."""
        streamed, admitted = len(self._streamed), len(self._admitted)

        def has_advanced():
            for task in (*self._workers, self._watcher):
                assert not task.done(), task.result()
            return len(self._streamed) > streamed + 2 and len(self._admitted) > admitted + 2

        eventually(has_advanced, PATIENCE)

    @contextmanager
    def preemption_in_flight(self):
        client, number = self.client, len(self._victims)
        low, high = f"low-{number}", f"high-{number}"
        client.commit(client.plan(gang(low, selector=_APART)))
        client.commit(client.plan(gang(high, selector=_APART, priority=9), preempt=True))
        self._victims.append(f"default/{low}")
        before = [client.workload(name).workload for name in (low, high)]
        assert [status.state for status in before] == [State.STATE_EVICTING, State.STATE_HOLDING]
        yield
        self.advance()
        assert [client.workload(name).workload for name in (low, high)] == before
        assert client.release(low, before[0].standing.eviction.id)
        assert client.workload(high).workload.nodes == {"apart": 1}
        client.release(high)

    def _stream(self):
        with self.client.sync("inventory") as stream:
            stream.send(Namespace(name="first"))
            while not self._stopping.is_set():
                stream.send(Namespace(name=(name := f"event-{len(self._streamed)}")))
                stream.flush()
                self._streamed.append(name)

    def _schedule(self, index):
        client, running = self.client, self._running[index]
        for number in itertools.count():
            if self._stopping.is_set():
                return
            plan = client.plan(gang(f"w-{index}-{number}", pods=2, selector=_SHARED))
            if plan.outcome == Outcome.OUTCOME_PLACED:
                with suppress(rackwise.Conflict):
                    running.append(client.commit(plan))
                    self._admitted.append(running[-1])
            elif running:
                assert client.release(running.popleft())

    def _watch(self):
        for decision in self.client.watch(self._start):
            self._decisions.append(decision)
            if decision.workload == "default/last":
                return

    def _audit(self):
        client = self.client
        for worker in self._workers:
            worker.result(PATIENCE)
        assert names(client, Namespace) == {"first", *self._streamed}
        standings = {s.workload: s for s in client.standings().standings}
        assert standings == {s.workload: s for running in self._running for s in running}

        client.commit(client.plan(gang("last", selector=_APART)))
        self._watcher.result(PATIENCE)
        decisions = self._decisions
        assert decisions == list(itertools.islice(client.watch(self._start), len(decisions)))

        def of_kind(kind, prefix):
            return [d for d in decisions if d.kind == kind and d.workload.startswith(prefix)]

        announced = of_kind(DecisionKind.DECISION_KIND_ADMITTED, "default/w-")
        assert Counter((d.workload, d.admission.id) for d in announced) == Counter(
            (s.workload, s.admission.id) for s in self._admitted
        )
        evicted = of_kind(DecisionKind.DECISION_KIND_EVICTING, "")
        assert [decision.workload for decision in evicted] == self._victims
        _check_no_node_was_booked_twice(decisions)


def _check_no_node_was_booked_twice(decisions):
    tenants = {}
    for decision in decisions:
        for name in (name for a in decision.admission.assignments for name in a.nodes):
            if decision.kind == DecisionKind.DECISION_KIND_ADMITTED:
                assert tenants.setdefault(name, decision.workload) == decision.workload
            else:
                assert tenants.pop(name) == decision.workload
