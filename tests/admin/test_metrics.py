import time

from google.protobuf.timestamp_pb2 import Timestamp
from prometheus_client.parser import text_string_to_metric_families

import rackwise
from rackwise import Mode, Node, Queue, Quota
from rackwise_server.service.fragmentation import MOST_RESOURCES
from rackwise_server.service.queue_metrics import MOST_QUEUES, MOST_QUOTAS
from tests.admin.clusters import GPU, gang, hardware, node, queue, running
from tests.admin.support import Site
from tests.servers import eventually


class Scrape:
    def __init__(self, site):
        families = text_string_to_metric_families(site.http.get("/metrics").text)
        self.samples = [sample for family in families for sample in family.samples]

    def series(self, name, **labels):
        named = [sample for sample in self.samples if sample.name == f"rackwise_{name}"]
        return [sample for sample in named if labels.items() <= sample.labels.items()]

    def __call__(self, name, **labels):
        return sum(sample.value for sample in self.series(name, **labels))


def test_a_preemption_is_counted(site):
    before, an_hour_ago = Scrape(site), Timestamp(seconds=int(time.time()) - 3600)

    def growth(name, **labels):
        return Scrape(site)(name, **labels) - before(name, **labels)

    site.apply(*hardware(1, 1, 2), queue("metered", 16))
    site.apply(gang("lower", 2, queue="metered", create_time=an_hour_ago))
    eventually(lambda: growth("wait_seconds_count", queue="metered") == 1)
    assert 3600 <= growth("wait_seconds_sum", queue="metered") < 4000
    site.apply(gang("high", 2, queue="metered", priority=9))
    eventually(lambda: growth("evictions_total", reason="PRIORITY") == 1)

    now = Scrape(site)
    assert (now("holds"), now("queue_waiting", queue="metered")) == (1, 1)
    assert now("workloads", state="evicting") == 1
    assert now("revision") == site.grpc.status().header.revision
    assert growth("events_total", outcome="applied") == 6
    assert growth("call_seconds_count", method="Apply", outcome="OK") == 3

    site.grpc.release("lower")
    site.until("high", "running")
    now = Scrape(site)
    assert (now("holds"), now("queue_waiting", queue="metered")) == (0, 1)
    assert 0 < now("queue_longest_wait_seconds", queue="metered") < 3600, "since its eviction"


def test_series_exist_before_their_first_event(tmp_path):
    with Site(tmp_path) as site:
        site.apply(*hardware(1, 1, 1), queue("new", 8))
        before = Scrape(site)
        site.apply(gang("low", 1, queue="new"))
        site.until("low", "running")
        site.apply(gang("high", 1, queue="new", priority=9))
        eventually(lambda: Scrape(site)("queue_evictions_total", queue="new") == 1)
        site.grpc.release("low")
        site.until("high", "running")
        after = Scrape(site)

    def names(scrape):
        over_http = [s for s in scrape.samples if s.labels.get("method", "").startswith("/")]
        return {(s.name, *s.labels.values()) for s in scrape.samples if s not in over_http}

    assert names(after) == names(before)


def test_use_share_and_borrowing_are_those_of_the_queues_status(site):
    site.apply(*hardware(1, 1, 4), queue("lender", 24), queue("borrower", 8))
    site.apply(gang("big", 3, queue="borrower"), gang("huge", 9, queue="lender"))
    site.until("big", "running")
    now = Scrape(site)
    found = {
        name: [now(f"queue_{what}", queue=name) for what in ("used", "share", "borrowed")]
        for name in ("lender", "borrower")
    }
    assert found == {"lender": [0, 24, 0], "borrower": [24, 8, 16]}
    statuses = {status.queue.name: status for status in site.grpc.queues()}
    for name, amounts in found.items():
        assert [[q.used, q.share, q.borrowed] for q in statuses[name].quotas] == [amounts]
        assert now("queue_running", queue=name) == statuses[name].running
    assert now("queue_used", resource=GPU) == 24, "their parent's use would count twice"


def test_a_booking_is_counted_until_it_starts(site):
    site.apply(*hardware(1, 1, 2), queue("team", 16))
    site.apply(gang("short", 1, queue="team", time_limit={"seconds": 600}))
    site.until("short", "running")
    site.apply(gang("large", 2, queue="team"))
    eventually(lambda: Scrape(site)("queue_bookings", queue="team") == 1)
    site.apply(rackwise.deletion(rackwise.Workload, "short"))
    site.until("large", "running")
    assert Scrape(site)("queue_bookings") == 0


def test_a_queue_with_work_takes_the_label_of_an_idle_one(site):
    site.apply(*hardware(1, 1, 1), *(queue(f"q{n:03}", 1) for n in range(MOST_QUEUES + 10)))
    last = f"q{MOST_QUEUES + 9}"
    assert not Scrape(site).series("queue_share", queue=last)
    site.apply(gang("job", 1, queue=last))
    site.until("job", "running")
    now = Scrape(site)
    assert (now("queue_used", queue=last), now("queue_share", queue="(other)")) == (8, 10)
    assert len(now.series("wait_seconds_count")) == MOST_QUEUES + 2


def test_a_queue_with_many_quotas_shows_its_gpus(site):
    resources = [*(f"a.example/r{index}" for index in range(MOST_QUOTAS)), GPU]
    quotas = [Quota(resource=resource, share=1) for resource in resources]
    site.apply(*hardware(1, 1, 1), Queue(name="wide", quotas=quotas))
    shown = [sample.labels["resource"] for sample in Scrape(site).series("queue_share")]
    assert len(shown) == MOST_QUOTAS and GPU in shown


def test_only_a_change_of_structure_rebuilds_a_tree(site):
    site.apply(*hardware())
    before = Scrape(site)("tree_rebuilds_total")
    site.apply(node("a1-1", "a", "a1", gpus=4, cordoned=True), running("job", "a1-2"))
    assert Scrape(site)("tree_rebuilds_total") == before
    site.apply(node("a1-1", "a", "a2"))
    assert Scrape(site)("tree_rebuilds_total") == before + 1


def test_fragmentation_at_each_level(site):
    site.apply(
        *hardware(),
        node("b2-2", "b", "b2", cordoned=True),
        running("halves", "a1-1", "a2-1", gpus=4),
        running("whole", "b1-1"),
    )
    now = Scrape(site)
    found = {
        level: [now(f"largest_free_gang{s}", level=level, resource=GPU) for s in ("", "_nodes")]
        for level in ("node", "rack", "block", "cluster")
    }
    assert found == {"node": [8, 1], "rack": [12, 1], "block": [24, 2], "cluster": [40, 4]}


def test_label_sets_stay_bounded(site):
    Scrape(site)
    names = [f"q{index}" for index in range(MOST_QUEUES + 50)]
    site.apply(
        Node(name="odd", allocatable={f"example.com/r{index}": 1 for index in range(40)}),
        *(Queue(name=name) for name in names),
        *(gang(name, 1, queue=name, mode=Mode.MODE_CALLER) for name in names),
        gang("lost", 1, queue="missing"),
    )
    for name in names[:5]:
        site.http.get(f"/v1/{name}")
    now = Scrape(site)
    assert len(now.series("queue_waiting")) == MOST_QUEUES + 2
    assert (now("queue_waiting"), now("queue_waiting", queue="(other)")) == (len(names) + 1, 51)
    assert len(now.series("largest_free_gang", level="cluster")) == MOST_RESOURCES
    assert not any("/v1/q0" in sample.labels.values() for sample in now.samples)

    site.apply(*(rackwise.deletion(Queue, name) for name in names))
    assert {s.labels["queue"] for s in Scrape(site).series("queue_waiting")} == {"", "(other)"}


def test_a_second_release_moves_no_metric_and_use_ends_at_zero(site):
    site.apply(*hardware(1, 1, 1), gang("low", 1))
    admission = site.grpc.workload(site.until("low", "running")["name"]).workload.standing.admission
    site.apply(gang("high", 1, priority=9))
    site.until("low", "evicting")
    assert site.grpc.release("low")
    site.until("high", "running")
    before = Scrape(site)
    assert not site.grpc.release("low", admission.id)
    assert Scrape(site)("decisions_total") == before("decisions_total")
    site.apply(*(rackwise.deletion(rackwise.Workload, name) for name in ("low", "high")))
    now = Scrape(site)
    assert {sample.value for name in ("workloads", "holds") for sample in now.series(name)} == {0}
    assert now("largest_free_gang", level="cluster", resource=GPU) == 8
