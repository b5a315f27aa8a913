"""Shadow mode, and the mirror that both modes share."""

import json
import subprocess
import sys

from rackwise import Mode, State
from tests.bridge import objects
from tests.bridge.control_plane import sealed_environment
from tests.bridge.objects import GPU, KUEUE, manifest
from tests.servers import RACKWISE, eventually


def placed_by_another(site, name, nodes):
    (job,) = site.kube.create(objects.job(site.namespace, name, len(nodes), {}))
    pods = [objects.job_pod(job, rank) for rank in range(len(nodes))]
    for pod, node in zip(pods, nodes):
        pod["spec"] |= {"schedulerName": "default-scheduler", "nodeName": node}
    site.kube.create(*pods)
    return job


def report(site, *flags):
    command = [RACKWISE, "bridge", "--report", f"--server={site.service.address}", *flags]
    return subprocess.check_output(command, text=True, env=sealed_environment())


def test_shadow_mode_explains_and_reports_but_writes_nothing(site):
    site.kube.create(*objects.racks(a=4, b=3, c=2))
    placed_by_another(site, "scattered", ["a0", "b0", "b1"])
    placed_by_another(site, "tight", ["c0", "c1"])
    # An account that could write, so that only the bridge holds itself back.
    site.bridge("shadow", kubeconfig=site.kube.kubeconfig["enforce"])
    site.group("waiting", 2)

    eventually(lambda: (status := site.status("waiting")) is not None and status.waiting == 2)
    assert site.status("waiting").spec.mode == Mode.MODE_OBSERVED
    assert site.status("scattered").state == State.STATE_RUNNING
    plan = site.client.explain(f"{site.namespace}/waiting").plan
    assert [list(seats.nodes) for seats in plan.assignments] == [["a1", "a2"]]

    scattered, tight = json.loads(report(site, "-o", "json"))
    assert scattered["workload"] == f"{site.namespace}/scattered"
    assert scattered["actual"] == {objects.BLOCK: 1, objects.RACK: 2, "node": 3}
    assert scattered["planned"] == {objects.BLOCK: 1, objects.RACK: 1, "node": 3}
    assert (scattered["verdict"], tight["verdict"]) == ("tighter", "same")
    assert "1 block, 2 rack, 3 node" in report(site)

    assert {request["verb"] for request in site.requests()} == {"get", "list", "watch"}
    assert site.bindings("waiting") == {}
    assert site.condition("waiting-0") == {}


def test_no_pods_environment_is_kept(site):
    secret = "an-environment-value"
    container = objects.pod_spec()["containers"][0] | {"env": [{"name": "KEY", "value": secret}]}
    job = objects.job(site.namespace, "job", 1, containers=[container])
    job["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": secret}
    (job,) = site.kube.create(job)
    lone = objects.pod(site.namespace, "lone", containers=[container])
    site.kube.create(objects.job_pod(job, 0), lone)
    bridge = site.bridge("shadow")
    assert site.status("job") and site.status("pod:lone")
    stored = b"".join(path.read_bytes() for path in site.folder.glob("rackwise.db*"))
    assert b"pod:lone" in stored
    assert secret not in f"{stored}{site.client.dump()}{site.service.log()}{bridge.log()}"


def test_a_job_that_kueue_admitted_is_one_workload_and_counted_once(site):
    site.kube.create(*objects.racks(a=2))
    job = placed_by_another(site, "train", ["a0"])
    site.bridge("shadow")
    seats = {"levels": ["kubernetes.io/hostname"], "domains": [{"values": ["a0"], "count": 1}]}
    assignment = {"name": "main", "count": 1, "topologyAssignment": seats}
    owners = objects.job_pod(job, 0)["metadata"]["ownerReferences"]
    workload = manifest(
        KUEUE,
        "Workload",
        "job-train-1f3a",
        site.namespace,
        metadata={"ownerReferences": owners},
        spec={"podSets": [{"name": "main", "count": 1, "template": job["spec"]["template"]}]},
        status={"admission": {"clusterQueue": "team", "podSetAssignments": [assignment]}},
    )
    site.kube.create(workload)

    eventually(lambda: site.status("train").queue == "team")
    assert [status.name for status in site.client.workloads()] == [f"{site.namespace}/train"]
    assert site.gpus_used() == {"a0": 8}
    assert [r for r in site.requests() if r["responseStatus"]["code"] == 403] == []


def test_files_fill_in_for_a_crd_until_it_comes_and_after_it_goes(site):
    def hyper_node(node):
        member = {"type": "Node", "selector": {"exactMatch": {"name": node}}}
        spec = {"tier": 1, "members": [member]}
        return manifest("topology.volcano.sh/v1alpha1", "HyperNode", "leaf", spec=spec)

    def members():
        found = site.client.dump().objects
        return [list(o.hyper_node.nodes) for o in found if o.HasField("hyper_node")]

    (file := site.folder / "network.json").write_text(json.dumps(hyper_node("from-file")))
    site.bridge("shadow", f"--file={file}")
    assert members() == [["from-file"]]

    kind = ("topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes", "Cluster")
    site.kube.define(crd := objects.crd(*kind))
    site.kube.create(hyper_node("from-cluster"))
    eventually(lambda: members() == [["from-cluster"]])
    site.kube.delete(crd)
    eventually(lambda: members() == [["from-file"]])


def test_what_happened_during_an_outage_is_caught_up_with(site):
    def mirrored():
        return {status.node.name for status in site.client.nodes()}

    nodes = site.kube.create(*objects.racks(a=510))
    bridge = site.bridge("shadow", "--max-silence=1")
    assert len(mirrored()) == 510

    site.kube.kill()
    eventually(lambda: site.client.status().header.stale_sources == ["kubernetes"])
    assert not bridge.is_ready()
    bridge.pause()
    site.kube.start()
    site.kube.delete(nodes[0])
    bridge.resume()
    eventually(lambda: "a0" not in mirrored())
    assert "too old resource version" in bridge.log()
    eventually(lambda: not site.client.status().header.stale_sources)

    bridge.kill()
    site.kube.delete(nodes[1])
    site.kube.create(objects.pod(site.namespace, "new", gpus=2, nodeName="a2"))
    bridge.start()
    assert len(mirrored()) == 508
    assert next(n.used[GPU] for n in site.client.nodes() if n.node.name == "a2") == 2


def test_a_credential_plugin_is_run_again_when_its_token_is_refused(site):
    token = site.folder / "token"
    token.write_text("expired")
    script = (
        "import json, pathlib, sys; print(json.dumps({'kind': 'ExecCredential', 'apiVersion': "
        "sys.argv[1], 'status': {'token': pathlib.Path(sys.argv[2]).read_text()}}))"
    )
    version = "client.authentication.k8s.io/v1"
    arguments = ["-c", script, version, str(token)]
    plugin = {"apiVersion": version, "command": sys.executable, "args": arguments}
    kubeconfig = site.kube.write_kubeconfig("plugin", {"exec": plugin})
    bridge = site.bridge("shadow", kubeconfig=kubeconfig, wait=False)

    eventually(lambda: "Unauthorized" in bridge.log())
    token.write_text(site.kube.tokens["shadow"])
    eventually(bridge.is_ready, 40)


def test_going_back_to_shadow_mode_fences_the_enforcer_and_drops_its_decisions(site):
    site.kube.create(*objects.racks(a=2))
    older = site.bridge("enforce")
    site.group("gang", 2)
    site.await_bound("gang", 2)
    newer = site.bridge("shadow")
    assert older.process.wait(30) == 1
    assert "Traceback" not in older.log()
    assert list(site.client.standings().standings) == []
    assert site.gpus_used() == {"a0": 8, "a1": 8}
    newer.process.terminate()
    assert newer.process.wait(30) == 0
