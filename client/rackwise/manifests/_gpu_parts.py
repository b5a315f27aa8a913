"""Counts the parts of GPUs in whole files, on each GPU.

A GPU has memory and thousandths. A part is charged to both, so that pods that ask by memory and
pods that ask by fraction see each other. That is exact where the GPUs that a pod could use are of
one size. Otherwise a part of some memory counts as a fraction of the smallest.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from fractions import Fraction
from math import ceil, floor
from typing import NamedTuple

from rackwise.manifests import _gpu_dialects as dialects
from rackwise.manifests import _kai
from rackwise.manifests._context import Context
from rackwise.manifests._errors import ManifestError
from rackwise.manifests._field_table import UNREAD_PART
from rackwise.manifests._gpu_dialects import GPU, KAI, Card, Dialect, Part
from rackwise.manifests._limits import INT64
from rackwise.manifests._manifest import Type
from rackwise.manifests._relations import Entry, Gang, Requester, requesters
from rackwise.manifests._remarks import Remarks
from rackwise.v1.objects_pb2 import QUOTA_MODEL_POOLED, Node, PodSet, Queue, Quota

_NODE = Type("", "Node")


class _Host(NamedTuple):
    node: Node
    dialect: Dialect
    cards: list[Card]


def count_parts(
    entries: list[Entry], gangs: list[Gang], context: Context, remarks: Remarks
) -> None:
    """Adds the GPUs that may be shared to the Nodes, and the parts to the Pods and pod sets."""
    everyone = requesters(entries, gangs, bool)
    parts: dict[Dialect, list[tuple[Requester, Part]]] = defaultdict(list)
    for each in everyone:
        try:
            if found := dialects.part_of(each.manifest, each.requests):
                parts[found[0]].append((each, found[1]))
        except ManifestError as error:
            # A bound pod is counted whatever it says.
            _replace_refusal(each.constraints, f"{UNREAD_PART}, since {error}"[:500])
    nodes = [entry.converted.node for entry in entries if entry.converted.HasField("node")]
    hosts = {host.node.name: host for host in _hosts(nodes, context, for_kai=KAI in parts)}
    for host in hosts.values():
        _add_devices(host)
    queues = [entry.converted.queue for entry in entries if entry.converted.HasField("queue")]
    for dialect, own in parts.items():
        theirs = {name: host for name, host in hosts.items() if host.dialect == dialect}
        has_quota = bool(dialect.whole) and any(map(_limits_gpus, queues))
        by_fraction = any(part.fraction and not each.node for each, part in own)
        sizer = _Sizer(dialect, theirs, by_fraction or (has_quota and dialect == KAI), remarks)
        for each, part in own:
            sizer.add(each, part)
        # No ClusterQueue would cover what the pods do not ask for by name.
        implied = {dialect.thousandths, dialect.sharers} - {"", dialect.number}
        implied |= {dialect.memory} if by_fraction or dialect == KAI else set()
        for queue in queues:
            queue.unlimited_prefixes.extend(
                sorted(implied) if queue.model == QUOTA_MODEL_POOLED else ()
            )
        if dialect == KAI:
            _release_reserved(everyone, sizer.groups)
        if has_quota:
            _mirror_quota(dialect, entries, everyone, context)


def _replace_refusal(pods: PodSet, *instead: str) -> None:
    pods.unsupported[:] = [*(rule for rule in pods.unsupported if rule != UNREAD_PART), *instead]


def _hosts(nodes: list[Node], context: Context, *, for_kai: bool) -> Iterator[_Host]:
    for node in nodes:
        if found := context.get(_NODE, node.name, dialects.registered_cards):
            yield _Host(node, *found)
        elif for_kai and not node.devices and (count := node.allocatable.get(GPU)):
            yield _Host(node, KAI, dialects.kai_cards(node.labels, count))


def _add_devices(host: _Host) -> None:
    node, dialect, cards = host
    for card in cards:
        capacity = _amounts(dialect, card.memory, 1000, card.sharers, card.cores)
        node.devices.add(name=card.name, resource=dialect.whole, capacity=capacity)
    # A device plugin counts each GPU once for each sharer, and its other totals may be scaled.
    for resource in (dialect.memory, dialect.cores, dialect.sharers):
        node.allocatable.pop(resource, None)
    if dialect.whole and dialect.register:
        node.allocatable[dialect.whole] = len(cards)


def _amounts(
    dialect: Dialect, memory: int, thousandths: int, sharers: int, cores: int
) -> dict[str, int]:
    names = dialect.memory, dialect.thousandths, dialect.sharers, dialect.cores
    return {r: n for r, n in zip(names, (memory, thousandths, sharers, cores)) if r and n}


class _Sizer:
    """Works out the amounts of one dialect's parts."""

    def __init__(
        self, dialect: Dialect, hosts: Mapping[str, _Host], by_fraction: bool, remarks: Remarks
    ) -> None:
        self._dialect, self._hosts, self._remarks = dialect, hosts, remarks
        self._by_fraction = by_fraction
        """Whether a waiting part of some memory must be charged thousandths too."""
        self._sizes: dict[frozenset[tuple[str, str]], set[int]] = {}
        self.groups: dict[str, list[str]] = defaultdict(list)
        """KAI's groups on each node. The first has the first GPU."""

    def add(self, each: Requester, part: Part) -> None:
        dialect, template = self._dialect, each.constraints
        if host := self._hosts.get(each.node):
            cards = self._cards_of(part, host)
            sizes = {card.memory for card in cards or host.cards}
            assert each.pod
            each.pod.devices.extend(card.name for card in cards)
        elif each.node:
            return
        else:
            sizes = self._sizes_for(frozenset(template.node_selector.items()))
        smallest = min((size for size in sizes if size >= part.memory), default=0)
        memory, fraction = max(part.memory, floor(part.fraction * smallest)), part.fraction
        if smallest and not fraction and (host or self._by_fraction):
            fraction = Fraction(memory, smallest)
            if each.waiting and max(sizes) > smallest:
                doubt = "GPUs differ in size, so its part counts as the same fraction of any"
                self._remarks.doubt(doubt, each.entry.origin)
        # Where the memory is exact, thousandths that were rounded up would only lose room.
        thousandths = (floor if memory and len(sizes) == 1 else ceil)(fraction * 1000)
        amounts = _amounts(dialect, memory, max(thousandths, int(fraction > 0)), 1, part.cores)
        template.devices.count = part.cards
        template.devices.amounts.update(amounts)
        _replace_refusal(template)
        for resource in (dialect.number, dialect.percentage, dialect.cores):
            each.requests.pop(resource, None)
        each.requests.update({resource: n * part.cards for resource, n in amounts.items()})

    def _cards_of(self, part: Part, host: _Host) -> list[Card]:
        """Empty if there is no telling which they are."""
        if self._dialect == KAI:
            groups = self.groups[host.node.name]
            groups += [group for group in part.on if group not in groups]
            cards = [card for card, group in zip(host.cards, groups) if group in part.on]
        else:
            cards = [card for card in host.cards if card.name in part.on]
        return next((some for some in (cards, host.cards) if len(some) == part.cards), [])

    def _sizes_for(self, selector: frozenset[tuple[str, str]]) -> set[int]:
        if selector not in self._sizes:
            self._sizes[selector] = {
                card.memory
                for node, _, cards in self._hosts.values()
                if all(node.labels.get(key) == value for key, value in selector)
                for card in cards
            }
        return self._sizes[selector]


def _release_reserved(everyone: list[Requester], groups: Mapping[str, Collection[str]]) -> None:
    """KAI holds each shared GPU with a pod of its own, which goes when the sharers do."""
    for each in everyone:
        held = dialects.kai_groups(each.pod.labels) if each.pod and each.node in groups else ()
        if any(group in groups[each.node] for group in held):
            each.requests.pop(GPU, None)


def _limits_gpus(queue: Queue) -> bool:
    return any(quota.resource == GPU and not _kai.is_unlimited(quota) for quota in queue.quotas)


def _mirror_quota(
    dialect: Dialect, entries: list[Entry], everyone: list[Requester], context: Context
) -> None:
    """Repeats each quota of GPUs in a resource that parts and whole GPUs are both charged to."""
    unit, scale = (dialect.sharers, 1) if dialect.sharers else (dialect.thousandths, 1000)

    def scaled(amount: int) -> int:
        return min(amount * scale, INT64 >> 8)

    for each in everyone:
        if count := each.requests.get(GPU):
            each.requests[unit] = each.requests.get(unit, 0) + scaled(count)
    exact = context.read(_kai.QUEUE, _kai.quota_in_thousandths) if dialect == KAI else {}
    for found in (entry.converted for entry in entries):
        node, queue, charges = found.node, found.queue, found.workload.running.charges
        if GPU in node.allocatable and not any(unit in d.capacity for d in node.devices):
            node.allocatable[unit] = scaled(node.allocatable[GPU])
        for charge in [charge for charge in charges if charge.resource == GPU]:
            charges.add(flavor=charge.flavor, resource=unit, amount=scaled(charge.amount))
        for group in queue.resource_groups:
            group.resources.extend([unit] if GPU in group.resources else ())
        for quota in [quota for quota in queue.quotas if quota.resource == GPU]:
            limits = {key.name: scaled(n) for key, n in quota.ListFields() if isinstance(n, int)}
            twin = queue.quotas.add(flavor=quota.flavor, **limits)
            twin.MergeFrom(exact.get(("default", queue.name), Quota()))
            twin.resource = unit
    _kai.keep_within_quota([entry.converted for entry in entries], context)
