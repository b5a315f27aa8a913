"""Slurm's topology.yaml, included files, fat trees and separate fabrics."""

import json

import pytest

from rackwise import manifests
from tests.cli.support import Rackwise, seats
from tests.manifests.support import refusal
from tests.reading.support import bound, job, nodes

LEAVES = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-5]\n"
YAML = """
- topology: flat
  flat: true
- topology: fabric
  cluster_default: true
  tree:
    switches:
      - {switch: top, children: "a,b"}
      - {switch: a, nodes: "n[1-2]"}
      - {switch: b, nodes: "n[3-5]"}
"""


def domains(found):
    listed = (each.hyper_node for each in found.objects)
    return {d.name: (d.tier, [*d.nodes, *d.children], d.isolated) for d in listed}


TREE = domains(manifests.parse(LEAVES + "SwitchName=top Switches=a,b"))


def test_topology_yaml_says_what_topology_conf_does():
    found = manifests.parse(YAML)
    assert domains(found) == TREE
    assert "only fabric is read" in found.notes[0]
    blocks = (
        "- {topology: t, block: {block_sizes: [1, 2], blocks: [{block: a, nodes: n1}, {block: b}]}}"
    )
    assert domains(manifests.parse(blocks))["a-to-b"] == (2, ["a", "b"], False)
    assert manifests.parse("- {topology: t, flat: true}").objects == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- {topology: t, ring: {rings: []}}", "rings are not read"),
        ("- {topology: t, torus3d: {toruses: []}}", "toruses are not read"),
        ("- {topology: t}", "needs just one of tree"),
        ("- {topology: t, tree: {switches: [{switch: a, node: n}]}}", "did you mean nodes?"),
        ("- {topology: t, tree: {switches: [{switch: a, nodes: 'n[2-1]'}]}}", "switches[0]: '2-1'"),
        ("RingName=r Nodes=n[1-2]", "line 1: rings are not read"),
        ("Include other.conf", "Include needs a file on disk"),
    ],
)
def test_what_is_not_read_is_refused(text, message):
    assert message in str(refusal(text))


def test_an_included_file_is_read_once_where_it_is_included(tmp_path):
    (tmp_path / "topology.conf").write_text("include topology-leaves.conf\nInclude more/top\n")
    (tmp_path / "topology-leaves.conf").write_text(LEAVES)
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "top").write_text("SwitchName=top Switches=a,b")
    for path in (tmp_path, tmp_path / "topology.conf"):
        found = manifests.load(path)
        assert (domains(found), found.notes) == (TREE, [])


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (None, "topology.conf: line 1: the included file"),
        ("\nSwitchName=a", "part: line 2: 'a' connects nothing"),
        ("Include topology.conf", "check for a loop"),
    ],
)
def test_a_fault_of_an_include_names_its_file(tmp_path, part, message):
    (tmp_path / "topology.conf").write_text("Include part")
    if part:
        (tmp_path / "part").write_text(part)
    with pytest.raises(manifests.ManifestError, match=message):
        manifests.load(tmp_path)


def test_topology_yaml_overrides_the_topology_conf_beside_it(tmp_path):
    (tmp_path / "topology.yaml").write_text(YAML)
    (tmp_path / "topology.conf").write_text("SwitchName=old Nodes=n1")
    assert domains(manifests.load(tmp_path)) == TREE


def test_the_parallel_switches_of_a_fat_tree_count_as_one():
    text = """
        SwitchName=rail Nodes=n[1-2]
        SwitchName=c Nodes=n6
        SwitchName=part Switches=b
        SwitchName=s1 Switches=a,b
        SwitchName=s2 Switches=rail,b
        SwitchName=s3 Switches=c
        SwitchName=core1 Switches=s1,s3
        SwitchName=core2 Switches=s2,s3,part
    """
    found = domains(manifests.parse(LEAVES + text))
    assert list(found) == ["a", "b", "c", "s1", "s3", "core1"]
    assert found["core1"] == (3, ["s1", "s3"], False)


@pytest.mark.parametrize(
    ("size", "running", "placed"),
    [
        pytest.param(3, [], {"n3": 1, "n4": 1, "n5": 1}, id="in the one that holds it"),
        pytest.param(4, [], {}, id="never across two"),
        pytest.param(3, ["n1"], {}, id="nor away from its running pods"),
    ],
)
def test_a_gang_stays_on_one_fabric(tmp_path, size, running, placed):
    pods = [bound("p", node, owner=("batch/v1", "Job", "new")) for node in running]
    (tmp_path / "topology.conf").write_text(LEAVES)
    (tmp_path / "cluster.json").write_text(json.dumps([*nodes(5), job(size=size), *pods]))
    (decision,) = Rackwise().json("plan", "-f", tmp_path)["decisions"]
    assert seats(decision) == placed
    assert placed or "no switch joins it to another fabric" in decision["reason"]["message"]
