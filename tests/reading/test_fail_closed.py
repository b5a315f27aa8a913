"""What is not honoured is refused by name, or else reported by a note and by `check`."""

import re
from pathlib import Path

import pytest

from rackwise import manifests
from rackwise.manifests._field_table import TABLE
from rackwise.manifests._treatments import Shape, Unhonoured
from tests.manifests.support import KUEUE, manifest, refusal
from tests.reading.support import (
    QUEUED,
    bound,
    cluster_queue,
    configuration,
    flavors,
    job,
    job_set,
    nodes,
    pod_group,
    pods_placed,
    read,
    run,
    template,
    volcano_job,
    volcano_queue,
    why,
)

PREFERS = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}}
EXCLUSIVE = {
    "alpha.jobset.sigs.k8s.io/exclusive-topology": "rack",
    "alpha.jobset.sigs.k8s.io/node-selector": "true",
}


def marked(key, value):
    return job(pod=template(metadata={"annotations": {key: value}}))


@pytest.mark.parametrize(
    ("objects", "name"),
    [
        ([job_set(1, 1, annotations=EXCLUSIVE)], "exclusive-topology"),
        ([job(spec={"managedBy": "kueue.x-k8s.io/multikueue"})], "managedBy"),
        ([marked("volcano.sh/numa-topology-policy", "single-numa-node")], "a NUMA policy"),
        ([marked("volcano.sh/network-topology-highest-tier", "leaf")], "no number"),
        ([job(pod=template(workloadRef={"name": "w"}))], "workloadRef"),
        (
            [
                job(
                    pod=template(
                        containers=[{"resources": {"limits": {"volcano.sh/gpu-memory": 5}}}]
                    )
                )
            ],
            "gpu-memory",
        ),
        (
            [
                volcano_queue("a", annotations={"volcano.sh/nodegroup-resource-limits": "{...}"}),
                volcano_job("new", "a", 1),
            ],
            "limits for each node group",
        ),
    ],
)
def test_a_hard_rule_keeps_the_workload_pending_by_name(objects, name):
    assert name in why(*nodes(1), *objects)


def test_check_names_a_workload_that_a_rule_keeps_pending():
    result = run("check", items=[*nodes(1), job_set(1, 1, annotations=EXCLUSIVE)])
    assert result.exit_code == 1
    assert "Workload default/new: it stays pending" in result.stdout


def test_a_rule_of_a_job_binds_the_workload_that_stands_for_it():
    owner = [
        {"apiVersion": "jobset.x-k8s.io/v1", "kind": "JobSet", "name": "new", "controller": True}
    ]
    spec = {"podSets": [{"template": template()}]}
    record = manifest(KUEUE, "Workload", "new", spec=spec, ownerReferences=owner)
    assert "exclusive-topology" in why(*nodes(1), job_set(1, 1, annotations=EXCLUSIVE), record)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (job(pod=template(affinity=PREFERS)), "preferred node affinity"),
        (
            job(pod=template(topologySpreadConstraints=[{"whenUnsatisfiable": "ScheduleAnyway"}])),
            "a preferred spread",
        ),
        (job(annotations={"volcano.sh/task-topology-affinity": "ps,w"}), "affinity between tasks"),
        (volcano_queue("a", "extendClusters: [{name: c}]"), "other clusters"),
        (
            configuration("admissionFairSharing: {resourceWeights: {cpu: 2}}"),
            "weights on the past usage of resources",
        ),
        (
            manifest("v1", "ConfigMap") | {"data": {"volcano-scheduler.conf": "actions: allocate"}},
            "a scheduler's own configuration",
        ),
    ],
)
def test_any_other_rule_gives_a_note_and_a_problem(source, name):
    (note,) = read(source).notes
    assert note.endswith(f"Rackwise plans without {name}")
    result = run("check", items=[*nodes(1), source])
    assert result.exit_code == 1
    assert f"{name} [NOT_HONOURED]" in result.stdout


def test_a_wish_is_said_once_and_only_for_work_that_waits():
    waiting = [job(f"j{i}", pod=template(affinity=PREFERS)) for i in range(5)]
    (note,) = read(*waiting).notes
    assert note.endswith("(and likewise in 4 more)")
    assert read(bound("p", "n1", spec={"affinity": PREFERS})).notes == []


@pytest.mark.parametrize(
    ("source", "key"),
    [
        (cluster_queue(spec="zoneBudget: 3")[0], "zoneBudget"),
        (pod_group("g", "default", gracePolicy="x")[0], "gracePolicy"),
        (job(annotations={"kueue.x-k8s.io/wholly-new": "1"}), "kueue.x-k8s.io/wholly-new"),
        (marked("volcano.sh/wholly-new", "1"), "volcano.sh/wholly-new"),
        (job(pod=template(quantumEntanglement=True)), "quantumEntanglement"),
    ],
)
def test_an_unknown_field_gives_a_note_but_no_problem(source, key):
    found = read(source)
    assert [f"'{key}' is not known" in note for note in found.notes] == [True]
    assert found.problems == []


def test_other_peoples_marks_give_no_note():
    assert read(marked("example.com/team", "ml"), job("b", labels={"app": "x"})).notes == []


@pytest.mark.parametrize(
    ("source", "fails"),
    [
        (manifest("example.com/v1", "FooJob"), True),
        (manifest("example.com/v1", "Trainer", spec={"pod": template()}), True),
        (manifest("example.com/v1", "Notebook", spec={}, labels=QUEUED), True),
        (manifest("apps/v1", "DaemonSet", spec={"template": template()}), False),
        (manifest("v1", "Service", spec={}, labels=QUEUED), False),
    ],
)
def test_only_a_skipped_kind_of_job_fails_check(source, fails):
    result = run("check", items=[*nodes(1), source])
    assert f"skipped 1 {source['kind']}" in result.stderr
    assert result.exit_code == fails


def test_a_transformed_resource_is_refused():
    settings = configuration(
        "resources: {transformations: [{input: nvidia.com/gpu, outputs: {c: 2}}]}"
    )
    cluster = *nodes(1), *flavors("f"), *cluster_queue(), settings
    assert "transformation of nvidia.com/gpu" in why(*cluster, job(labels=QUEUED))
    assert pods_placed(*cluster, job()) == {"new": 1}


def test_a_repeated_label_is_a_note_and_any_other_repeated_key_an_error():
    text = "apiVersion: v1\nkind: Node\nmetadata:\n  name: n\n  labels: {a: first, a: last}\n"
    found = manifests.parse(text, "in.yaml")
    assert found.objects[0].node.labels == {"a": "last"}
    assert found.notes == [
        "in.yaml: line 5, column 22: 'a' appears twice in labels; the last one counts"
    ]
    assert "appears twice" in str(refusal(text + "  name: m\n"))


def unhonoured(shape):
    for treatment in shape.fields.values():
        if isinstance(treatment, Shape):
            yield from unhonoured(treatment)
    yield from (key for key, each in shape.fields.items() if isinstance(each, Unhonoured))


def test_the_docs_name_every_field_that_is_not_honoured():
    docs = Path(__file__).parents[2] / "docs"
    text = (docs / "files.md").read_text() + (docs / "devices.md").read_text()
    named = {
        word for code in re.findall(r"`([^`\n]+)`", text) for word in re.split(r"[./: ]", code)
    }
    keys = {key.rpartition("/")[2] for shape in TABLE.values() for key in unhonoured(shape)}
    assert keys - named == set()
