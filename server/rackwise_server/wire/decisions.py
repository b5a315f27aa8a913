"""Plans, standings and decisions, both ways."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from rackwise.v1 import decisions_pb2 as pb

from ..model.decisions import (
    Admission,
    Assignment,
    Decision,
    DecisionKind,
    Eviction,
    Harm,
    Hold,
    Outcome,
    Plan,
    PreemptionRecord,
    Proposal,
    Ranks,
    Standing,
    Victim,
)
from ..model.objects import MAIN, Mode
from ..model.reasons import Code, Reason
from ..model.values import EMPTY, FrozenMap, Labels, Resources
from . import fields as f
from . import limits
from .read_workloads import workload
from .sharing import intern


def write_reason(reason: Reason) -> pb.Reason:
    return pb.Reason(code=reason.code, message=reason.message)


def _set_reason(into: pb.Reason, reason: Reason) -> None:
    into.code, into.message = reason.code, reason.message


def _write_assignments(into: Any, assignments: Sequence[Assignment], *, requests: bool) -> None:
    for a in assignments:
        m = into.add()
        m.MergeFromString(_shape(a.pod_set, a.flavors, a.requests if requests else EMPTY))
        m.nodes.extend(a.nodes)
        m.counts.extend(a.counts)
        if a.ranks != range(len(a.ranks)) and list(a.ranks) != list(range(len(a.ranks))):
            m.ranks.extend(a.ranks)
        if a.pods:
            m.pods.extend(a.pods)
        for names in a.devices:
            m.devices.extend(names)


@lru_cache(maxsize=1024)
def _shape(pod_set: str, flavors: Labels, requests: Resources) -> bytes:
    """The fields that many assignments share. Parsing a map is quicker than filling one."""
    return pb.Assignment(pod_set=pod_set, flavors=flavors, requests=requests).SerializeToString()


def _write_ranks(ranks: Ranks) -> list[pb.Ranks]:
    return [pb.Ranks(pod_set=name, ranks=sorted(some)) for name, some in ranks.items()]


def write_plan(plan: Plan, m: pb.Plan) -> None:
    """Fills `m` in place, since copying a large plan into its reply would cost as much again."""
    m.workload, m.uid, m.outcome = plan.workload, plan.uid, pb.Outcome.ValueType(plan.outcome)
    _set_reason(m.reason, plan.reason)
    _write_assignments(m.assignments, plan.assignments, requests=False)
    for v in plan.victims:
        victim = m.victims.add(
            workload=v.workload,
            uid=v.uid,
            whole=v.whole,
            pods=v.pods,
            ranks=_write_ranks(v.ranks),
            reason=write_reason(v.reason),
            already_leaving=v.already_leaving,
        )
        _write_assignments(victim.moves_to, v.moves_to, requests=False)
    if plan.span:
        m.span.tree = plan.span.tree
        m.span.path.extend(plan.span.path)
    m.incomplete = plan.incomplete
    if plan.harm and plan.harm_lower_bound:
        m.harm.CopyFrom(_write_harm(plan.harm))
        m.harm_lower_bound.CopyFrom(_write_harm(plan.harm_lower_bound))
    if plan.displaced_holds:
        m.displaced_holds.extend(plan.displaced_holds)
    if plan.next_cursor is not None:
        m.next_cursor = plan.next_cursor


def _write_harm(harm: Harm) -> pb.Harm:
    return pb.Harm(own_queue=harm.own_queue, priority=harm.priority, size=harm.size)


def _write_eviction(eviction: Eviction, m: pb.Eviction) -> None:
    m.id, m.whole, m.preemptor = eviction.id, eviction.whole, eviction.preemptor
    _set_reason(m.reason, eviction.reason)
    f.set_time(m.issue_time, eviction.issued)
    if eviction.pods:
        m.pods.update(eviction.pods)
    if eviction.ranks:
        m.ranks.extend(_write_ranks(eviction.ranks))


def _write_record(record: Admission | Hold | Eviction, into: pb.Standing | pb.Decision) -> None:
    if isinstance(record, Eviction):
        _write_eviction(record, into.eviction)
        return
    m = into.hold if isinstance(record, Hold) else into.admission
    m.id, m.queue = record.id, record.queue
    _write_assignments(m.assignments, record.assignments, requests=True)
    if isinstance(record, Hold):
        into.hold.victims.extend(record.victims)
        into.hold.gathering, into.hold.moving = record.gathering, record.moving
        f.set_time(into.hold.expire_time, record.expires)
        if record.start_by is not None:
            f.set_time(into.hold.start_by, record.start_by)
        if record.bind_within is not None:
            into.hold.bind_within.CopyFrom(f.duration(record.bind_within))
    else:
        f.set_time(into.admission.start_time, record.started)
        if record.finished:
            into.admission.finished.extend(_write_ranks(record.finished))
        if record.bind_deadline is not None:
            f.set_time(into.admission.bind_deadline, record.bind_deadline)


def write_standing(s: Standing) -> pb.Standing:
    m = pb.Standing(
        workload=s.workload,
        uid=s.uid,
        revision=s.revision,
        spared_until=f.timestamp(s.spared_until) if s.spared_until else None,
        finished=s.finished,
        report_void=s.void_report is not None,
        void_start_time=f.timestamp(s.void_report) if s.void_report else None,
        refusal=s.refusal,
        requeue_time=f.timestamp(s.requeued) if s.requeued else None,
        preemption_attempts=s.preemption_attempts,
    )
    if s.last_eviction:
        _write_eviction(s.last_eviction, m.last_eviction)
    for past in s.preempted_by:
        m.preempted_by.add(
            preemptor=past.preemptor,
            grounds_digest=past.grounds,
            time=f.timestamp(past.time),
            expire_time=None if past.expires is None else f.timestamp(past.expires),
        )
    for record in (s.admission, s.hold, s.eviction):
        if record:
            _write_record(record, m)
    return m


def write_decision(d: Decision) -> pb.Decision:
    fill_decision(m := pb.Decision(), d)
    return m


def fill_decision(m: pb.Decision, d: Decision) -> None:
    m.workload, m.uid, m.kind = d.workload, d.uid, pb.DecisionKind.ValueType(d.kind)
    m.queue, position = d.queue, m.position
    position.revision, position.index = d.revision, d.index
    f.set_time(m.time, d.time)
    _set_reason(m.reason, d.reason)
    _write_record(d.record, m)


def _read_reason(m: pb.Reason, usual: Code) -> Reason:
    return Reason(Code.__members__.get(m.code, usual), m.message[: limits.MESSAGE_LENGTH])


def _read_assignment(m: pb.Assignment) -> Assignment:
    f.at_most("nodes", m.nodes, limits.PODS_IN_A_GANG)
    counts = tuple(m.counts)
    if len(counts) != len(m.nodes) or min(counts, default=1) < 1:
        raise f.invalid("counts", "give one count, of 1 or more, for each node")
    total = f.limited("counts", sum(counts), limits.PODS_IN_A_GANG, "pods in a gang")
    for field, values in (("ranks", m.ranks), ("pods", m.pods)):
        if len(values) not in (0, total):
            raise f.invalid(
                field, f"there are {len(values)}; give none, or one for each of {total} pods"
            )
    each, odd = divmod(len(m.devices), total or 1)
    if odd or each > limits.DEVICES:
        raise f.invalid("devices", f"give none, or as many for each of {total} pods")
    return Assignment(
        m.pod_set or MAIN,
        f.resources("requests", m.requests),
        f.shared(f.labels("flavors", m.flavors), len(m.flavors)),
        tuple(map(intern, m.nodes)),
        counts,
        tuple(m.ranks) or range(total),
        tuple(map(intern, m.pods)),
        tuple(zip(*[map(intern, m.devices)] * each)),
    )


def _read_assignments(messages: Sequence[pb.Assignment]) -> tuple[Assignment, ...]:
    assignments = f.each("assignments", _read_assignment, messages, limits.PODS_IN_A_GANG)
    total = sum([len(assignment.ranks) for assignment in assignments])
    f.limited("assignments", total, limits.PODS_IN_A_GANG, "pods in a gang")
    return assignments


def read_ranks(messages: Sequence[pb.Ranks]) -> Ranks:
    ranks: dict[str, set[int]] = {}
    for m in messages:
        ranks.setdefault(m.pod_set or MAIN, set()).update(m.ranks)
    return FrozenMap({name: frozenset(some) for name, some in sorted(ranks.items()) if some})


def _read_victim(m: pb.Victim) -> Victim:
    reason = _read_reason(m.reason, Code.PRIORITY)
    name, ranks = f.full_name("workload", m.workload), read_ranks(m.ranks)
    return Victim(name, m.uid, reason, m.whole, tuple(m.pods), ranks, m.already_leaving)


def read_proposal(m: pb.Plan) -> Proposal:
    name, spec = f.full_name("workload", m.workload), None
    if m.HasField("spec"):
        spec = f.within("spec", lambda given: workload(given, "", Mode.CALLER), m.spec)
        if spec.name != name:
            raise f.invalid("spec.name", f"the plan is for {name}, but its spec is of {spec.name}")
    plan = Plan(
        name,
        m.uid,
        f.member("outcome", m.outcome, Outcome),
        _read_reason(m.reason, Code.FITS),
        _read_assignments(m.assignments),
        f.each("victims", _read_victim, m.victims, limits.MEMBERS),
        displaced_holds=tuple(m.displaced_holds),
        next_cursor=f.not_negative("next_cursor", m.next_cursor)
        if m.HasField("next_cursor")
        else None,
    )
    if any(victim.moves_to for victim in m.victims):
        raise f.invalid("victims", "it moves workloads; call PlanMoves with `commit` instead")
    if plan.victims and plan.outcome is not Outcome.PREEMPT:
        raise f.invalid("victims", "only a plan with the outcome PREEMPT has victims")
    return Proposal(plan, spec, m.spec_digest)


def _read_admission(m: pb.Admission) -> Admission:
    deadline = f.moment("bind_deadline", m.bind_deadline) if m.HasField("bind_deadline") else None
    started, finished = f.moment("start_time", m.start_time), read_ranks(m.finished)
    return Admission(m.id, m.queue, _read_assignments(m.assignments), started, deadline, finished)


def _read_hold(m: pb.Hold) -> Hold:
    within = f.seconds("bind_within", m.bind_within) if m.HasField("bind_within") else None
    assignments, expires = _read_assignments(m.assignments), f.moment("expire_time", m.expire_time)
    start_by = f.moment("start_by", m.start_by) if m.HasField("start_by") else None
    terms = tuple(m.victims), expires, m.gathering, within, m.moving, start_by
    return Hold(m.id, m.queue, assignments, *terms)


def _read_eviction(m: pb.Eviction) -> Eviction:
    pods, reason = FrozenMap(sorted(m.pods.items())), _read_reason(m.reason, Code.PRIORITY)
    issued = f.moment("issue_time", m.issue_time)
    return Eviction(m.id, m.whole, pods, read_ranks(m.ranks), m.preemptor, reason, issued)


def _read_preemption(m: pb.PreemptionRecord) -> PreemptionRecord:
    expires = f.moment("expire_time", m.expire_time) if m.HasField("expire_time") else None
    return PreemptionRecord(m.preemptor, m.grounds_digest, f.moment("time", m.time), expires)


def read_standing(m: pb.Standing) -> Standing:
    last = m.last_eviction if m.HasField("last_eviction") else None
    return Standing(
        f.full_name("workload", m.workload),
        m.uid,
        m.revision,
        f.within("admission", _read_admission, m.admission) if m.HasField("admission") else None,
        f.within("hold", _read_hold, m.hold) if m.HasField("hold") else None,
        f.within("eviction", _read_eviction, m.eviction) if m.HasField("eviction") else None,
        f.moment("spared_until", m.spared_until),
        m.finished,
        f.moment("void_start_time", m.void_start_time) if m.report_void else None,
        m.refusal,
        f.moment("requeue_time", m.requeue_time),
        None if last is None else f.within("last_eviction", _read_eviction, last),
        f.each("preempted_by", _read_preemption, m.preempted_by, limits.MEMBERS),
        m.preemption_attempts,
    )


def read_decision(m: pb.Decision) -> Decision:
    record: Admission | Hold | Eviction
    if m.HasField("admission"):
        record = _read_admission(m.admission)
    else:
        record = _read_hold(m.hold) if m.HasField("hold") else _read_eviction(m.eviction)
    place, time, reason = m.position, f.moment("time", m.time), _read_reason(m.reason, Code.FITS)
    about = DecisionKind(m.kind), m.workload, m.uid, reason, record, intern(m.queue)
    return Decision(place.revision, place.index, time, *about)
