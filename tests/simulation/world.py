"""The core on a fake clock, driven as the service's writer drives it."""

import random
from contextlib import contextmanager
from unittest import mock

from rackwise_server.cycle import cycle
from rackwise_server.lifecycle import holds, preemption_history
from rackwise_server.lifecycle.commit import apply_plan, commit, digest
from rackwise_server.lifecycle.release import Release, release
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.changes import Cursor
from rackwise_server.model.decisions import UNDECIDED, Proposal
from rackwise_server.model.reasons import Code, ConflictError
from rackwise_server.planner.plan import PlanOptions, find_plan, plan_gang
from rackwise_server.preemption.candidates import CandidateCache
from rackwise_server.state.advance import advance
from rackwise_server.state.recent_use import with_records
from rackwise_server.state.snapshot import Snapshot
from tests.simulation.invariants import Auditor, require

START = 1000.0
_MOST_STEPS = 200


class World:
    """Each call is one transaction, and then the cycle runs until it rests.

    The auditor sees every transaction, and the state in which the cycle rests.
    """

    def __init__(self, *objects, auditor=None):
        self.now = START
        self.trusted = True
        self.errors = None
        self._cache = CandidateCache()
        self.snapshot = Snapshot()
        self.cycle = cycle.Cycle(self.snapshot)
        self.auditor = auditor or Auditor()
        self.decisions = []
        self.story = []
        self.failed_on = {}
        """The state in which each gang was last planned. To plan it again there shows nothing."""
        self.apply(*objects)

    def apply(self, *changes):
        self.transact(lambda txn: txn.apply(changes))

    def release(self, name, record, *args, **kwargs):
        return self.transact(lambda txn: release(txn, Release(name, record.id, *args, **kwargs)))

    def propose(self, name, *, victims=True):
        gang = self.snapshot.gangs[name]
        plan = plan_gang(self.snapshot, gang, PlanOptions(self.now, victims=victims))
        return Proposal(plan, spec_digest=digest(gang.spec))

    def commit(self, proposal, bind_within=None):
        def act(txn):
            try:
                return commit(txn, proposal, bind_within)
            except ConflictError:
                require(not txn.facts and not txn.decisions, "a failed commit left a trace")
                raise

        return self.transact(act)

    def wait(self, seconds):
        """The cycle runs only at the times that it asks to be woken."""
        until = self.now + seconds
        while (due := self.cycle.next_wake(self.snapshot)) is not None and due <= until:
            self.now = max(self.now, due)
            self.apply()
            due = self.cycle.next_wake(self.snapshot)
            require(due is None or due > self.now, "the cycle asks to be woken in the past")
        self.now = until

    def rebuilt(self, seed=0):
        """A snapshot of the same facts, taken in another order."""
        old = self.snapshot
        facts = [of_kind[name] for of_kind in old.objects.values() for name in sorted(of_kind)]
        facts += [*(old.standings[name] for name in sorted(old.standings)), Cursor(old.cursor)]
        random.Random(seed).shuffle(facts)
        half = advance(Snapshot(), facts[::2], old.revision).snapshot
        whole = advance(half, facts[1::2], old.revision).snapshot
        return with_records(whole, old.recent_use)

    def restart(self, seed=0):
        self.snapshot = self.rebuilt(seed)
        self.cycle = cycle.Cycle(self.snapshot)
        self.apply()

    def has_ends_due(self):
        """Whether work that should end at this very time has yet to. A simulation may know."""
        return False

    def standing(self, name):
        return self.snapshot.standings.get(name, UNDECIDED)

    def transact(self, act):
        with self._watching_the_cycle():
            txn = self._begin()
            result = act(txn)
            self.cycle.run(txn, 0)
            self._publish(txn)
            for _ in range(_MOST_STEPS):
                txn = self._begin()
                more = self.cycle.run(txn, 1)
                self._publish(txn)
                if not more:
                    self.auditor.at_rest(self)
                    return result
        return require(False, "the cycle never rests")

    def _begin(self):
        return Transaction(
            self.snapshot, self.now, trusted=self.trusted, cache=self._cache, errors=self.errors
        )

    def _publish(self, txn):
        self.snapshot = txn.snapshot
        self.decisions += txn.decisions
        self.story += [f"    {d.kind.name} {d.workload}: {d.reason.message}" for d in txn.decisions]
        self.auditor.after(txn)

    @contextmanager
    def _watching_the_cycle(self):
        def planned(snapshot, gang, options):
            self.failed_on[gang.name] = snapshot, options.now
            return find_plan(snapshot, gang, options)

        def taken(*args):
            try:
                return apply_plan(*args)
            except ConflictError as conflict:
                stale = conflict.code is Code.SOURCE_STALE
                require(stale, f"a fresh plan failed its own recheck: {conflict.message}")
                raise

        with (
            mock.patch.object(preemption_history, "find_plan", planned),
            mock.patch.object(cycle, "apply_plan", taken),
            mock.patch.object(holds, "apply_plan", taken),
        ):
            yield
