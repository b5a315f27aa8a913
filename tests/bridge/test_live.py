"""Enforce mode beside Kubernetes' own controllers and scheduler."""

from tests.bridge import objects
from tests.bridge.site import racks_of
from tests.servers import eventually


def test_a_job_runs_to_its_end_beside_kube_schedulers_pods(live):
    live.kube.create(*objects.racks(a=2, b=2))
    live.bridge("enforce")
    options = {"schedulerName": "default-scheduler", "nodeSelector": {objects.RACK: "a"}}
    live.kube.create(objects.replicated("Deployment", live.namespace, "web", 1, **options))
    live.await_running("web", 1)
    job = live.job("train", 2)

    assert racks_of(live.await_running("train", 2)) == {"b"}
    for pod in live.pods("train").values():
        live.kubelet.finish(pod)
    eventually(lambda: live.kube.read(job)["status"].get("succeeded") == 2)
    eventually(lambda: live.status("train") is None)
