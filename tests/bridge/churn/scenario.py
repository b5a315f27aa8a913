"""What users and faults do to a cluster, drawn from a seed.

The seed fixes the kinds of events, their times and each new Job. Which pod or node an event hits
also depends on what runs by then, so two runs of one seed are alike but not the same.
"""

import heapq
import random
import time
from itertools import count

from tests.bridge import objects
from tests.bridge.churn.cluster import USER_SUSPENDED, Cluster
from tests.bridge.control_plane import path_of

RACKS = {"a": 4, "b": 4, "c": 4}
PRIORITIES = {"churn-low": 0, "churn-middle": 10, "churn-high": 1000}
_SHORT_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
    | {"tolerationSeconds": 8}
    for key in ("not-ready", "unreachable")
]
_IGNORE_DISRUPTIONS = {
    "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
}
_MOST_WAITING = 5


def priority_class(name):
    fields = {"metadata": {"labels": {"churn": ""}}, "value": PRIORITIES[name]}
    return objects.manifest("scheduling.k8s.io/v1", "PriorityClass", name, **fields)


class Scenario:
    def __init__(self, site, recorder, seed):
        self.story = []
        """(time, what was done)"""
        self._site, self._kube, self._recorder = site, site.kube, recorder
        self._seed = seed
        self._numbers = count()
        self._mends = []
        self._broken = set()
        """What is gone, or has a mend due. No second fault hits it."""
        self._crashed = set()

    def play(self, seconds):
        """Plays events for that long, and returns once every fault has been mended."""
        weights = {
            self._submit: 26,
            self._finish: 14,
            self._delete_job: 2,
            self._suspend: 2,
            self._crash_pod: 4,
            self._blip: 5,
            self._outage: 2,
            self._delete_node: 3,
            self._cordon: 2,
            self._budget: 5,
            self._deploy: 7,
            self._remake_priority_class: 2,
            self._kill_bridge: 1.5,
            self._kill_service: 1.5,
        }
        timeline, start, elapsed = random.Random(self._seed), time.monotonic(), 0
        events = [(0, self._submit)] * 6
        while (elapsed := elapsed + timeline.expovariate(1)) < seconds:
            events.append((elapsed, *timeline.choices(list(weights), weights.values())))
        for at, event in events:
            self._mend_until(start + at)
            self._look()
            if done := event(random.Random(timeline.random())):
                self.story.append((time.time(), done))
        self._mend_until(start + seconds)
        while self._mends:
            self._mend()

    def finish_running(self):
        """Lets every Job that runs whole succeed. Returns whether there was one."""
        self._look()
        running = self._running()
        for gang in running:
            self._end(gang.bound, "Succeeded")
        return bool(running)

    def _look(self):
        self._manifests = self._recorder.manifests()
        self._cluster = Cluster.of(self._manifests.values())

    def _later(self, seconds, broken, mend):
        self._broken.update(broken)
        entry = time.monotonic() + seconds, next(self._numbers), broken, mend
        heapq.heappush(self._mends, entry)

    def _mend_until(self, deadline):
        while self._mends and self._mends[0][0] <= deadline:
            time.sleep(max(self._mends[0][0] - time.monotonic(), 0))
            self._mend()
        time.sleep(max(deadline - time.monotonic(), 0))

    def _mend(self):
        *_, broken, mend = heapq.heappop(self._mends)
        mend()
        self._broken.difference_update(broken)
        self.story.append((time.time(), f"mended {', '.join(broken)}"))

    def _running(self):
        """The Jobs whose pods all run, on nodes that are well."""
        return [
            gang
            for name, gang in sorted(self._cluster.gangs.items())
            if name in self._cluster.jobs
            and len(gang.bound) == gang.minimum > 0
            and all(pod.phase == "Running" and pod.node not in self._broken for pod in gang.bound)
        ]

    def _nodes(self, dice, most):
        well = sorted(self._cluster.nodes.keys() - self._broken)
        return dice.sample(well, min(most, len(well)))

    def _try_patch(self, kind, name, change, subresource=""):
        """Patches an object unless it has changed since `_look`. Returns whether it did."""
        manifest = self._manifests[kind, name]
        path = path_of(manifest["apiVersion"], kind, self._site.namespace, name) + subresource
        version = {"resourceVersion": manifest["metadata"]["resourceVersion"]}
        change = change | {"metadata": change.get("metadata", {}) | version}
        form = {"Content-Type": "application/merge-patch+json"}
        response = self._kube.http.patch(path, json=change, headers=form)
        assert response.is_success or response.status_code in (404, 409), response.text
        return response.is_success

    def _end(self, pods, phase):
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        state = {"terminated": {"exitCode": int(phase == "Failed"), "finishedAt": now}}
        container = {"name": "main", "image": "", "imageID": "", "ready": False, "restartCount": 0}
        status = {"phase": phase, "containerStatuses": [container | {"state": state}]}
        for pod in pods:
            self._try_patch("Pod", pod.name, {"status": status}, "/status")

    def _submit(self, dice):
        if sum(not gang.bound for gang in self._cluster.gangs.values()) > _MOST_WAITING:
            return self._finish(dice)
        name, size, gpus = f"job{next(self._numbers)}", dice.randint(1, 4), dice.choice([8, 8, 4])
        priority = dice.choices(list(PRIORITIES), [3, 2, 2])[0]
        annotations = dice.choices([objects.ONE_RACK, {}], [4, 1])[0]
        policy = dice.choice(
            [
                {},
                {"backoffLimit": 0},
                {"backoffLimit": 2},
                {"podFailurePolicy": _IGNORE_DISRUPTIONS},
            ]
        )
        spec = {"priorityClassName": priority, "tolerations": dice.choice([[], _SHORT_TOLERATIONS])}
        self._site.job(name, size, job=policy, annotations=annotations, gpus=gpus, **spec)
        where = "in one rack" if annotations else "anywhere"
        return f"submitted {name}: {size} × {gpus} GPUs {where}, {priority}, {list(policy)}"

    def _finish(self, dice):
        if not (running := self._running()):
            return None
        gang = dice.choice(running)
        pods = gang.bound[: dice.choices([None, 1], [4, 1])[0]]
        self._end(pods, "Succeeded")
        return f"{len(pods)} pods of {gang.name} succeeded"

    def _crash_pod(self, dice):
        # Once for each Job, since its controller waits twice as long after each failure.
        if not (running := [gang for gang in self._running() if gang.name not in self._crashed]):
            return None
        pod = dice.choice(dice.choice(running).bound)
        self._crashed.add(pod.job)
        self._end([pod], "Failed")
        return f"{pod.name} failed"

    def _job(self, dice):
        names = sorted(self._cluster.gangs.keys() & self._cluster.jobs.keys() - self._broken)
        return dice.choice(names) if names else None

    def _delete_job(self, dice):
        if not (name := self._job(dice)):
            return None
        self._broken.add(name)
        self._kube.delete(self._manifests["Job", name])
        return f"deleted {name}"

    def _suspend(self, dice):
        def change(label):
            return {
                "metadata": {"labels": {USER_SUSPENDED: label}},
                "spec": {"suspend": bool(label)},
            }

        name = self._job(dice)
        if not name or self._cluster.jobs[name].suspended:
            return None
        if not self._try_patch("Job", name, change("yes")):
            return None
        job = self._manifests["Job", name]
        self._later(dice.uniform(5, 20), [name], lambda: self._kube.patch(job, change(None)))
        return f"its user suspended {name}"

    def _set_ready(self, status, nodes):
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        condition = {"type": "Ready", "status": status, "lastTransitionTime": now}
        for name in nodes:
            node = objects.manifest("v1", "Node", name)
            self._kube.patch(node, {"status": {"conditions": [condition]}}, "status")

    def _fail_nodes(self, nodes, status, seconds):
        self._set_ready(status, nodes)
        self._later(seconds, nodes, lambda: self._set_ready("True", nodes))
        return f"Ready={status} for {seconds:.0f} s on {', '.join(nodes)}"

    def _blip(self, dice):
        nodes = self._nodes(dice, dice.choice([1, 1, 3, 100]))
        return self._fail_nodes(nodes, dice.choice(["Unknown", "False"]), dice.uniform(1, 3))

    def _outage(self, dice):
        return self._fail_nodes(self._nodes(dice, 1), "Unknown", dice.uniform(12, 20))

    def _delete_node(self, dice):
        for name in self._nodes(dice, 1):
            node = objects.node(name, self._cluster.nodes[name].rack)
            self._kube.delete(node)
            self._later(dice.uniform(8, 20), [name], lambda node=node: self._kube.create(node))
            return f"deleted the node {name}"
        return None

    def _cordon(self, dice):
        def cordon(value):
            for name in nodes:
                self._kube.patch(self._manifests["Node", name], {"spec": {"unschedulable": value}})

        nodes = self._nodes(dice, 2)
        cordon(True)
        self._later(dice.uniform(3, 15), nodes, lambda: cordon(False))
        return f"cordoned {', '.join(nodes)}"

    def _budget(self, dice):
        if not (name := self._job(dice)) or f"budget {name}" in self._broken:
            return None
        size = self._cluster.jobs[name].size
        needed = dice.choice([0, 1, size - 1, size])
        budget = objects.job_budget(self._site.namespace, name, name, minAvailable=needed)
        self._kube.create(budget)
        self._later(dice.uniform(10, 40), [f"budget {name}"], lambda: self._kube.delete(budget))
        return f"a budget keeps {needed} pods of {name}"

    def _deploy(self, dice):
        name, size, gpus = f"web{next(self._numbers)}", dice.randint(1, 3), dice.choice([1, 2, 8])
        scheduler = dice.choices(["default-scheduler", "rackwise"], [3, 1])[0]
        made = objects.replicated(
            "Deployment", self._site.namespace, name, size, gpus=gpus, schedulerName=scheduler
        )
        self._kube.create(made)
        if dice.random() < 0.85:
            self._later(dice.uniform(10, 40), [name], lambda: self._kube.delete(made))
        return f"deployed {name}: {size} × {gpus} GPUs for {scheduler}"

    def _remake_priority_class(self, dice):
        if (name := dice.choice(list(PRIORITIES))) in self._broken:
            return None
        self._kube.delete(priority_class(name))
        self._later(dice.uniform(1, 2), [name], lambda: self._kube.create(priority_class(name)))
        return f"deleted the PriorityClass {name}"

    def _kill_bridge(self, dice):
        (bridge,) = self._site.bridges
        if "the bridge" in self._broken:
            return None
        assert bridge.process.poll() is None, f"the bridge stopped:\n{bridge.log()[-3000:]}"
        bridge.kill()
        self._later(dice.uniform(0, 3), ["the bridge"], lambda: bridge.start(wait=False))
        return "killed the bridge"

    def _kill_service(self, dice):
        service = self._site.service
        if "the service" in self._broken:
            return None
        assert service.process.poll() is None, f"the service stopped:\n{service.log()[-3000:]}"
        service.kill()
        if lost := dice.random() < 0.25:
            for file in self._site.folder.glob("rackwise.db*"):
                file.unlink()
        self._later(dice.uniform(0, 3), ["the service"], service.start)
        return "killed the service" + ", and deleted its store" * lost
