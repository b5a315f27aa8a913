"""`rackwise save`: all that bears on an answer, and nothing that may be secret."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from rackwise import manifests
from rackwise.manifests._kinds._table import KINDS
from rackwise.manifests._manifest import KUEUE_WORKLOAD, POD
from rackwise_kube._redact import redacted, without_clutter
from tests.bridge import objects
from tests.bridge.control_plane import sealed_environment
from tests.bridge.objects import manifest
from tests.bridge.operators import ray_cluster
from tests.manifests.test_kinds import CASES
from tests.reading import devices
from tests.reading.support import decisions, job, template
from tests.servers import RACKWISE

SECRET = "hunter2"
HOLDERS = {found.kind for found in (*KINDS, POD, KUEUE_WORKLOAD)} | {"Node", "SimJob"}
FILES = sorted(Path(__file__).parents[1].glob("reading/cases/*/input.yaml"))


def rackwise(*arguments):
    command, environment = [RACKWISE, *map(str, arguments)], sealed_environment()
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)


def test_a_saved_cluster_gives_the_answer_that_the_bridge_does(site, tmp_path):
    namespace, create = site.namespace, site.kube.create
    create(*objects.racks(a=2))
    low = objects.job(namespace, "low", 2, schedulerName="other")
    low["metadata"]["annotations"] = {"example.com/token": SECRET}
    low["spec"]["template"]["spec"]["containers"][0] |= {
        "env": [{"name": SECRET, "value": SECRET}],
        "command": [SECRET],
        "image": SECRET,
    }
    ray = ray_cluster(namespace, "ray", 2, priorityClassName="urgent")
    ray["spec"]["headGroupSpec"]["rayStartParams"] = {"redis-password": SECRET}
    ray["spec"]["unforeseen"] = {"password": SECRET}
    settings = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration"
    data = {"controller_manager_config.yaml": settings, "other": SECRET}
    low, _ = create(low, manifest("v1", "ConfigMap", "kueue-manager-config", namespace, data=data))
    pods = [objects.job_pod(low, index) for index in range(2)]
    for index, pod in enumerate(pods):
        pod["spec"]["nodeName"], pod["metadata"]["labels"] = f"a{index}", {"app": "low"}
    create(*pods)
    site.run("low")
    site.bridge("shadow")
    (tmp_path / "ray.json").write_text(json.dumps(ray))

    def outcomes():
        saved = rackwise("save", "--kubeconfig", site.kube.kubeconfig["admin"])
        assert SECRET not in saved.stdout
        assert "1 Configuration" in saved.stderr
        (tmp_path / "cluster.json").write_text(saved.stdout)
        roads = (("-f", tmp_path / "cluster.json"), ("--server", site.service.address))
        plans = (
            rackwise("plan", "-f", tmp_path / "ray.json", *road, "-o", "json") for road in roads
        )
        return [
            decision["outcome"]
            for plan in plans
            for decision in json.loads(plan.stdout)["decisions"]
            if decision["workload"] == f"{namespace}/ray"
        ]

    assert outcomes() == ["preempt", "preempt"]
    spec = {"minAvailable": 2, "selector": {"matchLabels": {"app": "low"}}}
    create(manifest("policy/v1", "PodDisruptionBudget", "keep", namespace, spec=spec), ray)
    assert outcomes() == ["pending", "pending"]

    partial = rackwise("save", "--kubeconfig", site.kube.kubeconfig["first"])
    assert partial.returncode == 0
    assert "may not list rayclusters.ray.io" in partial.stderr


def test_a_saved_cluster_has_its_devices_and_not_their_drivers_settings(site, tmp_path):
    secret = {"opaque": {"driver": devices.DRIVER, "parameters": {"password": SECRET}}}
    made = devices.gpus("a1", "a", "h")
    made["spec"]["pool"]["resourceSliceCount"] = 1
    asked = devices.asking(1, f"device.attributes['{devices.DRIVER}'].model == 'h'")
    storage = {"provisioner": "example.com/disks", "parameters": {"key": SECRET}}
    site.kube.create(*objects.racks(a=2))
    created = site.kube.create(
        made,
        devices.device_class(config=[secret]),
        devices.claim_template("h", asked, namespace=site.namespace),
        manifest("storage.k8s.io/v1", "StorageClass", "disks", **storage),
    )
    saved = rackwise("save", "--kubeconfig", site.kube.kubeconfig["admin"])
    site.kube.delete(*created)
    assert SECRET not in saved.stdout
    assert "1 StorageClass" in saved.stderr
    pod = template(0, resourceClaims=devices.from_template("h"))
    found = decisions(*json.loads(saved.stdout)["items"], job(pod=pod, namespace=site.namespace))
    assert found[f"{site.namespace}/new"]["podSets"][0]["nodes"] == {"a1": 1}


def sources():
    yield from (pytest.param(made, id=name) for name, (made, _) in CASES.items())
    for path in FILES:
        made = yaml.load_all(path.read_text(), yaml.CSafeLoader)
        yield pytest.param([each for each in made if each], id=path.parent.name)


@pytest.mark.parametrize("made", list(sources()))
def test_what_is_left_out_changes_no_object(made):
    assert FILES
    kept = [
        redacted(each) if each["kind"] in HOLDERS else without_clutter({"metadata": {}} | each)
        for each in made
    ]
    before, after = (manifests.parse(json.dumps(each, default=str)) for each in (made, kept))
    assert after.objects == before.objects
