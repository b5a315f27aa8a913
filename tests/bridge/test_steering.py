"""Gated pods are placed by Rackwise and bound by the real kube-scheduler."""

import subprocess

from tests.bridge import objects
from tests.bridge.control_plane import sealed_environment
from tests.bridge.jobs import URGENT, assert_unharmed, finish, start
from tests.bridge.objects import CLAIMING, CLIQUE, GATE, GATED, KUEUE, manifest
from tests.bridge.sample import REQUIRED, run_sample
from tests.bridge.site import racks_of
from tests.servers import RACKWISE, eventually

HOSTNAME = "kubernetes.io/hostname"


def gated(site, prefix):
    pods = site.pods(prefix).items()
    return {name for name, pod in pods if GATE in pod["spec"].get("schedulingGates", ())}


def in_one_clique(name):
    """As NVIDIA's workers ask. Each takes half a node's GPUs, and its only channel."""
    selector = {"matchLabels": {"batch.kubernetes.io/job-name": name}}
    affinity = {"podAffinity": {REQUIRED: [{"topologyKey": CLIQUE, "labelSelector": selector}]}}
    return {"annotations": {}, "gpus": 4, "affinity": affinity, **CLAIMING, **GATED}


def test_a_job_with_a_channel_claim_starts_in_one_clique_and_preempts_for_it(live):
    nodes = objects.racks(a=1, b=2, c=1)
    for node in nodes:
        node["metadata"]["labels"][CLIQUE] = node["metadata"]["labels"][objects.RACK]
    slices = (objects.channel_slice(node["metadata"]["name"]) for node in nodes)
    live.kube.create(*nodes)
    live.kube.create(*slices, objects.channel_class(), objects.channel_template(live.namespace))
    live.bridge("enforce")
    low = start(live, "low", 2, **in_one_clique("low"))
    assert sorted(live.running("low").values()) == ["b0", "b1"]

    live.kubelet.slow.add("low")
    live.job("high", 2, **in_one_clique("high"), **URGENT)
    eventually(lambda: len(live.terminating("low")) == 2)
    assert live.tainted() == {"b0", "b1"}
    assert len(gated(live, "high")) == 2
    assert HOSTNAME not in live.kube.read(low)["metadata"]["annotations"]["rackwise/suspended-pods"]
    live.kubelet.slow.clear()
    assert sorted(live.await_running("high", 2).values()) == ["b0", "b1"]
    for pod in live.pods("high").values():
        node, (made,) = pod["spec"]["nodeName"], pod["status"]["resourceClaimStatuses"]
        claim = manifest(objects.DRA, "ResourceClaim", made["resourceClaimName"], live.namespace)
        (result,) = live.kube.read(claim)["status"]["allocation"]["devices"]["results"]
        assert (result["pool"], pod["spec"]["nodeSelector"]) == (node, {HOSTNAME: node})

    finish(live, "high")
    live.await_running("low", 2)
    assert_unharmed(live, low)
    eventually(lambda: not live.tainted())
    assert not live.requests("binding")


def test_kube_scheduler_binds_every_steered_pod_where_it_was_planned(controllers, site):
    planned = run_sample(site, range(30))
    assert len(planned) > 20
    eventually(lambda: site.bindings("case") == planned, 60)
    assert gated(site, "case") == site.pods("case").keys() - planned.keys()


def test_a_kill_at_any_patch_leaves_the_gang_whole_or_rolled_back(live, turnstile):
    live.kube.create(*objects.racks(a=2, b=2, c=2, d=3))
    bridge = live.bridge("enforce", "--gang-timeout=2")

    def kill_after(patches, name):
        turnstile.shut_after(patches)
        job = live.job(name, 2, **GATED)
        eventually(lambda: turnstile.held == 2 - patches)
        bridge.kill()
        turnstile.open()
        eventually(lambda: len(live.bindings(name)) == patches)
        return job

    for patches, name, rack in ((0, "none", "a"), (1, "half", "b")):
        kill_after(patches, name)
        bridge.start()
        assert racks_of(live.await_running(name, 2)) == {rack}
    assert not live.events("RolledBack")

    job = kill_after(1, "robbed")
    (taken,) = {"c0", "c1"} - set(live.bindings("robbed").values())
    live.kube.create(objects.pod(live.namespace, "thief", schedulerName="other", nodeName=taken))
    bridge.start()
    assert racks_of(live.await_running("robbed", 2)) == {"d"}
    assert live.events("RolledBack")
    assert_unharmed(live, job)


def test_a_gang_with_a_pod_that_the_scheduler_refuses_starts_again_elsewhere(live):
    """The bridge does not count attached volumes, and kube-scheduler does."""
    driver = {"name": "disks.example.com", "nodeID": "a1", "allocatable": {"count": 0}}
    limit = manifest("storage.k8s.io/v1", "CSINode", "a1", spec={"drivers": [driver]})
    volume, claim = objects.volume(live.namespace, "data", "a", "ReadWriteMany")
    del volume["spec"]["local"], volume["spec"]["nodeAffinity"]
    volume["spec"]["csi"] = {"driver": driver["name"], "volumeHandle": "data"}
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    live.kube.create(*objects.racks(a=2, b=3), limit, volume, claim)
    try:
        live.bridge("enforce", "--gang-timeout=2")
        job = live.job("train", 2, **GATED, **objects.mounting("data"))

        assert racks_of(live.await_running("train", 2)) == {"b"}
        assert "exceed max volume count" in min(live.events("RolledBack").values())
        assert_unharmed(live, job)
    finally:
        live.kube.delete(limit)


def test_pods_are_told_why_they_cannot_start_and_the_gates_can_be_lifted(live):
    namespace, other = live.namespace, {"name": "example.com/approval"}
    live.kube.create(*objects.racks(a=2))
    bridge = live.bridge("enforce", kubeconfig=live.kube.kubeconfig["first"])
    live.kube.create(
        objects.pod(namespace, "plain", **GATED),
        objects.pod(namespace, "twice", **GATED | {"schedulingGates": [other, GATE]}),
        objects.pod(namespace, "both", schedulingGates=[GATE]),
    )
    live.await_reason("plain", "lacks the right to patch pods")
    live.await_reason("both", "remove its schedulerName")
    assert live.condition("plain")["reason"] == "SchedulingGated"
    bridge.kill()

    command = [RACKWISE, "bridge", "--lift-gates", "--kubeconfig", live.kube.kubeconfig["enforce"]]
    done = subprocess.run(command, capture_output=True, text=True, env=sealed_environment())
    assert (done.returncode, done.stdout.count("lifted the gate")) == (0, 3), done.stderr
    live.await_running("plain", 1)
    assert live.pods()["twice"]["spec"]["schedulingGates"] == [other]


def test_under_kueues_admission_only_what_it_admits_is_placed(live):
    """The test writes the Workload as Kueue would."""
    namespace, queued = live.namespace, {"labels": {"kueue.x-k8s.io/queue-name": "main"}}
    flavor = manifest(KUEUE, "ResourceFlavor", "big", spec={"nodeLabels": {objects.RACK: "b"}})
    live.kube.create(*objects.racks(a=2, b=3), flavor)
    live.bridge("enforce", "--admission=kueue")
    job = live.job("train", 3, job={"completions": 9}, metadata=queued, **GATED)
    live.await_explained("train", "PAUSED", "Kueue has no Workload for it")

    def decide(count, **conditions):
        assignment = {"name": "main", "count": count, "flavors": {objects.GPU: "big"}}
        status = {
            "admission": {"clusterQueue": "team", "podSetAssignments": [assignment]},
            "conditions": [{"type": key, "status": value} for key, value in conditions.items()],
        }
        live.kube.patch(workload, {"status": status})

    spec = {"podSets": [{"name": "main", "count": 3, "template": job["spec"]["template"]}]}
    (workload,) = live.kube.create(
        manifest(KUEUE, "Workload", "w", namespace, metadata=objects.owned_by(job), spec=spec)
    )
    decide(3, QuotaReserved="True")
    live.await_explained("train", "Kueue has yet to admit")
    decide(2, Admitted="True")
    live.await_explained("train", "Kueue has admitted only 2")
    assert len(gated(live, "train")) == 3
    live.kube.patch(job, {"spec": {"parallelism": 2}})
    assert racks_of(live.await_running("train", 2)) == {"b"}
    spec = live.status("train").spec
    assert spec.never_preempts and not (spec.queue or spec.local_queue)

    decide(2, Admitted="True", Evicted="True")
    live.kube.patch(job, {"spec": {"suspend": True}})
    eventually(lambda: not live.gpus_used())
    assert live.kube.read(job)["spec"]["suspend"]
