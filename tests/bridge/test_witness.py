"""Each scheduler's marks as its source writes them, and when a preemption is left unjudged.

The service is real. The test hands the bridge its objects, in place of an API server.
"""

import asyncio
import copy
from dataclasses import replace

import pytest

from rackwise import AsyncClient
from rackwise_kube import _witness
from rackwise_kube._cluster import Cluster
from rackwise_kube._mirror import Mirror
from rackwise_kube._resources import BUDGETS, MIRRORED
from tests.bridge import objects
from tests.bridge.objects import GPU, KUEUE, VOLCANO, manifest
from tests.bridge.test_kinds import Bridge, stored
from tests.servers import Server

RESOURCES = {(each.group, each.kind): each for each in (*MIRRORED, BUDGETS)}
SETTINGS = replace(Bridge().settings, enforce=False)
SETTLE = "settle"
"""A step after which the service has all that came before."""


def pod(name, gpus, node="", priority=0, **options):
    options = {"schedulerName": "default-scheduler"} | options
    return stored(objects.pod("ml", name, gpus=gpus, nodeName=node, priority=priority, **options))


def with_status(made, **status):
    return copy.deepcopy(made) | {"status": made.get("status", {}) | status}


def marked(victim, message="", kind="DisruptionTarget", reason="PreemptionByScheduler"):
    condition = {"type": kind, "status": str(kind != "Ready"), "reason": reason, "message": message}
    return with_status(victim, conditions=[condition])


def gone(made):
    return (made,)


def leaving(made):
    return made | {"metadata": made["metadata"] | {"deletionTimestamp": "2026-01-01T01:00:00Z"}}


def bound(made, node):
    return made | {"spec": made["spec"] | {"nodeName": node}}


def preempts(name, gpus, victim):
    waiting = pod(name, gpus, priority=100)
    nominated = with_status(waiting, nominatedNodeName=victim["spec"]["nodeName"])
    return [waiting, marked(victim), nominated, leaving(marked(victim))]


def grouped(name, gpus, node="", priority=0, scheduler="volcano", started="00:00"):
    """A PodGroup and its one pod."""
    version, key = {
        "volcano": (VOLCANO, "scheduling.k8s.io/group-name"),
        "kai-scheduler": ("scheduling.run.ai/v2alpha2", "pod-group-name"),
    }[scheduler]
    spec = {"minMember": 1, "priorityClassName": "urgent" if priority else ""}
    member = pod(name, gpus, node, priority, schedulerName=scheduler, annotations={key: name})
    status = {"startTime": f"2026-01-01T{started}:00Z"} if node else {}
    return stored(manifest(version, "PodGroup", name, "ml", spec=spec)), member | {"status": status}


def queued(name, gpus, priority=0, admitted=True):
    sets = [{"name": "main", "count": 1, "template": {"spec": objects.pod_spec(gpus)}}]
    spec = {"queueName": "team", "priority": priority, "podSets": sets}
    usage = {"name": "main", "count": 1, "flavors": {GPU: "any"}, "resourceUsage": {GPU: gpus}}
    status = {"admission": {"clusterQueue": "team", "podSetAssignments": [usage]}}
    return stored(
        manifest(KUEUE, "Workload", name, "ml", spec=spec, status=status if admitted else {})
    )


def evicted_for(victim, preemptor):
    message = (
        f"Preempted to accommodate a workload (UID: {preemptor['metadata']['uid']}, JobUID: x)"
    )
    return marked(victim, message, "Evicted", "Preempted")


BIG, SMALL, REST = pod("big", 8, "a0"), pod("small", 2, "a1"), pod("rest", 6, "a1")
FULL = [BIG, SMALL, REST, SETTLE]


def what_follows_the_mark_does_not_count():
    waiting, *rest = preempts("high", 2, BIG)
    return [*FULL, waiting, *rest, gone(BIG), gone(SMALL), bound(waiting, "a0")], [(8, 2)]


def what_comes_just_before_the_mark_counts():
    return [BIG, REST, SETTLE, SMALL, *preempts("high", 2, BIG)], [(8, 2)]


def room_that_is_promised_to_another_is_not_used():
    steps = [*preempts("one", 2, BIG), gone(BIG), *preempts("two", 2, REST)]
    return [*FULL, *steps], [(8, 2), (6, 2)]


def budget():
    spec = {"selector": {"matchLabels": {"app": "kept"}}}
    return stored(manifest("policy/v1", "PodDisruptionBudget", "keep", "ml", spec=spec))


def a_lone_pods_budget_is_kept():
    kept = pod("small", 2, "a1", labels={"app": "kept"})
    return [budget(), BIG, kept, REST, SETTLE, *preempts("high", 2, BIG)], [(8, 6)]


def fewer_gpus_of_higher_priority_are_no_gain():
    kept, higher = pod("big", 8, "a0", labels={"app": "kept"}), pod("small", 2, "a1", priority=50)
    running = [budget(), kept, higher, pod("rest", 6, "a1", priority=50), SETTLE]
    return [*running, *preempts("high", 2, kept)], ["has a higher priority"]


def free_room_hints_at_an_unknown_rule():
    return [BIG, REST, SETTLE, *preempts("high", 2, BIG)], ["a rule that is not mirrored"]


def no_pod_is_nominated():
    return [*FULL, marked(BIG)], ["which one workload"]


def an_old_mark_is_no_preemption():
    old = marked(pod("old", 0, "a0"))
    return [old, *FULL, old, *preempts("high", 8, BIG)], [(8, 8)]


def shared_gpus_are_not_counted():
    part = pod("part", 0, "a1", annotations={"gpu-fraction": "0.5"})
    return [part, *FULL, *preempts("high", 2, BIG)], ["share GPUs on node a1"]


def kais_queue():
    unlimited = {name: {"quota": -1, "limit": -1} for name in ("gpu", "cpu", "memory")}
    spec = {"resources": unlimited}
    return stored(manifest("scheduling.run.ai/v2", "Queue", "default-queue", spec=spec))


def by_gang(scheduler, mark, started="00:00"):
    options = {"scheduler": scheduler}
    big, small = (
        grouped("big", 8, "a0", **options),
        grouped("small", 2, "a1", started=started, **options),
    )
    group, waiting = grouped("high", 2, priority=100, **options)
    nominated = [with_status(waiting, nominatedNodeName="a0")] if scheduler == "volcano" else []
    queues = [] if nominated else [kais_queue()]
    return [*queues, *big, *small, REST, SETTLE, group, waiting, marked(big[1], *mark), *nominated]


VOLCANOS = ("Pod is evicted, because of preempt", "Ready", "Evict")


def volcano():
    return by_gang("volcano", VOLCANOS), [(8, 2)]


def volcano_may_spare_the_young():
    return by_gang("volcano", VOLCANOS, started="00:30"), ["had run for less time"]


def kai():
    mark = ["Pod ml/big was preempted by workload ml/high.\nteam uses <GPU: 10>"]
    return by_gang("kai-scheduler", mark), [(8, 2)]


def kueue_and_then_a_preemption_that_overlaps():
    flavors = [{"name": "any", "resources": [{"name": GPU, "nominalQuota": 10}]}]
    spec = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}],
    }
    setup = [
        stored(manifest(KUEUE, "ResourceFlavor", "any", spec={})),
        stored(manifest(KUEUE, "ClusterQueue", "team", spec=spec)),
        stored(manifest(KUEUE, "LocalQueue", "team", "ml", spec={"clusterQueue": "team"})),
    ]
    big, small = queued("big", 8), queued("small", 2)
    one, two = (queued(name, 2, 100, admitted=False) for name in ("one", "two"))
    # The two watches keep no order between them, so a preemptor may come after its victim's mark.
    steps = [evicted_for(big, one), one, two, evicted_for(small, two)]
    return [*setup, big, small, SETTLE, *steps], [(8, 2), "ml/one had yet to take the room"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("witness")) as running:
        yield running


async def play(address, steps, count):
    async with AsyncClient(address) as client, asyncio.timeout(30):
        before = (await client.preemptions()).totals.count
        cluster = Cluster(SETTINGS)
        mirror = Mirror(client, cluster, SETTINGS, lambda: True)
        witness = _witness.Witness(client, cluster, mirror, lambda: True)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(part.run()) for part in (mirror, witness)]
            urgent = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=100)
            for step in (*map(stored, (urgent, *objects.racks(a=2))), *steps):
                if step == SETTLE:
                    await mirror.settled()
                    continue
                made = step[0] if isinstance(step, tuple) else step
                name = "/".join(filter(None, map(made["metadata"].get, ("namespace", "name"))))
                resource = RESOURCES[made["apiVersion"].rpartition("/")[0], made["kind"]]
                witness.take(resource, name, made if made is step else None)
            while (found := await client.preemptions()).totals.count < before + count:
                await asyncio.sleep(0.05)
            for task in tasks:
                task.cancel()
        return found.preemptions[: found.totals.count - before][::-1]


@pytest.mark.parametrize(
    "case",
    [
        what_follows_the_mark_does_not_count,
        what_comes_just_before_the_mark_counts,
        room_that_is_promised_to_another_is_not_used,
        a_lone_pods_budget_is_kept,
        fewer_gpus_of_higher_priority_are_no_gain,
        free_room_hints_at_an_unknown_rule,
        no_pod_is_nominated,
        an_old_mark_is_no_preemption,
        shared_gpus_are_not_counted,
        volcano,
        volcano_may_spare_the_young,
        kai,
        kueue_and_then_a_preemption_that_overlaps,
    ],
)
def test_a_preemption_is_judged_like_for_like_or_not_at_all(server, monkeypatch, case):
    monkeypatch.setattr(_witness, "_QUIET_SECONDS", 0.3)
    monkeypatch.setattr(_witness, "_TICK_SECONDS", 0.05)
    steps, expected = case()
    found = asyncio.run(play(server.address, steps, len(expected)))
    for each, wanted in zip(found, expected, strict=True):
        if isinstance(wanted, str):
            assert wanted in each.reason, each
            assert not each.HasField("planned")
        else:
            assert (each.reason, each.actual.gpus, each.planned.gpus) == ("", *wanted)
