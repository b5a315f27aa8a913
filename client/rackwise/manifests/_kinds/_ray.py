"""The pods of KubeRay's clusters, with the containers that its operator adds."""

from collections.abc import Iterator
from typing import Any

from rackwise.manifests._fields import Fields
from rackwise.manifests._kinds._kind import Part, multiplied
from rackwise.manifests._kinds._templates import template_of, with_containers
from rackwise.manifests._limits import INT32
from rackwise.manifests._manifest import Manifest
from rackwise.v1.objects_pb2 import PodSet

_AUTOSCALER = {"requests": {"cpu": "500m", "memory": "512Mi"}}
_SUBMITTER = {"resources": {"requests": {"cpu": "500m", "memory": "200Mi"}}}


def cluster_parts(manifest: Manifest) -> Iterator[Part]:
    return _cluster(manifest.spec)


def service_parts(manifest: Manifest) -> Iterator[Part]:
    return _cluster(manifest.spec.child("rayClusterConfig"))


def job_parts(manifest: Manifest) -> Iterator[Part]:
    spec = manifest.spec
    mode = spec.text("submissionMode") or "K8sJobMode"
    # With a selector it runs on a cluster that exists already.
    if not spec.child("clusterSelector").raw:
        sidecars = [_SUBMITTER] if mode == "SidecarMode" else []
        yield from _cluster(spec.child("rayClusterSpec"), *sidecars)
    if mode == "K8sJobMode":
        template = Manifest(spec.child("submitterPodTemplate"))
        if not spec.has("submitterPodTemplate"):
            template = template_of({}, {"containers": [_SUBMITTER]}, spec, "submitterPodTemplate")
        yield Part("submitter", 1, template)


def _cluster(spec: Fields, *sidecars: dict[str, Any]) -> Iterator[Part]:
    if spec.flag("enableInTreeAutoscaling"):
        given = spec.child("autoscalerOptions").child("resources").raw
        sidecars += ({"resources": given or _AUTOSCALER},)
    head = Manifest(spec.child("headGroupSpec").child("template"))
    yield Part("head", 1, with_containers(head, sidecars))
    for group in spec.children("workerGroupSpecs"):
        fewest, most = group.count("minReplicas", 0), group.count("maxReplicas", INT32)
        replicas = min(max(group.count("replicas", 0), fewest), most)
        hosts = 0 if group.flag("suspend") else max(1, group.count("numOfHosts", 1))
        count = multiplied(group, "replicas", replicas, hosts)
        template = Manifest(group.child("template"))
        name = group.required("groupName")
        as_written = PodSet(labels={"ray.io/group": name})
        yield Part(name.lower(), count, template, fewest * hosts or None, as_written)
