"""A gang: some pods, the objects that define it, and the Workload that stands for them all."""

import math
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from rackwise import Mode, PodRule, PodSet, Reason, Workload
from rackwise.manifests._time_limits import tighten
from rackwise_kube._definitions import Definition, ReplicatedJob
from rackwise_kube._described import Described
from rackwise_kube._jobs import Job
from rackwise_kube._kueue_admission import KueueAdmission, held_by_kueue, leave_to_kueue
from rackwise_kube._members import GangKey, Member, seconds
from rackwise_kube._owners import Owner, Owners
from rackwise_kube._placeholders import Placeholders
from rackwise_kube._priority import Priority
from rackwise_kube._progress import Progress, declared_minimum, measure, started_with
from rackwise_kube._references import References
from rackwise_kube._resources import GROUPS, JOB_SETS, JOBS, KUEUE_WORKLOADS, Resource
from rackwise_kube._settings import Settings
from rackwise_kube._stages import Stages
from rackwise_kube._time_limits import TimeLimits

_FOR_EVER_SECONDS = 100 * 365 * 86_400


@dataclass(slots=True)
class Shape:
    """What a gang comes to, as of its last change."""

    workload: Workload | None = None
    """Without its name."""
    withheld: dict[str, Reason] = field(default_factory=dict)
    """The unbound pods that Rackwise is not to place, and why."""
    placeholders: dict[str, Member] = field(default_factory=dict)
    """Stand for the pods that are yet to be made, after a suspension or in a later stage."""
    staged: bool = False
    """Whether its pods are bound as they come, once there is room for its placeholders too."""
    replicated_jobs: dict[str, ReplicatedJob] = field(default_factory=dict)
    references: dict[str, References] = field(default_factory=dict)
    """By pod set."""
    exclusive: dict[str, PodSet] = field(default_factory=dict)
    """By name, the pod sets that have an exclusive topology."""
    size: int = 0
    generation: int = 0
    """These two go in the record of a bind."""
    whole_at: int = 0
    """With fewer pods bound than this, it is half bound."""
    expects_pods: bool = True
    """Whether any more pods may come, to take the places of those that have gone."""
    is_empty: bool = False
    """Whether it has neither pods nor placeholders."""
    admission: KueueAdmission | None = None
    """Only under `--admission kueue`."""


class Gang:
    def __init__(
        self,
        key: GangKey,
        settings: Settings,
        owners: Owners,
        limits: TimeLimits,
        forbidden: Collection[Resource],
    ) -> None:
        self.key = key
        self.name = ""
        """Of its Workload, as "namespace/name". Empty until it has one, or a pod."""
        self.members: dict[str, Member] = {}
        self.definitions: dict[tuple[Resource, str], Definition] = {}
        self.jobs: dict[str, Job] = {}
        """By uid, the Jobs that make its pods. Kept only in enforce mode."""
        self.shape = Shape()
        self.changed = True
        """Whether `shape` has yet to take in a change."""
        self.changed_at = time.monotonic()
        self._settings = settings
        self._owners = owners
        self._limits = limits
        self._forbidden = forbidden
        self._placeholders = Placeholders(owners, settings.gang_timeout)
        self._stages = Stages(key, owners, settings.gang_timeout)
        self._priority = Priority()

    @property
    def ours(self) -> bool:
        return bool(self._templates()) or any(member.ours for member in self.members.values())

    @property
    def waiting(self) -> list[Member]:
        return [member for member in self.members.values() if member.waits]

    @property
    def staying(self) -> list[Member]:
        return [member for member in self.members.values() if member.stays]

    @property
    def waits_suspended(self) -> bool:
        """Whether the maker of its placeholders has a deadline, which runs once it is resumed."""
        makers = {member.controller.uid for member in self.shape.placeholders.values()}
        return any(
            self._placeholders.has_deadline(self.jobs[uid])
            if uid in self.jobs
            else (top := self._owners.top(uid)) and top.has_deadline and top.suspended
            for uid in makers
        )

    @property
    def created(self) -> float:
        workload = self.shape.workload
        times = [member.created for member in self.members.values()]
        return workload.create_time.seconds if workload else min(times, default=0.0)

    @property
    def expires_at(self) -> float:
        """When its shape changes with time alone."""
        return min(self._placeholders.expires_at, self._stages.expires_at)

    def reshape(
        self,
        obstacle: Callable[[Member], str],
        is_stranded: Callable[[Member], bool],
        is_lost: Callable[[str], bool],
    ) -> None:
        """`obstacle` says what outside the gang keeps a pod from every node."""
        self.changed, self.changed_at = False, time.monotonic()
        members = [member for member in self.members.values() if not is_stranded(member)]
        live = [member for member in members if not member.succeeded]
        ours = [member for member in live if member.ours] if live else self._templates()
        definition = self._definition(ours or live, queued=bool(ours))
        shape = self.shape = Shape(replicated_jobs=definition.replicated_jobs)
        for member in live:
            if not member.pod.node and (reason := self._hindrance(member, definition, obstacle)):
                shape.withheld[member.name] = reason
        if ours and self._settings.kueue_admits:
            queued = self._kueue_workload(min(ours, key=_age))
            shape.admission = queued.admission if queued else None
            shape.withheld = held_by_kueue(queued, live) | shape.withheld
        if definition.workload is None:
            self._stop_waiting()
            shape.workload = self._explain_only(live) if ours else None
            return
        workload = shape.workload = Workload()
        workload.CopyFrom(definition.workload)
        shape.references = definition.references
        shape.exclusive = {
            pods.name: pods
            for pods in definition.workload.pod_sets
            if any(rule.kind == PodRule.KIND_EXCLUSIVE for rule in pods.pod_rules)
        }
        # Changes are sent in order, and the defining object may be another next time.
        shape.generation, workload.generation = workload.generation, 0
        workload.ClearField("aliases")
        kueues = self._by_kind().get(KUEUE_WORKLOADS)
        self._priority.fill_in(
            workload, live, kueues.workload if kueues else None, queued=bool(ours)
        )
        self._limits.apply(workload, ours or live, queued=bool(ours))
        if ours and kueues and kueues.workload:
            tighten(workload, kueues.workload)
        if not ours:
            self._stop_waiting()
            self._observe(workload, live, definition)
            return
        progress = measure(members, self.jobs.values(), definition.replicated_jobs)
        described = min(ours, key=_age).described
        if not (live or any(progress.wanted.values()) or definition.replicated_jobs or described):
            shape.workload = None
        self._add_placeholders(live, progress, obstacle)
        self._add_stages(workload, described, members, obstacle)
        shape.is_empty = not (live or shape.placeholders)
        self._queue(workload, live or ours, progress)
        self._set_minimum(workload, members, progress)
        if described:
            self._follow(workload, described, members, is_lost)
        if self._settings.kueue_admits:
            leave_to_kueue(workload)
        self._pause_if_held_back(workload, live, ours)

    def _kueue_workload(self, member: Member) -> Owner | None:
        """Kueue makes one for a job, for a pod group, or for a pod on its own."""
        defined = [each.uid for key, each in self.definitions.items() if key[0] == KUEUE_WORKLOADS]
        owners = filter(
            None, map(self._owners.top, (member.pod.uid, member.controller.uid, *defined))
        )
        return next((owner for owner in owners if owner.kind.resource == KUEUE_WORKLOADS), None)

    def _templates(self) -> list[Member]:
        """Of the objects that are going to make pods for this bridge to bind."""
        described = [
            template
            for definition in self.definitions.values()
            for template in definition.templates
            if template.ours or self._stages.awaited
        ]
        return described or [
            job.template
            for uid, job in self.jobs.items()
            # A webhook may set the scheduler's name on the pods alone.
            if (job.template.ours or uid in self._placeholders.awaited)
            and not (job.ended_at or job.deleting)
        ]

    def _stop_waiting(self) -> None:
        self._placeholders.awaited.clear()
        self._stages.clear()

    def _by_kind(self) -> dict[Resource, Definition]:
        return {kind: self.definitions[kind, name] for kind, name in sorted(self.definitions)}

    def _definition(self, pods: list[Member], queued: bool) -> Definition:
        by_kind = self._by_kind()
        # Kueue's Workload says what Kueue has admitted, which matters unless Rackwise admits.
        if not queued and KUEUE_WORKLOADS in by_kind:
            return by_kind[KUEUE_WORKLOADS]
        if not pods:
            own = by_kind.get(JOBS) or by_kind.get(JOB_SETS)
            return own if own and self._suspended(own.uid) else Definition(self.key, None)
        # The oldest pod that can be read speaks for the rest, whichever arrived first.
        first = min(pods, key=_age)
        if first.described and first.definer == first.described.resource:
            found, uid = first.described, first.described.controller.uid
            return Definition(self.key, found.workload, uid=uid, references=found.references)
        if first.definer is None:
            return Definition(self.key, first.implied, first.problem)
        name = f"{self.key.namespace}/{self.key.name}"
        missing = f"{first.definer.kind} {name} does not exist or has finished"
        if first.definer in self._forbidden:
            missing = f"the bridge lacks the right to list and watch {first.definer}"
        elif first.definer in GROUPS.values():
            missing += "; create it, or take its name off the pod"
        return by_kind.get(first.definer) or Definition(self.key, None, missing)

    def _suspended(self, uid: str) -> Owner | None:
        """The object at or above `uid` whose suspension stops its pods."""
        owners = (self._owners.top(uid), self._owners.get(uid))
        return next((owner for owner in owners if owner and owner.suspended), None)

    def _hindrance(
        self, member: Member, definition: Definition, obstacle: Callable[[Member], str]
    ) -> Reason | None:
        if problem := member.problem or (member.ours and definition.problem):
            return Reason(code="INVALID", message=problem)
        if member.gates and self._settings.enforce:
            return Reason(code="PAUSED", message=_gated(member))
        if not member.ours:
            return None
        if owner := self._suspended(member.controller.uid):
            return Reason(code="PAUSED", message=owner.describe_suspension())
        if (job := self.jobs.get(member.controller.uid)) and (job.deleting or job.ended_at):
            return Reason(code="PAUSED", message=f"Job {job.name} is ending")
        if problem := obstacle(member):
            return Reason(code="INVALID", message=f"pod {member.name} cannot start: {problem}")
        return None

    def _explain_only(self, live: list[Member]) -> Workload | None:
        """A Workload that never starts and is no victim, so that `explain` can give the cause."""
        if not (withheld := self.shape.withheld):
            return None
        workload = Workload(mode=Mode.MODE_OBSERVED, protected=True, paused=True)
        workload.pause_reason = withheld[min(withheld)].message
        workload.priority = max(member.pod.priority for member in live)
        workload.create_time.FromSeconds(int(min(member.created for member in live)))
        return workload

    def _observe(self, workload: Workload, live: list[Member], definition: Definition) -> None:
        workload.mode = Mode.MODE_OBSERVED
        workload.protected |= self._settings.enforce
        if workload.HasField("running") or workload.paused:
            return
        if live and all(member.gates for member in live):
            # Kueue gates the pods that it has yet to admit, and those are worth planning.
            if KUEUE_WORKLOADS not in self._by_kind():
                workload.paused, workload.pause_reason = True, _gated(live[0])
        elif not live and (owner := self._suspended(definition.uid)):
            workload.paused, workload.pause_reason = True, owner.describe_suspension()

    def _add_placeholders(
        self, live: list[Member], progress: Progress, obstacle: Callable[[Member], str]
    ) -> None:
        shape = self.shape
        shape.placeholders = self._placeholders.update(self.jobs, progress.wanted, live, obstacle)
        makers = {member.controller.uid for member in shape.placeholders.values()}
        for member in live:
            if member.controller.uid in makers:
                message = f"Job {member.controller.name} is making its pods again"
                shape.withheld[member.name] = Reason(code="TOO_FEW_PODS", message=message)
        led = [job for job in self.jobs.values() if job.template.pod.pod_set in shape.exclusive]
        followers = self._placeholders.followers(led, progress.wanted, live, obstacle)
        shape.placeholders |= followers
        shape.staged = bool(followers)

    def _add_stages(
        self,
        workload: Workload,
        described: Described | None,
        members: list[Member],
        obstacle: Callable[[Member], str],
    ) -> None:
        own = [member for member in members if member.described is described]
        self.shape.placeholders |= self._stages.update(described, own, obstacle)
        if described and described.description:
            self.shape.staged = described.description.staged
            if workload.HasField("min_count"):
                stated = (pods for pods in workload.pod_sets if pods.HasField("min_count"))
                workload.pod_set_minimums.update({pods.name: pods.min_count for pods in stated})

    def _follow(
        self,
        workload: Workload,
        described: Described,
        members: list[Member],
        is_lost: Callable[[str], bool],
    ) -> None:
        """Takes in what its object is doing: a rollout, a change of size, or a suspension."""
        assert described.workload
        shape, present = self.shape, [m for m in members if not m.pod.terminating]
        is_outdated = any(member.outdated for member in members)
        if described.rolling or is_outdated:
            # A rollout trades old pods for new ones, so neither gang can wait to be whole.
            workload.min_count = shape.size = max(1, min(workload.min_count, len(present)))
            shape.whole_at = min(shape.whole_at, workload.min_count)
        vital = described.description.kind.vital if described.description else ""
        if vital and any(member.stays and member.pod.pod_set == vital for member in members):
            workload.min_count = shape.whole_at = 1
            workload.ClearField("pod_set_minimums")
            workload.pod_set_minimums[vital] = 1
            # It sheds a worker whose node has failed, but is otherwise preempted whole.
            workload.elastic |= any(
                m.is_expendable and m.stays and is_lost(m.pod.node) for m in members
            )
        size = sum(pods.count for pods in described.workload.pod_sets)
        is_stopped = is_outdated or self._suspended(described.controller.uid)
        shape.expects_pods = len(present) < size and not is_stopped
        # A RayJob makes a new RayCluster each time that it is resumed.
        if top := self._owners.top(described.controller.uid):
            workload.create_time.seconds = min(
                workload.create_time.seconds, int(seconds(top.created))
            )
        if kueues := self._by_kind().get(KUEUE_WORKLOADS):
            workload.local_queue = workload.local_queue or (kueues.workload or workload).local_queue

    def _queue(self, workload: Workload, live: list[Member], progress: Progress) -> None:
        """Hands it to the cycle."""
        workload.mode = Mode.MODE_QUEUED
        # Under another uid, it keeps no decision when the bridge goes back to shadow mode.
        workload.uid += "+queued"
        workload.ClearField("running")
        workload.protected |= progress.draining
        if not any(member.stays for member in live):
            # To take the room that is only reserved for it destroys no work.
            workload.eviction_cost = 0
        jobs = [self.jobs[uid] for uid in progress.wanted]
        if self.key.kind == "group" and jobs:
            workload.create_time.FromSeconds(int(min(job.template.created for job in jobs)))
        tolerated = [member.toleration_seconds for member in live]
        limit = math.inf if self._settings.repair_after is None else self._settings.repair_after
        seconds = min(max(tolerated, default=0), limit, _FOR_EVER_SECONDS)
        workload.repair_after.FromMilliseconds(round(1000 * seconds))

    def _set_minimum(self, workload: Workload, members: list[Member], progress: Progress) -> None:
        """Makes its Pods its pod sets.

        Ended pods are taken off here, and not by releasing them as done, so that the minimum stays
        right when the admission ends or is lost.
        """
        shape = self.shape
        minimum = max(1, declared_minimum(workload) - progress.absent.total())
        workload.ClearField("pod_sets")
        for pod_set, count in list(workload.pod_set_minimums.items()):
            workload.pod_set_minimums[pod_set] = max(0, count - progress.absent[pod_set])
        shape.whole_at = min(minimum, started_with(members, progress, shape.generation) or minimum)
        # Pods added to a running pod set come one by one. A pod set that starts late comes whole.
        begun = {member.pod.pod_set for member in members if member.pod.node}
        if shape.whole_at < minimum and all(member.pod.pod_set in begun for member in members):
            minimum = shape.whole_at
            workload.ClearField("pod_set_minimums")
        workload.min_count, shape.size = minimum, minimum + progress.ended
        live = [member for member in members if not (member.succeeded or member.pod.terminating)]
        if progress.wanted and all(member.controller.uid in progress.wanted for member in live):
            wanted = (n for uid, n in progress.wanted.items() if not self._suspended(uid))
            shape.expects_pods = bool(self._placeholders.awaited) or len(live) < sum(wanted)
        spare = len(live) - minimum
        # Shrinking evicts single pods, which a Job counts as failures.
        policies = (self.jobs[uid].failure_policy for uid in progress.wanted)
        workload.elastic &= not any(policy.eviction_harm(spare) for policy in policies)

    def _pause_if_held_back(
        self, workload: Workload, live: list[Member], ours: list[Member]
    ) -> None:
        shape = self.shape
        offered = sum(m.name not in shape.withheld and not m.pod.terminating for m in live)
        if workload.paused or offered + len(shape.placeholders) >= workload.min_count:
            return
        if reason := next(self._reasons_to_pause(live, ours), ""):
            workload.paused, workload.pause_reason = True, reason

    def _reasons_to_pause(self, live: list[Member], ours: list[Member]) -> Iterator[str]:
        for uid in sorted({member.controller.uid for member in ours}):
            top = self._owners.top(uid)
            if top and top.kind.resource == KUEUE_WORKLOADS and not (top.admitted or top.suspended):
                yield f"Kueue has yet to admit its {top}"
            if owner := self._suspended(uid):
                yield owner.describe_suspension()
        if withheld := self.shape.withheld:
            yield withheld[min(withheld)].message
        if not live:
            failed = sum(job.failure_policy.failed for job in self.jobs.values())
            backing_off = ", and may be backing off after failed ones" if failed else ""
            yield f"its controller has yet to make its pods{backing_off}"


def _age(member: Member) -> tuple[bool, float, str]:
    return bool(member.problem), member.created, member.name


def _gated(member: Member) -> str:
    return f"pod {member.name} has the scheduling gate {', '.join(member.gates)}"
