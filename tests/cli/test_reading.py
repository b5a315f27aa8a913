"""What the files say counts on a service as it does offline."""

import json

from rackwise import Client, Mode
from tests.cli.support import seats
from tests.reading.support import bound, job, nodes, volcano_job, volcano_queue


def test_jobs_sent_together_share_by_weight(served):
    cluster = [*nodes(1), volcano_queue("a"), volcano_queue("b", "weight: 3")]
    served("apply", "-f", "-", input=json.dumps(cluster))
    jobs = [volcano_job(name, name, 8) for name in "ab"]
    found = served.json("plan", "-f", "-", input=json.dumps(jobs))["decisions"]
    assert [seats(decision) for decision in found] == [{"n1": 2}, {"n1": 6}]


def test_another_controllers_pods_are_never_queued(served, server):
    items = [*nodes(2), bound("p", "n1", owner=("apps/v1", "ReplicaSet", "web")), job()]
    served("submit", "-f", "-", input=json.dumps(items))
    with Client(server.address) as client:
        listed = [found.workload for found in client.dump().objects if found.HasField("workload")]
    modes = {workload.name: workload.mode for workload in listed}
    assert modes == {"new": Mode.MODE_QUEUED, "web-pods": Mode.MODE_OBSERVED}


def test_a_jobs_pods_stay_its_own_when_they_are_sent_without_it(served):
    served("apply", "-f", "-", input=json.dumps([*nodes(1), job("old")]))
    served(
        "apply", "-f", "-", input=json.dumps([bound("p", "n1", owner=("batch/v1", "Job", "old"))])
    )
    assert served.workloads()["default/old"]["state"] == "STATE_RUNNING"
