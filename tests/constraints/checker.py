"""Kubernetes' filters, one pod at a time, on plain dicts. It shares no code with the server.

A node has a name, labels, whole `gpus` and the size of each of its `cards`, which are those GPUs. A
pod has a namespace, labels, `gpus` or a `part` (cards, amount), ports and rules. Once it is bound
it has a node and its cards. A pod with an exclusive rule has a `team`.
"""

from itertools import combinations

HOST = "kubernetes.io/hostname"


def matches(rule, owner, other):
    in_scope = rule["everywhere"] or other["namespace"] == owner["namespace"]
    value = other["labels"].get(rule["label"])
    return in_scope and (value is not None if rule["value"] is None else value == rule["value"])


def _together(nodes, key, a, b):
    value = nodes[a]["labels"].get(key)
    return value is not None and value == nodes[b]["labels"].get(key)


def _repels(nodes, owner, at, other, there):
    for rule in owner["rules"]:
        mates = rule["kind"] == "exclusive" and owner["team"] == other.get("team")
        if mates and not _together(nodes, rule["key"], at, there):
            return True
        repels = rule["kind"] in ("anti", "exclusive") and not mates
        if repels and matches(rule, owner, other) and _together(nodes, rule["key"], at, there):
            return True
    return at == there and bool(set(owner["ports"]) & set(other["ports"]))


def _has_affinity(nodes, bound, pod, at):
    rules = [rule for rule in pod["rules"] if rule["kind"] == "affinity"]
    liked = [other for other in bound if all(matches(rule, pod, other) for rule in rules)]
    if all(any(_together(nodes, r["key"], at, o["node"]) for o in liked) for r in rules):
        return True
    anywhere = any(r["key"] in nodes[o["node"]]["labels"] for r in rules for o in liked)
    return not anywhere and all(matches(rule, pod, pod) for rule in rules)


def _is_spread(nodes, bound, pod, at):
    rules = [rule for rule in pod["rules"] if rule["kind"] == "spread"]
    for rule in rules:
        counted = {
            name: node["labels"][rule["key"]]
            for name, node in nodes.items()
            if all(each["key"] in node["labels"] for each in rules)
            if rule["ignores"] or pod["on"].items() <= node["labels"].items()
        }
        counts = dict.fromkeys(counted.values(), 0)
        for other in bound:
            if other["node"] in counted and matches(rule, pod, other):
                counts[counted[other["node"]]] += 1
        fewest = min(counts.values()) if len(counts) >= rule["domains"] else 0
        if counts[counted[at]] + matches(rule, pod, pod) - fewest > rule["skew"]:
            return False
    return True


def _has_room(node, pods):
    used = {}
    for pod in pods:
        for card in pod["cards"]:
            used[card] = used.get(card, 0) + pod["part"][1]
    whole = sum(pod["gpus"] for pod in pods) + len(used)
    cards = node["cards"]
    return whole <= node["gpus"] and all(n <= cards.get(card, 0) for card, n in used.items())


def passes(nodes, bound, pod):
    """Whether the pod, which has its node and its cards, may be bound beside the others."""
    at, labels = pod["node"], nodes[pod["node"]]["labels"]
    needed = {rule["key"] for rule in pod["rules"] if rule["kind"] != "anti"}
    return (
        pod["on"].items() <= labels.items()
        and needed <= labels.keys()
        and len(set(pod["cards"])) == (pod["part"][0] if pod["part"] else 0)
        and _has_room(nodes[at], [pod, *(other for other in bound if other["node"] == at)])
        and not any(
            _repels(nodes, pod, at, other, other["node"])
            or _repels(nodes, other, other["node"], pod, at)
            for other in bound
        )
        and _has_affinity(nodes, bound, pod, at)
        and _is_spread(nodes, bound, pod, at)
    )


def can_be_bound(nodes, bound, pods):
    """Whether the pods, which have their nodes, pass in some order."""
    failed = set()

    def bind(done):
        if len(done) == len(pods):
            return True
        if done in failed:
            return False
        failed.add(done)
        there = [*bound, *(pods[index] for index in done)]
        rest = (index for index in range(len(pods)) if index not in done)
        return any(passes(nodes, there, pods[i]) and bind(done | {i}) for i in rest)

    return bind(frozenset())


def ways_for(nodes, pod):
    for name, node in nodes.items():
        for cards in combinations(node["cards"], pod["part"][0] if pod["part"] else 0):
            yield pod | {"node": name, "cards": cards}


def fits(nodes, bound, pods, within=None):
    """Whether there are nodes for these pods, bound in this order, in one domain of `within`."""
    failed = set()

    def extend(done):
        if len(done) == len(pods):
            return True
        if (key := tuple(sorted((p["node"], p["cards"], p["team"]) for p in done))) in failed:
            return False
        failed.add(key)
        return any(
            (not within or _together(nodes, within, way["node"], [*done, way][0]["node"]))
            and passes(nodes, [*bound, *done], way)
            and extend([*done, way])
            for way in ways_for(nodes, pods[len(done)])
        )

    return extend([])
