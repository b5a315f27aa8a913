"""Enforce mode: which pods are bound, where, and what the others are told."""

from tests.bridge import objects
from tests.bridge.objects import KUEUE, VOLCANO, manifest
from tests.bridge.site import racks_of
from tests.servers import eventually


def test_a_job_is_bound_in_one_rack_in_rank_order_once_all_its_pods_exist(site):
    site.kube.create(*objects.racks(a=2, b=4, c=3))
    site.bridge("enforce")
    (job,) = site.kube.create(objects.job(site.namespace, "train", 4))
    # Their names sort against their ranks.
    pods = [objects.job_pod(job, rank) for rank in range(4)]
    for pod, name in zip(pods, "zyxw"):
        pod["metadata"]["name"] = name

    site.kube.create(*pods[:3])
    site.await_reason("z", "TOO_FEW_PODS")
    assert site.bindings() == {}
    site.kube.create(pods[3])

    assert site.await_bound("", 4) == {"z": "b0", "y": "b1", "x": "b2", "w": "b3"}
    assert site.condition("z")["status"] == "True"
    eventually(lambda: sum(site.status("train").nodes.values()) == 4)
    assert site.gpus_used() == {"b0": 8, "b1": 8, "b2": 8, "b3": 8}
    assert [r for r in site.requests() if r["responseStatus"]["code"] == 403] == []


def test_a_gang_that_does_not_fit_is_left_unbound_and_told_why(site):
    site.kube.create(*objects.racks(a=3, b=2))
    site.kube.create(objects.pod(site.namespace, "other", schedulerName="other", nodeName="a0"))
    site.bridge("enforce")
    site.group("big", 3)

    for pod in site.pods("big"):
        eventually(lambda pod=pod: "FRAGMENTED" in site.events("FailedScheduling").get(pod, ""))
    described = site.kube.kubectl("-n", site.namespace, "describe", "pod", "big-0")
    assert "FailedScheduling" in described
    assert "FRAGMENTED" in described
    assert site.condition("big-0")["reason"] == "Unschedulable"
    assert site.bindings("big") == {}

    site.kube.delete(site.pods()["other"])
    assert racks_of(site.await_bound("big", 3)) == {"a"}


def test_each_kind_of_gang_is_scheduled_and_nothing_else_is(site):
    namespace, create = site.namespace, site.kube.create
    create(*objects.racks(a=1, b=3, c=4))
    site.bridge("enforce")
    in_group = {"scheduling.k8s.io/group-name": "volcano"}
    pairs = [objects.pod(namespace, f"volcano-{i}", annotations=in_group) for i in range(3)]
    create(
        *pairs,
        objects.pod(namespace, "other", schedulerName="default-scheduler"),
        objects.pod(namespace, "gated", gpus=1, schedulingGates=[{"name": "example.com/wait"}]),
        objects.pod(namespace, "typo", annotations={"rackwise/strategy": "tight"}),
        objects.pod(namespace, "uncounted", labels={"kueue.x-k8s.io/pod-group-name": "g"}),
    )
    site.await_reason("volcano-0", f"PodGroup {namespace}/volcano does not exist")
    site.await_reason("typo", "rackwise/strategy")
    site.await_reason("uncounted", "pod-group-total-count")

    spec = {"minMember": 3, "networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
    create(manifest(VOLCANO, "PodGroup", "volcano", namespace, spec=spec))
    assert racks_of(site.await_bound("volcano", 3)) == {"b"}
    site.group("kueue", 2)
    assert racks_of(site.await_bound("kueue", 2)) == {"c"}
    # It shares a name with a gang that it is not in.
    create(objects.pod(namespace, "kueue", nodeSelector={objects.RACK: "a"}))
    assert site.await_bound("kueue", 3)["kueue"] == "a0"
    assert site.bindings().keys().isdisjoint({"other", "gated", "typo", "uncounted"})
    assert site.condition("other") == {}

    site.kube.patch(site.pods()["gated"], {"spec": {"schedulingGates": None}})
    site.await_bound("gated", 1)


def test_the_jobs_of_a_job_set_are_one_gang(site):
    site.kube.create(*objects.racks(a=2))
    site.bridge("enforce")
    template = {"spec": objects.job(site.namespace, "", 1)["spec"]}
    roles = ("leader", "worker")
    spec = {"replicatedJobs": [{"name": role, "template": template} for role in roles]}
    site.kube.create(manifest(objects.JOB_SET, "JobSet", "set", site.namespace, spec=spec))
    prefix = "jobset.sigs.k8s.io"
    leader, worker = (
        objects.pod(
            site.namespace,
            role,
            labels={f"{prefix}/jobset-name": "set", f"{prefix}/replicatedjob-name": role},
        )
        for role in roles
    )

    site.kube.create(leader)
    site.await_reason("leader", "TOO_FEW_PODS")
    site.kube.create(worker)
    site.await_bound("", 2)


def test_a_queue_holds_a_gang_back_until_another_succeeds(site):
    namespace = site.namespace
    quota = {"name": "gpu", "resources": [{"name": objects.GPU, "nominalQuota": 16}]}
    groups = [{"coveredResources": [objects.GPU], "flavors": [quota]}]
    spec = {"namespaceSelector": {}, "resourceGroups": groups}
    site.kube.create(
        *objects.racks(a=4),
        manifest(KUEUE, "ResourceFlavor", "gpu", spec={"topologyName": "network"}),
        manifest(KUEUE, "ClusterQueue", "team", spec=spec),
        manifest(KUEUE, "LocalQueue", "main", namespace, spec={"clusterQueue": "team"}),
    )
    site.bridge("enforce")
    queued = {"kueue.x-k8s.io/queue-name": "main"}
    first = site.group("first", 2, labels=queued)
    site.await_bound("first", 2)
    site.group("second", 1, labels=queued)
    site.await_reason("second-0", "QUOTA_SHORT")
    assert site.condition("second-0")["reason"] == "Waiting"

    site.kube.patch(first[0], {"status": {"phase": "Succeeded"}}, "status")
    site.await_bound("second", 1)

    # The pod that succeeded still counts, so one replacement is enough.
    site.kube.delete(first[1])
    eventually(lambda: site.status("first") is None)
    site.kube.create(objects.group(namespace, "first", 2, labels=queued)[1])
    eventually(lambda: "first-1" in site.bindings())


def test_a_replacement_rejoins_its_gang_and_unclaimed_room_is_freed(site):
    site.kube.create(*objects.racks(a=1, b=3))
    site.bridge("enforce", "--gang-timeout=3")
    (job,) = site.kube.create(objects.job(site.namespace, "train", 3))
    pods = site.kube.create(*(objects.job_pod(job, rank) for rank in range(3)))
    before = site.await_bound("train", 3)

    site.kube.patch(pods[1], {"status": {"phase": "Failed"}}, "status")
    site.kube.create(objects.job_pod(job, 1, "-again"))
    assert site.await_bound("train-1-again", 1) == {"train-1-again": before["train-1"]}

    site.kube.delete(pods[2])
    eventually(lambda: site.gpus_used().keys() == {"b0", "b1"})
    assert site.terminating() == set()
    site.kube.create(objects.job_pod(job, 2, "-late"))
    assert site.await_bound("train-2-late", 1) == {"train-2-late": "b2"}


def test_a_job_with_more_completions_than_parallelism_runs_to_its_end(site):
    site.kube.create(*objects.racks(a=2))
    site.bridge("enforce")
    job = objects.job(site.namespace, "sweep", 2)
    job["spec"]["completions"] = 5
    (job,) = site.kube.create(job)
    pods = site.kube.create(objects.job_pod(job, 0), objects.job_pod(job, 1))
    for index in range(5):
        site.await_bound(f"sweep-{index}", 1)
        site.kube.patch(pods[index], {"status": {"phase": "Succeeded"}}, "status")
        if len(pods) < 5:
            pods += site.kube.create(objects.job_pod(job, len(pods)))
    eventually(lambda: site.status("sweep") is None)
    assert site.gpus_used() == {}
