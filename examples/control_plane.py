"""A small control plane: Rackwise decides, and this starts and stops the work.

    python examples/control_plane.py [HOST:PORT]

Each line of input is a job: NAME PRIORITY PODS COMMAND. A pod takes a whole node, and a job's pods
share a rack. The nodes are made up, and a pod is a local process with NODE and RANK in its
environment. It ends when its input and all the jobs have ended.
"""

import math
import os
import shlex
import signal
import subprocess
import sys
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

import rackwise
from rackwise import DecisionKind, Node, Pod, Topology, Workload, deletion

GPUS = {"nvidia.com/gpu": 8}
CLUSTER: list[Topology | Node] = [
    Topology(name="racks", levels=["rack"]),
    *(Node(name=f"n{i}", labels={"rack": f"r{i // 2}"}, allocatable=GPUS) for i in range(4)),
]
GRACE_SECONDS = 10
END = ""  # No line of a file is empty: each has its newline.
T = TypeVar("T")


@dataclass
class Job:
    workload: Workload
    command: list[str]
    pods: list[Pod] = field(default_factory=list)
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)

    @classmethod
    def parse(cls, line: str) -> "Job":
        name, priority, count, program, *arguments = shlex.split(line)
        workload = Workload(
            name=name,
            uid=str(uuid.uuid4()),
            mode=rackwise.Mode.MODE_QUEUED,  # Rackwise admits it, and again after an eviction.
            priority=int(priority),
            pod_sets=[rackwise.PodSet(count=int(count), requests=GPUS)],
            topology=rackwise.TopologyRequest(required=rackwise.Level(label="rack")),
        )
        workload.create_time.GetCurrentTime()  # Its place in the queue outlasts a lost store.
        return cls(workload, [program, *arguments])

    def start(self, nodes: Iterable[str]) -> None:
        name = self.workload.name
        for rank, node in enumerate(nodes):
            pod = Pod(name=f"{name}-{rank}", workload=name, rank=rank, node=node, requests=GPUS)
            pod.uid = str(uuid.uuid4())
            self.pods.append(pod)
            command = ["env", f"NODE={node}", f"RANK={rank}", *self.command]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
            self.processes.append(process)

    def stop(self) -> list[rackwise.Event]:
        """End its processes, and return the events that say that its pods are gone."""
        for ending in (signal.SIGTERM, signal.SIGKILL):
            for process in self.processes:
                if process.poll() is None:
                    os.killpg(process.pid, ending)
            with suppress(subprocess.TimeoutExpired):
                for process in self.processes:
                    process.wait(GRACE_SECONDS)
        gone = [deletion(Pod, f"default/{pod.name}", pod.uid) for pod in self.pods]
        self.pods, self.processes = [], []
        return gone


class ControlPlane:
    stream: rackwise.SyncStream

    def __init__(self, client: rackwise.Client, lines: Iterable[str]) -> None:
        self.client = client
        self.lines = in_background(chain(lines, [END]))
        self.more_input = True
        self.jobs: dict[str, Job] = {}

    def run(self) -> None:
        """The client resumes by itself after a break. Only lost history needs a fresh start."""
        try:
            while self.more_input or self.jobs:
                try:
                    with self.client.sync("example", max_silence=30) as self.stream:
                        self.follow(self.catch_up())
                except (rackwise.StoreReset, rackwise.WatchExpired):
                    say("lost track: sending everything again")
        finally:
            for job in self.jobs.values():
                job.stop()

    def catch_up(self) -> rackwise.Header:
        """Send all that exists, and carry out all that is decided. Returns where to watch from."""
        # With the running pods in it, a server that has lost its store leaves them where they are.
        workloads = [job.workload for job in self.jobs.values()]
        pods = [pod for job in self.jobs.values() for pod in job.pods]
        self.stream.replace([Topology, Node, Workload, Pod], [*CLUSTER, *workloads, *pods])
        # An omitted workload is kept if it has a decision, but these have ended here.
        self.stream.send(*(deletion(Workload, name) for name in self.stream.flush().kept))
        listed = self.client.standings()
        for standing in listed.standings:
            if standing.HasField("eviction"):
                self.evict(standing.workload, standing.uid, standing.eviction)
            elif standing.HasField("admission"):
                self.admit(standing.workload, standing.uid, standing.admission)
        return listed.header

    def follow(self, header: rackwise.Header) -> None:
        decisions = in_background(self.client.watch(header))
        while self.more_input or self.jobs:
            for decision in take_all(decisions):
                if decision.kind == DecisionKind.DECISION_KIND_ADMITTED:
                    self.admit(decision.workload, decision.uid, decision.admission)
                elif decision.kind == DecisionKind.DECISION_KIND_EVICTING:
                    self.evict(decision.workload, decision.uid, decision.eviction)
            self.submit()
            self.reap()
            self.stream.wait(timeout=0.1)  # Raises if the stream has failed for good.

    def submit(self) -> None:
        for line in take_all(self.lines):
            if line == END:
                self.more_input = False
            elif line.strip() and not line.lstrip().startswith("#"):
                try:
                    self.add(Job.parse(line))
                except ValueError as error:
                    say(f"skipped {line.strip()!r}: {error}; write NAME PRIORITY PODS COMMAND")

    def add(self, job: Job) -> None:
        name = f"default/{job.workload.name}"
        if name in self.jobs:
            raise ValueError("that name is in use")
        self.jobs[name] = job
        self.stream.send(job.workload)
        if refused := self.stream.flush().refused:
            del self.jobs[name]
            raise ValueError(refused[0].reason.message)

    def admit(self, name: str, uid: str, admission: rackwise.Admission) -> None:
        # A decision may be met twice, once listed and once watched, so acting on one is idempotent.
        job = self.jobs.get(name)
        if job and job.workload.uid == uid and not job.pods:
            (seats,) = admission.assignments
            job.start(node for node, count in zip(seats.nodes, seats.counts) for _ in range(count))
            say(f"started {name} on {', '.join(seats.nodes)}")
            self.stream.send(*job.pods)

    def evict(self, name: str, uid: str, eviction: rackwise.Eviction) -> None:
        job = self.jobs.get(name)
        if job and job.workload.uid == uid:
            gone = job.stop()  # Jobs here are not elastic, so they go whole.
            say(f"stopped {name}: {eviction.reason.message}")
            self.stream.send(*gone)
            self.stream.flush()
            # Deleting its Pods is enough, unless it was evicted before the server heard of them.
            self.client.release(name, eviction.id)

    def reap(self) -> None:
        for name, job in list(self.jobs.items()):
            codes = [process.poll() for process in job.processes]
            if any(codes) or (codes and None not in codes):
                gone = job.stop()
                del self.jobs[name]
                say(f"{'failed' if any(codes) else 'finished'} {name}")
                self.stream.send(*gone, deletion(Workload, name, job.workload.uid))


def in_background(items: Iterable[T]) -> SimpleQueue[T | Exception]:
    """A queue that a thread fills with the items, and with the error if one ends them."""
    queue: SimpleQueue[T | Exception] = SimpleQueue()

    def fill() -> None:
        try:
            for item in items:
                queue.put(item)
        except Exception as error:
            queue.put(error)

    Thread(target=fill, daemon=True).start()
    return queue


def take_all(queue: SimpleQueue[T | Exception]) -> Iterable[T]:
    while not queue.empty():
        if isinstance(item := queue.get(), Exception):
            raise item
        yield item


def say(text: str) -> None:
    print(text, flush=True)


if __name__ == "__main__":
    address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:7070"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    say(f"connecting to {address}")
    with suppress(KeyboardInterrupt), rackwise.Client(address, timeout=math.inf) as client:
        ControlPlane(client, sys.stdin).run()
