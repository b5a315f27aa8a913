"""Keeps other schedulers off the nodes that are held for our gangs, with a taint.

The autoscaler leaves a taint with this prefix out of its node templates, and Rackwise does not read
it. A taint never expires, so any that no gang asks for is removed, whoever put it there.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import structlog

from rackwise_kube._api import MERGE_PATCH, Api, ApiError, Json, in_parallel

log = structlog.get_logger()

HOLD_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/rackwise-hold"
# Lets another scheduler finish a bind that it chose before it saw the taint.
_SETTLE_SECONDS = 0.3
_RETRY_SECONDS = 1.0
_REFUSED_SECONDS = 30.0


class NodeTaints(NamedTuple):
    version: str
    others: list[Json]
    held: bool

    @staticmethod
    def of(node: Json) -> "NodeTaints":
        taints = (node.get("spec") or {}).get("taints") or []
        others = [taint for taint in taints if taint["key"] != HOLD_TAINT]
        return NodeTaints(node["metadata"]["resourceVersion"], others, others != taints)


async def set_taint(api: Api, name: str, node: NodeTaints, held: bool) -> None:
    ours = [{"key": HOLD_TAINT, "effect": "NoSchedule"}] if held else []
    # The list is replaced whole. With the version, that cannot undo another's change to it.
    patch = {"metadata": {"resourceVersion": node.version}, "spec": {"taints": node.others + ours}}
    await api.patch(f"/api/v1/nodes/{name}", patch, MERGE_PATCH)


class Taints:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._nodes: dict[str, NodeTaints] = {}
        self._tainted_at: dict[str, float] = {}
        self._wanted: dict[str, frozenset[str]] = {}
        """By gang."""
        self._patched: dict[str, str] = {}
        """The version of each node that was last patched, which the watch may still show."""
        self._refusals: dict[str, tuple[float, str]] = {}
        """By node, when to try again and why it could not be patched."""
        self._changed = asyncio.Event()

    def take_node(self, name: str, manifest: Json | None) -> None:
        if manifest is None:
            for index in (self._nodes, self._tainted_at, self._patched, self._refusals):
                index.pop(name, None)
            return
        node = self._nodes[name] = NodeTaints.of(manifest)
        if node.held != (name in self._tainted_at):
            self._changed.set()
        if node.held:
            self._tainted_at.setdefault(name, time.monotonic())
        else:
            self._tainted_at.pop(name, None)

    def keep(self, gang: str, nodes: Iterable[str]) -> None:
        """Asks for these nodes to be tainted, in place of those that the gang asked for before."""
        old, new = self._wanted.pop(gang, frozenset()), frozenset(nodes)
        if new:
            self._wanted[gang] = new
        if new != old:
            self._changed.set()

    @property
    def count(self) -> int:
        return len(self._tainted_at)

    def is_tainted(self, node: str) -> bool:
        return node in self._tainted_at

    def are_settled(self, nodes: Iterable[str]) -> bool:
        """Whether each node has had the taint for a moment, or cannot get it."""
        now = time.monotonic()
        return all(
            now - self._tainted_at.get(node, now) >= _SETTLE_SECONDS
            for node in nodes
            if node in self._nodes and not self.refusal(node)
        )

    def refusal(self, node: str) -> str:
        """Why the node cannot be tainted; empty unless that was tried and refused."""
        return "" if self.is_tainted(node) else self._refusals.get(node, (0.0, ""))[1]

    async def run(self) -> None:
        while True:
            self._changed.clear()
            wanted = frozenset[str]().union(*self._wanted.values()) & self._nodes.keys()
            wrong = wanted ^ self._tainted_at.keys()
            await in_parallel(self._set(name, name in wanted) for name in sorted(wrong))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _RETRY_SECONDS if wrong else None)

    async def _set(self, name: str, held: bool) -> None:
        node, (retry_at, _) = self._nodes.get(name), self._refusals.get(name, (0.0, ""))
        # A patch that changed nothing would leave the version as it is, and so block the next.
        if node is None or node.held == held or self._patched.get(name) == node.version:
            return
        if time.monotonic() < retry_at:
            return
        try:
            await set_taint(self._api, name, node, held)
        except ApiError as error:
            if not (error.passing or error.outdated):
                why = "the bridge lacks the right to patch nodes" if error.forbidden else str(error)
                if why not in (known for _, known in self._refusals.values()):
                    log.warning("cannot change a node's taints", node=name, cause=why)
                self._refusals[name] = time.monotonic() + _REFUSED_SECONDS, why
            return
        self._patched[name] = node.version
        self._refusals.pop(name, None)
