"""Five kinds of user on one server, with every answer checked. See docs/loadtest.md.

The target is RACKWISE_SERVER and RACKWISE_ADMIN_URL, with RACKWISE_TOKEN if it needs one. It must
be empty: the test fills it with a cluster of its own. `run.py` starts such a server.
"""

import itertools
import os
import random
import sys
import time
from collections import Counter, deque
from contextlib import contextmanager

# Importing Locust patches the standard library, which must happen before gRPC is imported.
from locust import FastHttpUser, User, events, task

# isort: split
import gevent
import grpc.experimental.gevent
from gevent.event import AsyncResult

import rackwise as rw

grpc.experimental.gevent.init_gevent()

GPU, BLOCK, RACK, POOL = "nvidia.com/gpu", "block", "rack", "pool"
NODE_GPUS, RACK_NODES, BLOCK_RACKS = 8, 16, 8
QUEUES = ("research", "serving")
KEPT_GANGS, KEPT_PODS, BATCH_PODS = 3, 200, 10
PATIENCE = 120
"""Seconds after which a missing answer is a failure."""


class WrongAnswerError(Exception):
    pass


def expect(condition, problem):
    if not condition:
        raise WrongAnswerError(problem)


@contextmanager
def measured(name, kind="gRPC"):
    """One row of the report. An error is counted there, and ends the user's turn."""
    row = {"request_type": kind, "name": name, "response_length": 0, "exception": None}
    began = time.perf_counter()
    try:
        yield row
    except Exception as error:
        row["exception"] = error
        raise
    finally:
        events.request.fire(**row, response_time=(time.perf_counter() - began) * 1000)


def connect():
    token = os.environ.get("RACKWISE_TOKEN") or None
    return rw.Client(os.environ["RACKWISE_SERVER"], token=token, timeout=PATIENCE)


def node(pool, index, **fields):
    rack = index // RACK_NODES
    labels = {POOL: pool, BLOCK: f"{pool}-b{rack // BLOCK_RACKS}", RACK: f"{pool}-r{rack}"}
    room = {GPU: NODE_GPUS, "cpu": 128_000}
    return rw.Node(name=f"{pool}-r{rack}-n{index}", labels=labels, allocatable=room, **fields)


def gang(name, pool, pods, gpus, **fields):
    pod_set = rw.PodSet(count=pods, requests={GPU: gpus}, node_selector={POOL: pool})
    pod_set.topology.required.label = RACK
    return rw.Workload(name=name, pod_sets=[pod_set], **fields)


def check_seats(spec, assignments):
    wanted = spec.pod_sets[0]
    seats = [seat for a in assignments for seat in zip(a.nodes, a.counts)]
    racks = {name.rpartition("-n")[0] for name, _ in seats}
    expect(sum(count for _, count in seats) == wanted.count, "a gang was not placed whole")
    expect(len(racks) == 1, "a gang that requires one rack was given several")
    expect(racks.pop().startswith(f"{wanted.node_selector[POOL]}-"), "a node selector was ignored")


def gpus_by_node(admission):
    taken = Counter()
    for assignment in admission.assignments:
        for name, count in zip(assignment.nodes, assignment.counts):
            taken[name] += count * assignment.requests[GPU]
    return taken


class Ledger:
    """Follows every decision, so that a node overbooked for only a moment is caught too."""

    def __init__(self):
        self.admitted, self.taken, self.awaited = {}, Counter(), {}
        self.position, self.decisions = (0, 0), 0

    def follow(self, client, header):
        for decision in client.watch(header):
            self.record(decision)

    def record(self, decision):
        position = (decision.position.revision, decision.position.index)
        expect(position > self.position, "decisions came out of order")
        self.position, self.decisions = position, self.decisions + 1
        admits = decision.kind == rw.DecisionKind.DECISION_KIND_ADMITTED
        if admits or decision.kind == rw.DecisionKind.DECISION_KIND_RELEASED:
            self.taken.subtract(self.admitted.pop(decision.workload, {}))
        if admits:
            seats = self.admitted[decision.workload] = gpus_by_node(decision.admission)
            self.taken.update(seats)
            expect(all(self.taken[name] <= NODE_GPUS for name in seats), "a node is overbooked")
            if waiter := self.awaited.pop(decision.workload, None):
                waiter.set(decision.admission)

    def admission_of(self, spec):
        waiter = self.awaited[f"default/{spec.name}"] = AsyncResult()
        return waiter


ledger = Ledger()
streamed_pods = set()
numbers = itertools.count()


@events.init_command_line_parser.add_listener
def add_options(parser):
    parser.add_argument("--racks", type=int, default=128, help=f"Racks of {RACK_NODES} nodes.")
    parser.add_argument("--pace", type=float, default=5, help="Most turns a second for each user.")


@events.init.add_listener
def build_cluster(environment, **_):
    options = environment.parsed_options
    if missing := [v for v in ("RACKWISE_SERVER", "RACKWISE_ADMIN_URL") if not os.environ.get(v)]:
        sys.exit(f"set {' and '.join(missing)}, or let loadtest/run.py start a server")
    if options.master or options.worker or not options.headless:
        sys.exit("the checks need one process and one run; give --headless, and no workers")
    if options.pace <= 0 or (options.num_users or 0) < len(environment.user_classes):
        sys.exit(f"give a --pace above 0, and {len(environment.user_classes)} or more --users")
    # With a rack to spare for every gang, "does not fit" is always a wrong answer.
    if options.racks < (needed := options.num_users * (KEPT_GANGS + 1)):
        sys.exit(f"{options.num_users} users need --racks {needed} or more")
    environment.host = Reader.host = os.environ["RACKWISE_ADMIN_URL"]
    client, nodes = connect(), options.racks * RACK_NODES
    quota = rw.Quota(resource=GPU, share=nodes * NODE_GPUS // len(QUEUES))
    try:
        if client.dump().objects:
            sys.exit("the server at RACKWISE_SERVER is in use; give the load test an empty one")
        header = client.apply(
            rw.Topology(name="racks", levels=[BLOCK, RACK]),
            *(rw.Queue(name=name, parent="all", quotas=[quota]) for name in QUEUES),
            *(node("shared", index) for index in range(nodes)),
        )
    except rw.RackwiseError as error:
        sys.exit(f"cannot fill the server at RACKWISE_SERVER: {error}")
    environment.watcher = gevent.spawn(ledger.follow, client, header)


@events.quitting.add_listener
def finish(environment, **_):
    if not hasattr(environment, "watcher"):
        return
    environment.process_exit_code = 1
    environment.runner.stop()  # After a signal, the users are still at work.
    with measured("final recount", "check"), connect() as client:
        expect(not environment.watcher.dead, f"the watch ended: {environment.watcher.exception}")
        environment.watcher.kill()
        print(recount(client), f"The watch checked {ledger.decisions:,} decisions.")
        idle = [kind.__name__ for kind in environment.user_classes if not kind.turns]
        expect(not idle, f"no turn was finished by {', '.join(idle)}")
    if not environment.stats.total.num_failures and not environment.runner.exceptions:
        environment.process_exit_code = 0


def recount(client):
    """Adds up the admissions and pods, and compares that with capacity and the server's totals."""
    dump, taken, pods = client.dump(), Counter(), set()
    admissions = [s.admission for s in dump.standings if s.HasField("admission")]
    for admission in admissions:
        taken.update({(name, GPU): gpus for name, gpus in gpus_by_node(admission).items()})
    for pod in (found.pod for found in dump.objects if found.HasField("pod")):
        pods.add(pod.name)
        taken[pod.node, "cpu"] += pod.requests["cpu"]
    nodes = list(client.nodes())
    for status in nodes:
        for resource, room in status.node.allocatable.items():
            name, counted = status.node.name, taken[status.node.name, resource]
            expect(counted <= room, f"{name} is overbooked: {counted} of {room} {resource}")
            used = status.used.get(resource, 0)
            expect(used == counted, f"{name} reports {used} {resource} used, but has {counted}")
    differing = sorted(pods ^ streamed_pods)
    expect(not differing, f"the server's pods are not those that were streamed: {differing[:5]}")
    return (
        f"No node is overbooked: recounted {len(admissions):,} admissions and {len(pods):,} pods "
        f"on {len(nodes):,} nodes."
    )


class Paced(User):
    abstract = True
    turns = 0
    slowness = 1
    """How many turns of other users pass for one of its own."""

    def on_start(self):
        self.number, self.options = next(numbers), self.environment.parsed_options
        self.random, self.kept = random.Random(self.number), deque()
        self.names = (f"u{self.number}-{serial}" for serial in itertools.count())
        self.rackwise = connect()
        self.prepare()
        self.take_turn()  # However short the run, it checks something of each kind.

    def prepare(self):
        pass

    def on_stop(self):
        self.turning.join()
        self.rackwise.close()  # Its gangs stay, for the final recount.

    @task
    def take_turn(self):
        self.began = time.monotonic()
        # Locust may kill a user just as it wakes, and half a turn would spoil the recount.
        self.turning = gevent.spawn(self.turn)
        self.turning.get()
        type(self).turns += 1

    def wait_time(self):
        return max(0, self.began + self.slowness / self.options.pace - time.monotonic())

    def any_gang(self, **fields):
        pods, gpus = self.random.choice((1, 2, 4, 8)), self.random.choice((2, 4, 8))
        return gang(next(self.names), "shared", pods, gpus, **fields)

    def release(self, name, record):
        with measured("release"):
            expect(self.rackwise.release(name, record.id), "a release changed nothing")

    def keep(self, spec, admission):
        self.kept.append((f"default/{spec.name}", admission))
        if len(self.kept) > KEPT_GANGS:
            self.release(*self.kept.popleft())


class Source(Paced):
    """Streams pods that come and go, and cordons one node after another."""

    def prepare(self):
        self.stream = self.rackwise.sync(f"source-{self.number}").__enter__()
        self.cordoned = self.revision = 0

    def turn(self):
        nodes, changes = self.options.racks * RACK_NODES, []
        for name in itertools.islice(self.names, BATCH_PODS):
            host = node("shared", self.random.randrange(nodes)).name
            changes.append(rw.Pod(name=name, node=host, requests={"cpu": 10}))
            self.kept.append(name)
            streamed_pods.add(name)
        while len(self.kept) > KEPT_PODS:
            streamed_pods.remove(name := self.kept.popleft())
            changes.append(rw.deletion(rw.Pod, f"default/{name}"))
        changes.append(node("shared", self.cordoned))
        self.cordoned = self.random.randrange(nodes)
        changes.append(node("shared", self.cordoned, cordoned=True))
        with measured(f"sync {2 * BATCH_PODS + 2} events"):
            self.stream.send(*changes)
            result = self.stream.flush()
            expect(not result.refused, "an event was refused")
            expect(result.header.revision > self.revision, "a change made no revision")
        self.revision = result.header.revision


class Caller(Paced):
    """Plans, commits and later releases. Callers race for the same tightest rack."""

    weight = 2

    def turn(self):
        spec = self.any_gang()
        with measured("plan"):
            plan = self.rackwise.plan(spec)
            expect(plan.outcome == rw.Outcome.OUTCOME_PLACED, f"not placed: {plan.reason.code}")
            check_seats(spec, plan.assignments)
        with measured("commit") as row:
            try:
                admission = self.rackwise.commit(plan).admission
            except rw.Conflict:
                row["name"] = "commit, lost the race"
                return
            given = [(a.nodes, a.counts) for a in admission.assignments]
            expect(given == [(a.nodes, a.counts) for a in plan.assignments], "not as planned")
        self.keep(spec, admission)


class Submitter(Paced):
    """Queues a gang, and waits for the watch to bring its admission."""

    def turn(self):
        spec = self.any_gang(mode=rw.Mode.MODE_QUEUED, queue=self.random.choice(QUEUES))
        admitted = ledger.admission_of(spec)
        with measured("submit until admitted"):
            self.rackwise.apply(spec)
            expect(admitted.wait(PATIENCE), "a gang that fits was not admitted")
            expect(admitted.get().queue == spec.queue, "the wrong queue was charged")
            check_seats(spec, admitted.get().assignments)
        self.keep(spec, admitted.get())


class Preemptor(Paced):
    """Keeps a rack of its own full of cheap work, so that it knows the least harm."""

    slowness = 2

    def prepare(self):
        self.pool, self.cheap = f"full{self.number}", set()
        self.rackwise.apply(*(node(self.pool, index) for index in range(RACK_NODES)))
        self.fill(2 * RACK_NODES)

    def fill(self, count):
        names = itertools.islice(self.names, count)
        specs = [gang(name, self.pool, 1, NODE_GPUS // 2, priority=0) for name in names]
        with measured("plan and commit several"):
            standings = self.rackwise.plan_many(specs, commit=True).standings
            expect(len(standings) == count, "room that was released could not be used")
        self.cheap.update(standing.workload for standing in standings)

    def turn(self):
        pods = self.random.randint(2, 6)
        spec = gang(next(self.names), self.pool, pods, NODE_GPUS, priority=100)
        admitted = ledger.admission_of(spec)
        with measured("plan with victims"):
            plan = self.rackwise.plan(spec, preempt=True)
            victims = {victim.workload for victim in plan.victims}
            expect(plan.outcome == rw.Outcome.OUTCOME_PREEMPT, f"no victims: {plan.reason.code}")
            expect(victims <= self.cheap, "a victim is in another pool")
            expect(len(victims) == 2 * pods, "the victims are not the fewest that make room")
            check_seats(spec, plan.assignments)
        with measured("commit with victims"):
            standing = self.rackwise.commit(plan)
            expect(set(standing.hold.victims) == victims, "the hold awaits other victims")
        with measured("release victims until admitted"):
            for victim in sorted(victims):
                expect(not admitted.ready(), "a gang started before its victims had left")
                expect(self.rackwise.release(victim), "a release changed nothing")
            expect(admitted.wait(PATIENCE), "the victims left, and the gang did not start")
            check_seats(spec, admitted.get().assignments)
        self.release(standing.workload, admitted.get())
        self.cheap -= victims
        self.fill(len(victims))


class Reader(Paced, FastHttpUser):
    """Polls the admin port, as a dashboard does."""

    slowness = 5
    network_timeout = connection_timeout = PATIENCE

    def turn(self):
        self.read("/v1/topology", self.check_topology)
        self.read("/v1/queues", self.check_queues)

    def read(self, path, check):
        token = os.environ.get("RACKWISE_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        options = {"headers": headers, "catch_response": True, "allow_redirects": False}
        with self.client.get(path, **options) as response:
            try:
                expect(response.status_code == 200, f"HTTP status {response.status_code}")
                check(response.json())
            except (WrongAnswerError, LookupError, TypeError, ValueError) as error:
                response.failure(error)

    def check_topology(self, page):
        expect(page["domains"], "no domain is listed")
        for domain in page["domains"]:
            room, used = domain["allocatable"][GPU], domain["used"].get(GPU, 0)
            expect(0 <= used <= room, "a domain is overbooked")
            expect(room and room % (RACK_NODES * NODE_GPUS) == 0, "a domain lacks nodes")

    def check_queues(self, page):
        used = {
            queue["name"]: sum(quota["used"] for quota in queue["quotas"])
            for queue in page["queues"]
        }
        expect(used["all"] == sum(used[name] for name in QUEUES), "the queues do not add up")
