"""Keeps each deadline as far off as it was, when the wall clock is set forward or back."""

from math import inf
from typing import Any

from msgspec.structs import replace

from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.timeline import time_limit
from .transaction import Transaction


def follow_clock_jump(txn: Transaction, jump: float | None) -> None:
    """Moves by `jump` seconds the stored times that something still waits for.

    None is a jump back of unknown size, as is found after a restart. Each time that is too far off
    is then cut to its setting, which does no harm if it is done twice.
    """
    with txn.one_update():
        for gang in txn.snapshot.among(txn.snapshot.gangs):
            if fields := _moved(gang, jump, txn.now, txn.snapshot):
                txn.amend(gang, **fields)


def _moved(gang: Gang, jump: float | None, now: float, snapshot: Snapshot) -> dict[str, Any]:
    """The fields of its standing that change."""
    standing, fields, by = gang.standing, dict[str, Any](), jump or 0.0
    policy = snapshot.policy
    if (hold := standing.hold) and hold.start_by is not None:
        fields["hold"] = replace(hold, start_by=hold.start_by + by, expires=hold.expires + by)
    elif hold:
        fields["hold"] = replace(hold, expires=min(hold.expires + by, now + policy.hold_timeout))
    if admission := standing.admission:
        started, deadline = admission.started, admission.bind_deadline
        is_timed = min(time_limit(snapshot.queues, gang), gang.spec.expected_duration) < inf
        if jump or is_timed or started > now or started + gang.spec.min_runtime > now - by:
            started = min(started + by, now)
        if deadline is not None:
            deadline += jump or started - admission.started
        fields["admission"] = replace(admission, started=started, bind_deadline=deadline)
    if (spared := standing.spared_until) > min(now, now - by):
        fields["spared_until"] = (
            spared + jump if jump else min(spared, now + policy.refusal_backoff)
        )
    is_patient = gang.waiting_since + policy.eviction_patience > now - by
    if gang.waiting and (gang.waiting_since > now or (hold and is_patient)):
        fields["requeued"] = min(gang.waiting_since + by, now)
    fields["preempted_by"] = tuple(
        replace(record, time=time, expires=record.expires and time + policy.hold_timeout)
        for record in standing.preempted_by
        for time in [min(record.time + by, now)]
    )
    return {name: value for name, value in fields.items() if value != getattr(standing, name)}
