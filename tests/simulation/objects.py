"""Short ways to write the objects of a cluster."""

from rackwise_server.model.objects import (
    Filters,
    Level,
    Mode,
    Node,
    Pod,
    PodSet,
    Queue,
    Quota,
    Topology,
    TopologyRequest,
    VictimRule,
    Workload,
)
from rackwise_server.model.values import FrozenMap

GPU = "gpu"
RACKS = Topology("racks", ("rack",))
ONE_RACK = TopologyRequest(required=Level("rack"))
NEAR = TopologyRequest(preferred=Level("rack"))


def amounts(gpus):
    """From a number of GPUs, or from any resources."""
    return FrozenMap(gpus if isinstance(gpus, dict) else {GPU: gpus})


def node(name, gpus=8, rack="r1", **labels):
    return Node(name, FrozenMap({"rack": rack, "host": name, **labels}), amounts(gpus))


def job(name, gpus=8, pods=1, *, least=None, on=None, mode=Mode.QUEUED, **fields):
    """`gpus` are for each pod. With no pods, its Pods make up its pod sets."""
    if pods:
        filters = Filters(FrozenMap({"host": on} if on else {}))
        shape = PodSet(count=pods, requests=amounts(gpus), filters=filters)
        fields.setdefault("pod_sets", (shape,))
    return Workload(name, uid=fields.pop("uid", name), mode=mode, min_count=least, **fields)


def pod(name, workload, gpus=1, **fields):
    return Pod(name, amounts(gpus), workload=workload, uid=fields.pop("uid", name), **fields)


def queue(name, share=None, parent="", *, quotas=None, **fields):
    """It preempts by priority and reclaims from anyone, unless told otherwise."""
    limits = {key: fields.pop(key) for key in Quota.__struct_fields__ if key in fields}
    if quotas is None:
        quotas = {("", GPU): Quota(share, **limits)} if share is not None or limits else {}
    fields = {"within_queue": VictimRule.LOWER_PRIORITY, "reclaim": VictimRule.ANY} | fields
    return Queue(name, parent, quotas=FrozenMap(quotas), **fields)
