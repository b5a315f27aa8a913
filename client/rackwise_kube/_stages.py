"""Holds room, from its templates, for the pods that a described object has yet to make.

Some kinds make their pods in stages: a driver before its executors, a leader before its workers.
Rackwise is sent a placeholder for each pod to come, so the gang is admitted whole, and its pods
are bound as they appear. Placeholders also keep the turn of an object that Rackwise has suspended.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import count, islice

from rackwise import Pod
from rackwise_kube._described import Described
from rackwise_kube._members import GangKey, Member
from rackwise_kube._owners import Owners
from rackwise_kube._placeholders import MOST_FOR_AN_OBJECT
from rackwise_kube._pod_shapes import read_shape
from rackwise_kube._resources import KUEUE_WORKLOADS


class Stages:
    def __init__(self, key: GangKey, owners: Owners, timeout: float) -> None:
        self.expires_at = math.inf
        """When the placeholders go, unless the object has made progress by then."""
        self.awaited = False
        """Whether Rackwise suspended the object, and it has yet to make its pods again."""
        self._key = key
        self._owners = owners
        self._timeout = timeout
        self._until = 0.0
        self._shapes = ""
        self._seen: set[str] = set()

    def clear(self) -> None:
        self.expires_at, self.awaited = math.inf, False

    def update(
        self,
        found: Described | None,
        members: Collection[Member],
        obstacle: Callable[[Member], str],
    ) -> dict[str, Member]:
        """The placeholders, by name. `members` are the gang's pods that `found` has made."""
        self.expires_at = math.inf
        if found is None or found.description is None:
            self.clear()
            return {}
        present = [member for member in members if not member.pod.terminating]
        top, now = self._owners.top(found.controller.uid), time.monotonic()
        if top and top.suspended:
            # Kueue decides when a job that it has queued gets pods again.
            self.awaited = top.suspended_by_us and top.kind.resource != KUEUE_WORKLOADS
            self._until, self._shapes, present = math.inf, top.pod_shapes, []
            if not self.awaited or any(m.pod.node and not m.succeeded for m in members):
                return {}
        else:
            # A later stage may wait until the earlier pods are ready, however long that takes.
            seen, self._seen = self._seen, {member.pod.uid for member in present}
            is_busy = self._seen - seen or not all(m.ready or m.succeeded for m in present)
            if is_busy or self._until == math.inf:
                self._until = now + self._timeout
            staged = found.description.staged and any(not m.outdated for m in present)
            self.awaited &= now < self._until
            if now >= self._until or not (staged or self.awaited):
                return {}
        may_preempt = found.description.staged or bool(top and top.has_deadline)
        placeholders = {}
        for member in self._missing(found, present):
            if not (member.problem or obstacle(member)):
                member.pod.never_preempts |= not may_preempt
                placeholders[member.name] = member
        self.awaited &= bool(placeholders)
        self.expires_at = self._until if placeholders else math.inf
        return placeholders

    def _missing(self, found: Described, present: list[Member]) -> Iterator[Member]:
        assert found.workload
        by_pod_set = defaultdict(list)
        for member in sorted(present, key=lambda member: (member.created, member.name)):
            by_pod_set[member.pod.pod_set].append(member.pod)
        kind = found.description.kind if found.description else None
        for pods in found.workload.pod_sets:
            made, template = by_pod_set[pods.name], found.templates.get(pods.name)
            if template is None or pods.count > MOST_FOR_AN_OBJECT:
                continue
            # Admission may add to a template, so a real pod says more.
            shape = made[-1] if made else read_shape(self._shapes, pods.name)
            ranks = {pod.rank for pod in made if pod.HasField("rank")}
            free = (index for index in count(0 if ranks else len(made)) if index not in ranks)
            for index in islice(free, max(0, pods.count - len(made))):
                pod = Pod()
                pod.CopyFrom(template.pod)
                if shape is not None:
                    pod.ClearField("requests")
                    pod.requests.update(shape.requests)
                    pod.template.CopyFrom(shape.template)
                pod.name = f"{self._key.kind}:{self._key.name}:{pods.name}-{index}"
                if kind and kind.pods and kind.pods.rank:
                    pod.rank = index
                name = f"{pod.namespace}/{pod.name}"
                made_by, problem = found.controller, template.unreadable
                yield replace(
                    template,
                    name=name,
                    pod=pod,
                    ours=True,
                    gang=self._key,
                    controller=made_by,
                    problem=problem,
                )
