"""Gangs beside Kubernetes' own controllers: failed nodes, changing sizes, and where pods may go."""

import time

from tests.bridge import jobs, objects
from tests.bridge.jobs import IGNORE_DISRUPTION, in_rack, policy, start
from tests.bridge.objects import KUEUE, ONE_RACK, VOLCANO, manifest
from tests.bridge.site import racks_of
from tests.servers import eventually


def unready(site):
    return {status.node.name for status in site.client.nodes() if status.node.not_ready}


def tolerating(seconds):
    keys = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    toleration = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
    return {"tolerations": [toleration | {"key": key} for key in keys]}


def test_a_node_fails_only_after_its_pods_toleration_and_not_when_most_do(live):
    nodes = [n["metadata"]["name"] for n in live.kube.create(*objects.racks(a=2, b=2, c=2, d=2))]
    live.bridge("enforce")
    start(live, "patient", 2, tolerations=[{"operator": "Exists"}], **in_rack("a"))
    hasty = live.job("hasty", 2, job={"backoffLimit": 0}, **tolerating(2))
    placed = live.await_running("hasty", 2)
    patient, before = jobs.uids(live, "patient"), jobs.uids(live, "hasty")

    live.set_ready("Unknown", *nodes)
    eventually(lambda: "REPAIR_PAUSED" in [p.reason.code for p in live.client.problems()])
    time.sleep(3)
    live.set_ready("True", *nodes)
    eventually(lambda: not unready(live))
    assert jobs.uids(live, "hasty") == before

    live.set_ready("Unknown", "a0", min(placed.values()))
    eventually(lambda: len(jobs.uids(live, "hasty") - before) == 2, 60)
    assert len(racks_of(live.running("hasty")) - racks_of(placed)) == 1
    jobs.assert_unharmed(live, hasty)
    assert jobs.uids(live, "patient") == patient
    assert live.status("patient").spec.repair_after.seconds > 365 * 86_400


def test_a_deleted_node_costs_a_job_one_pod_only_if_it_can_bear_that(live):
    nodes = {n["metadata"]["name"]: n for n in live.kube.create(*objects.racks(a=3, b=3, c=3))}
    live.bridge("enforce")
    live.kubelet.collect_after = 600
    made = {
        "a": live.job("a", 2, **in_rack("a")),
        "b": live.job("b", 2, job={"backoffLimit": 0}, **in_rack("b")),
        "c": live.job("c", 2, job={"backoffLimitPerIndex": 0}, **in_rack("c")),
    }
    live.await_running("", 6)
    before = {name: jobs.uids(live, name) for name in made}
    assert live.status("a").spec.repair_after.seconds == 300
    live.kube.delete(nodes["a1"], nodes["b1"], nodes["c1"])

    for name in "bc":
        eventually(lambda name=name: len(jobs.uids(live, name) - before[name]) == 2, 60)
        assert set(live.running(name).values()) == {f"{name}0", f"{name}2"}
        jobs.assert_unharmed(live, made[name])
    assert [request["objectRef"]["name"][:3] for request in live.evictions()] == ["a-1"]
    # Its replacement comes after the controller's back-off, and its node is kept for it till then.
    assert len(jobs.uids(live, "a") & before["a"]) == 1
    eventually(lambda: live.tainted() == {"a2"} or "a2" in live.running("a").values())


def test_a_rollback_does_not_fail_the_job(live, turnstile):
    live.kube.create(*objects.racks(a=3, b=4))
    bridge = live.bridge("enforce", "--gang-timeout=2")
    turnstile.shut_after(2)
    job = live.job("gang", 3, job={"backoffLimit": 0})
    eventually(lambda: turnstile.held == 1, 60)
    bound = live.await_bound("gang", 2)
    bridge.kill()
    turnstile.open()
    (taken,) = {"a0", "a1", "a2"} - set(bound.values())
    live.kube.create(objects.pod(live.namespace, "thief", schedulerName="other", nodeName=taken))
    bridge.start()

    eventually(lambda: live.events("RolledBack").keys() >= bound.keys(), 60)
    assert racks_of(live.await_running("gang", 3)) == {"b"}
    jobs.assert_unharmed(live, job)


def test_healthy_pods_stay_when_a_job_grows_or_an_index_fails_for_good(live):
    live.kube.create(*objects.racks(a=4, b=3, c=2))
    bridge = live.bridge("enforce", "--gang-timeout=1")
    grows = live.job("grows", 4, **in_rack("a"))
    fails = live.job("fails", 3, job={"backoffLimitPerIndex": 0}, **in_rack("b"))
    live.job("clock", 2, **in_rack("c"))
    live.await_running("", 9)
    live.kubelet.finish(next(iter(live.pods("fails-1").values())), "Failed")
    live.kube.patch(grows, {"spec": {"parallelism": 5, "completions": 5}})
    eventually(lambda: live.kube.read(fails)["status"].get("failedIndexes") == "1", 60)
    live.await_reason(eventually(lambda: next(iter(live.pods("grows-4")), None)), "NO_ROOM")
    before = jobs.uids(live, "grows") | jobs.uids(live, "fails")
    bridge.kill()
    bridge.start()

    # The place of this pod is given up only once the timeout has passed.
    live.kubelet.finish(next(iter(live.pods("clock-1").values())), "Failed")
    eventually(lambda: "c1" not in live.gpus_used(), 60)
    assert len(before) == 6
    assert jobs.uids(live, "grows") | jobs.uids(live, "fails") == before
    assert live.events("RolledBack") == {}

    live.kube.create(objects.node("a4", "a"))
    live.await_running("grows", 5)
    # Having shrunk, it is not held to the size that it started with either.
    live.kube.patch(grows, {"spec": {"parallelism": 2, "completions": 2}})
    kept = live.await_running("grows", 2).values()
    free = {f"a{index}" for index in range(5)} - set(kept)
    eventually(lambda: not live.terminating("grows"))
    live.kube.delete(*(manifest("v1", "Node", name) for name in free))
    live.kube.patch(grows, {"spec": {"parallelism": 4, "completions": 4}})
    eventually(lambda: live.status("grows").waiting == 2, 60)
    assert live.status("grows").spec.min_count == 2

    jobs.set_suspended(live, [fails], True)
    eventually(lambda: not live.running("fails") and not live.terminating("fails"))
    jobs.set_suspended(live, [fails], False)
    assert {name[:7] for name in live.await_running("fails", 2)} == {"fails-0", "fails-2"}


def test_a_job_set_starts_in_order_and_its_pods_have_ranks(live):
    live.kube.create(*objects.racks(a=1, b=2, c=2))
    live.bridge("enforce")
    prefix = "kueue.x-k8s.io/podset-slice"
    sliced = {f"{prefix}-required-topology": objects.RACK, f"{prefix}-size": "2"}
    parts = {
        "setup": (1, objects.job(live.namespace, "", 1)),
        "work": (2, objects.job(live.namespace, "", 2, sliced)),
    }
    made = jobs.job_set(live, "set", parts, startupPolicy={"startupPolicyOrder": "InOrder"})
    (setup,) = jobs.make_jobs(live, made, "setup")
    live.await_running("set-setup", 1)
    jobs.finish(live, "set-setup")
    eventually(lambda: "Complete" in jobs.conditions(live, setup), 60)
    live.kube.delete(*live.pods("set-setup").values())
    jobs.make_jobs(live, made, "work")

    live.await_running("set-work", 4)
    assert [len(racks_of(live.running(f"set-work-{index}"))) for index in range(2)] == [1, 1]
    pods = (found.pod for found in live.client.dump().objects if found.HasField("pod"))
    ranks = {pod.name[len("set-work-") :][:3]: pod.rank for pod in pods}
    assert ranks == {"0-0": 0, "0-1": 1, "1-0": 2, "1-1": 3}


def test_pods_of_an_unknown_kind_that_share_a_topology_wait_until_they_are_a_gang(live):
    namespace, create = live.namespace, live.kube.create
    create(*objects.racks(a=1, b=2, c=2))
    live.bridge("enforce")
    (maker,) = create(manifest("v1", "ConfigMap", "maker", namespace))
    create(*(objects.pod(namespace, f"own-{i}", annotations=ONE_RACK, owner=maker) for i in "01"))
    create(objects.replicated("Deployment", namespace, "web", 2, gpus=0))

    live.await_running("web", 2)
    live.await_reason("own-1", "ConfigMap maker ask for a topology but are in no gang")
    live.await_explained("pod:own-0", "kueue.x-k8s.io/pod-group-name")
    assert live.bindings("own") == {}

    marks = {
        "labels": {"kueue.x-k8s.io/pod-group-name": "own"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
    }
    for pod in live.pods("own").values():
        live.kube.patch(pod, {"metadata": marks})
    assert len(racks_of(live.await_running("own", 2))) == 1


def test_gangs_of_different_kinds_may_share_a_name(live):
    namespace = live.namespace
    live.kube.create(*objects.racks(a=2, b=1, c=3))
    bridge = live.bridge("enforce")
    job = start(live, "train", 2, job=policy(IGNORE_DISRUPTION))
    in_group = {"scheduling.k8s.io/group-name": "train"}
    live.kube.create(
        manifest(VOLCANO, "PodGroup", "train", namespace, spec={"minMember": 1}),
        objects.pod(namespace, "volcano", annotations=in_group, **in_rack("b")),
    )
    live.group("train", 3)
    live.await_running("", 6)

    def sizes():
        return {w.name.partition("/")[2]: len(w.nodes) for w in live.client.workloads()}

    eventually(lambda: sizes() == {"train": 2, "podgroup:train": 1, "group:train": 3})
    bridge.kill()
    live.kube.delete(job)
    bridge.start()
    eventually(lambda: sizes() == {"podgroup:train": 1, "group:train": 3}, 60)


def test_volumes_anti_affinity_and_gates_are_honoured_and_named(live):
    namespace, create = live.namespace, live.kube.create
    create(*objects.racks(a=2, b=1, c=1))
    live.bridge("enforce")
    term = {"labelSelector": {"matchLabels": {"noisy": "yes"}}, "topologyKey": objects.RACK}
    quiet = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    theirs = {"schedulerName": "default-scheduler", "affinity": quiet, **in_rack("a")}
    (repeller,) = create(objects.pod(namespace, "quiet", gpus=0, **theirs))
    live.await_running("quiet", 1)
    mounts = objects.mounting("data")
    create(
        objects.pod(namespace, "mounts", **mounts),
        objects.pod(namespace, "noisy", labels={"noisy": "yes"}, **in_rack("a")),
        objects.pod(namespace, "gated", schedulingGates=[{"name": "example.com/approval"}]),
    )
    live.job("held", 1, job={"suspend": True})

    live.await_reason("mounts", f"PersistentVolumeClaim {namespace}/data does not exist")
    live.await_reason("noisy", f"the anti-affinity by {objects.RACK} of {namespace}/quiet")
    live.await_explained("pod:gated", "PAUSED", "example.com/approval")
    live.await_explained("held", "PAUSED", f"Job {namespace}/held is suspended")
    _, claim = create(*objects.volume(namespace, "data", "c"))
    live.await_explained("pod:mounts", "is not bound to a volume")
    live.kube.patch(claim, {"status": {"phase": "Bound"}}, "status")
    assert live.await_running("mounts", 1) == {"mounts": "c0"}
    create(objects.pod(namespace, "second", **mounts))
    live.await_reason("second", f"volume {namespace}-data")
    _, single = create(*objects.volume(namespace, "single", "a", "ReadWriteOncePod"))
    live.kube.patch(single, {"status": {"phase": "Bound"}}, "status")
    live.group("sharing", 2, **objects.mounting("single"))
    live.await_explained("sharing", "is ReadWriteOncePod")
    assert live.bindings().keys() == {"quiet", "mounts"}
    live.kube.delete(repeller)
    live.await_running("noisy", 1)


def test_a_flavors_tolerations_reach_the_pod_and_a_condition_follows_the_figures(live):
    namespace = live.namespace
    taint = {"key": "example.com/spot", "value": "yes", "effect": "NoExecute"}
    quota = {"name": "spot", "resources": [{"name": objects.GPU, "nominalQuota": 64}]}
    groups = [{"coveredResources": [objects.GPU], "flavors": [quota]}]
    flavor = {"topologyName": "network", "tolerations": [taint]}
    queue = {"namespaceSelector": {}, "resourceGroups": groups}
    live.kube.create(
        *(node | {"spec": {"taints": [taint]}} for node in objects.racks(a=3)),
        manifest(KUEUE, "ResourceFlavor", "spot", spec=flavor),
        manifest(KUEUE, "ClusterQueue", "team", spec=queue),
        manifest(KUEUE, "LocalQueue", "main", namespace, spec={"clusterQueue": "team"}),
    )
    live.bridge("enforce")
    pods = objects.group(namespace, "gang", 3, labels={"kueue.x-k8s.io/queue-name": "main"})

    for count, pod in enumerate(pods[:2], 1):
        live.kube.create(pod)
        live.await_reason("gang-0", f"it has {count} of the 3 pods")
    live.kube.create(pods[2])
    live.await_running("gang", 3)
    assert all(taint in pod["spec"]["tolerations"] for pod in live.pods().values())
