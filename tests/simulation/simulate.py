"""One seeded run: a control plane that is sometimes slow, stubborn or unlucky, and then a lull."""

import random
from collections import Counter
from contextlib import suppress
from itertools import count

from msgspec.structs import replace

from rackwise_server.lifecycle.release import Action
from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import DecisionKind, Outcome
from rackwise_server.model.objects import Kind, Mode, ReportedSeats, Running
from rackwise_server.model.reasons import ConflictError
from rackwise_server.planner.plan import PlanOptions, plan_gang
from tests.simulation import generate
from tests.simulation.invariants import Auditor, require
from tests.simulation.recount import seats_in
from tests.simulation.world import World

_LENGTHS = (4, 6, 8, 14)
_MOST_EXITS_IN_A_LULL = 60


class Simulation:
    def __init__(self, seed, auditor=None, *, large=False, passing_limits=False, moves=False):
        self.rng, self._large, self._moves = random.Random(seed), large, moves
        objects, self.queues = generate.cluster(self.rng, large)
        if passing_limits:
            objects = list(map(generate.with_passing_limits, objects))
        if moves:
            objects = generate.with_moves(self.rng, objects)
        objects = self.objects(objects)
        self.world = World(*objects, auditor=auditor or Auditor(brute_force=not passing_limits))
        self.story = self.world.story
        self._numbers = count()
        self._seen = 0
        self._exits = {}
        """When each victim will act, and whether it will refuse."""
        self._proposals = []
        self._lost = []
        self._lull = False

    def objects(self, drawn):
        return drawn

    def weights(self):
        """How often each event comes."""
        return {
            self.arrive: 12,
            self.finish: 2,
            self.fail_node: 1.2,
            self.restore_node: 0.8,
            self.change_spec: 0.7,
            self.replace_pod: 0.7,
            self.commit_stale_plan: 1,
            self.report_running: 0.4,
            self.restart: 0.6,
            self.lose_touch: 0.3,
        }

    def run(self):
        """Returns how often each kind of decision was made, by its reason."""
        weights = self.weights()
        length = self.rng.choice(_LENGTHS) * (3 if self._large else 1)
        events = self.rng.choices([*weights], weights.values(), k=length)
        for event in [self.arrive, self.arrive, *events]:
            self.story.append(f"{self.world.now:.0f}: {event.__name__}")
            event()
            self._pass(self.rng.choice((1, 1, 5, 30)))
        self._settle()
        return Counter((d.kind, d.reason.code) for d in self.world.decisions)

    def _settle(self):
        """Nothing arrives or ends any more, and every victim that exits asks again at once."""
        world, self._lull = self.world, True
        self.story.append(f"{world.now:.0f}: the lull")
        world.trusted = True
        world.apply()
        self._react()
        for _ in range(_MOST_EXITS_IN_A_LULL):
            if not self._exits:
                self._pass(generate.LONGEST_TIMER + 1, until_evicting=True)
                if not self._exits:
                    return
            self._pass(max(0, min(self._exits.values())[0] - world.now))
        require(False, "evictions never stop")

    def _pass(self, seconds, *, until_evicting=False):
        world, until = self.world, self.world.now + seconds
        self._react()
        for _ in range(_MOST_EXITS_IN_A_LULL):
            due = [(at, name) for name, (at, _) in self._exits.items() if at <= until]
            if not due or until_evicting:
                world.wait(until - world.now)
                return self._react()
            at, name = min(due)
            world.wait(max(0, at - world.now))
            self._exit(name, refuses=self._exits.pop(name)[1])
            self._react()
        return require(False, "evictions never stop")

    def _react(self):
        world, rng = self.world, self.rng
        while self._seen < len(world.decisions):
            decision, self._seen = world.decisions[self._seen], self._seen + 1
            name, kind = decision.workload, decision.kind
            if kind is DecisionKind.ADMITTED and rng.random() < 0.8:
                self._bind(name)
            elif kind is DecisionKind.EVICTING and (self._lull or rng.random() < 0.93):
                refuses = not self._lull and rng.random() < 0.12
                self._exits[name] = world.now + rng.choice((0, 0, 3, 20, 60)), refuses

    def _pods(self, name):
        pods = self.world.snapshot.objects[Kind.POD]
        return [pods[key] for key in sorted(pods) if pods[key].workload == name]

    def _bind(self, name):
        standing = self.world.standing(name)
        if standing.admission and not standing.eviction:
            nodes = {pod: node for _, _, pod, node, *_ in seats_in(standing.admission.assignments)}
            waiting = [pod for pod in self._pods(name) if not pod.node and pod.name in nodes]
            if waiting:
                self.world.apply(*(replace(pod, node=nodes[pod.name]) for pod in waiting))

    def _successor(self, pod):
        """The pod goes, and its controller makes another, under the same name or a new one."""
        uid = f"{pod.workload}-{next(self._numbers)}r"
        name = self.rng.choice((pod.name, uid))
        return Delete(Kind.POD, pod.name), replace(pod, name=name, uid=uid, node="")

    def _exit(self, name, *, refuses):
        world = self.world
        if not (eviction := world.standing(name).eviction):
            return
        self.story.append(f"{world.now:.0f}: {name} {'refuses' if refuses else 'exits'}")
        if refuses:
            world.release(name, eviction, Action.REFUSE_EVICTION)
            return
        pods = [pod for pod in self._pods(name) if eviction.pods.get(pod.name) == pod.uid]
        if pods:
            world.apply(*(change for pod in pods for change in self._successor(pod)))
        if not pods or self.rng.random() < 0.3:
            world.release(name, eviction)

    def _pick(self, test):
        gangs = self.world.snapshot.gangs
        names = [name for name in sorted(gangs) if test(gangs[name])]
        return gangs[self.rng.choice(names)] if names else None

    def _new_workload(self):
        name = f"ns/w{next(self._numbers)}"
        spec, *pods = generate.workload(self.rng, name, self.queues, self._large)
        return [replace(spec, movable=self._moves and self.rng.random() < 0.85), *pods]

    def arrive(self):
        spec, *pods = self._new_workload()
        self.story.append(f"    {spec.name} in {spec.queue!r} at priority {spec.priority}")
        self.world.apply(spec, *pods)
        if spec.mode is Mode.CALLER:
            proposal = self.world.propose(spec.name)
            if proposal.plan.outcome is Outcome.PENDING:
                return
            if self.world.trusted and self.rng.random() < 0.5:
                self.world.commit(proposal, generate.sometimes(self.rng, 0.5, 20))
            else:
                self._proposals.append(proposal)

    def commit_stale_plan(self):
        if self._proposals:
            with suppress(ConflictError):
                self.world.commit(self._proposals.pop())

    def report_running(self):
        """Someone else starts a workload, where there is room."""
        world, spec = self.world, self._new_workload()[0]
        plan = plan_gang(
            world.snapshot, world.snapshot.gang_for(spec), PlanOptions(0, victims=False)
        )
        if plan.outcome is Outcome.PLACED:
            seats = [ReportedSeats(s, 1, node) for s, _, _, node, *_ in seats_in(plan.assignments)]
            report = Running(seats=tuple(seats), started=world.now)
            world.apply(replace(spec, mode=Mode.OBSERVED, running=report))

    def finish(self):
        if not (gang := self._pick(lambda gang: gang.allocations or gang.standing.hold)):
            return
        admission = gang.standing.admission
        self.story.append(f"    {gang.name}")
        if admission and not gang.pods and self.rng.random() < 0.5:
            self.world.release(gang.name, admission, self.rng.choice((Action.GONE, Action.REQUEUE)))
        else:
            pods = [Delete(Kind.POD, pod.name) for pod in gang.pods]
            self.world.apply(Delete(Kind.WORKLOAD, gang.name), *pods)

    def fail_node(self):
        nodes = self.world.snapshot.objects[Kind.NODE]
        if healthy := sorted(set(nodes) - {node.name for node in self._lost}):
            self._lost.append(node := nodes[self.rng.choice(healthy)])
            self.story.append(f"    {node.name}")
            down = replace(node, ready=False)
            faults = Delete(Kind.NODE, node.name), down, down, replace(node, cordoned=True)
            self.world.apply(self.rng.choice(faults))

    def restore_node(self):
        if self._lost:
            self.world.apply(self._lost.pop(0))

    def change_spec(self):
        if gang := self._pick(lambda gang: gang.spec.mode is Mode.QUEUED):
            spec, rng = gang.spec, self.rng
            edit = rng.choice(
                (
                    {"priority": rng.randint(0, 3)},
                    {"queue": rng.choice(self.queues)},
                    {"protected": not spec.protected},
                    {"elastic": not spec.elastic},
                    {"paused": not spec.paused},
                )
            )
            self.story.append(f"    {gang.name} {edit}")
            self.world.apply(replace(spec, generation=spec.generation + 1, **edit))

    def replace_pod(self):
        if gang := self._pick(lambda gang: gang.pods):
            self.story.append(f"    {gang.name}")
            self.world.apply(*self._successor(self.rng.choice(gang.pods)))

    def restart(self):
        """The same facts in another order must give the same plan."""
        world, seed = self.world, self.rng.random()
        if gang := self._pick(lambda gang: gang.waiting):
            first, second = (
                plan_gang(snapshot, snapshot.gangs[gang.name], PlanOptions(world.now, victims=True))
                for snapshot in (world.snapshot, world.rebuilt(seed))
            )
            require(first == second, f"the order of arrival changed a plan: {first}, {second}")
        world.restart(seed)

    def lose_touch(self):
        self.world.trusted = not self.world.trusted
        self.world.apply()
