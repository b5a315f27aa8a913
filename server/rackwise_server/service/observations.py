"""The preemptions that other schedulers were seen to make: the latest, and the totals of all."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

from rackwise.v1 import scheduler_pb2 as pb

from ..wire import fields as f
from ..wire import limits
from ..wire.records_pb2 import Observation

_MOST_GPUS = 10**9


@dataclass(frozen=True, slots=True)
class Observations:
    kept: tuple[Observation, ...] = ()
    """The oldest first. Each has the totals up to and with itself."""

    def plus(self, later: Iterable[Observation]) -> "Observations":
        if not (ordered := sorted(later, key=attrgetter("totals.count"))):
            return self
        return Observations((*self.kept, *ordered)[-limits.OBSERVED_PREEMPTIONS :])

    @property
    def totals(self) -> pb.PreemptionTotals:
        return self.kept[-1].totals if self.kept else pb.PreemptionTotals()

    def newest_first(self) -> list[pb.ObservedPreemption]:
        return [each.preemption for each in reversed(self.kept)]

    def record_of(self, given: pb.ObservedPreemption) -> Observation | None:
        """What to store next for this preemption; None if it is kept already."""
        preemption = f.within("preemption", _read, given)
        if preemption in self.newest_first():
            return None
        record = Observation(preemption=preemption, totals=self.totals)
        totals = record.totals
        if not totals.count:
            totals.since.CopyFrom(preemption.time)
        totals.count += 1
        if preemption.HasField("planned"):
            actual, planned = preemption.actual.gpus, preemption.planned.gpus
            totals.actual_gpus += actual
            totals.planned_gpus += planned
            totals.fewer += planned < actual
            totals.same += planned == actual
            totals.more += planned > actual
        return record


def _read(given: pb.ObservedPreemption) -> pb.ObservedPreemption:
    """A checked copy, of bounded size."""
    if not given.HasField("time"):
        raise f.invalid("time", "it is unset; give the time of the first eviction")
    if given.HasField("planned") == bool(given.reason):
        raise f.invalid("reason", "give either `planned`, or the reason why there is no plan")
    return pb.ObservedPreemption(
        time=f.timestamp(f.moment("time", given.time)),
        scheduler=f.text("scheduler", given.scheduler),
        preemptor=given.preemptor and f.full_name("preemptor", given.preemptor),
        actual=f.within("actual", _read_evicted, given.actual),
        planned=None if given.reason else f.within("planned", _read_evicted, given.planned),
        reason=given.reason[: limits.MESSAGE_LENGTH],
    )


def _read_evicted(given: pb.ObservedPreemption.Evicted) -> pb.ObservedPreemption.Evicted:
    return pb.ObservedPreemption.Evicted(
        gpus=f.between("gpus", given.gpus, 0, _MOST_GPUS),
        victims=[f.full_name("victims", name) for name in given.victims[: limits.OBSERVED_VICTIMS]],
        victim_count=max(given.victim_count, len(given.victims)),
    )
