import pytest

from rackwise import manifests
from tests.manifests.support import SAMPLES, refusal


def tree(text):
    domains = [found.hyper_node for found in manifests.parse(text).objects]
    return {d.name: (d.tier, [*d.nodes, *d.children]) for d in domains}


@pytest.mark.parametrize(
    ("hosts", "names"),
    [
        ("a,b,a", ["a", "b"]),
        ("n[8-10]", ["n8", "n9", "n10"]),
        ("n[08-09,011]-ib,x", ["n08-ib", "n09-ib", "n011-ib", "x"]),
        ("r[1-2]n[1,3]", ["r1n1", "r1n3", "r2n1", "r2n3"]),
        ('"a, b"', ["a", "b"]),
        ("a,\\\nb # both", ["a", "b"]),
    ],
)
def test_host_lists(hosts, names):
    assert tree(f"switchname = s NODES={hosts}") == {"s": (1, names)}


def test_both_sample_forms_give_the_same_shape():
    switches, blocks = (
        tree((SAMPLES / name).read_bytes()) for name in ("topology.conf", "topology-block.conf")
    )
    assert list(switches.values())[:4] == list(blocks.values())[:4]
    assert switches["leaf-4"] == (1, ["gpu013", "gpu014", "gpu015", "gpu016"])
    assert switches["core"] == (3, ["spine-1", "spine-2"])
    assert blocks["block3-to-block4"] == (2, ["block3", "block4"])


def test_a_switchs_tier_is_its_height():
    found = tree("SwitchName=c Switches=b,a\nSwitchName=b Switches=a\nSwitchName=a Nodes=n")
    assert {name: tier for name, (tier, _) in found.items()} == {"a": 1, "b": 2, "c": 3}


@pytest.mark.parametrize(
    ("sizes", "aggregates"),
    [
        ("BlockSizes=1", {}),
        ("BlockSizes=1,4", {"a-to-c": (2, ["a", "b", "c"])}),
        ("", {"a-to-b": (2, ["a", "b"]), "a-to-c": (3, ["a-to-b", "c"])}),
    ],
)
def test_neighbouring_blocks_are_joined(sizes, aggregates):
    found = tree("".join(f"BlockName={name} Nodes={name}1\n" for name in "abc") + sizes)
    assert {name: value for name, value in found.items() if value[0] > 1} == aggregates


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SwitchName=s Nodes=n[1-", "line 1: the brackets"),
        ("SwitchName=s Nodes=n[3-1]", "lowest first"),
        ("SwitchName=s Nodes=n[a]", "is not a range"),
        ("SwitchName=s Nodes=a, b", "without spaces"),
        ("SwitchName=s Node=a", "did you mean Nodes"),
        ("SwitchName=s Nodes=a Nodes=b", "appears twice"),
        ("SwitchName=s", "connects nothing"),
        ('BlockName="b Nodes=a"', "expected Key=value"),
        (
            "SwitchName=s Nodes=a\n\nSwitchName=s Nodes=b",
            "line 3: SwitchName 's' is empty or taken",
        ),
        ("SwitchName=s Switches=t", "'t' is not defined"),
        ("SwitchName=s Switches=t\nSwitchName=t Switches=s", "lies under itself"),
        ("SwitchName=s Nodes=a\nBlockName=b Nodes=a", "mixes switches and blocks"),
        ("BlockSizes=4,6", "do not nest"),
        ("BlockSizes=0", "from 1"),
    ],
)
def test_faults_are_refused_with_the_cause(text, message):
    assert message in str(refusal(text))


def test_host_limit():
    full = "SwitchName=s Nodes=r[1-1000]n[1-1000]\n"
    assert len(manifests.parse(full).objects[0].hyper_node.nodes) == 1_000_000
    for past in ("SwitchName=t Nodes=a\n" + full, f"SwitchName=s Nodes=n[{'0-' + '9' * 18}]"):
        assert "limit of 1,000,000 names" in str(refusal(past))


def test_name_limit():
    assert tree(f"SwitchName=s Nodes={'n' * 251}[10]") == {"s": (1, ["n" * 251 + "10"])}
    assert "limit of 253" in str(refusal(f"SwitchName=s Nodes={'n' * 251}[9-100]"))
