"""What the bridge sends of the objects that pods refer to. It needs no API server."""

import pytest

from rackwise import Kind, PodRule
from rackwise_kube._cluster import Cluster
from rackwise_kube._resources import MIRRORED
from rackwise_kube._settings import Settings
from tests.bridge import objects
from tests.bridge.objects import CHANNELS, GATED, manifest

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
CHANNEL = f"deviceclass.resource.kubernetes.io/{CHANNELS}"
RESOURCES = {(each.group, each.kind): each for each in MIRRORED}


class Mirrored:
    def __init__(self, *made, enforce=True):
        self.cluster = Cluster(
            Settings(
                kubeconfigs=(),
                context=None,
                enforce=enforce,
                source="kubernetes",
                objects=(),
                health=None,
                max_silence=30,
                scheduler_name="rackwise",
                evictions=True,
                evictions_per_minute=600,
                gang_timeout=300,
            )
        )
        self.take(*made)

    def take(self, *made, gone=False):
        for each in made:
            metadata = each["metadata"]
            name = f"{metadata.get('namespace', '')}/{metadata['name']}".lstrip("/")
            resource = RESOURCES[each["apiVersion"].rpartition("/")[0], each["kind"]]
            self.cluster.take(resource, name, None if gone else stored(each))
            self.cluster.changes()

    def pods(self):
        return {each.pod.name: each.pod for each in self.cluster.everything() if each.pod.name}

    def workload(self, name):
        return self.cluster.get(Kind.KIND_WORKLOAD, f"ml/{name}").workload


def stored(made):
    given = {"uid": f"uid-{made['metadata']['name']}", "resourceVersion": "1"}
    made["metadata"] |= given | {"creationTimestamp": "2025-01-01T00:00:00Z"}
    return made


def test_a_namespace_selector_follows_the_namespaces():
    selector = {"matchLabels": {"team": "ads"}}
    term = {"topologyKey": objects.RACK, "labelSelector": selector, "namespaceSelector": selector}
    pod = objects.pod("ml", "shy", affinity={"podAntiAffinity": {REQUIRED: [term]}})
    mirrored = Mirrored(pod, manifest("v1", "Namespace", "ml"))
    assert not mirrored.pods()["shy"].template.pod_rules

    mirrored.take(manifest("v1", "Namespace", "ads", metadata={"labels": {"team": "ads"}}))
    template = mirrored.pods()["shy"].template
    assert ([rule.namespaces for rule in template.pod_rules], template.unsupported) == (
        [["ads"]],
        [],
    )


def test_devices_stay_taken_from_when_a_pod_goes_until_its_claim_is_deallocated():
    wanted = [{"name": "channel", "resourceClaimName": "mine"}]
    pod = objects.pod("ml", "old", schedulerName="other", nodeName="a0", resourceClaims=wanted)
    result = {"request": "channel", "driver": objects.DRIVER, "pool": "a0", "device": "channel-0"}
    status = {
        "allocation": {"devices": {"results": [result]}},
        "reservedFor": [{"resource": "pods", "name": "old", "uid": "uid-old"}],
    }
    spec = objects.channel_template("ml")["spec"]["spec"]
    claim = manifest(objects.DRA, "ResourceClaim", "mine", "ml", spec=spec, status=status)
    node, devices = objects.node("a0", "a"), (objects.channel_class(), objects.channel_slice("a0"))
    mirrored = Mirrored(pod, claim, *devices, node)
    assert mirrored.pods()["old"].requests[CHANNEL] == 1

    mirrored.take(pod, gone=True)
    (left,) = mirrored.pods().values()
    assert (left.node, left.terminating, left.requests) == ("a0", True, {CHANNEL: 1})
    assert mirrored.cluster.get(Kind.KIND_NODE, "a0").node.allocatable[CHANNEL] == 1
    mirrored.take(claim | {"status": {}})
    assert not mirrored.pods()


def test_in_shadow_mode_a_job_with_no_pods_has_its_claims_and_volumes():
    job = objects.job("ml", "train", 2, **objects.CLAIMING, **objects.mounting("data"))
    mirrored = Mirrored(job | {"spec": job["spec"] | {"suspend": True}}, enforce=False)
    assert "Template ml/channel" in mirrored.workload("train").pod_sets[0].unsupported[0]

    devices = objects.channel_class(), objects.channel_slice("a0"), objects.channel_template("ml")
    mirrored.take(*devices, *objects.volume("ml", "data", "a"))
    (pods,) = mirrored.workload("train").pod_sets
    assert (pods.requests[CHANNEL], len(pods.volumes), pods.unsupported) == (1, 1, [])


def test_a_cluster_queue_lets_claims_pass_once_the_cluster_has_devices():
    early, late = (manifest(objects.KUEUE, "ClusterQueue", name) for name in ("early", "late"))
    cluster = Mirrored(early, objects.channel_class(), late).cluster
    for name in ("early", "late"):
        assert CHANNEL.startswith(
            tuple(cluster.get(Kind.KIND_QUEUE, name).queue.unlimited_prefixes)
        )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        pytest.param(objects.mounting("scratch"), "give it the scheduling gate", id="a volume"),
        pytest.param(objects.CLAIMING, "give it the scheduling gate", id="a resource claim"),
        pytest.param(
            GATED | {"annotations": {"gpu-fraction": "0.5"}, "gpus": 0},
            "asks for a part of a GPU",
            id="a part of a GPU",
        ),
    ],
)
def test_a_pod_that_rackwise_cannot_start_is_told_why(options, words):
    waiting = {"provisioner": "example.com/disks", "volumeBindingMode": "WaitForFirstConsumer"}
    mirrored = Mirrored(
        objects.pod("ml", "needy", **options),
        objects.pod("ml", "gated", **GATED, **objects.mounting("scratch")),
        manifest("storage.k8s.io/v1", "StorageClass", "late", **waiting),
        manifest("v1", "PersistentVolumeClaim", "scratch", "ml", spec={"storageClassName": "late"}),
    )
    assert words in mirrored.workload("pod:needy").pause_reason
    assert mirrored.pods().keys() == {"gated"}


def test_an_exclusive_job_set_is_admitted_whole_while_only_its_leaders_exist():
    prefix, template = "jobset.sigs.k8s.io/", objects.job("ml", "workers", 2, annotations={})
    part = {"name": "workers", "replicas": 2, "template": {"spec": template["spec"]}}
    marks = {"annotations": {f"alpha.{prefix}exclusive-topology": objects.RACK}}
    job_set = manifest(
        objects.JOB_SET, "JobSet", "set", "ml", metadata=marks, spec={"replicatedJobs": [part]}
    )
    mirrored = Mirrored(stored(job_set))
    for index in range(2):
        own = {"jobset-name": "set", "replicatedjob-name": "workers", "job-key": f"key{index}"}
        own |= {"replicatedjob-replicas": "2", "job-index": str(index)}
        labels = {prefix + key: value for key, value in own.items()}
        job = objects.job("ml", f"set-{index}", 2, annotations={})
        job["metadata"] |= {"labels": labels, **objects.owned_by(job_set)}
        leader = objects.job_pod(stored(job), 0)
        leader["metadata"]["labels"] = labels
        mirrored.take(job, leader)

    pods = mirrored.pods()
    ranks = {"set-0-0": 0, "set-0:1": 1, "set-1-0": 2, "set-1:1": 3}
    assert {name: pod.rank for name, pod in pods.items()} == ranks
    rules = {(rule.kind, rule.size) for pod in pods.values() for rule in pod.template.pod_rules}
    assert rules == {(PodRule.KIND_EXCLUSIVE, 2)}
    assert (mirrored.workload("set").min_count, mirrored.workload("set").paused) == (4, False)
