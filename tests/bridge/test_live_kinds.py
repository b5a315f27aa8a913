"""The table's kinds on a real API server: as gangs, in stages, preempted, and rolled out."""

from tests.bridge import jobs, objects
from tests.bridge.jobs import URGENT, in_rack
from tests.bridge.objects import ONE_RACK
from tests.bridge.operators import (
    Operators,
    leader_worker_set,
    pytorch_job,
    ray_cluster,
    wanted_pods,
)
from tests.bridge.site import racks_of
from tests.servers import eventually


def test_each_kind_runs_as_a_gang_is_preempted_and_runs_again(live):
    namespace, read = live.namespace, live.kube.read
    live.kube.create(*objects.racks(a=3, b=3, c=3, d=2))
    live.bridge("enforce", "--evictions-per-minute=6000")
    with Operators(live):
        torch, ray, _ = live.kube.create(
            pytorch_job(namespace, "torch", 3, {"activeDeadlineSeconds": 600}),
            ray_cluster(namespace, "ray", 3),
            leader_worker_set(namespace, "serve", 3),
        )
        for name in ("torch", "ray", "serve"):
            assert racks_of(live.await_running(name, 3)) in ({"a"}, {"b"}, {"c"})
        # Two nodes are free, and neither a part of a gang nor a leader alone takes them.
        late = live.kube.create(
            pytorch_job(namespace, "late-torch", 3), leader_worker_set(namespace, "late-serve", 3)
        )
        # Whichever comes first books the rack of "torch", which has a deadline.
        live.await_explained("late-torch", "2 of 3 pods fit")
        live.await_explained("late-serve-0", "2 of 3 pods fit")
        assert live.bindings("late") == {}
        live.kube.delete(*late)

        live.job("high", 11, annotations={}, **URGENT)
        live.await_running("high", 11)
        for name in ("torch", "ray", "serve-0"):
            live.await_explained(name, "NO_ROOM")
        assert live.events("Suspended").keys() == {"torch", "ray"}
        evicted = {request["objectRef"]["name"] for request in live.evictions()}
        assert "serve-0" in evicted
        assert evicted <= {"serve-0", "serve-0-1", "serve-0-2"}
        eventually(lambda: read(ray)["spec"]["suspend"] is False)
        assert read(torch)["spec"]["runPolicy"]["suspend"], "its deadline must not run meanwhile"

        jobs.finish(live, "high")
        for name in ("torch", "ray", "serve"):
            assert len(racks_of(live.await_running(name, 3))) == 1
    eventually(lambda: not live.tainted())
    assert live.kubelet.rejected == []


def test_room_is_held_for_later_stages_and_rollouts_finish(live):
    namespace, create = live.namespace, live.kube.create
    create(*objects.racks(a=1, b=3, c=2, d=2, e=2, f=3))
    live.bridge("enforce")

    def within(*racks):
        rule = {"key": objects.RACK, "operator": "In", "values": racks}
        terms = {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        return {"affinity": {"nodeAffinity": required}}

    old_first = {"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}}
    _, *deployments = create(
        objects.replicated("StatefulSet", namespace, "set", 3, ONE_RACK, **within("a", "b")),
        # It has only its own full rack, and the node of rack a that would strand it.
        objects.replicated(
            "Deployment", namespace, "full", 2, ONE_RACK, fields=old_first, **within("a", "c")
        ),
        # These end no pod before a new one is ready: one has a second rack, and one a spare node.
        objects.replicated("Deployment", namespace, "move", 2, ONE_RACK, **within("a", "d", "e")),
        objects.replicated("Deployment", namespace, "spare", 2, ONE_RACK, **in_rack("f")),
    )
    assert racks_of(live.await_running("set", 3)) == {"b"}
    before = {name: live.await_running(name, 2) for name in ("full", "move", "spare")}

    for made in deployments:
        live.kube.patch(made, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
    for name, old in before.items():
        eventually(lambda name=name, old=old: old.keys().isdisjoint(live.pods(name)), 60)
        assert len(racks_of(live.await_running(name, 2))) == 1
    assert live.evictions() == []


def test_a_leader_preempts_for_its_group_whose_room_outlasts_the_bridge(live):
    namespace, create = live.namespace, live.kube.create
    create(*objects.racks(a=3))
    bridge = live.bridge("enforce", "--evictions-per-minute=6000")
    (ordered,) = create(objects.replicated("StatefulSet", namespace, "set", 3, ONE_RACK))
    live.await_running("set", 3)
    before = {pod["metadata"]["uid"] for pod in live.pods().values()}
    live.kube.patch(ordered, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
    eventually(lambda: before.isdisjoint(p["metadata"]["uid"] for p in live.pods().values()), 60)
    live.await_running("set", 3)

    (made,) = create(leader_worker_set(namespace, "serve", 3, **URGENT))
    create(wanted_pods(made)[0])
    live.await_running("serve", 1)
    bridge.kill()
    filler = live.job("filler", 1)
    live.bridge("enforce")
    live.await_explained("filler", "NO_ROOM")
    assert live.bindings().keys() == {"serve-0"}
    with Operators(live):
        live.await_running("serve", 3)
    live.kube.delete(filler)
    eventually(lambda: not live.pods("filler"))
    live.kube.delete(made)
    live.await_running("set", 3)


def test_a_gang_grows_shrinks_and_is_repaired_without_harm(live):
    namespace, create = live.namespace, live.kube.create
    create(*objects.racks(a=3, b=3))
    live.kubelet.collect_after = 0.5
    live.bridge("enforce", "--evictions-per-minute=6000")
    with Operators(live):
        ray, _ = create(
            ray_cluster(namespace, "ray", 3, **in_rack("a")),
            pytorch_job(namespace, "torch", 2, **in_rack("b")),
        )
        running, lost = live.await_running("ray", 3), live.await_running("torch", 2)

        def scale(replicas):
            groups = [ray["spec"]["workerGroupSpecs"][0] | {"replicas": replicas}]
            live.kube.patch(ray, {"spec": {"workerGroupSpecs": groups}})

        scale(3)
        eventually(lambda: any("ray" in pod for pod in live.events("FailedScheduling")))
        assert live.running("ray") == running
        scale(1)
        live.job("small", 1, **in_rack("a"))
        live.await_running("small", 1)

        # Ray does without a worker that cannot be replaced. PyTorch starts again, whole.
        head, worker = (live.await_running(f"ray-{group}", 1) for group in ("head", "gpus"))
        nodes = (*worker.values(), lost["torch-worker-0"])
        live.kube.delete(*(objects.manifest("v1", "Node", node) for node in nodes))
        eventually(lambda: len(now := live.running("torch")) == 2 and now != lost, 60)
        eventually(lambda: live.running("ray") == head, 60)
    assert live.events("Suspended").keys() == {"torch"}
    assert {request["objectRef"]["name"] for request in live.evictions()} <= worker.keys()


def test_with_the_first_rights_ray_runs_pod_by_pod_and_is_never_stopped(live):
    live.kube.create(*objects.racks(a=2))
    bridge = live.bridge("enforce", kubeconfig=live.kube.kubeconfig["first"])
    with Operators(live):
        live.kube.create(ray_cluster(live.namespace, "ray", 2, annotations={}))
        running = live.await_running("ray", 2)
        live.job("high", 2, **URGENT)
        live.await_explained("high", "the right to list, watch and patch rayclusters.ray.io")
    assert live.running() == running
    assert "list and watch rayclusters.ray.io" in bridge.log()
