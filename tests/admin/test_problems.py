"""Each case goes through REST and through gRPC."""

import pytest

from rackwise import Flavor, HyperNode, LocalQueue, Node, Queue, Quota, Workload
from tests.admin.clusters import GPU, hardware, node, queue, running


def switch(name, tier, *children, nodes=()):
    return HyperNode(name=name, tier=tier, children=children, nodes=nodes)


def in_flavor(flavor, share):
    return Queue(name="team", quotas=[Quota(flavor=flavor, resource=GPU, share=share)])


@pytest.mark.parametrize(
    ("objects", "kind", "code", "words"),
    [
        pytest.param(
            [queue("x", 8, parent="y"), queue("y", 8, parent="x")],
            "queue",
            "CYCLE",
            "x",
            id="cycle",
        ),
        pytest.param(
            [switch("x", 1, "y"), switch("y", 2, "x")],
            "hyper_node",
            "CYCLE",
            "y",
            id="switch cycle",
        ),
        pytest.param(
            [switch("leaf", 1, nodes=["a1-1"]), switch("x", 2, "leaf"), switch("y", 2, "leaf")],
            "hyper_node",
            "TWO_PARENTS",
            "leaf",
            id="two parents",
        ),
        pytest.param([switch("x", 2, "lost")], "hyper_node", "DANGLING", "lost", id="lost switch"),
        pytest.param(
            [switch("x", 1, nodes=["lost"])], "hyper_node", "DANGLING", "lost", id="lost node"
        ),
        pytest.param([Flavor(name="f", topology="lost")], "flavor", "DANGLING", "lost", id="tree"),
        pytest.param(
            [LocalQueue(name="q", queue="lost")], "local_queue", "DANGLING", "lost", id="lost queue"
        ),
        pytest.param(
            [Workload(name="w", priority_class="lost")], "workload", "DANGLING", "lost", id="class"
        ),
        pytest.param(
            [running("job", "a1-1", "gone")],
            "workload",
            "NODE_LOST",
            "default/job has one pod on gone, which is deleted",
            id="a deleted node",
        ),
        pytest.param(
            [running("job", "sick"), node("sick", "a", "a1", not_ready=True)],
            "workload",
            "NODE_LOST",
            "which is not ready",
            id="a failed node",
        ),
        pytest.param([in_flavor("lost", 8)], "queue", "DANGLING", "lost", id="lost flavor"),
        pytest.param(
            [Node(name="bare", labels={"block": "a"})],
            "topology",
            "MISSING_LABEL",
            "rack is missing from one node (bare)",
            id="missing label",
        ),
        pytest.param(
            [queue("x", 40), queue("y", 32)],
            "queue",
            "QUOTA_ABOVE_HARDWARE",
            f"under all come to 72 {GPU}, but the cluster has 64",
            id="quota above the cluster",
        ),
        pytest.param(
            [queue("x", 40, parent=""), queue("y", 32, parent="")],
            "queue",
            "QUOTA_ABOVE_HARDWARE",
            "under x and one other root queue come to 72",
            id="separate roots together",
        ),
        pytest.param(
            [Flavor(name="f", node_labels={"rack": "a1"}), in_flavor("f", 17)],
            "queue",
            "QUOTA_ABOVE_HARDWARE",
            "the nodes of flavor f have 16",
            id="quota above a flavor",
        ),
    ],
)
def test_a_problem_is_reported(site, front, objects, kind, code, words):
    site.apply(*hardware(), *objects)
    found = [each for each in front.problems() if each["reason"]["code"] == code]
    assert {each["object"]["kind"] for each in found} == {kind}
    assert words in found[0]["reason"]["message"]


def test_a_problem_ends_with_its_cause(site, front):
    site.apply(*hardware(), queue("x", 65))
    assert len(front.problems()) == 1
    site.apply(queue("x", 64))
    assert front.problems() == []
