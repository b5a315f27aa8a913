"""Affinity, spread, host ports, exclusive topologies and volumes, as files give them."""

import pytest

from tests.manifests.support import KUEUE, manifest, owned_by
from tests.reading.support import (
    bound,
    decisions,
    job,
    job_set,
    nodes,
    read,
    template,
    top_level,
    volcano_job,
    where,
    why,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOST = "kubernetes.io/hostname"
RACKS = [*nodes(2, rack="a"), *nodes(2, first=3, rack="b")]
JOB_KEY, LWS = "jobset.sigs.k8s.io/job-key", "leaderworkerset.sigs.k8s.io/"
EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}


def term(key="rack", labels=None, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels or {"app": "db"}}, **fields}


def near(*terms):
    return {"podAffinity": {REQUIRED: terms}}


def away(*terms):
    return {"podAntiAffinity": {REQUIRED: terms}}


def new(size=1, labels=None, **spec):
    return job(size=size, pod=template(1, {"labels": labels}, **spec))


def db(node, namespace="default", **labels):
    return bound(f"db-{node}", node, 0, namespace=namespace, labels={"app": "db", **labels})


def team(name, value):
    return manifest("v1", "Namespace", name, labels={"team": value})


@pytest.mark.parametrize(
    ("fields", "others", "racks"),
    [
        pytest.param({}, [db("n3")], "b", id="its own namespace"),
        pytest.param({}, [db("n3", "other")], "", id="not another"),
        pytest.param({"namespaces": ["other"]}, [db("n3", "other"), db("n1")], "b", id="listed"),
        pytest.param({"namespaceSelector": {}}, [db("n3", "other")], "b", id="all"),
        pytest.param(
            {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "other"}}},
            [db("n3", "other"), db("n1")],
            "b",
            id="by name, with no Namespace known",
        ),
        pytest.param(
            {"namespaceSelector": {"matchLabels": {"team": "x"}}},
            [team("one", "y"), team("two", "x"), db("n1", "one"), db("n3", "two")],
            "b",
            id="by label",
        ),
        pytest.param(
            {"namespaceSelector": {"matchLabels": {"team": "x"}}},
            [team("default", "y"), db("n1")],
            "",
            id="no namespace matches",
        ),
        pytest.param({"labelSelector": None}, [db("n3")], "", id="no selector"),
        pytest.param(
            {"matchLabelKeys": ["v"]}, [db("n1", v="1"), db("n3", v="2")], "b", id="match"
        ),
        pytest.param(
            {"mismatchLabelKeys": ["v"]}, [db("n1", v="2"), db("n3", v="1")], "b", id="mismatch"
        ),
    ],
)
def test_which_pods_an_affinity_is_to(fields, others, racks):
    found = where(*RACKS, *others, new(labels={"v": "2"}, affinity=near(term(**fields))))
    assert "".join("a" if node < "n3" else "b" for node in found) == racks


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        (term(namespaceSelector={"matchLabels": {"team": "x"}}), "without the Namespaces"),
        (
            term(matchLabelKeys=["batch.kubernetes.io/job-completion-index"]),
            "differs among its pods",
        ),
    ],
)
def test_a_rule_that_cannot_be_worked_out_is_named(rule, name):
    assert name in why(*RACKS, new(affinity=away(rule)))


def test_a_bound_pod_whose_namespaces_cannot_be_told_repels_those_of_all():
    rule = term(namespaceSelector={"matchLabels": {"team": "x"}})
    shy = bound("shy", "n1", 0, spec={"affinity": away(rule)}, namespace="other")
    assert "anti-affinity by rack of other/shy" in why(*RACKS[:2], shy, new(labels={"app": "db"}))


def test_each_pod_of_a_controller_has_its_own_rules():
    owner, shy = ("apps/v1", "ReplicaSet", "r"), {"affinity": away(term())}
    pods = bound("p", "n1", 0, owner, spec=shy), bound("q", "n3", 0, owner)
    assert where(*RACKS, *pods, new(labels={"app": "db"})) == ["n3"]


def test_an_anti_affinity_with_no_selector_repels_nobody():
    rule = term(labelSelector=None)
    assert where(*nodes(1, rack="a"), db("n1"), new(2, affinity=away(rule))) == ["n1", "n1"]


def kinds_that_avoid(label, value):
    pod = template(1, affinity=away(term(HOST, {label: value})))
    volcano = volcano_job("new", "default", 2, 2)
    volcano["spec"]["tasks"][0]["template"] = pod
    sets = job_set(1, 2)
    sets["spec"]["replicatedJobs"][0]["template"]["spec"]["template"] = pod
    workers = {"pytorchReplicaSpecs": {"Worker": {"replicas": 2, "template": pod}}}
    return {
        "Job": job(size=2, pod=pod),
        "JobSet": sets,
        "Volcano": volcano,
        "PyTorchJob": manifest("kubeflow.org/v1", "PyTorchJob", "new", spec=workers),
    }


@pytest.mark.parametrize(
    ("kind", "label", "value"),
    [
        ("Job", "job-name", "new"),
        ("Job", "batch.kubernetes.io/job-name", "new"),
        ("JobSet", "jobset.sigs.k8s.io/replicatedjob-name", "w"),
        ("JobSet", "job-name", "new-w-0"),
        ("Volcano", "volcano.sh/job-name", "new"),
        ("PyTorchJob", "training.kubeflow.org/replica-type", "worker"),
    ],
)
def test_rules_see_the_labels_that_a_controller_will_add(kind, label, value):
    assert where(*nodes(2), kinds_that_avoid(label, value)[kind]) == ["n1", "n2"]


def test_a_deployments_new_pods_spread_among_those_of_its_current_revision():
    spread = term(maxSkew=1, matchLabelKeys=["pod-template-hash"])
    pod = template(1, {"labels": {"app": "db"}}, topologySpreadConstraints=[spread])
    web = manifest("apps/v1", "Deployment", "web", spec={"replicas": 1, "template": pod})
    current = manifest(
        "apps/v1",
        "ReplicaSet",
        "web-new",
        spec={"template": pod},
        labels={"pod-template-hash": "new"},
        ownerReferences=owned_by("apps/v1", "Deployment", "web"),
    )
    others = [db(n, **{"pod-template-hash": h}) for n, h in {"n1": "new", "n3": "old"}.items()]
    assert [*decisions(*RACKS, *others, current, web)["web-0"]["podSets"][0]["nodes"]] == ["n3"]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"containers": [{"ports": [{"containerPort": 80}]}]}, []),
        ({"containers": [{"ports": [{"hostPort": 80, "protocol": "UDP"}]}]}, ["UDP/80"]),
        ({"hostNetwork": True, "containers": [{"ports": [{"containerPort": 80}]}]}, ["TCP/80"]),
        ({"initContainers": [{"ports": [{"hostPort": 80}]}]}, []),
        (
            {"initContainers": [{"restartPolicy": "Always", "ports": [{"hostPort": 80}]}]},
            ["TCP/80"],
        ),
    ],
)
def test_the_host_ports_of_a_bound_pod(spec, expected):
    assert read(bound("p", "n1", spec=spec)).objects[0].pod.template.host_ports == expected


def job_set_pod(name, node, owner="new", job_index=0, index=0):
    """As JobSet's webhook leaves the first pod of a Job."""
    key = f"{owner}-{job_index}"
    labels = {
        JOB_KEY: key,
        "jobset.sigs.k8s.io/jobset-name": owner,
        "jobset.sigs.k8s.io/replicatedjob-name": "w",
        "jobset.sigs.k8s.io/replicatedjob-replicas": "2",
        "jobset.sigs.k8s.io/job-index": str(job_index),
        "batch.kubernetes.io/job-completion-index": str(index),
    }

    def about(*rules):
        expressions = [{"key": JOB_KEY, "operator": o, "values": v} for o, v in rules]
        return term(labelSelector={"matchExpressions": expressions}, namespaceSelector={})

    terms = near(about(("In", [key]))) | away(about(("Exists", []), ("NotIn", [key])))
    return bound(name, node, spec={"affinity": terms}, labels=labels, annotations=EXCLUSIVE)


def test_an_exclusive_job_keeps_out_of_the_domain_of_another_job_sets_pod():
    theirs = job_set_pod("theirs", "n1", "other") | {"spec": {"nodeName": "n1"}}
    assert where(*RACKS, theirs, job_set(1, 2, annotations=EXCLUSIVE)) == ["n3", "n4"]


def test_the_terms_that_a_webhook_gave_a_leader_do_not_repel_its_own_job():
    found = where(*RACKS, job_set(2, 2, annotations=EXCLUSIVE), job_set_pod("leader", "n3"))
    assert found == ["n1", "n2", "n4"]


def test_the_workload_that_stands_for_a_job_set_keeps_its_exclusive_topology():
    spec = {"podSets": [{"name": "w", "count": 2, "template": template()}]}
    owner = owned_by("jobset.x-k8s.io/v1alpha2", "JobSet", "new")
    record = manifest(KUEUE, "Workload", "new", spec=spec, ownerReferences=owner)
    found = where(*RACKS, job_set(2, 1, annotations=EXCLUSIVE), record)
    assert [node < "n3" for node in found] == [True, False]


def test_each_group_of_a_leader_worker_set_has_a_domain_of_its_own():
    group = {"size": 2, "leaderTemplate": template(1), "workerTemplate": template(1)}
    serving = manifest(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        "s",
        spec={"replicas": 3, "leaderWorkerTemplate": group},
        annotations={f"{LWS}exclusive-topology": "rack"},
    )
    racks = [
        {node < "n3" for pods in found["podSets"] for node in pods["nodes"]}
        for found in decisions(*RACKS, serving).values()
    ]
    assert racks == [{True}, {False}, set()]


ZONE = "topology.kubernetes.io/zone"
ZONES = [*nodes(1, **{ZONE: "a"}), *nodes(1, first=2, **{ZONE: "b"})]
MOUNT = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]


def storage_class(provisioner="csi", **annotations):
    allowed = f"allowedTopologies: [{{matchLabelExpressions: [{{key: {ZONE}, values: [b]}}]}}]"
    found = top_level("storage.k8s.io/v1", "StorageClass", "fast", allowed)
    found["metadata"]["annotations"] = annotations
    return found | {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}


def claim(spec="{}", name="data", **metadata):
    return manifest("v1", "PersistentVolumeClaim", name, spec=spec, **metadata)


def disk(zones):
    return manifest("v1", "PersistentVolume", "disk", labels={ZONE: zones})


@pytest.mark.parametrize(
    "storage",
    [
        [claim("volumeName: disk"), disk("b__c")],
        [claim("storageClassName: fast"), storage_class()],
        [claim(), storage_class(**{"storageclass.kubernetes.io/is-default-class": "true"})],
        [claim(annotations={"volume.kubernetes.io/selected-node": "n2"})],
    ],
)
def test_a_pod_goes_where_its_volume_is_or_can_be_made(storage):
    assert where(*ZONES, *storage, new(volumes=MOUNT)) == ["n2"]


@pytest.mark.parametrize(
    ("storage", "name"),
    [
        ([claim("volumeName: disk"), disk("c")], "volume disk (claim default/data)"),
        ([claim("storageClassName: fast"), storage_class("kubernetes.io/no-provisioner")], "local"),
        ([claim("accessModes: [ReadWriteOncePod]")], "ReadWriteOncePod"),
    ],
)
def test_a_volume_that_keeps_a_gang_waiting_is_named(storage, name):
    assert name in why(*ZONES, *storage, new(2, volumes=MOUNT))


def test_a_stateful_sets_pod_goes_back_to_its_volume_and_a_new_one_to_its_class():
    claims = [{"metadata": {"name": "data"}, "spec": {"storageClassName": "fast"}}]
    spec = {"replicas": 2, "template": template(1), "volumeClaimTemplates": claims}
    storage = storage_class(), claim("volumeName: disk", "data-db-0"), disk("a")
    found = decisions(*ZONES, *storage, manifest("apps/v1", "StatefulSet", "db", spec=spec))
    assert [[*each["podSets"][0]["nodes"]] for each in found.values()] == [["n1"], ["n2"]]


def ray_cluster(pod):
    workers = [{"groupName": "gpuWorkers", "replicas": 1, "template": pod}]
    spec = {"headGroupSpec": {"template": template(1)}, "workerGroupSpecs": workers}
    return manifest("ray.io/v1", "RayCluster", "ray", spec=spec)


def torch_job(pod):
    specs = {"Master": {"template": template(1)}, "Worker": {"template": pod}}
    return manifest("kubeflow.org/v1", "PyTorchJob", "torch", spec={"pytorchReplicaSpecs": specs})


@pytest.mark.parametrize(
    ("make", "label", "value"),
    [
        (ray_cluster, "ray.io/group", "gpuWorkers"),
        (ray_cluster, "ray.io/identifier", "ray-head"),
        (torch_job, "training.kubeflow.org/job-role", "master"),
        (torch_job, "training.kubeflow.org/operator-name", "pytorchjob-controller"),
    ],
)
def test_an_affinity_finds_the_labels_that_an_operator_adds(make, label, value):
    def outcome(wanted):
        pod = template(1, affinity=near(term(HOST, {label: wanted})))
        (decision,) = decisions(*nodes(1), make(pod)).values()
        return decision["outcome"]

    assert (outcome(value), outcome("other")) == ("placed", "pending")
