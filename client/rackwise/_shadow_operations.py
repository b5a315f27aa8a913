"""The client's methods for comparing Rackwise with another scheduler, as in _operations."""

from rackwise import _calls
from rackwise._io import Operation
from rackwise._operations import Caller
from rackwise.v1 import scheduler_pb2 as api


def record_preemption(
    self: Caller, preemption: api.ObservedPreemption, *, timeout: float | None = None
) -> Operation[None]:
    """Store a preemption that another scheduler made. To repeat it changes nothing."""
    request = api.RecordPreemptionRequest(preemption=preemption)
    deadline = self._io.router.deadline(timeout)
    yield from _calls.read(self._io, "RecordPreemption", request, deadline, from_writer=True)


def preemptions(
    self: Caller, *, timeout: float | None = None
) -> Operation[api.ListPreemptionsResponse]:
    """Other schedulers' latest preemptions (`.preemptions`), and the `.totals` of all."""
    request = api.ListPreemptionsRequest()
    return _calls.read(self._io, "ListPreemptions", request, self._io.router.deadline(timeout))
