"""One object of each kind, with every field set somewhere."""

from rackwise.v1 import objects_pb2 as pb
from tests.service.support import wrapped

_IDENTITY = {"uid": "u-1", "generation": 3}
_THEN = {"seconds": 1_700_000_000, "nanos": 250_000_000}
_REQUIREMENT = {"key": "zone", "operator": "In", "values": ["a", "b"]}
_SELECTOR = {"match_expressions": [_REQUIREMENT]}
_TAINTS = [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]
_TOLERATIONS = [{"key": "gpu", "operator": "Equal", "value": "yes", "effect": "NoSchedule"}]
_TOPOLOGY = {"required": {"tier": 2}, "preferred": {"label": "rack"}, "unconstrained": True}
_BY_NAME = {"key": "metadata.name", "operator": "NotIn", "values": ["n"]}
_POD_SET = {
    "name": "workers",
    "count": 4,
    "min_count": 0,
    "requests": {"cpu": 1500},
    "node_selector": {"zone": "a"},
    "node_affinity_note": "a volume",
    "node_affinity": [{**_SELECTOR, "match_fields": [_BY_NAME]}],
    "tolerations": _TOLERATIONS,
    "topology": _TOPOLOGY,
    "slices": [{"size": 2, "topology": {"required": {"tier_name": "leaf"}}}],
    "group": {"name": "g", "topology": _TOPOLOGY},
    "unsupported": ["a claim"],
    "labels": {"app": "w"},
    "pod_rules": [
        {"kind": "KIND_SPREAD", "topology_key": "zone", "selector": _SELECTOR, "namespaces": ["a"]}
        | {"max_skew": 1, "min_domains": 2, "size": 2}
        | dict.fromkeys(("all_namespaces", "ignores_node_affinity", "honors_taints"), True)
    ],
    "host_ports": ["UDP/53"],
    "volumes": [{"name": "disk", "node_affinity": [_SELECTOR]}],
    "devices": {"count": 2, "amounts": {"cpu": 1}},
}


def _all(*flags):
    return dict.fromkeys(flags, True)


_VALUES = [
    pb.Node(
        name="n",
        labels={"rack": "r", "zone": "a"},
        taints=_TAINTS,
        allocatable={"cpu": 64_000, "gpu": 1, "pods": 110},
        devices=[{"name": "g0", "capacity": {"cpu": 10}, "resource": "gpu"}],
        **_all("not_ready", "cordoned"),
    ),
    pb.Topology(name="racks", levels=["zone", "rack"]),
    pb.HyperNode(
        name="h",
        tier=2,
        tier_name="spine",
        nodes=["n"],
        node_patterns=["^n$"],
        node_selectors=[_SELECTOR],
        children=["leaf-1"],
        isolated=True,
    ),
    pb.Flavor(
        name="f",
        node_labels={"zone": "a"},
        taints=_TAINTS,
        tolerations=_TOLERATIONS,
        topology="racks",
    ),
    pb.Queue(
        default_time_limit={"seconds": 7200},
        name="q",
        parent="root",
        model=pb.QUOTA_MODEL_DIVIDED,
        quotas=[
            {"flavor": "f", "resource": "cpu", "share": 5, "guarantee": 0, "ceiling": 9}
            | {"lending_limit": 1, "borrowing_limit": 2}
        ],
        resource_groups=[{"resources": ["cpu"], "flavors": ["f"]}],
        preemption={"within_queue": 2, "reclaim": 4}
        | {"while_borrowing": True, "while_borrowing_max_priority": 0},
        flavor_search=_all("avoid_borrowing", "stop_at_preemption", "preempt_before_borrowing"),
        namespace_selector=_SELECTOR,
        weight=0,
        priority=-2,
        closed_reason="it is being deleted",
        unsupported={"f": "the admission check c"},
        unlimited_prefixes=["rdma/"],
        node_selector=_SELECTOR,
        **_all("closed", "strict_fifo", "unreclaimable"),
        **_all("needs_every_flavor", "shares_by_weight", "keeps_share_for_first"),
    ),
    pb.LocalQueue(name="local", namespace="team", queue="q", closed=True),
    pb.Namespace(name="team", labels={"zone": "a"}),
    pb.PriorityClass(name="high", value=100, never_preempts=True),
    pb.Policy(
        name="policy",
        max_bookings=3,
        end_grace={"seconds": 20},
        eviction_patience={"seconds": 300},
        usage_half_life={"seconds": 86400},
        fair_sharing=True,
        moves_per_hour=5,
        ancestor_reclaim_level=1,
        strategy=pb.STRATEGY_SPREAD,
        sample_percent=50,
        zone_label="zone",
        hold_timeout={"seconds": 3_000_000_000},
        gather_after={},
        refusal_backoff={"seconds": 1, "nanos": 500_000_000},
        search_steps=5000,
    ),
    pb.Workload(
        name="of-sets",
        namespace="team",
        aliases=["job"],
        create_time=_THEN,
        mode=pb.MODE_OBSERVED,
        priority=0,
        priority_class="high",
        queue="q",
        local_queue="local",
        time_limit={"seconds": 3600},
        end_time=_THEN,
        expected_duration={"seconds": 1800},
        pod_sets=[_POD_SET],
        min_count=2,
        topology=_TOPOLOGY,
        strategy=pb.STRATEGY_BALANCED,
        eviction_cost=0,
        min_runtime={"seconds": 60},
        repair_after={"seconds": 300},
        pause_reason="gated",
        movable=True,
        flavors=["f"],
        min_resources={"cpu": 9000},
        budgets=[{"name": "b", "allowed": 1, "pods": ["p"]}],
        running={
            "queue": "q",
            "charges": [{"flavor": "f", "resource": "cpu", "amount": 3000}],
            "seats": [
                {"pod_set": "workers", "count": 1, "node": "n"},
                {"pod_set": "workers", "count": 1, "labels": {"rack": "r"}},
            ],
            "start_time": _THEN,
            "leaving": True,
        },
        **_all("paused", "elastic", "protected", "never_preempts", "preempts_above_minimum"),
    ),
    pb.Workload(
        name="of-pods",
        namespace="team",
        create_time=_THEN,
        mode=pb.MODE_CALLER,
        pod_set_minimums={"workers": 1},
        sub_groups=[
            {"name": "s", "selector": _SELECTOR, "label_keys": ["part"], "size": 2}
            | {"min_count": 1, "topology": _TOPOLOGY}
        ],
    ),
    pb.Reservation(
        name="r",
        start_time=_THEN,
        end_time={"seconds": 1_800_000_000},
        nodes=["n"],
        node_selectors=[_SELECTOR],
        queues=["q"],
        lead_time={"seconds": 60},
    ),
    pb.Pod(
        devices=["g0", "g1"],
        name="p",
        namespace="team",
        requests={"cpu": 1500},
        node="n",
        priority=7,
        start_time=_THEN,
        workload="of-pods",
        pod_set="workers",
        rank=0,
        labels={"part": "1"},
        template=_POD_SET,
        **_all("terminating", "protected", "never_preempts", "evicts_whole"),
    ),
]
for _value in _VALUES:
    _value.MergeFrom(type(_value)(**_IDENTITY))

EVERY_KIND = [wrapped(value) for value in _VALUES]
