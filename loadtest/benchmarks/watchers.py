"""What open watches add to the server's CPU time for a write."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from statistics import mean
from typing import Any

import grpc

import rackwise as rw
from rackwise.v1.scheduler_pb2 import WatchDecisionsRequest
from rackwise.v1.scheduler_pb2_grpc import SchedulerStub

from . import shapes
from .measure import Pair, expect
from .server import Server, running_server

_WATCHERS = 250
_WRITES = 500
_ROUNDS = 2
_SETTLE_SECONDS = 0.5


def commit_costs() -> list[Pair]:
    """Commits, which every watcher is sent, and changes to nodes, which none is."""
    with running_server() as server:
        client, numbers = server.client, count()
        server.replace(shapes.cluster(1000))

        def commit() -> None:
            pods = rw.PodSet(count=1, requests={"cpu": 1000})
            workload = rw.Workload(name=f"w{next(numbers)}", pod_sets=[pods])
            plan = client.plan(workload, commit=True)
            expect(plan.outcome == rw.Outcome.OUTCOME_PLACED, "a commit was not placed")

        def change_a_node() -> None:
            client.apply(shapes.node(0, cpu=96_001 + next(numbers)))

        pairs = []
        for name, write, decisions in (("commit", commit, _WRITES), ("change", change_a_node, 0)):
            costs = [
                [_cost(server, write, watchers, decisions) for watchers in (0, _WATCHERS)]
                for _ in range(_ROUNDS)
            ]
            title = f"a {name} with {_WATCHERS} watchers over none"
            pairs.append(Pair(title, *map(mean, zip(*costs)), "CPU ms"))
        return pairs


def _cost(server: Server, write: Callable[[], None], watchers: int, decisions: int) -> float:
    """The time runs until every watcher has read every decision."""
    with ExitStack() as stack:
        streams = [_watch(stack, server.address) for _ in range(watchers)]
        time.sleep(_SETTLE_SECONDS)
        before = server.cpu_ms()
        for _ in range(_WRITES):
            write()
        for stream in streams:
            received = 0
            while received < decisions:
                received += len(next(stream).decisions)
            expect(received == decisions, f"a watcher got {received} of {decisions} decisions")
        return (server.cpu_ms() - before) / _WRITES


def _watch(stack: ExitStack, address: str) -> Any:
    """Opens a watch on a connection of its own, and reads its first reply."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    channel = stack.enter_context(grpc.insecure_channel(address, options))
    stream = SchedulerStub(channel).WatchDecisions(WatchDecisionsRequest(), timeout=600)
    next(stream)
    return stream
