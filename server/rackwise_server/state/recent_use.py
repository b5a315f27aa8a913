"""Keeps `Snapshot.recent_use` in step with the queues' charges, while the Policy asks for it.

It is the one part of a snapshot that depends on when things happened, so `advance` leaves it alone.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ..model.values import EMPTY, PODS, Charges, FlavorResource, add_into
from ..quota.recent_use import Means, RecentUse
from .gang import Gang
from .snapshot import Draft, Snapshot

Records = Mapping[str, RecentUse | None]
"""By queue. None removes one."""

_NEVER_USED = RecentUse()


def means_of(snapshot: Snapshot, queue: str, now: float) -> Means:
    return snapshot.recent_use.get(queue, _NEVER_USED).at(now, snapshot.policy.usage_half_life)


def after_change(
    old: Snapshot, new: Snapshot, touched: Mapping[str, Gang | None], now: float
) -> Snapshot:
    """The new snapshot, with the use that has changed since the old one recorded as of now."""
    half_life = new.policy.usage_half_life
    if not half_life:
        return with_records(new, dict.fromkeys(new.recent_use)) if new.recent_use else new
    if (earlier := old.policy.usage_half_life) != half_life:
        ended = {q: use.changed_to(use.amounts, now, earlier) for q, use in new.recent_use.items()}
        new = with_records(new, ended)
    if earlier != half_life or new.queues is not old.queues:
        return _recounted(new, {*new.queues, *new.recent_use}, now)
    if new.charged is old.charged and new.charged_leaving is old.charged_leaving:
        return new
    gangs = (gang for name, before in touched.items() for gang in (before, new.gangs.get(name)))
    queues = filter(None, (new.queue_of(gang) for gang in gangs if gang))
    return _recounted(new, {above.name for queue in queues for above in queue.path}, now)


def resumed(snapshot: Snapshot, now: float, jump: float) -> Snapshot:
    """For a new writer, or a clock that has been set forward by `jump`, in which no time passed.

    An earlier release may have written last, and it does not keep the records up to date.
    """
    if not snapshot.policy.usage_half_life:
        return with_records(snapshot, dict.fromkeys(snapshot.recent_use))
    records = snapshot.recent_use.items()
    moved = {
        q: replace(u, time=min(u.time + jump, now)) for q, u in records if jump or u.time > now
    }
    return _recounted(with_records(snapshot, moved), {*snapshot.queues, *snapshot.recent_use}, now)


def with_records(snapshot: Snapshot, records: Records) -> Snapshot:
    if not records:
        return snapshot
    edited, draft = snapshot.recent_use.mutate(), Draft(snapshot, snapshot.revision)
    for queue, record in records.items():
        if record is None:
            edited.pop(queue, None)
        else:
            edited[queue] = record
    draft.recent_use = edited.finish()
    return draft.frozen()


def differences(old: Snapshot, new: Snapshot) -> Records:
    """The records that make the new snapshot's recent use from the old one's."""
    before, after = old.recent_use, new.recent_use
    if before is after:
        return EMPTY
    changed: Records = {q: use for q, use in after.items() if before.get(q) is not use}
    return {queue: None for queue in before if queue not in after} | dict(changed)


def _recounted(snapshot: Snapshot, queues: Iterable[str], now: float) -> Snapshot:
    records: dict[str, RecentUse | None] = {}
    for queue in queues:
        use = snapshot.recent_use.get(queue, _NEVER_USED)
        if queue not in snapshot.queues:
            records[queue] = None
        elif (amounts := _in_use(snapshot, queue)) != use.amounts:
            records[queue] = use.changed_to(amounts, now, snapshot.policy.usage_half_life)
    return with_records(snapshot, records)


def _in_use(snapshot: Snapshot, queue: str) -> Charges:
    amounts: dict[FlavorResource, int] = {}
    for charged in snapshot.charged, snapshot.charged_leaving:
        add_into(amounts, charged.get(queue, EMPTY))
    return {key: amount for key, amount in amounts.items() if key[1] != PODS}
