"""The seeded clusters of `tests.constraints.cases`, side by side on one API server, with gates."""

from tests.bridge import objects
from tests.bridge.objects import GATED, GPU
from tests.constraints.cases import make_case
from tests.constraints.checker import HOST
from tests.servers import eventually

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
KEYS = {HOST: HOST, "rack": objects.RACK, "zone": objects.BLOCK, "clique": objects.CLIQUE}


def _labels(name, labels):
    return {KEYS[key]: f"{name}-{value}" for key, value in labels.items()} | {"case": name}


def _node(name, labels, gpus):
    node = objects.node(f"{name}-{labels[HOST]}", "")
    node["metadata"]["labels"] = _labels(name, labels)
    node["status"]["allocatable"][GPU] = str(gpus)
    return node


def _spec(name, pod):
    """Kubernetes has no exclusive rule and no parts of a GPU, so those are left out."""
    affinity, spread = {}, {}
    for rule in pod["rules"]:
        test = {"operator": "In", "values": [rule["value"]]} if rule["value"] else {}
        selector = {"matchExpressions": [{"key": name, "operator": "Exists"} | test]}
        term = {"topologyKey": KEYS[rule["key"]], "labelSelector": selector}
        if rule["kind"] == "spread":
            spread[rule["key"]] = term | {
                "whenUnsatisfiable": "DoNotSchedule",
                "maxSkew": rule["skew"],
                "minDomains": rule["domains"],
                "nodeAffinityPolicy": "Ignore" if rule["ignores"] else "Honor",
            }
        elif kind := {"affinity": "podAffinity", "anti": "podAntiAffinity"}.get(rule["kind"]):
            term |= {"namespaceSelector": {}} if rule["everywhere"] else {}
            affinity.setdefault(kind, {REQUIRED: []})[REQUIRED].append(term)
    spec = objects.pod_spec(pod["gpus"], affinity=affinity, nodeSelector=_labels(name, pod["on"]))
    spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80} for _ in pod["ports"]]
    labels = {name: pod["labels"]["app"]} if pod["labels"] else {}
    return spec | {"topologySpreadConstraints": list(spread.values()), "labels": labels}


def _manifests(namespace, seed):
    """A case's nodes and bound pods, and the pods of its gang."""
    case, name = make_case(seed), f"case{seed}"
    there = [_node(name, node["labels"], node["gpus"]) for node in case.nodes.values()]
    for pod in case.bound:
        bound = {"schedulerName": "other", "nodeName": f"{name}-{pod['node']}"}
        there.append(objects.pod(namespace, f"{pod['name']}-{name}", **_spec(name, pod) | bound))
    within = {"kueue.x-k8s.io/podset-required-topology": KEYS[case.within]} if case.within else {}
    gang = []
    for pod_set, pods in case.sets.items():
        spec = _spec(name, pods[0]) | GATED
        spec["labels"]["kueue.x-k8s.io/podset"] = pod_set
        whole = objects.group(namespace, name, len(case.waiting()), annotations=within, **spec)
        gang += whole[len(gang) : len(gang) + len(pods)]
    return there, gang


def run_sample(site, seeds):
    """Returns the node that was planned for each pod, once every gang is decided."""
    cases = [_manifests(site.namespace, seed) for seed in seeds]
    site.kube.create(*(each for there, _ in cases for each in there))
    site.kube.create(*(pod for _, gang in cases for pod in gang))
    site.bridge("enforce")
    planned = {}
    for seed in seeds:

        def decided(seed=seed):
            found = site.status(f"case{seed}")
            return found and (found.standing.admission.id or found.reason.code) and found

        for each in eventually(decided, 60).standing.admission.assignments:
            nodes = (node for node, n in zip(each.nodes, each.counts) for _ in range(n))
            planned |= {pod.partition("/")[2]: node for pod, node in zip(each.pods, nodes)}
    return planned
