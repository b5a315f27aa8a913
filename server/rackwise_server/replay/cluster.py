"""The empty cluster that a replay starts on, and the workload that a job becomes in it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from msgspec.structs import replace

from ..lifecycle.transaction import Transaction
from ..model.objects import (
    ANYWHERE,
    Device,
    DeviceRequest,
    Filters,
    Kind,
    Level,
    Mode,
    Node,
    Object,
    PodSet,
    Queue,
    Quota,
    Strategy,
    Topology,
    TopologyRequest,
    VictimRule,
    Workload,
)
from ..model.selectors import NodeTerm, Requirement, Toleration
from ..model.values import FrozenMap
from ..state.snapshot import Snapshot
from ..wire import limits
from .sheet import refusal
from .trace import WHOLE, Job, Trace

_POOL = "\0pool"
"""The parent of the queues that are made for a trace. No trace can name it."""
_PARTS = "rackwise/milligpus"
"""What a job that takes part of a GPU asks of it."""


@dataclass(frozen=True, slots=True)
class Rules:
    """What a trace does not say about its jobs."""

    gpu_resource: str = "nvidia.com/gpu"
    model_label: str = "nvidia.com/gpu.product"
    level: str = ""
    """The label or tier name that means a rack. Empty: the level just above the nodes."""
    locality: str = "preferred"
    """Whether one rack is "preferred" or "required" for a gang of several pods, or "none"."""
    reclaim: bool = False
    """Whether the queues that are made for a trace evict to get their shares back."""
    eviction_delay: float = 30.0
    checkpoint_every: float = 0.0
    """0: an evicted job starts over."""
    over_time_limit: float = 0.0
    """How long past its limit a job runs before it is ended."""
    movable_up_to: int = 0
    """Jobs of at most this many GPUs agree to be moved."""


def grid(
    resource: str, nodes: int, gpus_per_node: int, nodes_per_rack: int, racks_per_block: int
) -> Iterator[Object]:
    yield Topology("racks", ("block", "rack"))
    room, width = FrozenMap({resource: gpus_per_node}), len(str(nodes))
    for index in range(nodes):
        rack = index // nodes_per_rack
        block = rack // racks_per_block
        labels = FrozenMap(block=f"block-{block:0{width}}", rack=f"rack-{rack:0{width}}")
        yield Node(f"node-{index:0{width}}", labels, room)


class Cluster:
    def __init__(
        self, objects: Iterable[Object], trace: Trace, rules: Rules, strategy: Strategy
    ) -> None:
        """Of two objects with one name, the later stands."""
        self.rules = rules
        txn = Transaction(Snapshot(), 0.0)
        txn.apply({(item.kind, item.name): item for item in objects}.values())
        # A trace names queues and no namespaces.
        queues: list[Queue] = list(txn.snapshot.objects[Kind.QUEUE].values())
        txn.apply([replace(queue, namespace_selector=()) for queue in queues])
        if strategy:
            txn.apply([replace(txn.snapshot.policy, strategy=strategy)])
        self._nodes: list[Node] = list(txn.snapshot.objects[Kind.NODE].values())
        sizes = self._usable_sizes()
        self._check_needs(trace)
        if any(job.part < WHOLE for job in trace.jobs):
            txn.apply([_with_devices(node, rules.gpu_resource) for node in self._nodes])
        self.nodes, self.gpus, self._largest = len(sizes), sum(sizes), max(sizes)
        if not txn.snapshot.objects[Kind.QUEUE]:
            txn.apply(self._equal_queues(sorted({job.queue for job in trace.jobs} - {""})))
        self.snapshot = txn.snapshot
        self._check_queues(trace)
        self.rack_of: dict[str, int] = {}
        """Empty if there is no topology."""
        self._topology = self._find_racks()

    def _usable_sizes(self) -> list[int]:
        resource = self.rules.gpu_resource
        usable = [node for node in self._nodes if node.ready and not node.cordoned]
        if sizes := [size for node in usable if (size := node.allocatable.get(resource))]:
            return sizes
        if not usable:
            raise refusal("the cluster has no usable node; give --nodes, or Nodes with -f")
        known = ", ".join(sorted({name for node in usable for name in node.allocatable}))
        raise refusal(f"no usable node has {resource}; give --gpu-resource one of: {known}")

    def _check_needs(self, trace: Trace) -> None:
        """Refuses a column that no node could answer, since none of its jobs would ever run."""
        resources = {name for node in self._nodes for name in node.allocatable}
        has_models = any(self.rules.model_label in node.labels for node in self._nodes)
        for job in trace.jobs:
            for resource, amount in (("cpu", job.millicpus), ("memory", job.mebibytes)):
                if amount and resource not in resources:
                    raise refusal(
                        f"{trace.name}, line {job.line}: the job asks for {resource}, which no "
                        "node has; give Nodes that do with -f"
                    )
            if job.models and not has_models:
                raise refusal(
                    f"{trace.name}, line {job.line}: the job names GPU models, but no node has the "
                    f"label {self.rules.model_label}; give --model-label the one that they have"
                )

    def _equal_queues(self, names: list[str]) -> Iterator[Queue]:
        for index, name in enumerate(names):
            share = self.gpus // len(names) + (index < self.gpus % len(names))
            yield Queue(
                name,
                parent=_POOL,
                quotas=FrozenMap({("", self.rules.gpu_resource): Quota(share=share)}),
                unlimited_prefixes=("cpu", "memory", _PARTS),
                within_queue=VictimRule.LOWER_PRIORITY,
                reclaim=VictimRule.ANY if self.rules.reclaim else VictimRule.NEVER,
            )

    def _check_queues(self, trace: Trace) -> None:
        known = {name for name, queue in self.snapshot.queues.items() if not queue.children}
        for job in trace.jobs:
            if job.queue and job.queue not in known:
                raise refusal(
                    f"{trace.name}, line {job.line}: the files have no queue {job.queue!r} that "
                    f"takes workloads; add it, or use one of: {', '.join(sorted(known)[:40])}"
                )

    def _find_racks(self) -> TopologyRequest:
        """Fills `rack_of`, and returns what a gang asks for."""
        name, trees = self.rules.level, self.snapshot.forest.shown()
        for tree in trees:
            lowest = [Level(tier=tier) for tier in tree.tiers[:1]]
            for level in (Level(label=name), Level(tier_name=name)) if name else lowest:
                if (layer := tree.layer_of(level)) is None:
                    continue
                names = [node.name for node in self._nodes]
                positions = tree.positions([self.snapshot.node_ids[node] for node in names])
                self.rack_of = dict(zip(names, tree.layers[layer].cells_at(positions).tolist()))
                return {
                    "required": TopologyRequest(required=level),
                    "preferred": TopologyRequest(preferred=level),
                }.get(self.rules.locality, ANYWHERE)
        if name or self.rules.locality == "required":
            known = [n for tree in trees for n in tree.level_names() if not n.startswith("tier ")]
            mend = f"use one of: {', '.join(known)}" if known else "add a Topology or HyperNodes"
            raise refusal(f"the cluster has no level {name or 'for racks'}; {mend}")
        return ANYWHERE

    def pods(self, job: Job) -> int:
        return job.pods or -(-job.gpus // self._largest) or 1

    def workload(self, name: str, job: Job) -> Workload:
        pods = self.pods(job)
        return Workload(
            name,
            _pod_sets(
                self.rules, pods, job.gpus, job.part, job.millicpus, job.mebibytes, job.models
            ),
            created=job.submit,
            mode=Mode.QUEUED,
            priority=job.priority,
            queue=job.queue,
            topology=self._topology if pods > 1 else ANYWHERE,
            movable=0 < job.gpus <= self.rules.movable_up_to,
            time_limit=job.time_limit,
        )


@cache
def _pod_sets(
    rules: Rules,
    pods: int,
    gpus: int,
    part: int,
    millicpus: int,
    mebibytes: int,
    models: tuple[str, ...],
) -> tuple[PodSet, ...]:
    """The GPUs, divided as evenly as they can be. Each pod has an equal part of the rest."""
    each, larger = divmod(gpus, pods)
    others = {"cpu": -(-millicpus // pods), "memory": -(-mebibytes * 2**20 // pods)}
    filters = Filters(
        affinity=(NodeTerm((Requirement(rules.model_label, "In", models),)),) if models else (),
        # GPU nodes are commonly tainted with the resource's name, which every GPU job tolerates.
        tolerations=(Toleration(rules.gpu_resource, "Exists"),),
    )
    found = []
    for name, count, size in (("main", pods - larger, each), ("larger", larger, each + 1)):
        devices = DeviceRequest(FrozenMap({_PARTS: part}), size) if part < WHOLE else None
        requests = others | ({_PARTS: part * size} if devices else {rules.gpu_resource: size})
        asked = FrozenMap({resource: n for resource, n in sorted(requests.items()) if n})
        found += [PodSet(name, count, asked, filters=filters, devices=devices)] if count else []
    return tuple(found)


def _with_devices(node: Node, resource: str) -> Node:
    """The node, with each of its GPUs as a device that jobs can share."""
    count, capacity = (
        min(node.allocatable.get(resource, 0), limits.DEVICES),
        FrozenMap({_PARTS: WHOLE}),
    )
    devices = tuple(Device(str(index), capacity, resource) for index in range(count))
    allocatable = FrozenMap({**node.allocatable, _PARTS: count * WHOLE})
    return replace(node, allocatable=allocatable, devices=devices) if count else node
