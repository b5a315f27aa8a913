"""One seed: churn, let the cluster settle, let every Job finish, and judge it all."""

import json
import time
from collections import Counter
from typing import NamedTuple

from tests.bridge import objects
from tests.bridge.churn.cluster import Cluster
from tests.bridge.churn.judge import GANG_TIMEOUT, Judge, unsettled
from tests.bridge.churn.recorder import Recorder
from tests.bridge.churn.scenario import PRIORITIES, RACKS, Scenario, priority_class

_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
_POLICY = objects.manifest("rackwise/v1", "Policy", "churn", spec={"refusalBackoff": "5s"})
# The Job controller waits 10 s after a failed pod, and twice as long after each further one.
_SETTLE_SECONDS = 100
_QUIET_SECONDS = 2


class Outcome(NamedTuple):
    findings: list
    tally: Counter


def churn(live, seed, seconds):
    """Leaves `story.txt` in the site's folder: the events, and every change that they led to."""
    live.kube.create(*map(priority_class, PRIORITIES))
    (policy := live.folder / "policy.json").write_text(json.dumps(_POLICY))
    bridge = live.bridge("enforce", f"--gang-timeout={GANG_TIMEOUT}", "-f", str(policy))
    try:
        with Recorder(live.kube, live.namespace) as recorder:
            live.kube.create(*objects.racks(**RACKS))
            scenario = Scenario(live, recorder, seed)
            scenario.play(seconds)
            findings = _settle(recorder) or _settle(recorder, scenario.finish_running)
    finally:
        live.kube.call("DELETE", _CLASSES, labelSelector="churn")
    changes = recorder.changes()
    judge = Judge(changes, live.requests())
    for name, program, log in (
        ("bridge", bridge.process, bridge.log()),
        ("service", live.service.process, live.service.log()),
    ):
        if program.poll() is not None or "Traceback" in log:
            findings.append(f"crashed: the {name}; see its log")
    (live.folder / "story.txt").write_text(_story(scenario.story, changes))
    return Outcome(judge.findings + findings, judge.tally)


def _settle(recorder, act=lambda: False):
    """Waits until `act` finds nothing to do and nothing is wrong, or returns what still is."""
    acted_at = wrong_at = time.monotonic()
    while time.monotonic() - wrong_at < _QUIET_SECONDS:
        time.sleep(0.5)
        if act():
            acted_at = wrong_at = time.monotonic()
        elif findings := unsettled(Cluster.of(recorder.manifests().values())):
            wrong_at = time.monotonic()
            if wrong_at - acted_at > _SETTLE_SECONDS:
                return findings
    return []


def _story(events, changes):
    lines, cluster = [(at, text.upper()) for at, text in events], Cluster()
    for change in changes:
        before, cluster = cluster, cluster.after(*change)
        for table in ("nodes", "pods", "jobs", "budgets"):
            old, new = getattr(before, table), getattr(cluster, table)
            for name in (name for name in old | new if old.get(name) != new.get(name)):
                lines.append((change.time, f"{name}: {_difference(old.get(name), new.get(name))}"))
    start = changes[0].time
    return "".join(
        f"{time.strftime('%T', time.gmtime(at))} {at - start:6.1f} {text}\n"
        for at, text in sorted(lines, key=lambda line: line[0])
    )


def _difference(old, new):
    if new is None:
        return "gone"
    if isinstance(new, int):
        return f"its budget allows {new}"
    changed = (key for key in vars(new) if old and getattr(old, key) != getattr(new, key))
    return ", ".join(f"{key}={getattr(new, key)}" for key in changed) or "made"
