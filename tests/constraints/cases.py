"""Small random clusters with pod rules, as the checker's dicts and as the server's objects."""

from dataclasses import dataclass
from random import Random

from rackwise_server.model.objects import (
    Device,
    DeviceRequest,
    Filters,
    Level,
    Mode,
    Node,
    Pod,
    PodSet,
    Topology,
    TopologyRequest,
    Workload,
)
from rackwise_server.model.pod_rules import PodRule, RuleKind
from rackwise_server.model.selectors import Requirement
from rackwise_server.model.values import FrozenMap
from tests.constraints.checker import HOST, passes, ways_for

GANG = "ml/gang"
KINDS = {
    "affinity": RuleKind.AFFINITY,
    "anti": RuleKind.ANTI_AFFINITY,
    "spread": RuleKind.SPREAD,
    "exclusive": RuleKind.EXCLUSIVE,
}


@dataclass
class Case:
    nodes: dict
    bound: list
    """Each is a workload of its own, of priority 0, or a bare pod."""
    sets: dict
    """The gang's pods, by pod set."""
    within: str | None
    as_pods: bool

    def waiting(self):
        return [pod for pods in self.sets.values() for pod in pods]


def _rule(rng, kinds, count):
    kind = rng.choice(kinds)
    return {
        "kind": kind,
        "key": rng.choice([HOST, "rack", "zone", "clique"]),
        "label": "app",
        "value": rng.choice(["a", "a", "b", None]),
        "everywhere": kind != "spread" and rng.random() < 0.2,
        "skew": rng.choice([1, 1, 2]),
        "domains": rng.choice([1, 1, 1, 3]),
        "ignores": rng.random() < 0.3,
        "size": rng.choice([size for size in (0, 1, 2) if not size or count % size == 0]),
    }


def _pod(rng, kinds, most_rules, shares, count=1):
    rules = [_rule(rng, kinds, count) for _ in range(rng.randint(0, most_rules))]
    exclusive = [rule for rule in rules if rule["kind"] == "exclusive"]
    part = (rng.choice([1, 1, 2]), rng.choice([3, 4, 5, 7])) if rng.random() < shares else None
    return {
        "namespace": "ml",
        "labels": rng.choice([{"app": "a"}, {"app": "a"}, {"app": "b"}, {}]),
        "gpus": 0 if part else rng.choice([1, 1, 2]),
        "part": part,
        "cards": (),
        "ports": ["TCP/80"] if rng.random() < 0.15 else [],
        "on": {"zone": "z0"} if rng.random() < 0.1 else {},
        "rules": [rule for rule in rules if rule not in exclusive] + exclusive[:1],
    }


def make_case(seed):
    rng, nodes = Random(seed), {}
    shares = rng.choice([0, 0, 0.6])
    for number in range(rng.randint(2, 7)):
        rack = rng.randrange(4)
        labels = {HOST: f"n{number}", "rack": f"r{rack}", "zone": f"z{rack // 2}"}
        labels |= {"clique": f"c{rng.randrange(3)}"} if rng.random() < 0.85 else {}
        gpus = rng.randint(1, 3 if shares else 4)
        cards = {f"g{card}": 10 for card in range(gpus if shares else 0)}
        nodes[f"n{number}"] = {"labels": labels, "gpus": gpus, "cards": cards}
    bound = []
    for number in range(rng.randint(0, 9)):
        pod = _pod(rng, ["anti", "anti", "exclusive"], rng.random() < 0.3, shares)
        pod |= {"name": f"p{number}", "team": f"p{number}", "bare": rng.random() < 0.25}
        pod["namespace"] = rng.choice(["ml", "ml", "ml", "web"])
        if ways := [way for way in ways_for(nodes, pod) if passes(nodes, bound, way)]:
            bound.append(rng.choice(ways))
    sets = {}
    for name in ("main", "other")[: rng.choice([1, 1, 1, 2])]:
        count = rng.randint(1, 4 if name == "main" else 2)
        pod = _pod(rng, list(KINDS), 2, shares, count)
        sets[name] = [pod | {"team": _team(pod, name, rank)} for rank in range(count)]
    within = rng.choice([None, None, None, "rack", "zone"])
    return Case(nodes, bound, sets, within, rng.random() < 0.4)


def _team(pod, pod_set, rank):
    for rule in pod["rules"]:
        if rule["kind"] == "exclusive":
            return f"{pod_set} {rank // rule['size']}" if rule["size"] else repr(model_rule(rule))
    return ""


def model_rule(rule):
    value = rule["value"]
    selector = (Requirement("app", *(("In", (value,)) if value else ("Exists",))),)
    fields = {
        "spread": {
            "max_skew": rule["skew"],
            "min_domains": rule["domains"],
            "ignores_node_affinity": rule["ignores"],
        },
        "exclusive": {"size": rule["size"]},
    }.get(rule["kind"], {})
    return PodRule(KINDS[rule["kind"]], rule["key"], selector, (), rule["everywhere"], **fields)


def _template(pod, **fields):
    part = pod["part"]
    return PodSet(
        requests=FrozenMap({"memory": part[0] * part[1]} if part else {"gpu": pod["gpus"]}),
        filters=Filters(FrozenMap(pod["on"])),
        rules=tuple(map(model_rule, pod["rules"])),
        host_ports=tuple(pod["ports"]),
        devices=part and DeviceRequest(FrozenMap(memory=part[1]), part[0]),
        **fields,
    )


def _model_pod(name, pod, **fields):
    template = _template(pod)
    return Pod(
        name, template.requests, template=template, labels=FrozenMap(pod["labels"]), **fields
    )


def objects_of(case, mode=Mode.CALLER):
    yield Topology("network", ("zone", "rack", HOST))
    for name, node in case.nodes.items():
        cards = tuple(Device(card, FrozenMap(memory=n), "gpu") for card, n in node["cards"].items())
        room = FrozenMap(gpu=node["gpus"], memory=sum(node["cards"].values()))
        yield Node(name, FrozenMap(node["labels"]), room, devices=cards)
    for pod in case.bound:
        name = f"{pod['namespace']}/{pod['name']}"
        owner = "" if pod["bare"] else name
        yield _model_pod(name, pod, node=pod["node"], workload=owner, devices=pod["cards"])
        if owner:
            yield Workload(owner, created=1.0)
    sets = ()
    if case.as_pods:
        for name, pods in case.sets.items():
            for rank, pod in enumerate(pods):
                yield _model_pod(f"ml/{name}-{rank}", pod, workload=GANG, pod_set=name, rank=rank)
    else:
        sets = tuple(
            _template(pods[0], name=name, count=len(pods), labels=FrozenMap(pods[0]["labels"]))
            for name, pods in case.sets.items()
        )
    topology = TopologyRequest(case.within and Level(case.within))
    yield Workload(GANG, sets, created=2.0, mode=mode, priority=5, topology=topology)


def placed_by(case, assignments):
    """The gang's pods, with the nodes and the cards that they were given."""
    return [
        case.sets[a.pod_set][rank] | {"node": node, "cards": a.devices[index] if a.devices else ()}
        for a in assignments
        for index, (rank, node) in enumerate(zip(a.ranks, a.node_of_each()))
    ]
