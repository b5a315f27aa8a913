"""Short manifests, and what the command says of them."""

import json

import yaml
from click.testing import CliRunner

from rackwise import manifests
from rackwise_server.cli import main
from tests.manifests.support import JOB_SET, KUEUE, VOLCANO, VOLCANO_BATCH, manifest, owned_by

GPU = "nvidia.com/gpu"
QUEUED = {"kueue.x-k8s.io/queue-name": "q"}


def top_level(version, kind, name, text):
    """For a kind whose fields are not under `spec`."""
    return manifest(version, kind, name) | yaml.safe_load(text)


def nodes(count, gpus=8, spec=None, first=1, **labels):
    status = {"allocatable": {"cpu": 64, "memory": "64Gi", GPU: gpus}}
    return [
        manifest("v1", "Node", f"n{i}", spec=spec, status=status, labels=labels)
        for i in range(first, first + count)
    ]


def classes(**values):
    return [
        top_level("scheduling.k8s.io/v1", "PriorityClass", name, f"value: {value}")
        for name, value in values.items()
    ]


def pod_spec(gpus=8, **spec):
    return {"containers": [{"name": "c", "resources": {"limits": {GPU: gpus}}}], **spec}


def template(gpus=8, metadata=None, **spec):
    return {"metadata": metadata, "spec": pod_spec(gpus, **spec)}


def job(name="new", size=1, pod=None, *, spec=(), **fields):
    whole = {"parallelism": size, "completions": size, "template": pod or template(), **dict(spec)}
    return manifest("batch/v1", "Job", name, spec=whole, **fields)


def job_set(replicas, size, *, spec=(), **fields):
    part = {"name": "w", "replicas": replicas, "template": {"spec": job(size=size)["spec"]}}
    return manifest(
        JOB_SET, "JobSet", "new", spec={"replicatedJobs": [part], **dict(spec)}, **fields
    )


def bound(name, node, gpus=8, owner=None, *, spec=(), status="phase: Running", **metadata):
    """`owner` is an apiVersion, a kind and a name."""
    owners = owned_by(*owner) if owner else None
    whole = pod_spec(gpus, nodeName=node, **dict(spec))
    return manifest(
        "v1", "Pod", name, spec=whole, status=status, ownerReferences=owners, **metadata
    )


def cluster_queue(name="q", quota=8, flavors=("f",), *, spec="{}", **fields):
    """With a LocalQueue of the same name."""
    limits = [{"name": f, "resources": [{"name": GPU, "nominalQuota": quota}]} for f in flavors]
    groups = [{"coveredResources": [GPU], "flavors": limits}]
    whole = {"namespaceSelector": {}, "resourceGroups": groups, **yaml.safe_load(spec)}
    return [
        manifest(KUEUE, "ClusterQueue", name, spec=whole, **fields),
        manifest(KUEUE, "LocalQueue", name, spec={"clusterQueue": name}),
    ]


def flavors(*names):
    return [manifest(KUEUE, "ResourceFlavor", name) for name in names]


def workload(name, count=1, gpus=8, queue="q", *, flavor="", spec=(), status="{}", **metadata):
    """With a `flavor` it is admitted."""
    status = yaml.safe_load(status)
    if flavor:
        usage = {"flavors": {GPU: flavor}, "resourceUsage": {GPU: count * gpus}, "count": count}
        status["admission"] = {"clusterQueue": queue, "podSetAssignments": [usage]}
    whole = {"queueName": queue, "podSets": [{"count": count, "template": template(gpus)}]}
    return manifest(KUEUE, "Workload", name, spec=whole | dict(spec), status=status, **metadata)


def configuration(text):
    return {"apiVersion": f"config.{KUEUE}", "kind": "Configuration", **yaml.safe_load(text)}


def volcano_queue(name, spec="{}", **metadata):
    return manifest(VOLCANO, "Queue", name, spec=spec, **metadata)


def volcano_job(name, queue, replicas, minimum=1, gpus=1):
    tasks = [{"name": "w", "replicas": replicas, "template": template(gpus)}]
    spec = {"queue": queue, "minAvailable": minimum, "tasks": tasks}
    return manifest(VOLCANO_BATCH, "Job", name, spec=spec)


def pod_group(name, queue, *on, gpus=8, **spec):
    """With a pod on each node named; one on "" waits."""
    marks = {"scheduling.k8s.io/group-name": name}
    pods = [bound(f"{name}-{i}", node, gpus, annotations=marks) for i, node in enumerate(on)]
    return [manifest(VOLCANO, "PodGroup", name, spec={"queue": queue, **spec}), *pods]


def read(*items):
    return manifests.parse(json.dumps(items), "in.yaml")


def run(*arguments, items):
    words = [*arguments, "-f", "-"]
    return CliRunner().invoke(main, words, input=json.dumps(items), catch_exceptions=False)


def decisions(*items):
    result = run("plan", "-o", "json", items=items)
    assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)["decisions"]
    return {decision["workload"].removeprefix("default/"): decision for decision in found}


def pods_placed(*items):
    """For each waiting workload, how many pods start with no eviction."""
    return {
        name: sum(sum(s["nodes"].values()) for s in d["podSets"]) * (d["outcome"] == "placed")
        for name, d in decisions(*items).items()
    }


def where(*items):
    """The node of each pod of the workload called `new` that starts with no eviction."""
    found = decisions(*items)["new"]
    pod_sets = found["podSets"] if found["outcome"] == "placed" else ()
    return sorted(node for s in pod_sets for node, n in s["nodes"].items() for _ in range(n))


def victims(*items):
    """Those of the workload called `new`: the pods that go, or a workload that has none."""
    found = decisions(*items)["new"]["victims"]
    names = (name for victim in found for name in victim.get("pods") or [victim["workload"]])
    return sorted(name.removeprefix("default/") for name in names)


def why(*items):
    """What keeps the workload called `new` pending."""
    decision = decisions(*items)["new"]
    assert decision["outcome"] == "pending", decision
    return decision["reason"]["message"]


def requests(*items):
    """Of the last object: a Pod, or a workload's first pod set."""
    last = read(*items).objects[-1]
    return dict(last.pod.requests if last.HasField("pod") else last.workload.pod_sets[0].requests)
