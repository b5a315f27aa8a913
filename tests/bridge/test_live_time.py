"""Limits, bookings and forecasts beside Kubernetes' own controllers."""

import re
import time
from datetime import UTC, datetime

from tests.bridge import jobs, objects
from tests.bridge.jobs import start
from tests.servers import eventually

POLICY = "{apiVersion: rackwise/v1, kind: Policy, metadata: {name: p}, spec: {endGrace: 1s}}"


def first_pod(site, prefix):
    return eventually(lambda: next(iter(site.pods(prefix)), None))


def test_a_job_with_a_limit_backfills_and_describe_shows_a_waiting_ones_forecast(live):
    live.kube.create(*objects.racks(a=2))
    live.bridge("enforce")
    runner = start(live, "runner", 1, job={"activeDeadlineSeconds": 3600})
    live.job("wide", 2)
    pod = first_pod(live, "wide")
    live.await_reason(pod, "BOOKED")
    live.job("endless", 1)
    live.job("long", 1, job={"activeDeadlineSeconds": 7200})
    start(live, "short", 1, metadata={"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "600"}})
    assert live.bindings().keys() == live.running("runner").keys() | live.running("short").keys()

    eventually(lambda: "Forecast: starts by" in live.events("FailedScheduling").get(pod, ""))
    described = live.kube.kubectl("-n", live.namespace, "describe", "pod", pod)
    shown, cause = re.findall(r"Forecast: starts by (.*) UTC; (.*)", described)[-1]
    assert cause == f"it waits for {live.namespace}/runner to end"
    began = datetime.fromisoformat(live.kube.read(runner)["status"]["startTime"])
    assert 3600 <= (datetime.fromisoformat(shown).replace(tzinfo=UTC) - began).seconds <= 3660
    live.await_reason(first_pod(live, "endless"), "unknown, since it waits for work with no time")
    # An autoscaler still sees it, and no other scheduler wants the booked GPUs.
    assert live.condition(pod)["reason"] == "Unschedulable"
    assert not live.tainted()
    version = live.pods()[pod]["metadata"]["resourceVersion"]
    time.sleep(9)
    assert live.pods()[pod]["metadata"]["resourceVersion"] == version

    live.kube.create(objects.pod(live.namespace, "rival", schedulerName="default-scheduler"))
    eventually(lambda: live.tainted() == {"a0", "a1"})
    jobs.finish(live, "short")
    jobs.finish(live, "runner")
    live.await_running("wide", 2)


def test_a_job_that_overruns_in_a_bookings_way_is_suspended_and_not_failed(live):
    live.kube.create(*objects.racks(a=2))
    (policy := live.folder / "policy.yaml").write_text(POLICY)
    live.bridge("enforce", f"--file={policy}")
    late = start(live, "late", 1, metadata={"annotations": {"rackwise/time-limit": "4s"}})
    live.job("wide", 2)
    live.await_running("wide", 2)
    (message,) = live.events("Preempted").values()
    assert message.startswith("OVERRAN: ")
    jobs.finish(live, "wide")
    live.await_running("late", 1)
    jobs.assert_unharmed(live, late)
