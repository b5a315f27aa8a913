import time

from google.protobuf.timestamp_pb2 import Timestamp
from prometheus_client.parser import text_string_to_metric_families

import rackwise
from rackwise import Mode, Node, Queue
from rackwise_server.service.fragmentation import MOST_RESOURCES
from rackwise_server.service.metrics import MOST_QUEUES
from tests.admin.clusters import GPU, gang, hardware, node, queue, running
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
