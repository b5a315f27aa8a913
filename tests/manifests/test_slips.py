"""A field that is misspelt or misplaced gets a note, and a real one that is not read gets none."""

import json

import pytest

from rackwise import manifests
from tests.manifests.support import KUEUE, SAMPLES, VOLCANO, manifest, pod, template

RACK = "kueue.x-k8s.io/podset-required-topology"


def job(spec=(), **metadata):
    return manifest("batch/v1", "Job", spec={"template": template(), **dict(spec)}, **metadata)


def notes(*items):
    return manifests.parse(json.dumps(items), "in.yaml").notes


@pytest.mark.parametrize(
    ("source", "ending"),
    [
        (
            job({"paralelism": 4}),
            "Job default/x: spec: 'paralelism' is ignored; did you mean parallelism?",
        ),
        (job({"template": template(nodeselector={})}), "did you mean nodeSelector?"),
        (pod(spec="containers: [{resources: {limit: {}}}]"), "did you mean limits?"),
        (pod(spec="containers: [{limits: {}}]"), "move it to a container's resources"),
        (job({"tolerations": []}), "move it to the pod's spec"),
        (job(annotations={RACK: "rack"}), "move it to the pod template's annotations"),
        (job({"template": template({RACK[:-1]: "rack"})}), f"did you mean {RACK}?"),
        (job(labels={"kueue.x-k8s.io/queuename": "q"}), "kueue.x-k8s.io/queue-name?"),
        (manifest(KUEUE, "ClusterQueue", spec="preemtion: {}"), "did you mean preemption?"),
        (manifest(VOLCANO, "Queue", spec="guarantee: {resources: {}}"), "did you mean resource?"),
    ],
)
def test_a_slip_is_named_with_its_mend(source, ending):
    (note,) = notes(source)
    assert note.startswith("in.yaml: ")
    assert note.endswith(ending)


def test_real_fields_that_are_not_read_are_no_slips():
    labels = {"limits": "none", "kueue.x-k8s.io/cluster-queue-name": "q"}
    spec = {"completionMode": "Indexed", "template": template(schedulerName="x", hostname="y")}
    assert notes(job(spec, labels=labels)) == []
    for sample in SAMPLES.glob("*.yaml"):
        assert manifests.load(sample).notes == []


def test_only_the_first_few_are_named():
    assert len(notes(*(pod(f"p{i}", spec="nodename: n") for i in range(50)))) == 10
