"""Shadow mode beside the real kube-scheduler, as that preempts."""

import json

from tests.bridge import objects
from tests.bridge.jobs import URGENT, in_rack
from tests.bridge.test_mirror import report
from tests.servers import eventually

THEIRS = {"schedulerName": "default-scheduler", "annotations": {}}


def test_each_preemption_is_recorded_against_what_rackwise_would_have_evicted(live):
    live.kube.create(*objects.racks(a=2, b=2, c=1))

    def lone(name, gpus, node):
        return objects.pod(live.namespace, name, gpus=gpus, nodeName=node, **THEIRS)

    live.kube.create(lone("big", 8, "a0"), *(lone(f"small-{n}", 1, "a1") for n in range(8)))
    live.kube.create(lone("only", 8, "c0"))
    live.job("pair", 2, **THEIRS, **in_rack("b"))
    live.await_running("", 12)
    bridge = live.bridge("shadow")

    # kube-scheduler evicts the fewest pods, and one pod of a gang where Rackwise would stop it all.
    live.job("fewer", 2, gpus=2, **THEIRS, **URGENT, **in_rack("a"))
    live.job("more", 1, **THEIRS, **URGENT, **in_rack("b"))
    live.job("half", 2, **THEIRS, **URGENT, **in_rack("c"))
    eventually(lambda: live.client.preemptions().totals.count == 3, 60)

    found = {p.preemptor.partition("/")[2]: p for p in live.client.preemptions().preemptions}
    assert {p.scheduler for p in found.values()} == {"default-scheduler"}
    assert list(found["fewer"].actual.victims) == [f"{live.namespace}/pod:big"]
    assert (found["fewer"].actual.gpus, found["fewer"].planned.gpus) == (8, 4)
    assert (found["more"].actual.gpus, found["more"].planned.gpus) == (8, 16)
    assert found["half"].reason == "room was made for only 1 of 2 waiting pods"
    assert "16 GPUs went, and Rackwise would have evicted 20" in report(live)
    assert json.loads(report(live, "--preemptions", "-o", "json"))["totals"]["fewer"] == "1"
    assert bridge.metrics()["observed_evicted_gpus_total rackwise"] == 20
    assert {request["verb"] for request in live.requests()} == {"get", "list", "watch"}
