import json

import pytest
from google.protobuf.json_format import MessageToDict

from rackwise import manifests
from rackwise.v1 import objects_pb2 as api
from tests.manifests.support import SAMPLES, refusal


def native(kind, spec, metadata="{name: x}"):
    return f"apiVersion: rackwise/v1\nkind: {kind}\nmetadata: {metadata}\nspec: {spec}\n"


@pytest.mark.parametrize("path", [SAMPLES, SAMPLES.parent / "manifests/kinds.yaml"])
def test_what_protobuf_writes_reads_back_the_same(path):
    objects = manifests.load(path).objects
    messages = [getattr(o, o.WhichOneof("kind")) for o in objects]
    dump = [
        {"apiVersion": "rackwise/v1", "kind": m.DESCRIPTOR.name, "spec": MessageToDict(m)}
        for m in messages
    ]
    assert manifests.parse(json.dumps(dump)).objects == objects
    assert [manifests.convert(item) for item in dump] == objects


@pytest.mark.parametrize("spelling", ["best-fit", "BestFit", "BEST_FIT", "STRATEGY_BEST_FIT", "1"])
def test_a_policy_as_people_type_it(spelling):
    spec = f"{{fairSharing: yes, strategy: {spelling}, holdTimeout: 10m, gather_after: 0}}"
    (found,) = manifests.parse(native("Policy", spec, "{}")).objects
    assert found.policy == api.Policy(
        fair_sharing=True,
        strategy=api.STRATEGY_BEST_FIT,
        hold_timeout={"seconds": 600},
        gather_after={},
    )


def test_a_dump_carries_standings_a_cursor_and_a_time():
    found = manifests.load(SAMPLES.parent / "manifests/kinds.yaml")
    assert [(s.workload, s.HasField("admission")) for s in found.standings] == [("ml/native", True)]
    assert (found.cursor, found.time.ToJsonString()) == (7, "2026-01-01T00:00:00Z")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            native("Policy", "{fairShare: true}"),
            "spec.fairShare: is not a field of Policy; did you mean fairSharing",
        ),
        (native("Policy", "{strategy: tight}"), "use one of best-fit, least-free"),
        (native("Policy", "{holdTimeout: 10}"), "expected a duration"),
        (native("Policy", "{holdTimeout: 999999999999d}"), "10,000 years"),
        (native("Node", "{allocatable: {cpu: 500m}}"), "spec.allocatable.cpu: expected a whole"),
        (native("Node", "{name: y}"), "differs from metadata.name"),
        (native("Node", "{}", "{}"), "metadata.name: is missing"),
        (native("Node", "{}", "{name: x, labels: {}}"), "metadata.labels: is not a field"),
        (native("Workload", "{podSets: [{count: 2147483648}]}"), "spec.podSets[0].count"),
        (native("Workload", "{podSets: [{count: 010}]}"), "spec.podSets[0].count"),
        (native("Workload", "{topology: {required: {tier: 1, label: a}}}"), "is given with tier"),
        (native("Workload", "{evictionCost: .nan}"), "expected a number"),
        (native("Workload", "{createTime: 0001-01-01T00:00:00+01:00}"), "expected a time"),
        (native("Nodes", "{}"), "did you mean Node"),
        (native("Node", "{}").replace("v1", "v2"), "use rackwise/v1"),
    ],
)
def test_native_manifests_are_strict(text, message):
    assert message in str(refusal(text))
