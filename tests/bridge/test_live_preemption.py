"""Preemption beside Kubernetes' own controllers and scheduler: no victim is failed or wasted."""

import re
import subprocess
from datetime import datetime
from itertools import pairwise

from rackwise import State
from tests.bridge import jobs, objects
from tests.bridge.control_plane import MANIFESTS, sealed_environment
from tests.bridge.jobs import FAIL_ON_ANY_EXIT, IGNORE_DISRUPTION, URGENT, in_rack, policy, start
from tests.bridge.objects import KUEUE, manifest
from tests.bridge.site import racks_of
from tests.servers import RACKWISE, eventually


def test_preempted_jobs_are_not_failed_and_keep_their_turn(live):
    # Admission gives the pods of "timed" a toleration that their template does not show.
    taint = {"key": "example.com/sandbox", "effect": "NoSchedule"}
    tolerant = {"tolerations": [taint | {"operator": "Exists"}]}
    sandbox = manifest("node.k8s.io/v1", "RuntimeClass", "box", handler="box", scheduling=tolerant)
    tainted = (node | {"spec": {"taints": [taint]}} for node in objects.racks(c=2))
    live.kube.create(*objects.racks(a=8, b=2), *tainted, sandbox)
    bridge = live.bridge("enforce", "--evictions-per-minute=6000")
    timed = {"job": {"activeDeadlineSeconds": 600}, "runtimeClassName": "box"}
    strict = policy(IGNORE_DISRUPTION, FAIL_ON_ANY_EXIT) | {"backoffLimit": 0}
    victims = {
        "plain": (8, live.job("plain", 8, **in_rack("a"))),
        "ruled": (2, live.job("ruled", 2, job=strict, **in_rack("b"))),
        "timed": (2, live.job("timed", 2, **timed, **in_rack("c"))),
    }
    live.await_running("", 12)
    live.job("younger", 2, **in_rack("b"))
    live.await_reason(eventually(lambda: next(iter(live.pods("younger")), None)), "NO_ROOM")
    live.kubelet.slow.add("ruled")
    live.job("high", 12, annotations={}, **URGENT, **tolerant)

    # The Job controller gets to see a killed container, which the second rule would fail it for.
    eventually(lambda: len(live.terminating("ruled")) == 2, 60)
    live.await_explained("ruled", "high")
    for pod in live.pods("ruled").values():
        live.kubelet.finish(pod, "Failed")
    live.kubelet.slow.clear()
    live.await_running("high", 12)
    eventually(lambda: len(live.pods("plain") | live.pods("ruled")) == 10, 60)
    bridge.kill()
    bridge.start()
    for name, (size, _) in victims.items():
        live.await_explained(name, "NO_ROOM", "it was evicted", f"{live.namespace}/high")
        assert (live.status(name).state, live.status(name).waiting) == (State.STATE_PENDING, size)
    # Its deadline does not run while it waits.
    assert live.kube.read(victims["timed"][1])["spec"]["suspend"]

    jobs.finish(live, "high")
    for name, (size, job) in victims.items():
        live.await_running(name, size)
        jobs.assert_unharmed(live, job)
    assert live.bindings("younger") == {}
    live.kube.delete(sandbox)
    assert live.evictions() == []
    eventually(lambda: not live.tainted())


def test_a_job_that_any_stop_would_fail_or_cut_short_is_no_victim(live):
    live.kube.create(*objects.racks(a=1, b=2, c=1, d=1, e=1, f=2))
    live.bridge("enforce")
    live.job("brittle", 1, job=policy(FAIL_ON_ANY_EXIT), **in_rack("a"))
    work_queue = {"completions": None, "completionMode": "NonIndexed"}
    live.job("queue", 2, job=work_queue, **in_rack("b"))
    live.job("guarded", 1, **in_rack("c"))
    live.job("uncountable", 1, **in_rack("d"))
    _, claim = live.kube.create(*objects.volume(live.namespace, "data", "e"))
    live.kube.patch(claim, {"status": {"phase": "Bound"}}, "status")
    live.job("mounts", 1, **objects.mounting("data"))
    live.job("orphans", 2, **in_rack("f"))
    live.await_running("", 8)
    live.kube.kubectl("-n", live.namespace, "delete", "job", "orphans", "--cascade=orphan")
    eventually(lambda: live.status("orphans") is None, 60)
    live.kube.delete(claim)
    live.kube.create(objects.job_budget(live.namespace, "share", "uncountable", maxUnavailable=1))
    (budget,) = live.kube.create(
        objects.job_budget(live.namespace, "keep", "guarded", minAvailable=1)
    )
    jobs.await_budget(live, budget, 0)
    live.kubelet.finish(next(iter(live.pods("queue").values())))
    eventually(lambda: live.status("queue").spec.protected)
    before = jobs.uids(live, "")

    live.job("high-c", 1, **URGENT, **in_rack("c"))
    live.await_explained("high-c", f"PodDisruptionBudget {live.namespace}/keep")
    for rack in "abdef":
        live.job(f"high-{rack}", 2 if rack == "b" else 1, **URGENT, **in_rack(rack))
    live.await_explained("uncountable", "share cannot be counted", "scale")
    live.await_explained("mounts", "could not be started again", "is being deleted")
    live.await_explained("brittle", "podFailurePolicy")
    live.await_explained("guarded", f"PodDisruptionBudget {live.namespace}/keep")
    for name in ("high-b", "high-f"):
        live.await_explained(name, "NO_ROOM")
    assert jobs.uids(live, "") == before
    eventually(lambda: not live.tainted())


def test_only_what_rackwise_suspended_is_resumed_even_by_a_later_bridge(live):
    live.kube.create(*objects.racks(a=1, b=1))
    bridge = live.bridge("enforce")
    live.job("ours", 1)
    theirs = live.job("theirs", 1)
    live.await_running("", 2)
    live.kubelet.slow |= {"ours", "theirs"}
    live.job("high", 2, annotations={}, **URGENT)
    eventually(lambda: len(live.terminating()) == 2, 60)
    assert live.tainted() == {"a0", "b0"}

    bridge.kill()
    for suspended in (False, True):
        jobs.set_suspended(live, [theirs], suspended)
    live.kubelet.slow.clear()
    eventually(lambda: not live.terminating())
    bridge.start()
    live.await_running("high", 2)
    jobs.finish(live, "high")

    live.await_running("ours", 1)
    live.await_explained("theirs", "PAUSED", f"Job {live.namespace}/theirs is suspended by python")
    eventually(lambda: "annotations" not in live.kube.read(theirs)["metadata"])
    assert live.kube.read(theirs)["spec"]["suspend"]


def test_the_top_owner_is_suspended_or_else_kueues_workload(live):
    namespace, create, read = live.namespace, live.kube.create, live.kube.read
    create(*objects.racks(a=2, b=1, c=1))
    live.bridge("enforce")
    made_set = jobs.job_set(live, "set", {"w": (2, objects.job(namespace, "", 1, **in_rack("a")))})
    children = jobs.make_jobs(live, made_set, "w")
    queued = live.job("queued", 1, **in_rack("b"))
    spec = {"podSets": [{"name": "main", "count": 1, "template": queued["spec"]["template"]}]}
    admitted = {"admission": {"clusterQueue": "team"}}
    owned = objects.owned_by(queued)
    workload, torch = create(
        manifest(
            KUEUE, "Workload", "job-1f", namespace, metadata=owned, spec=spec, status=admitted
        ),
        manifest(objects.KUBEFLOW, "PyTorchJob", "torch", namespace, spec={}),
    )
    live.group("torch", 1, owner=torch, **in_rack("c"))
    live.await_running("", 4)
    live.job("high", 4, annotations={}, **URGENT)

    eventually(lambda: read(made_set)["spec"].get("suspend"), 60)
    eventually(lambda: read(workload)["spec"].get("active") is False)
    eventually(lambda: read(torch)["spec"].get("runPolicy") == {"suspend": True})
    assert not any(read(job)["spec"]["suspend"] for job in (queued, *children))
    # What their controllers then do.
    jobs.set_suspended(live, [queued, *children], True)
    live.kube.patch(workload, {"status": {"admission": None}})
    live.kube.delete(live.pods()["torch-0"])
    live.await_running("high", 4)

    eventually(lambda: read(made_set)["spec"]["suspend"] is False)
    eventually(lambda: read(workload)["spec"]["active"])
    eventually(lambda: read(torch)["spec"]["runPolicy"] == {"suspend": False})
    live.await_explained("queued", "Kueue has yet to admit", "it was evicted")
    assert read(queued)["spec"]["suspend"]
    jobs.set_suspended(live, children, False)
    jobs.finish(live, "high")
    live.await_running("set", 2)
    assert live.evictions() == []


def fill_racks_while_another_schedulers_pods_wait(live, racks):
    live.kube.create(*objects.racks(**dict.fromkeys(racks, 2)))
    # These could bear an eviction, so that a bridge with fewer rights may preempt them too.
    for rack in racks:
        live.job(f"low-{rack}", 2, job=policy(IGNORE_DISRUPTION), **in_rack(rack))
    live.await_running("low", 2 * len(racks))
    spread = {
        "maxSkew": 1,
        "topologyKey": objects.RACK,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    options = {"schedulerName": "default-scheduler", "topologySpreadConstraints": [spread]}
    web = objects.replicated("Deployment", live.namespace, "web", len(racks), gpus=1, **options)
    live.kube.create(web)
    eventually(lambda: len(live.pods("web")) == len(racks), 60)


def test_kube_scheduler_is_kept_off_the_freed_rack(live):
    live.bridge("enforce")
    fill_racks_while_another_schedulers_pods_wait(live, "abcd")
    before = jobs.uids(live, "low")
    live.job("high", 2, **URGENT)

    assert len(racks_of(live.await_running("high", 2))) == 1
    eventually(lambda: not live.tainted())
    assert len(before & jobs.uids(live, "low")) == 6
    assert (live.bindings("web"), live.kubelet.rejected) == ({}, [])


def test_with_only_its_first_rights_it_evicts_nobody_in_vain_and_says_what_it_lacks(live):
    bridge = live.bridge("enforce", kubeconfig=live.kube.kubeconfig["first"])
    fill_racks_while_another_schedulers_pods_wait(live, "ab")
    live.kube.create(*objects.racks(c=1, d=1))
    live.await_running("web", 2)
    live.kube.create(*objects.racks(e=1, f=1))
    start(live, "frail", 1, job={"backoffLimit": 0}, **in_rack("e"))
    start(live, "sturdy", 1, **in_rack("f"))
    rival = {"schedulerName": "default-scheduler", **in_rack("a")}
    live.kube.create(
        objects.pod(live.namespace, "rival", **rival),
        objects.pod(live.namespace, "mounts", gpus=0, **objects.mounting("data")),
    )
    for rack, size in (("a", 2), ("e", 1), ("f", 1)):
        live.job(f"high-{rack}", size, **URGENT, **in_rack(rack))

    live.await_explained("high-a", "rival", "lacks the right to patch nodes")
    live.await_explained("high-e", "backoffLimit of 0", "lacks the right to patch jobs.batch")
    live.await_reason("mounts", "lacks the right to list and watch persistentvolumeclaims")
    live.await_running("high-f", 1)
    assert {request["objectRef"]["name"][:6] for request in live.evictions()} == {"sturdy"}
    assert all(f"patch {kind}" in bridge.log() for kind in ("nodes", "pods", "jobs.batch"))


def test_stale_taints_go_at_start_up_and_the_rest_on_request(live):
    theirs = {"key": "example.com/theirs", "effect": "PreferNoSchedule"}
    stale = {"key": objects.HOLD_TAINT, "effect": "NoSchedule"}
    nodes = live.kube.create(
        *(n | {"spec": {"taints": [theirs, stale]}} for n in objects.racks(a=1))
    )
    bridge = live.bridge("enforce")
    eventually(lambda: not live.tainted())
    low = start(live, "low", 1)
    live.kubelet.slow.add("low")
    live.job("high", 1, **URGENT)
    eventually(live.terminating, 60)
    bridge.kill()

    command = [RACKWISE, "bridge", "--clean-up", f"--kubeconfig={live.kube.kubeconfig['enforce']}"]
    said = subprocess.check_output(command, text=True, env=sealed_environment())
    assert said.splitlines() == ["untainted Node a0", f"resumed Job {live.namespace}/low"]
    assert live.kube.read(nodes[0])["spec"]["taints"] == [theirs]
    jobs.assert_unharmed(live, low)


def test_a_webhooks_429_refuses_that_victim_alone_for_as_long_as_it_asks(live, turnstile):
    live.kube.create(*objects.racks(a=2, b=2))
    live.bridge("enforce")
    options = {"annotations": {}, "fields": {"podManagementPolicy": "Parallel"}}
    guarded = objects.replicated(
        "StatefulSet", live.namespace, "guarded", 2, **options, **in_rack("a")
    )
    template = guarded["spec"]["template"]["metadata"]
    template["labels"]["kueue.x-k8s.io/pod-group-name"] = "guarded"
    template["annotations"]["kueue.x-k8s.io/pod-group-total-count"] = "2"
    live.kube.create(guarded)
    live.job("free", 2, **in_rack("b"))
    live.await_running("", 4)
    before = jobs.uids(live, "guarded")
    details = {"retryAfterSeconds": 6}
    turnstile.guarded["guarded-1"] = {"code": 429, "message": "checkpointing", "details": details}
    live.job("high-a", 2, **URGENT, **in_rack("a"))
    live.job("high-b", 2, **URGENT, **in_rack("b"))

    live.await_explained("high-a", "turnstile.example.com", "checkpointing")
    assert "checkpointing" in eventually(lambda: live.events("EvictionRefused"))["guarded-0"]
    live.await_running("high-b", 2)
    assert jobs.uids(live, "guarded") == before

    turnstile.guarded.clear()
    live.await_running("high-a", 2)
    asked = [r for r in live.requests("eviction") if r["objectRef"]["name"] == "guarded-1"]
    for one, then in pairwise(asked):
        if one["responseStatus"]["code"] == 429:
            first, second = (
                datetime.fromisoformat(r["requestReceivedTimestamp"]) for r in (one, then)
            )
            assert (second - first).total_seconds() >= 6


def test_running_work_keeps_its_priority_when_its_class_is_made_again(live):
    live.kube.create(*objects.racks(a=2))
    classes = [
        manifest("scheduling.k8s.io/v1", "PriorityClass", "top", value=1000),
        manifest(KUEUE, "WorkloadPriorityClass", "top", value=1000),
    ]
    live.kube.create(*classes)
    live.bridge("enforce")
    live.job("top-pods", 1, priorityClassName="top")
    live.job("top-label", 1, metadata={"labels": {"kueue.x-k8s.io/priority-class": "top"}})
    live.await_running("top", 2)
    before = jobs.uids(live, "top")
    live.job("lower", 1, **URGENT)

    def values():
        found = (each.priority_class for each in live.client.dump().objects)
        return [each.value for each in found if each.name.endswith("top")]

    live.kube.delete(*classes)
    eventually(lambda: values() == [])
    live.kube.create(*(each | {"value": 1} for each in classes))
    eventually(lambda: values() == [1, 1])
    live.await_explained("lower", "NO_ROOM")
    for status in map(live.status, ("top-pods", "top-label")):
        assert (status.priority, status.state) == (1000, State.STATE_RUNNING)
    assert jobs.uids(live, "top") == before
    live.kube.delete(*classes)


def test_the_manuals_job_is_placed_preempted_resumed_and_completed(live):
    manual = (MANIFESTS.parents[1] / "docs" / "kubernetes.md").read_text()
    first, second = re.findall(r"kubectl apply -f - <<EOF\n(.*?)\nEOF", manual, re.DOTALL)

    def apply(text):
        (live.folder / "job.yaml").write_text(text)
        live.kube.kubectl("-n", live.namespace, "apply", "-f", live.folder / "job.yaml")

    live.kube.create(*objects.racks(a=2))
    live.bridge("enforce")
    apply(first)
    live.await_running("train", 2)
    apply(second)
    live.await_running("hotfix", 2)
    live.await_explained("train", "it was evicted", "hotfix")
    jobs.finish(live, "hotfix")
    live.await_running("train", 2)
    jobs.finish(live, "train")
    train = manifest("batch/v1", "Job", "train", live.namespace)
    eventually(lambda: "Complete" in jobs.conditions(live, train), 60)
    jobs.assert_unharmed(live, train)
