"""A service takes a cluster's files in parts, and again, as it does all at once."""

from tests.cli.support import SAMPLES, listed, node


def test_hypernodes_can_follow_nodes_and_be_applied_again(rackwise, served):
    volcano = ("-f", SAMPLES / "volcano-cluster.yaml")
    served("apply", "-f", "-", input=listed(node("gpu001")))
    for _ in range(2):
        served("apply", *volcano)
        assert served.json("get", "topology") == rackwise.json("get", "topology", *volcano)
    slurm = ("-f", SAMPLES / "topology.conf")
    served("apply", *slurm)
    assert served.json("get", "topology") == rackwise.json("get", "topology", *volcano, *slurm)
