"""The simulation with limits, bookings and reservations, and what must hold of them.

`Timed` adds time to the unruly control plane. `Punctual` keeps every limit and every node, which
is when bookings are promises and forecasts are exact. Times are worked out here from the objects.
"""

from collections import Counter
from math import inf

from msgspec.structs import replace

from rackwise_server.analysis.forecast import forecast_starts
from rackwise_server.cycle.cycle import Cycle
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import DecisionKind
from rackwise_server.model.objects import Kind, Mode, Reservation
from rackwise_server.model.reasons import Code
from tests.simulation.generate import sometimes
from tests.simulation.invariants import Auditor, require
from tests.simulation.recount import GATHERED, NOW, STAYING, seats_in
from tests.simulation.simulate import Simulation

_LIMITS = (10, 25, 40, 70, 120, 190)
_PLACED_ANEW = (DecisionKind.ADMITTED, DecisionKind.HELD)


class TimeAuditor(Auditor):
    """Adds the invariants of time. With `promises`, a booking must also be kept."""

    def __init__(self, *, promises=False):
        super().__init__()
        self._promises, self._booked, self._rests = promises, {}, 0

    def check_books(self, txn, before):
        super().check_books(txn, before)
        for decision in txn.decisions:
            self._follow_booking(txn, decision)
            if decision.kind is DecisionKind.ADMITTED and before:
                _keeps_off_reservations(txn, decision, self.books, before)
        holds = {name: s.hold for name, s in self.books.standings.items() if s.hold}
        stored = {name: h.start_by for name, h in holds.items() if h.start_by is not None}
        require(
            stored == self._booked, f"the bookings are {stored}, but were told as {self._booked}"
        )
        require(stored.keys() <= set(self.books.workloads), "a booking outlives its workload")
        nodes = Counter(
            n for name in stored for n in {u.node for u in self.books.of(name, GATHERED)}
        )
        require(max(nodes.values(), default=1) == 1, "two bookings wait for the same node")

    def _follow_booking(self, txn, decision):
        name, kind, code = decision.workload, decision.kind, decision.reason.code
        was = self._booked.get(name, inf)
        if kind is DecisionKind.HELD and (time := decision.record.start_by) is not None:
            require(time <= was, f"the booking of {name} moved from {was} to {time} with no reason")
            self._booked[name] = time
        elif kind in (*_PLACED_ANEW, DecisionKind.HOLD_ENDED) and name in self._booked:
            del self._booked[name]
            if self._promises and kind is DecisionKind.HOLD_ENDED:
                lawful = code in (Code.HOLD_TAKEN, Code.BEHIND_IN_QUEUE, Code.GATHERING)
                lawful |= code is Code.RESERVED and ", for q" in decision.reason.message
                require(lawful, f"the booking of {name} was broken: {decision.reason.message}")
                if code is Code.HOLD_TAKEN:
                    self._was_outranked(txn, name, decision.reason.message.split()[0])

    def _was_outranked(self, txn, name, taker):
        books, mine, theirs = self.books, *map(self.books.workloads.get, (name, taker))
        is_higher = books.priority_of(theirs) > books.priority_of(mine)
        is_older = theirs.priority == mine.priority and theirs.created < mine.created
        require(is_higher or is_older or theirs.queue != mine.queue, f"{taker} robbed {name}")

    def at_rest(self, world):
        super().at_rest(world)
        if not world.trusted:
            return
        if self._promises and not world.has_ends_due():
            late = [name for name, time in self._booked.items() if time <= world.now]
            require(not late, f"{late} did not start by the time that was booked")
        self._rests += 1
        if self._promises and not world.has_ends_due() and self._rests % 4 == 0:  # It is slow.
            # A new cycle that sifts nothing tries every gang. It must find nothing left undone.
            txn = Transaction(world.snapshot, world.now)
            fresh = Cycle(world.snapshot, sifts=False)
            while fresh.run(txn, 1) and not txn.decisions:
                pass
            missed = [d for d in txn.decisions if d.reason.code is Code.BOOKED]
            require(not missed, f"nothing woke a gang that could book: {missed[:1]}")


def _keeps_off_reservations(txn, decision, books, before):
    name, grace = decision.workload, txn.snapshot.policy.end_grace
    if decision.reason.code is not Code.FITS or not books.of(name, STAYING):
        return
    had = {(use.pod_set, use.rank, use.node) for use in before.of(name, *NOW)}
    new = {
        node
        for s, rank, _, node, *_ in seats_in(decision.record.assignments)
        if (s, rank, node) not in had
    }
    end, own = books.end_of(name), {q.name for q in books.lineage(decision.record.queue)}
    for r in txn.snapshot.objects[Kind.RESERVATION].values():
        if new & set(r.nodes) and own.isdisjoint(r.queues) and txn.now < r.end_time:
            reach = end + grace if txn.now < end < inf else txn.now + r.lead_time
            if end <= txn.now:  # It is past its end, so it has none that could be counted on.
                reach = txn.now
            require(
                max(reach, txn.now + 1e-6) <= r.start_time, f"{name} is started across {r.name}"
            )


def _with_times(rng, objects, *, defaults):
    policy = {
        "end_grace": rng.choice((0, 5, 5, 30)),
        "max_bookings": rng.choice((1, 2, 8, 8)),
        "eviction_patience": rng.choice((0, 0, 45)),
    }
    for each in objects:
        if each.kind is Kind.POLICY:
            each = replace(each, **policy)
        elif each.kind is Kind.QUEUE and defaults:
            each = replace(each, default_time_limit=sometimes(rng, 0.2, 80.0, inf))
        yield each


class Timed(Simulation):
    """Limits that are kept or not, reservations that come and go, and all the usual troubles."""

    _no_limit = 0.2

    def __init__(self, seed, auditor=None, **kinds):
        super().__init__(seed, auditor or TimeAuditor(), **kinds)

    def objects(self, objects):
        return list(_with_times(self.rng, objects, defaults=True))

    def weights(self):
        return super().weights() | {self.reserve: 1, self.unreserve: 0.3, self.change_limit: 0.5}

    def _new_workload(self):
        (spec, *pods), rng, now = super()._new_workload(), self.rng, self.world.now
        times = {
            "time_limit": sometimes(rng, self._no_limit, inf, rng.choice(_LIMITS)),
            "end_time": sometimes(rng, 0.1, now + rng.choice(_LIMITS), inf),
            "expected_duration": sometimes(rng, 0.15, rng.choice(_LIMITS), inf),
            "priority": sometimes(rng, 0.6, 1, spec.priority),
        }
        return [replace(spec, **times), *pods]

    def reserve(self):
        rng, nodes = self.rng, sorted(self.world.snapshot.objects[Kind.NODE])
        start = self.world.now + rng.choice((-5, 15, 50, 100))
        self.world.apply(
            reservation := Reservation(
                f"r{next(self._numbers)}",
                start,
                sometimes(rng, 0.1, inf, start + rng.choice((20, 90))),
                tuple(rng.sample(nodes, rng.randint(0, len(nodes)))),
                queues=sometimes(rng, 0.4, (rng.choice(self.queues) or "q",), ()),
                lead_time=rng.choice((0, 30, 1000)),
            )
        )
        self.story.append(f"    {reservation}")

    def unreserve(self):
        if names := sorted(self.world.snapshot.objects[Kind.RESERVATION]):
            self.world.apply(Delete(Kind.RESERVATION, self.rng.choice(names)))

    def change_limit(self):
        if gang := self._pick(lambda gang: True):
            limit = self.rng.choice((*_LIMITS, inf))
            self.story.append(f"    {gang.name} {limit}")
            self.world.apply(
                replace(gang.spec, generation=gang.spec.generation + 1, time_limit=limit)
            )

    def restart(self):
        before = self.world.snapshot.bookings
        after = self.world.rebuilt(self.rng.random()).bookings
        same = {n: g.standing.hold for n, g in before.items()} == {
            n: g.standing.hold for n, g in after.items()
        }
        require(same, "a booking did not survive a restart")
        super().restart()


class Punctual(Timed):
    """Work ends at its limit or before, victims leave at once, and no node fails."""

    _no_limit = 0.0

    def __init__(self, seed, auditor=None, **kinds):
        super().__init__(seed, auditor or TimeAuditor(promises=True), **kinds)
        self.world.has_ends_due = lambda: self._next_end() <= self.world.now
        self.compared = 0

    def run(self):
        rng, world = self.rng, self.world
        for _ in range(rng.choice((0, 0, 1, 2))):
            self.reserve()
        for _ in range(rng.choice((6, 9, 14)) * (2 if self._large else 1)):
            event = rng.choices((self.arrive, self.end_early, self.restart), (12, 1.5, 0.5))[0]
            self.story.append(f"{world.now:.0f}: {event.__name__}")
            event()
            self._go_until(world.now + rng.choice((0, 1, 3, 12)))
        waiting = sorted(name for name, gang in world.snapshot.gangs.items() if not gang.charges)
        forecasts = forecast_starts(Transaction(world.snapshot, world.now), waiting)
        self.story.append(f"{world.now:.0f}: no more arrive")
        seen = len(world.decisions)
        self._go_until(inf)
        admitted = [d for d in world.decisions[seen:] if d.kind is DecisionKind.ADMITTED]
        starts = {decision.workload: decision.time for decision in reversed(admitted)}
        for each in forecasts:
            real = starts.get(each.workload, inf)
            require(each.start_by == real, f"{each.workload} started at {real}, unlike {each}")
            self.compared += real < inf
        return Counter((d.kind, d.reason.code) for d in world.decisions)

    def _new_workload(self):
        spec, *pods = super()._new_workload()
        return [replace(spec, mode=Mode.QUEUED, end_time=inf, expected_duration=inf), *pods]

    def end_early(self):
        if gang := self._pick(lambda gang: gang.charges):
            self._end([gang.name])

    def _running(self):
        return sorted(
            {use.workload for use in self.world.auditor.books.uses if use.phase == STAYING}
        )

    def _next_end(self):
        return min((self.world.auditor.books.end_of(n) for n in self._running()), default=inf)

    def _end(self, names):
        self.story.append(f"{self.world.now:.0f}: {names} end")
        pods = [Delete(Kind.POD, pod.name) for name in names for pod in self._pods(name)]
        self.world.apply(*(Delete(Kind.WORKLOAD, name) for name in names), *pods)

    def _go_until(self, until):
        world = self.world
        for _ in range(1000):
            while leaving := sorted(world.snapshot.leavers):
                self._exit(leaving[0], refuses=False)
            end, wake = self._next_end(), world.cycle.next_wake(world.snapshot) or inf
            if min(end, wake) > until or min(end, world.cycle.next_news(world.snapshot)) == inf:
                world.now = world.now if until == inf else until
                return
            world.now = max(world.now, min(end, wake))
            self._end([n for n in self._running() if world.auditor.books.end_of(n) <= world.now])
        require(False, "the work never ends")
