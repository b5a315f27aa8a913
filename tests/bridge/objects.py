"""Manifests for tests. Every node has 8 GPUs, and a pod takes them all unless it says otherwise."""

GPU = "nvidia.com/gpu"
RACK = "example.com/rack"
BLOCK = "example.com/block"
ONE_RACK = {"kueue.x-k8s.io/podset-required-topology": RACK}
KUEUE = "kueue.x-k8s.io/v1beta2"
KUBEFLOW = "kubeflow.org/v1"
HOLD_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/rackwise-hold"
GATE = {"name": "rackwise/placement"}
GATED = {"schedulerName": "default-scheduler", "schedulingGates": [GATE]}
DRA = "resource.k8s.io/v1"
DRIVER = "compute-domain.nvidia.com"
CHANNELS = "compute-domain-default-channel.nvidia.com"
CLIQUE = "nvidia.com/gpu.clique"
CLAIMING = {"resourceClaims": [{"name": "channel", "resourceClaimTemplateName": "channel"}]}
RAY = "ray.io/v1"
LWS = "leaderworkerset.x-k8s.io/v1"
JOB_SET = "jobset.x-k8s.io/v1alpha2"
VOLCANO = "scheduling.volcano.sh/v1beta1"


def manifest(api_version, kind, name, namespace=None, *, metadata=(), **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **dict(metadata)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def crd(api_version, kind, plural, scope):
    group, version = api_version.split("/")
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [
            {
                "name": version,
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": schema},
            }
        ],
    }
    return manifest(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec
    )


def node(name, rack, block="b1"):
    room = {"cpu": "64", "memory": "512Gi", "pods": "110", GPU: "8"}
    labels = {BLOCK: block, RACK: rack, "kubernetes.io/hostname": name}
    ready = [{"type": "Ready", "status": "True"}]
    status = {"capacity": room, "allocatable": room, "conditions": ready}
    return manifest("v1", "Node", name, metadata={"labels": labels}, status=status)


def racks(**sizes):
    """`racks(a=2)` is the nodes a0 and a1 in the rack a."""
    return [node(f"{rack}{i}", rack) for rack, size in sizes.items() for i in range(size)]


def topology():
    levels = [{"nodeLabel": key} for key in (BLOCK, RACK, "kubernetes.io/hostname")]
    return manifest(KUEUE, "Topology", "network", spec={"levels": levels})


def pod_spec(gpus=8, **spec):
    container = {"name": "main", "image": "trainer", "resources": {"limits": {GPU: str(gpus)}}}
    return {"schedulerName": "rackwise", "restartPolicy": "Never", "containers": [container]} | spec


def owned_by(owner):
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **identity}
    return {"ownerReferences": [reference | {"controller": True}]}


def pod(namespace, name, *, labels=(), annotations=(), owner=None, **spec):
    metadata = {"labels": dict(labels), "annotations": dict(annotations)}
    metadata |= owned_by(owner) if owner else {}
    return manifest("v1", "Pod", name, namespace, metadata=metadata, spec=pod_spec(**spec))


def group(namespace, name, size, *, labels=(), annotations=ONE_RACK, **spec):
    """The pods of a Kueue pod group."""
    labels = {"kueue.x-k8s.io/pod-group-name": name, **dict(labels)}
    annotations = {"kueue.x-k8s.io/pod-group-total-count": str(size), **annotations}
    return [
        pod(
            namespace,
            f"{name}-{index}",
            labels=labels | {"kueue.x-k8s.io/pod-group-pod-index": str(index)},
            annotations=annotations,
            **spec,
        )
        for index in range(size)
    ]


def job(namespace, name, size, annotations=ONE_RACK, **spec):
    template = {"metadata": {"annotations": annotations}, "spec": pod_spec(**spec)}
    spec = {"parallelism": size, "completions": size, "completionMode": "Indexed"}
    return manifest("batch/v1", "Job", name, namespace, spec=spec | {"template": template})


def job_pod(made_job, index, suffix=""):
    """What the Job controller would make."""
    template, metadata = made_job["spec"]["template"], made_job["metadata"]
    annotations = template["metadata"].get("annotations", {})
    return pod(
        metadata["namespace"],
        f"{metadata['name']}-{index}{suffix}",
        annotations=annotations | {"batch.kubernetes.io/job-completion-index": str(index)},
        owner=made_job,
        **template["spec"],
    )


def replicated(kind, namespace, name, size, annotations=(), *, fields=(), **spec):
    """A Deployment or a StatefulSet. `fields` go in its spec, and `spec` in its pods'."""
    metadata = {"labels": {"app": name}, "annotations": dict(annotations)}
    template = {"metadata": metadata, "spec": pod_spec(restartPolicy="Always", **spec)}
    spec = {"replicas": size, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", kind, name, namespace, spec=spec | dict(fields))


def volume(namespace, name, rack, mode="ReadWriteOnce"):
    size = {"storage": "1Gi"}
    shared = {"accessModes": [mode], "storageClassName": ""}
    rule = {"key": RACK, "operator": "In", "values": [rack]}
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
    spec = {"capacity": size, "local": {"path": "/data"}, "nodeAffinity": affinity}
    claim = {"resources": {"requests": size}, "volumeName": f"{namespace}-{name}"}
    return (
        manifest("v1", "PersistentVolume", claim["volumeName"], spec=shared | spec),
        manifest("v1", "PersistentVolumeClaim", name, namespace, spec=shared | claim),
    )


def mounting(claim):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


def channel_class():
    """It selects one channel of each node, as NVIDIA's does."""
    own = f"device.attributes['{DRIVER}']"
    expression = f"device.driver == '{DRIVER}' && {own}.type == 'channel' && {own}.id == 0"
    return manifest(
        DRA, "DeviceClass", CHANNELS, spec={"selectors": [{"cel": {"expression": expression}}]}
    )


def channel_slice(node_name):
    devices = [
        {"name": f"channel-{i}", "attributes": {"type": {"string": "channel"}, "id": {"int": i}}}
        for i in range(2)
    ]
    pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node_name, "pool": pool, "devices": devices}
    return manifest(DRA, "ResourceSlice", node_name, spec=spec)


def channel_template(namespace):
    requests = [{"name": "channel", "exactly": {"deviceClassName": CHANNELS}}]
    spec = {"spec": {"devices": {"requests": requests}}}
    return manifest(DRA, "ResourceClaimTemplate", "channel", namespace, spec=spec)


def job_budget(namespace, name, job_name, **spec):
    selector = {"matchLabels": {"batch.kubernetes.io/job-name": job_name}}
    spec = {"selector": selector, **spec}
    return manifest("policy/v1", "PodDisruptionBudget", name, namespace, spec=spec)


def budget(namespace, name, *groups):
    rule = {"key": "kueue.x-k8s.io/pod-group-name", "operator": "In", "values": list(groups)}
    spec = {"minAvailable": 1, "selector": {"matchExpressions": [rule]}}
    return manifest("policy/v1", "PodDisruptionBudget", name, namespace, spec=spec)


def install_basics(kube):
    """What every test's cluster has."""
    kinds = [
        (KUEUE, "Topology", "topologies", "Cluster"),
        (KUEUE, "ResourceFlavor", "resourceflavors", "Cluster"),
        (KUEUE, "ClusterQueue", "clusterqueues", "Cluster"),
        (KUEUE, "LocalQueue", "localqueues", "Namespaced"),
        (KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses", "Cluster"),
        (KUEUE, "Workload", "workloads", "Namespaced"),
        (JOB_SET, "JobSet", "jobsets", "Namespaced"),
        (KUBEFLOW, "PyTorchJob", "pytorchjobs", "Namespaced"),
        (RAY, "RayCluster", "rayclusters", "Namespaced"),
        (LWS, "LeaderWorkerSet", "leaderworkersets", "Namespaced"),
        (VOLCANO, "PodGroup", "podgroups", "Namespaced"),
    ]
    urgent = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=100)
    kube.define(*(crd(*kind) for kind in kinds))
    kube.create(urgent, topology())
