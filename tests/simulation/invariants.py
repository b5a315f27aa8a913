"""What must be true after every transaction, and whenever the cycle rests."""

from collections import Counter, defaultdict

from rackwise_server.lifecycle.preemption_history import MOST_ATTEMPTS, preemptors_of
from rackwise_server.model.decisions import UNDECIDED, DecisionKind
from rackwise_server.model.objects import Kind, Mode, VictimRule
from rackwise_server.model.reasons import Code
from rackwise_server.placement.demand import make_demand
from rackwise_server.planner.admission import admission_blocker
from rackwise_server.planner.passing_limits import as_seen_by
from rackwise_server.planner.plan import Planner, PlanOptions
from rackwise_server.state.gang import Gang
from tests.simulation.brute_force import could_start
from tests.simulation.recount import GATHERED, HELD, LATER, LEAVING, NOW, STAYING, Recount

_STARTS = (Code.FITS, Code.NEEDS_VICTIMS)
_ROBBED = (Code.ROOM_TAKEN, Code.QUOTA_TAKEN)


class BrokenError(AssertionError):
    pass


def require(condition, fault):
    if not condition:
        raise BrokenError(fault)


class Auditor:
    def __init__(self, *, brute_force=False):
        """Brute force knows only the rules that `generate.py` draws on."""
        self._brute_force = brute_force
        self.books = None
        self._watched = defaultdict(dict)
        """The records that a watcher of the decisions believes in."""
        self._evicted_for = defaultdict(set)

    def after(self, txn):
        if self.books and not txn.facts:
            require(not txn.decisions, "a decision changed nothing")
            return
        before, self.books = self.books, Recount(txn.snapshot)
        self.check_needs(txn)
        self.check_books(txn, before)

    def check_needs(self, txn):
        """Nobody is evicted twice for one need, unless the preemptor lost its hold fairly."""
        for decision in txn.decisions:
            name, record, code = decision.workload, decision.record, decision.reason.code
            if decision.kind is DecisionKind.EVICTING and record.preemptor and record.whole:
                victims = self._evicted_for[record.preemptor]
                require(name not in victims, f"{name} is evicted twice for {record.preemptor}")
                victims.add(name)
            elif decision.kind is DecisionKind.EVICTION_REFUSED:
                self._evicted_for.clear()
            elif decision.kind is DecisionKind.ADMITTED or (
                decision.kind is DecisionKind.HOLD_ENDED and code not in _ROBBED
            ):
                self._evicted_for.pop(name, None)

    def check_books(self, txn, before):
        books = self.books
        _totals_agree(txn.snapshot, books)
        self._watchers_agree(txn, books)
        for index, decision in enumerate(txn.decisions):
            name, record = decision.workload, decision.record
            standing = books.standings.get(name, UNDECIDED)
            if record is standing.admission and decision.kind is DecisionKind.ADMITTED:
                _admission_is_sound(decision, books, before)
            elif record is standing.hold and decision.kind is DecisionKind.HELD:
                _seats_suit(books, name, books.of(name, HELD, GATHERED))
                if not record.gathering:
                    seats = books.of(name, HELD)
                    require(not books.overfull_nodes(seats, LATER), f"{name} is held too much")
                    # A mover is charged what it was, even in a queue that is over its limit.
                    if not record.moving:
                        _fits(books, name, seats, LATER)
                    _is_whole(books, name, books.of(name, *LATER))
            elif decision.kind is DecisionKind.EVICTING:
                require(txn.trusted, f"{name} is evicted while a source is out of touch")
                if decision.reason.code is Code.MOVED:
                    _move_is_sound(name, books, txn.now)
                elif record.preemptor:
                    _eviction_is_sound(txn, index, books, before)

    def _watchers_agree(self, txn, books):
        for decision in txn.decisions:
            known = self._watched[decision.workload]
            field = type(decision.record).__name__.lower()
            if decision.kind in (DecisionKind.ADMITTED, DecisionKind.HELD, DecisionKind.EVICTING):
                known[field] = decision.record.id
                if decision.kind is DecisionKind.ADMITTED and decision.reason.code in _STARTS:
                    known.pop("hold", None)
            else:
                require(known.pop(field, None) == decision.record.id, f"a stray end: {decision}")
        for name in {*books.standings, *(decision.workload for decision in txn.decisions)}:
            standing = books.standings.get(name, UNDECIDED)
            records = {f: getattr(standing, f) for f in ("admission", "hold", "eviction")}
            stored = {field: record.id for field, record in records.items() if record}
            require(stored == self._watched[name], f"watchers were not told of {name}: {stored}")

    def at_rest(self, world):
        books, snapshot = self.books, world.snapshot
        for name, standing in books.standings.items():
            if (hold := standing.hold) and world.trusted:
                require(hold.expires > world.now, f"the hold of {name} has outlived its time")
            if hold and not hold.gathering:
                there = [books.of(v, LEAVING) or v not in books.workloads for v in hold.victims]
                patient = books.workloads[name].repair_after or _is_outage(books)
                there += [
                    patient and not books.nodes[u.node].ready
                    for u in books.of(name, HELD)
                    if u.node in books.nodes
                ]
                there += [hold.moving and not snapshot.gangs[name].spec.pod_sets]
                require(any(there), f"{name} still holds, but its victims are gone")
            spec, is_spared = books.workloads[name], standing.spared_until > world.now
            if standing.admission and spec.mode is Mode.QUEUED and world.trusted and not is_spared:
                nodes = [books.nodes.get(use.node) for use in books.of(name, STAYING)]
                patient = spec.repair_after or _is_outage(books)
                well = all(n and (n.ready or patient) for n in nodes)
                require(well, f"{name} is left on a failed node")
        for gang in _next_in_line(world) if world.trusted else ():
            spared = set(preemptors_of(snapshot, gang, world.now))
            if gang.standing.preemption_attempts >= MOST_ATTEMPTS:
                spared = set(snapshot.gangs)
            fits = self._brute_force and could_start(books, gang.spec, world.now, spared)
            require(not fits, f"{gang.name} waits, but brute force finds it a place")
            if world.failed_on.get(gang.name) != (snapshot, world.now):
                require(not _has_plan(world, gang, spared), f"{gang.name} sleeps, but could start")
                world.failed_on[gang.name] = snapshot, world.now


def _is_outage(books):
    unready, total = sum(not node.ready for node in books.nodes.values()), len(books.nodes)
    return (unready >= 3 and unready > total / 3) or unready == total == 2


def _has_plan(world, gang, spared):
    """Asks the planner, which knows every policy. This catches a gang that nothing woke."""
    snapshot, now = world.snapshot, world.now
    if gang.standing.hold and now < gang.waiting_since + snapshot.policy.eviction_patience:
        return False
    is_timed = bool(snapshot.bookings or snapshot.objects[Kind.RESERVATION])
    # To evict, it must be able to wait for its victims too.
    views = (as_seen_by(snapshot, gang, now, waits=w) for w in {False, is_timed})
    return all(_has_plan_in(*view, now, spared) for view in views)


def _has_plan_in(snapshot, gang, now, spared):
    demand = make_demand(gang)
    # As in the cycle, history is only asked about a plan that there would otherwise be.
    return not admission_blocker(snapshot, demand) and all(
        Planner(snapshot, demand, PlanOptions(now, protected, victims=True)).decide()
        for protected in ((), spared)
    )


def _next_in_line(world):
    blocked, snapshot = set(), world.snapshot
    waiting = [g for g in snapshot.gangs.values() if g.waiting and g.spec.mode is Mode.QUEUED]
    for gang in sorted(waiting, key=Gang.position):
        spec, hold = gang.spec, gang.standing.hold
        made_do = spec.pod_sets and not spec.elastic and gang.charges
        if spec.paused or made_do or gang.queue in blocked:
            continue
        if (account := snapshot.queue_of(gang)) and account.spec.strict_fifo:
            blocked.add(gang.queue)
        if gang.charges and world.auditor.books.end_of(gang.name) <= world.now:
            continue  # Past its limit, it is owed no more pods.
        if not hold or hold.gathering:
            yield gang


def _totals_agree(snapshot, books):
    for phases, table, tally in (
        ((STAYING,), None, snapshot.charged),
        ((LEAVING,), snapshot.leaving, snapshot.charged_leaving),
        ((HELD, GATHERED), snapshot.held, snapshot.charged_held),
    ):
        kept = {}
        for resource in {*(table or snapshot.unallocated).rows, *snapshot.allocatable.rows} - {
            "pods"
        }:
            for node, slot in snapshot.node_ids.items():
                amount = (table or snapshot.unallocated).at(resource, slot)
                if amount := amount if table else snapshot.allocatable.at(resource, slot) - amount:
                    kept[node, resource] = amount
        counted = dict(books.on_nodes(phases))
        require(kept == counted, f"the room that is {phases[0]} is {counted}, not {kept}")
        counted = Counter()
        for (name, pool), amount in books.in_queues(phases).items():
            for queue in [q.name for q in books.lineage(name)] or filter(None, [name]):
                counted[queue, pool] += amount
        kept = {(q, p): n for q, pools in tally.items() for p, n in pools.items() if p[1] != "pods"}
        require(kept == counted, f"the quota that is {phases[0]} is {counted}, not {kept}")


def _admission_is_sound(decision, books, before):
    name, code = decision.workload, decision.reason.code
    had = {(u.pod_set, u.rank, u.node) for u in before.of(name, *NOW)} if before else ()
    new = [u for u in books.of(name, STAYING) if (u.pod_set, u.rank, u.node) not in had]
    if not new:
        return
    _seats_suit(books, name, new)
    require(not books.overfull_nodes(new, NOW), f"{name} overfills a node")
    if code in _STARTS:
        _fits(books, name, new, NOW)
        _is_whole(books, name, books.of(name, STAYING))
        if not (before and before.of(name, HELD)):
            _fits(books, name, new, LATER)


def _fits(books, name, uses, phases):
    full = books.overfull_nodes(uses, phases) or books.overfull_queues(uses, phases)
    require(not full, f"with {name}, what is {' or '.join(phases)} overfills {full}")


def _seats_suit(books, name, uses):
    spec = books.workloads[name]
    templates = {pod_set.name: pod_set for pod_set in spec.pod_sets}
    templates |= {pod.name: pod.template for pod in books.pods[name]}
    for use in uses:
        node, template = books.nodes.get(use.node), templates.get(use.pod or use.pod_set)
        require(node and node.ready and not node.cordoned, f"{name} got the unfit {use.node}")
        wanted = [books.flavors[f].node_labels for f in use.flavors.values() if f]
        wanted += [template.filters.node_selector] if template else []
        suits = all(labels.items() <= node.labels.items() for labels in wanted)
        tolerated = {t.key for t in template.filters.tolerations} if template else set()
        suits &= not template or all(taint.key in tolerated for taint in node.taints)
        require(suits, f"{name} may not go to {use.node}")
        require(not (template and template.unsupported), f"a constraint of {name} was ignored")
    if level := spec.topology.required:
        nodes = filter(None, (books.nodes.get(u.node) for u in [*uses, *books.of(name, STAYING)]))
        domains = {node.labels[level.label] for node in nodes}
        require(len(domains) <= 1, f"{name} spans {domains}")


def _is_whole(books, name, uses):
    spec, admission = books.workloads[name], books.standings[name].admission
    members = Counter(use.pod_set for use in uses)
    members.update({s: len(ranks) for s, ranks in admission.finished.items()} if admission else {})
    for pod_set in spec.pod_sets:
        unstated = pod_set.count if spec.min_count is None else 0
        least = unstated if pod_set.min_count is None else pod_set.min_count
        require(least <= members[pod_set.name] <= pod_set.count, f"{name} is broken: {members}")
    require(members.total() >= (spec.min_count or 0), f"{name} is broken: {members}")


def _eviction_is_sound(txn, index, books, before):
    decision, now = txn.decisions[index], txn.now
    name, record = decision.workload, decision.record
    victim, preemptor = books.workloads[name], books.workloads[record.preemptor]
    fault = f"{preemptor.name} evicts {name}, but"
    held = next((d for d in txn.decisions[index:] if d.workload == preemptor.name != name), None)
    if name != preemptor.name:
        require(held and name in getattr(held.record, "victims", ()), f"{fault} holds nothing")
        require(not preemptor.never_preempts, f"{fault} it never preempts")
        if decision.reason.code is Code.OVERRAN:
            is_late = books.end_of(name) + txn.snapshot.policy.end_grace <= now
            require(is_late, f"{fault} that has not overrun")
        else:
            _has_grounds(books, preemptor, victim, fault)
    standing = books.standings[name]
    run = standing.admission or victim.running
    require(not victim.protected, f"{fault} that is protected")
    require(standing.spared_until <= now, f"{fault} that was just refused")
    require(not run or run.started + victim.min_runtime <= now, f"{fault} that is too young")
    if not record.whole:
        require(victim.elastic or victim is preemptor, f"{fault} that is not elastic")
        if standing.eviction and standing.eviction.whole:
            return  # Another has since evicted the rest, and the books no longer show this step.
        _is_whole(books, name, books.of(name, *(LATER if name == preemptor.name else [STAYING])))
    # Its own queue's work may also go to bring the queue within its share, for a reclaim
    # or under a passing limit.
    others = [d for d in txn.decisions if d.kind is DecisionKind.EVICTING]
    reclaims = any(d.reason.code not in (Code.PRIORITY, Code.OWN_POD, Code.OVERRAN) for d in others)
    reclaims |= bool(txn.snapshot.lines)
    if (reclaims and books.queue_of(victim) == preemptor.queue) or not before:
        return
    if not (seats := books.of(preemptor.name, HELD)):
        return
    stayed = {use[:6] for use in before.of(name, STAYING)}
    gone = [use for use in books.of(name, LEAVING) if use[:6] in stayed]
    for spared in ([gone] if record.whole else [[use] for use in gone]) if gone else ():
        needed = books.overfull_nodes(seats, LATER, spared) or books.overfull_queues(
            seats, LATER, spared
        )
        require(needed, f"{fault} that could be spared")


def _move_is_sound(name, books, now):
    spec, standing = books.workloads[name], books.standings[name]
    require(spec.movable and not spec.protected, f"{name} is moved against its will")
    free_from = max(standing.spared_until, standing.admission.started + spec.min_runtime)
    require(free_from <= now, f"{name} is moved while it is spared")
    had, held = (
        Counter((use.queue, use.requests, use.flavors) for use in uses)
        for uses in (books.of(name, LEAVING), books.of(name, HELD))
    )
    require(had == held, f"{name} had {had}, but {held} is held for it")


def _has_grounds(books, preemptor, victim, fault):
    mine, theirs = (list(books.lineage(books.queue_of(spec))) for spec in (preemptor, victim))
    require(mine[-1:] == theirs[-1:], f"{fault} that is in another tree")
    if mine == theirs:
        rule = mine[0].within_queue if mine else VictimRule.LOWER_PRIORITY
    else:
        rule = mine[0].reclaim
        require(not theirs[0].unreclaimable, f"{fault} that is unreclaimable")
    high, low = books.priority_of(preemptor), books.priority_of(victim)
    allowed = {
        VictimRule.NEVER: False,
        VictimRule.LOWER_PRIORITY: low < high,
        VictimRule.LOWER_OR_NEWER_EQUAL_PRIORITY: (low, -victim.created)
        < (high, -preemptor.created),
        VictimRule.ANY: True,
    }
    require(allowed[rule], f"{fault} its rule is {rule.name}")
