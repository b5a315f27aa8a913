"""The wall clock is set forward and back under a real writer."""

import time
from contextlib import contextmanager

import pytest

from rackwise import Mode
from rackwise.v1 import scheduler_pb2 as pb
from rackwise_server.model.objects import Policy
from rackwise_server.service import writes
from rackwise_server.service.plans import PlanCall
from rackwise_server.service.writer import Writer
from rackwise_server.store import open_journal
from tests.service.support import PATIENCE, gang, node, upserts

DAY = 86_400
SETTINGS = {
    "hold": Policy().hold_timeout,
    "refusal": Policy().refusal_backoff,
    "bind": 90,
    "min_runtime": 600,
}


class Site:
    def __init__(self, folder):
        self.store, self.error = f"sqlite:{folder / 'rackwise.db'}", 0
        self.began = time.monotonic()

    def clock(self):
        return time.time() + self.error

    @contextmanager
    def serving(self):
        self.writer = Writer(open_journal(self.store), grace=0, clock=self.clock)
        self.writer.start()
        try:
            yield
        finally:
            self.writer.stop()

    def write(self, act, *arguments):
        return self.writer.submit(lambda batch: act(batch, *arguments)).result(PATIENCE)

    def apply(self, *objects):
        self.write(writes.apply, pb.ApplyRequest(events=upserts(*objects)))

    def commit(self, workload, **options):
        request = pb.PlanRequest(workloads=[workload], commit=True, **options)
        self.write(writes.plan_and_commit, PlanCall(request, victims=True), None)

    def gang(self, name):
        return self.writer.view.snapshot.gangs[f"default/{name}"]

    def set_every_deadline(self):
        pools = ("held", "refused", "unbound", "young")
        self.apply(*(node(pool, labels={"pool": pool}) for pool in pools))
        for pool in ("held", "refused"):
            self.commit(gang(f"{pool}-victim", selector={"pool": pool}))
            self.commit(gang(pool, selector={"pool": pool}, priority=9))
        eviction = self.gang("refused-victim").standing.eviction
        refuse = {"id": eviction.id, "action": "ACTION_REFUSE_EVICTION"}
        self.write(writes.release_pods, pb.ReleaseRequest(workload="refused-victim", **refuse))
        unbound = gang("unbound", selector={"pool": "unbound"})
        self.commit(unbound, bind_within={"seconds": SETTINGS["bind"]})
        self.commit(gang("young", min_runtime={"seconds": SETTINGS["min_runtime"]}))
        self.apply(gang("waiting", mode=Mode.MODE_QUEUED, priority=-1))

    def check_every_deadline(self):
        self.apply()
        deadlines = {
            "hold": self.gang("held").standing.hold.expires,
            "refusal": self.gang("refused-victim").standing.spared_until,
            "bind": self.gang("unbound").standing.admission.bind_deadline,
            "min_runtime": self.gang("young").started + SETTINGS["min_runtime"],
        }
        now, spent = self.clock(), time.monotonic() - self.began
        assert self.gang("waiting").waiting_since <= now
        for name, deadline in deadlines.items():
            assert SETTINGS[name] - spent - 1 <= deadline - now <= SETTINGS[name] + 1, name


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(DAY, [0], id="set while the clock is ahead"),
        pytest.param(0, [DAY, 0], id="ahead and back"),
        pytest.param(0, [-DAY, 0], id="back and ahead"),
    ],
)
def test_a_deadline_stays_as_far_off_as_it_was(tmp_path, before, after):
    with (site := Site(tmp_path)).serving():
        site.apply()
        site.error = before
        site.set_every_deadline()
        for site.error in after:
            site.check_every_deadline()


def test_a_clock_that_was_set_back_during_a_restart_is_followed_once(tmp_path):
    site = Site(tmp_path)
    site.error = DAY
    with site.serving():
        site.set_every_deadline()
    site.error = 0
    for _ in range(2):
        with site.serving():
            site.check_every_deadline()
