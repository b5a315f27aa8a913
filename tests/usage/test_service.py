"""Usage under a real writer and store, with a clock that the test moves."""

import csv
import io
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

import rackwise as rw
from rackwise.v1 import scheduler_pb2 as pb
from rackwise_server.analysis.ledger import DAY, HOUR
from rackwise_server.model.reasons import RefusedError
from rackwise_server.service import writer, writes
from rackwise_server.service.reader import Reader
from rackwise_server.service.usage import get_usage
from rackwise_server.store import open_journal
from rackwise_server.wire import limits
from rackwise_server.wire.records_pb2 import Decisions
from tests.cli.support import Rackwise
from tests.servers import Server, eventually
from tests.service.support import PATIENCE, gang, node, upserts

MIDNIGHT = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp())
CLUSTER = (
    node("n"),
    rw.Queue(
        name="q",
        quotas=[{"resource": "gpu", "share": 8}],
        preemption={"within_queue": "VICTIM_RULE_LOWER_PRIORITY"},
    ),
    rw.Policy(usage_half_life={"seconds": HOUR}),
)


def job(name, namespace="ml", gpus=4, **fields):
    return gang(name, gpus=gpus, namespace=namespace, queue="q", mode=rw.Mode.MODE_QUEUED, **fields)


class Site:
    """`passed` moves both the wall clock and the steady one, and `error` only the first."""

    def __init__(self, folder):
        self.folder, self.store = folder, f"sqlite:{folder / 'rackwise.db'}"
        self.passed = self.error = 0

    def monotonic(self):
        return float(self.passed)

    def clock(self):
        return float(MIDNIGHT + self.passed + self.error)

    @contextmanager
    def serving(self):
        self.writer = writer.Writer(open_journal(self.store), grace=0, clock=self.clock)
        self.writer.start()
        try:
            self.apply()
            yield
        finally:
            self.writer.stop()

    def write(self, act):
        return self.writer.submit(act).result(PATIENCE)

    def apply(self, *objects):
        self.write(lambda batch: writes.apply(batch, pb.ApplyRequest(events=upserts(*objects))))

    def move(self, passed=0, error=0):
        """Within a round, so that the writer never reads one clock before it and one after."""
        self.write(
            lambda _: vars(self).update(passed=self.passed + passed, error=self.error + error)
        )
        self.apply()

    def usage(self, **request):
        return get_usage(Reader(self.writer.view, self.clock()), pb.GetUsageRequest(**request))

    def figures(self):
        (row,) = self.usage().usage
        queues = Reader(self.writer.view, self.clock()).list_queues(pb.ListQueuesRequest()).queues
        return pytest.approx((row.used_hours, row.lost_hours, queues[0].quotas[0].recent_use))

    def evict(self):
        self.apply(job("urgent", gpus=8, priority=9))
        id = eventually(lambda: self.writer.view.snapshot.standings["ml/j"].eviction).id
        self.write(
            lambda b: writes.release_pods(
                b, pb.ReleaseRequest(workload="ml/j", id=id, action="ACTION_GONE", all=True)
            )
        )


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path)
    monkeypatch.setattr(writer, "time", site)
    return site


def test_usage_outlasts_a_restart_and_counts_the_work_that_ran_on(site):
    with site.serving():
        site.apply(*CLUSTER, job("j"))
        site.move(1.5 * HOUR)
    site.passed += 1.5 * HOUR
    with site.serving():
        assert site.figures() == (12, 0, 3.5)
        site.evict()
    with site.serving():
        assert site.figures() == (12, 12, 3.5)


@pytest.mark.parametrize("errors", [[DAY], [-DAY], [-600], [400 * DAY, -400 * DAY]], ids=str)
def test_no_time_passes_in_a_jump_of_the_clock(site, errors):
    with site.serving():
        site.apply(*CLUSTER, job("j"))
        for error in errors:
            site.move(HOUR / len(errors))
            site.move(error=error)
        site.move(HOUR)
        site.evict()
        assert site.figures() == (8, 8, 3)
    with site.serving():
        assert site.figures() == (8, 8, 3)


def test_a_clock_that_is_set_back_during_a_restart_takes_nothing_away(site):
    with site.serving():
        site.apply(*CLUSTER, job("j"))
        site.move(HOUR)
        site.apply(job("k"))
    site.error = -DAY
    with site.serving():
        site.move(HOUR)
        assert site.figures() == (4 + 8, 0, 5)


def test_the_first_release_passes_over_the_records_and_may_write_between(site):
    with site.serving():
        site.apply(*CLUSTER, job("j"))
        site.move(HOUR)
    journal = open_journal(site.store)
    records = dict(journal.load())
    usage = [key for key in records if "usage" in key]
    assert {key.split("/")[2] for key in usage} == {"account", "period", "recent"}
    for key in usage:
        assert key.startswith("decisions/") and not Decisions.FromString(records[key]).decisions
    journal.append(dict.fromkeys(key for key in records if key.endswith("/ml/j")))
    journal.close()
    with site.serving():
        site.move(HOUR)
        assert site.figures() == (4, 0, 1)


def rows(reply):
    return [((u.start_time.seconds - MIDNIGHT) / HOUR, u.used_hours) for u in reply.usage]


def at(hours):
    return {"seconds": int(MIDNIGHT + hours * HOUR)}


def test_a_period_is_widened_to_what_is_recorded_and_cut_into_steps(site, monkeypatch):
    with site.serving():
        site.apply(*CLUSTER, job("j", gpus=1))
        for _ in range(10):
            site.move(DAY)
        site.move(HOUR / 2)
        reply = site.usage(since=at(200.5), until=at(204.5), step={"seconds": 2 * HOUR})
        assert rows(reply) == [(200, 2), (202, 2), (204, 1)]
        assert (reply.since.seconds, reply.until.seconds) == (
            MIDNIGHT + 200 * HOUR,
            MIDNIGHT + 205 * HOUR,
        )
        assert rows(site.usage(since=at(30), step={"seconds": 7 * DAY})) == [(24, 168), (192, 48.5)]
        assert rows(site.usage(since=at(240.25))) == [(240, 0.5)]
        assert rows(site.usage(resource="cpu")) == []
        for request, field, cause in [
            ({"step": {"seconds": HOUR}}, "step", "before 2026-03-03T00:00:00Z is kept by the day"),
            ({"step": {"seconds": 90}}, "step", "whole number of hours"),
            ({"step": {}}, "step", "it is 0"),
            ({"since": at(999)}, "since", "future"),
            ({"since": at(2), "until": at(1)}, "until", "not after since"),
        ]:
            with pytest.raises(RefusedError, match=cause) as caught:
                site.usage(**request)
            assert caught.value.field == field
        monkeypatch.setattr(limits, "USAGE_ROWS", 5)
        with pytest.raises(RefusedError, match="a longer step"):
            site.usage(step={"seconds": DAY})


def test_the_command_gives_text_json_and_csv(site):
    site.error = time.time() - MIDNIGHT - 3 * HOUR
    both = job("k", "=web", 2)
    both.pod_sets[0].requests["cpu"] = 500
    queue = rw.Queue(name="q", unlimited_prefixes=["cpu"])
    queue.MergeFrom(CLUSTER[1])
    with site.serving():
        site.apply(rw.Node(name="n", allocatable={"gpu": 8, "cpu": 1000}), queue, job("j"), both)
        site.move(2 * HOUR)
        gone = [{"delete": {"kind": "KIND_WORKLOAD", "name": name}} for name in ("ml/j", "=web/k")]
        site.write(lambda batch: writes.apply(batch, pb.ApplyRequest(events=gone)))
    with Server(site.folder, store=site.store) as server:
        rackwise = Rackwise("--server", server.address)
        text = rackwise("get", "usage", "--since", "7d").stdout
        assert [line.split() for line in text.splitlines()[1:]] == [
            ["q", "(all)", "gpu", "12.00", "0.00", "GPU-hours"],
            ["q", "ml", "gpu", "8.00", "0.00", "GPU-hours"],
            ["q", "=web", "gpu", "4.00", "0.00", "GPU-hours"],
        ]
        (row,) = rackwise.json("get", "usage", "-n", "ml")["usage"]
        assert (row["queue"], row["usedHours"], row["lostHours"]) == ("q", pytest.approx(8), 0)
        table = rackwise("get", "usage", "--resource", "cpu", "-o", "csv").stdout
        (row,) = csv.DictReader(io.StringIO(table))
        assert (row["namespace"], row["unit"], float(row["used"])) == ("'=web", "core-hours", 1)
        assert "only cpu, gpu" in rackwise("get", "usage", "--resource", "gpus").stderr
        assert "Found no usage" in rackwise("get", "usage", "--queue", "other").stderr
        for words, cause in [
            ("usage --since 7", "is not a time"),
            ("usage --step 90m", "whole number of hours"),
            ("usage --state running", "does not apply"),
            ("nodes --since 7d", "does not apply"),
            ("nodes -o csv", "does not apply"),
            ("usage -f x.yaml", "files hold no past usage"),
        ]:
            assert cause in rackwise("get", *words.split(), status=2).stderr


def test_a_dump_has_the_past_that_orders_the_queues(site):
    site.error = time.time() - MIDNIGHT - HOUR
    queues = [
        rw.Queue(name=name, parent="all", quotas=[{"resource": "gpu", "share": 0}]) for name in "qr"
    ]
    pool = rw.Queue(name="all", quotas=CLUSTER[1].quotas)
    with site.serving():
        site.apply(node("n"), pool, *queues, CLUSTER[2], job("past", gpus=8))
        site.move(HOUR)
        gone = [{"delete": {"kind": "KIND_WORKLOAD", "name": "ml/past"}}]
        site.write(lambda batch: writes.apply(batch, pb.ApplyRequest(events=gone)))
        site.apply(gang("first", queue="q"))
        site.move(1)
        site.apply(gang("second", queue="r"))
    with Server(site.folder, store=site.store) as server:
        dump = Rackwise("--server", server.address)("dump").stdout
    offline = Rackwise("-f", "-")
    plans = offline.json("plan", input=dump)["decisions"]
    assert [p["workload"] for p in plans if p["outcome"] == "placed"] == ["default/second"]
    heads, *lines = offline("get", "queues", input=dump).stdout.splitlines()
    assert [line.split()[-1] for line in (heads, *lines)] == ["RECENT", "4", "4", "0"]
