from rackwise import HyperNode, Node
from tests.servers import Server


def test_an_edited_hypernode_lets_go_of_its_old_members(tmp_path):
    with Server(tmp_path) as server, server.client() as client:
        client.apply(Node(name="a"), Node(name="b"), HyperNode(name="leaf", tier=1, nodes=["a"]))
        client.apply(HyperNode(name="leaf", tier=1, nodes=["b"]))
        paths = {status.node.name: list(status.domain.path) for status in client.nodes()}
    assert paths == {"a": [], "b": ["leaf"]}
