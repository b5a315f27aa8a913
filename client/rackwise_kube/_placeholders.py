"""Keeps a Job's turn in the queue while it lacks its pods.

From when its old pods are gone until all its new ones exist, Rackwise is sent a placeholder for
each. The new pods then take the placements that were reserved for the placeholders. The same goes
for the pods that a JobSet's webhook holds back until the first pod of their Job is bound.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from rackwise import Pod
from rackwise_kube._jobs import Job
from rackwise_kube._members import Member
from rackwise_kube._owners import Owners
from rackwise_kube._pod_shapes import read_shape
from rackwise_kube._resources import KUEUE_WORKLOADS

MOST_FOR_AN_OBJECT = 100_000


class _Awaited(NamedTuple):
    until: float
    shape: Pod | None


class Placeholders:
    def __init__(self, owners: Owners, timeout: float) -> None:
        self.awaited: dict[str, _Awaited] = {}
        """By uid, the Jobs that Rackwise suspended and that have yet to make their new pods."""
        self._owners = owners
        self._timeout = timeout
        self._followers_until = math.inf
        self._last_unbound = time.monotonic()

    @property
    def expires_at(self) -> float:
        return min((self._followers_until, *(each.until for each in self.awaited.values())))

    def update(
        self,
        jobs: Mapping[str, Job],
        wanted: Mapping[str, int],
        live: Collection[Member],
        obstacle: Callable[[Member], str],
    ) -> dict[str, Member]:
        """The placeholders, by name, for one gang's Jobs. `wanted` is how many pods each wants."""
        made = Counter(member.controller.uid for member in live)
        self.awaited = {
            uid: awaited
            for uid, job in jobs.items()
            if (awaited := self._await(job, lacks_pods=made[uid] < wanted.get(uid, 0)))
        }
        bound = {member.controller.uid for member in live if member.pod.node}
        placeholders = {}
        for uid in self.awaited.keys() - bound:
            job, count = jobs[uid], wanted.get(uid, 0)
            if count <= MOST_FOR_AN_OBJECT and not (job.template.problem or obstacle(job.template)):
                for member in job.placeholders(count, self.awaited[uid].shape):
                    # One with no deadline is resumed at once, and its real pods can preempt.
                    member.pod.never_preempts |= not self.has_deadline(job)
                    placeholders[member.name] = member
        return placeholders

    def followers(
        self,
        jobs: Collection[Job],
        wanted: Mapping[str, int],
        live: Collection[Member],
        obstacle: Callable[[Member], str],
    ) -> dict[str, Member]:
        """The placeholders for the missing pods of a JobSet's Jobs with an exclusive topology."""
        self._followers_until, now = math.inf, time.monotonic()
        present = [member for member in live if not member.pod.terminating] if jobs else []
        # Its room may be long in coming, so the time runs only once its first pods are bound.
        if any(not member.pod.node or member.awaits_bind for member in present):
            self._last_unbound = math.inf
        else:
            self._last_unbound = min(self._last_unbound, now)
        if not present or now >= self._last_unbound + self._timeout:
            return {}
        made = {(member.controller.uid, member.completion_index) for member in present}
        # Admission may add to a template, so a real pod says more.
        requests = {member.pod.pod_set: member.pod.requests for member in present}
        placeholders = {}
        for job in jobs:
            count, is_held = wanted.get(job.uid, 0), job.suspended or job.uid in self.awaited
            if is_held or not job.indexed or count > MOST_FOR_AN_OBJECT:
                continue
            if job.template.problem or obstacle(job.template):
                continue
            for member in job.placeholders(count):
                if (job.uid, member.completion_index) not in made:
                    member.pod.requests.update(requests.get(member.pod.pod_set, {}))
                    placeholders[member.name] = member
        if placeholders:
            self._followers_until = self._last_unbound + self._timeout
        return placeholders

    def has_deadline(self, job: Job) -> bool:
        top = self._owners.top(job.uid)
        return job.failure_policy.has_deadline or bool(top and top.has_deadline)

    def _await(self, job: Job, lacks_pods: bool) -> _Awaited | None:
        top, now = self._owners.top(job.uid), time.monotonic()
        # Kueue decides when a job that it has queued gets pods again.
        if top is None or top.kind.resource == KUEUE_WORKLOADS:
            return None
        if top.suspended_by_us:
            return _Awaited(math.inf, read_shape(top.pod_shapes, job.template.pod.pod_set))
        before = self.awaited.get(job.uid)
        if before is None or before.until <= now or top.suspended or not lacks_pods:
            return None
        return before._replace(until=min(before.until, now + self._timeout))
