"""A gang's priority, which stays what it was when its pods were made, whatever its class does."""

from rackwise import Workload
from rackwise_kube._members import Member

_KUEUE_CLASS_PREFIX = "workload/"


class Priority:
    def __init__(self) -> None:
        self._last: tuple[str, int] | None = None
        """The class and the priority that its pods last had, for when it has none."""

    def fill_in(
        self, workload: Workload, live: list[Member], kueues: Workload | None, *, queued: bool
    ) -> None:
        """Sets it where it is known. `kueues` is Kueue's Workload for the gang, if there is one."""
        named = workload.priority_class
        # A class that only the gang names is not copied to its pods, so their binds record it.
        records = [member.bound_as for member in live if member.stays and member.bound_as]
        recorded = [record.priority for record in records if record.priority_class == named]
        if named and recorded and not workload.HasField("priority"):
            workload.priority = max(recorded)
        if named.startswith(_KUEUE_CLASS_PREFIX):
            if kueues is not None and kueues.HasField("priority"):
                workload.priority = kueues.priority
            return
        pods = [member for member in live if not member.pod.terminating] or live
        if named:
            from_pods = any(member.priority_class == named for member in pods)
        else:
            # A template does not show the cluster's default class. Volcano does not use it.
            from_pods = not workload.priority and (queued or not workload.queue)
        if pods and from_pods:
            self._last = named, max(member.pod.priority for member in pods)
        if (from_pods or not pods) and self._last and self._last[0] == named:
            workload.priority = self._last[1]
