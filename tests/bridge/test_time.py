"""The limits that the bridge sends, and how it words forecasts, with no API server."""

import asyncio
from datetime import datetime

import grpc
import pytest

from rackwise import AsyncClient, Forecast
from rackwise_kube._forecasts import Forecasts, Outlook
from tests.bridge import objects
from tests.bridge.objects import JOB_SET, RAY, VOLCANO, manifest, owned_by
from tests.bridge.operators import ray_cluster, wanted_pods
from tests.bridge.test_kinds import Bridge, stored

CREATED = datetime.fromisoformat("2026-01-01T00:00:00Z").timestamp()
IN_GROUP = {"scheduling.k8s.io/group-name": "it"}
GROUP = stored(manifest(VOLCANO, "PodGroup", "it", "ml", spec={"minMember": 1}))


def job(started="00:00", annotations=(), metadata=(), **spec):
    made = objects.job("ml", "it", 1, dict(annotations))
    made["spec"] |= {"activeDeadlineSeconds": 600} | spec
    made["metadata"] |= dict(metadata)
    made["status"] = {"startTime": f"2026-01-01T{started}:00Z"}
    return [stored(made), stored(objects.job_pod(made, 0))]


def volcano_job():
    task = {"name": "main", "replicas": 1, "template": {"spec": objects.pod_spec()}}
    spec = {"runningEstimate": "30m", "tasks": [task]}
    made = stored(manifest("batch.volcano.sh/v1alpha1", "Job", "it", "ml", spec=spec))
    return [GROUP, stored(objects.pod("ml", "it-0", annotations=IN_GROUP, owner=made)), made]


def ray_job():
    spec = {"activeDeadlineSeconds": 600, "shutdownAfterJobFinishes": True}
    status = {"startTime": "2026-01-01T00:00:00Z"}
    parent = stored(manifest(RAY, "RayJob", "parent", "ml", spec=spec, status=status))
    cluster = stored(ray_cluster("ml", "it", 1))
    cluster["metadata"] |= owned_by(parent)
    return [cluster, *map(stored, wanted_pods(cluster)), parent]


def job_set(**spec):
    spec["replicatedJobs"] = [{"name": "main", "template": {"spec": job()[0]["spec"]}}]
    parent = stored(manifest(JOB_SET, "JobSet", "it", "ml", spec=spec))
    child, pod = job(metadata=owned_by(parent))
    pod["metadata"]["labels"] |= {"jobset.sigs.k8s.io/jobset-name": "it"}
    pod["metadata"]["creationTimestamp"] = "2026-01-01T00:05:00Z"
    return [parent, child, pod]


SHORT = {"annotations": {"rackwise/time-limit": "1m"}}


@pytest.mark.parametrize(
    ("made", "limit", "end", "estimate"),
    [
        pytest.param(job(), 600, 600, 0, id="a deadline"),
        pytest.param(job("01:00"), 4200, 4200, 0, id="after a repair, only its new end binds"),
        pytest.param(job("01:00", metadata=SHORT), 60, 4200, 0, id="a stated limit still does"),
        pytest.param([GROUP, *job(annotations=IN_GROUP)], 600, 600, 0, id="a Job in a PodGroup"),
        pytest.param(volcano_job(), 0, 0, 1800, id="Volcano's estimate"),
        pytest.param(ray_job(), 600, 600, 0, id="a RayJob's, for its cluster"),
        pytest.param(job_set(), 900, 900, 0, id="a JobSet's runs from its pods at the latest"),
        pytest.param(job_set(failurePolicy={"maxRestarts": 1}), 0, 0, 0, id="it may restart"),
    ],
)
def test_a_gang_has_the_limits_of_the_objects_above_it(made, limit, end, estimate):
    found = Bridge(*made).workload("it")
    ends_after = found.end_time.seconds and found.end_time.seconds - CREATED
    assert (found.time_limit.seconds, ends_after) == (limit, end)
    assert found.expected_duration.seconds == estimate


def outlook(start_by, expected=None, message="it waits for ml/a to end"):
    times = {"start_by": {"seconds": start_by}, "expected_start": {"seconds": expected or start_by}}
    return Outlook.of(Forecast(reason={"code": "NO_ROOM", "message": message}, **times))


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        pytest.param(outlook(36_030), True, id="within the minute"),
        pytest.param(outlook(35_000), True, id="a little sooner"),
        pytest.param(outlook(30_000), False, id="much sooner"),
        pytest.param(outlook(36_100), False, id="later than it was told"),
        pytest.param(
            outlook(36_000, message="it waits for ml/b to end"), False, id="another cause"
        ),
        pytest.param(Outlook(), False, id="no longer known"),
    ],
)
def test_a_forecast_is_reworded_only_if_it_has_really_changed(new, is_kept):
    assert outlook(36_000).stands_for(new, now=0) == is_kept


def test_a_forecast_gives_both_times_and_a_deadline_that_comes_first():
    assert outlook(7200, 3600).with_deadline(1800).text == (
        "expected at 1970-01-01 01:01 UTC, and starts by 1970-01-01 02:01 UTC if nothing else "
        "arrives; it waits for ml/a to end. Its deadline, 1970-01-01 00:30 UTC, comes first"
    )


def test_a_service_that_cannot_forecast_is_asked_once():
    calls = []

    class NoMethods(grpc.GenericRpcHandler):
        def service(self, details):
            calls.append(details.method)

    async def ask():
        server = grpc.aio.server(handlers=[NoMethods()])
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        async with AsyncClient(f"127.0.0.1:{port}") as client:
            forecasts = Forecasts(client)
            running = asyncio.create_task(forecasts.run())
            found = [await forecasts.of(f"ml/{n}", float("inf")) for n in range(3)]
            assert not running.done()
            running.cancel()
        await server.stop(None)
        return found

    assert asyncio.run(ask()) == [Outlook()] * 3
    assert calls == ["/rackwise.v1.Scheduler/Forecast"]
