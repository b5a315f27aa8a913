"""Adds claimed devices to nodes' capacity and to pods' requests, and keeps that up to date.

An allocated claim is charged to its pod, if that pod is bound and is its only user, so evicting
the pod frees the devices. Otherwise the devices are taken off their node, and whoever uses the
claim must go there. A claim that is not allocated is a request.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, MutableMapping
from typing import NamedTuple, TypeVar

from rackwise.manifests import _selectors
from rackwise.manifests._dra import _objects
from rackwise.manifests._dra._counting import resource_of
from rackwise.manifests._dra._inventory import Inventory, Sorter
from rackwise.manifests._dra._objects import (
    CLAIM,
    CLASS,
    COMPUTE_DOMAIN,
    SLICE,
    TAINT_RULE,
    TAINTED,
    TEMPLATE,
    Allocation,
    Choice,
    Claim,
    DeviceClass,
    DeviceId,
    Request,
    Use,
    Uses,
)
from rackwise.manifests._field_table import UNREAD_CLAIMS
from rackwise.manifests._limits import DEVICE_SELECTORS
from rackwise.manifests._manifest import Manifest, Type
from rackwise.manifests._resource_names import DEVICE_CLASS
from rackwise.v1.objects_pb2 import Node, PodSet

KINDS = (SLICE, CLASS, CLAIM, TEMPLATE, TAINT_RULE, COMPUTE_DOMAIN)

K = TypeVar("K")


class Changes(NamedTuple):
    """What must be read again."""

    nodes: set[str]
    users: set[str]
    everything: bool


class Devices:
    """After `put` or `use`, call `settle` before asking anything.

    `aliases` gives the resource under which quota counts the devices of a class, if it has one.
    """

    def __init__(self, aliases: Mapping[str, str] | None = None) -> None:
        self._aliases = aliases or {}
        self._inventory = Inventory()
        self._classes: dict[str, DeviceClass] = {}
        self._barred: dict[str, DeviceId] = {}
        self._claims: dict[tuple[Type, str], Claim] = {}
        """With the templates, and those that ComputeDomains imply, each under its own type."""
        self._domains: dict[str, str] = {}
        """The template of each ComputeDomain."""
        self._wanted = Counter[Choice]()
        self._choices: list[Choice] = []
        self._holders: dict[DeviceId, set[str]] = defaultdict(set)
        self._uses: dict[str, Uses] = {}
        self._bound: set[str] = set()
        self._users: dict[str, set[str]] = defaultdict(set)
        """By the name of a claim."""
        self._template_users: dict[str, set[str]] = defaultdict(set)
        self._changed = Changes(set(), set(), everything=False)

    def put(self, found: Type, namespace: str, name: str, manifest: Manifest | None) -> None:
        """Stores an object of one of `KINDS`, or with None removes it."""
        key = f"{namespace}/{name}"
        if found == SLICE:
            self._inventory.put(name, _objects.read_slice(manifest) if manifest else None)
        elif found == CLASS:
            self._put_setting(
                self._classes, name, _objects.read_class(manifest) if manifest else None
            )
        elif found == TAINT_RULE:
            rule = _objects.read_taint_rule(manifest) if manifest else None
            self._put_setting(self._barred, name, rule)
        elif found == COMPUTE_DOMAIN:
            made = _objects.read_compute_domain(manifest) if manifest else None
            if old := self._domains.pop(key, ""):
                self._put_claim(found, old, None)
            if made:
                self._domains[key] = f"{namespace}/{made[0]}"
                self._put_claim(found, self._domains[key], made[1])
        else:
            read = _objects.read_claim if found == CLAIM else _objects.read_template
            self._put_claim(found, key, read(manifest) if manifest else None)

    def _put_setting(self, settings: dict[str, K], name: str, new: K | None) -> None:
        if settings.pop(name, None) != new:
            self._changed = self._changed._replace(everything=True)
        if new is not None:
            settings[name] = new

    def _put_claim(self, found: Type, name: str, new: Claim | None) -> None:
        if (old := self._claims.get((found, name))) == new:
            return
        self._touch(name)
        self._claims.pop((found, name), None)
        if old:
            self._wanted -= Counter(request.choice for request in old.requests)
            for device in old.allocation.devices if old.allocation else ():
                _discard(self._holders, device, name)
        if new:
            self._claims[found, name] = new
            self._wanted.update(request.choice for request in new.requests)
            for device in new.allocation.devices if new.allocation else ():
                self._holders[device].add(name)
        self._touch(name)

    def use(self, user: str, uses: Uses, *, bound: bool = False) -> None:
        """Notes the claims of a pod that exists or is to come. With none, it is forgotten."""
        old = self._uses.pop(user, ())
        has_changed = (old, user in self._bound) != (uses, bound and bool(uses))
        self._bound.discard(user)
        for index, name in self._indexed(old):
            _discard(index, name, user)
        for index, name in self._indexed(uses):
            index[name].add(user)
        if uses:
            self._uses[user] = uses
            self._bound.update([user] if bound else ())
        for use in (*old, *uses) if has_changed else ():
            # Beyond two, the number of a claim's users makes no difference.
            if use.claim and len(self._users.get(use.claim, ())) <= 2:
                self._touch(use.claim)

    def _indexed(self, uses: Uses) -> Iterator[tuple[dict[str, set[str]], str]]:
        yield from ((self._users, use.claim) for use in uses if use.claim)
        yield from ((self._template_users, use.template) for use in uses if use.template)

    def _touch(self, name: str) -> None:
        self._changed.users.update(self._users.get(name, ()), self._template_users.get(name, ()))
        if allocation := self._allocation(name):
            self._changed.nodes.update(self._nodes_of(allocation))

    def _allocation(self, name: str) -> Allocation | None:
        claim = self._claims.get((CLAIM, name))
        return claim.allocation if claim else None

    def _nodes_of(self, allocation: Allocation) -> set[str]:
        return {self._inventory.node_of.get(device, "") for device in allocation.devices} - {""}

    def settle(self) -> Changes:
        """Evaluates the selectors that need it, and says what has changed since the last call."""
        (nodes, users, everything), inventory = self._changed, self._inventory
        self._changed = Changes(set(), set(), everything=False)
        choices = sorted(choice for choice in self._wanted if choice.selectors)[:DEVICE_SELECTORS]
        sorter = None
        if everything or choices != self._choices:
            self._choices = choices
            sorter = Sorter(self._classes, choices, self._aliases, list(self._barred.values()))
        restocked, is_new = inventory.settle(sorter)
        for node in restocked:
            for device in inventory.devices_on(node):
                for claim in self._holders.get(device, ()):
                    users.update(self._users.get(claim, ()))
        return Changes(nodes | restocked, users, everything or is_new)

    def add_to_node(self, node: Node) -> None:
        """Adds its devices, less those that no eviction of one pod would free."""
        devices = self._inventory.devices_on(node.name)
        free = [d for d in devices if all(map(self._is_charged, self._holders.get(d, ())))]
        left = self._inventory.count(free)
        for resource in left if len(free) == len(devices) else self._inventory.count(devices):
            # A device plugin may offer the same devices under a class's other name.
            node.allocatable[resource] = node.allocatable.get(resource) or left[resource]

    def _is_charged(self, name: str) -> bool:
        allocation, users = self._allocation(name), self._users.get(name, set())
        return bool(
            allocation and allocation.consumers <= 1 and len(users) == 1 and users <= self._bound
        )

    def add_to_pod(
        self,
        uses: Uses,
        requests: MutableMapping[str, int],
        template: PodSet,
        *,
        bound: bool = False,
    ) -> None:
        """Adds what its claims take to `requests`, and what else they ask to `template`."""
        if UNREAD_CLAIMS in template.unsupported:
            template.unsupported.remove(UNREAD_CLAIMS)
        taken, held, unsupported = Counter[str](), Counter[str](), list[str]()
        for name in [name for name in requests if name.startswith(DEVICE_CLASS)]:
            taken.update(
                dict.fromkeys(self._inventory.counting.charges(name) - {name}, requests[name])
            )
        for use in uses:
            allocation = self._allocation(use.claim)
            if use.stands_for_requests and not allocation:
                continue
            if not allocation:
                claim = self._claim_for(use)
                for request in claim.requests if claim else ():
                    taken.update(dict.fromkeys(self._charges(request.choice), request.devices))
                unsupported += () if bound else self._refusals(use, claim)
            elif not bound:
                nodes = allocation.nodes or _selectors.named_nodes(
                    sorted(self._nodes_of(allocation))
                )
                if nodes:
                    template.volumes.add(name=f"resource claim {use.claim}", node_affinity=nodes)
            elif self._is_charged(use.claim):
                (held if use.stands_for_requests else taken).update(
                    self._inventory.count(allocation.devices)
                )
        for resource in held | taken:
            requests[resource] = max(requests.get(resource, 0), held[resource]) + taken[resource]
        if unsupported:
            template.unsupported.extend(dict.fromkeys(text[:500] for text in unsupported))

    def _claim_for(self, use: Use) -> Claim | None:
        keys = (CLAIM, use.claim), (TEMPLATE, use.template), (COMPUTE_DOMAIN, use.template)
        return next(filter(None, map(self._claims.get, keys)), None)

    def _charges(self, choice: Choice) -> frozenset[str]:
        resource = resource_of(choice)
        return self._inventory.counting.charges(resource) or frozenset([resource])

    def _refusals(self, use: Use, claim: Claim | None) -> Iterator[str]:
        if claim is None:
            kind, name = (TEMPLATE, use.template) if use.template else (CLAIM, use.claim)
            yield f"a resource claim until its {kind.kind} {name or 'is named and'} is given"
            return
        yield from claim.unsupported
        if claim.requests and len(self._users.get(use.claim, ())) > 1:
            yield f"a resource claim that several pods share, until it is allocated ({use.claim})"
        for request in claim.requests:
            yield from self._refusals_of(request)

    def _refusals_of(self, request: Request) -> Iterator[str]:
        choice, inventory = request.choice, self._inventory
        if choice.device_class not in self._classes:
            yield f"a resource claim until its {CLASS.kind} {choice.device_class} is given"
        elif not inventory:
            yield "a resource claim until the ResourceSlices are given"
        elif choice.selectors and choice not in self._choices:
            yield f"more than {DEVICE_SELECTORS} different device selectors in one cluster"
        elif errors := inventory.errors(choice):
            yield from errors
        elif not inventory.offers(choice):
            yield from self.left_out(request)

    def left_out(self, request: Request) -> Iterator[str]:
        """The devices that kube-scheduler could give it, but that are not counted."""
        for devices in self._inventory.left_out(request.choice):
            if devices != TAINTED or request.tolerates_taints:
                yield f"a resource claim for {devices}"

    def synonyms(self) -> dict[str, str]:
        """For each class whose devices are just those of a further name of it, that name."""
        return self._inventory.counting.synonyms

    def requests_of(self, uses: Uses) -> Iterator[Request]:
        """Those of the claims that have yet to be allocated."""
        return (
            request for claim in map(self._claim_for, uses) if claim for request in claim.requests
        )


def _discard(index: dict[K, set[str]], key: K, name: str) -> None:
    index[key].discard(name)
    if not index[key]:
        del index[key]
