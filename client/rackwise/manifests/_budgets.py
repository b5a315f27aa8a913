"""PodDisruptionBudgets, by the rules of the Eviction API."""

import math
from collections import defaultdict
from typing import NamedTuple

from rackwise.manifests import _selectors
from rackwise.manifests._context import Context, blaming
from rackwise.manifests._fields import as_integer, as_label
from rackwise.manifests._manifest import Manifest, Type
from rackwise.manifests._relations import Entry, Gang
from rackwise.v1.objects_pb2 import LabelSelector

BUDGET = Type("policy", "PodDisruptionBudget")


class _Amount(NamedTuple):
    number: int
    is_percent: bool

    def of(self, total: int) -> int:
        return math.ceil(self.number * total / 100) if self.is_percent else self.number


class _Budget(NamedTuple):
    name: str
    selector: LabelSelector
    min_available: _Amount | None
    max_unavailable: _Amount | None
    stated: int | None
    """The disruptions that its controller allows."""
    is_met: bool | None
    frees_unready: bool


def _as_amount(value: object) -> _Amount:
    text = as_label(value)
    return _Amount(as_integer(text.removesuffix("%")), text.endswith("%"))


def _budget(manifest: Manifest) -> tuple[str | None, _Budget]:
    """With its namespace; but with no selector it has no pods, and so is in none."""
    spec, status = manifest.spec, manifest.status
    healthy, desired = status.integer("currentHealthy"), status.integer("desiredHealthy")
    return manifest.namespace if spec.has("selector") else None, _Budget(
        manifest.name,
        _selectors.label_selector(spec.child("selector")),
        spec.read("minAvailable", _as_amount),
        spec.read("maxUnavailable", _as_amount),
        status.integer("disruptionsAllowed"),
        None if healthy is None or desired is None else healthy >= desired,
        spec.text("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )


class _Pod(NamedTuple):
    """A Pod; or, for running work whose Pods are not in the files, all those of one template."""

    name: str
    labels: dict[str, str]
    gang: Gang | None
    size: int = 1
    runs: bool = True
    is_ready: bool = True


def add_budgets(entries: list[Entry], gangs: list[Gang], context: Context) -> None:
    """Tells each running workload which budgets its pods are under."""
    namespaces = {namespace for namespace, _ in context.read(BUDGET, _budget).values()}
    for namespace, pods in _pods(entries, gangs, namespaces).items() if namespaces else ():
        by_label = defaultdict(list)
        for pod in pods:
            for label in pod.labels.items():
                by_label[label].append(pod)
        for budget in context.grouped(BUDGET, _budget, namespace):
            likely = (by_label[label] for label in budget.selector.match_labels.items())
            near = min(likely, key=len, default=pods)
            _apply(budget, [pod for pod in near if _selectors.selects(budget.selector, pod.labels)])


def _pods(
    entries: list[Entry], gangs: list[Gang], namespaces: set[str | None]
) -> dict[str, list[_Pod]]:
    found = defaultdict(list)
    gang_of = {entry: gang for gang in gangs for entry in gang.pods}
    for entry in entries:
        pod, manifest = entry.converted.pod, entry.manifest
        if manifest and pod.namespace in namespaces and not pod.terminating:
            with blaming(entry.origin):
                runs = bool(pod.node) and manifest.status.text("phase") != "Pending"
                stated = {c.text("type") for c in manifest.status.children("conditions")}
                is_ready = runs and ("Ready" not in stated or "Ready" in manifest.conditions())
                labels = manifest.metadata.labels("labels")
            found[pod.namespace].append(
                _Pod(pod.name, labels, gang_of.get(entry), 1, runs, is_ready)
            )
    for gang in gangs:
        if gang.workload.HasField("running") and not gang.pods:
            for pods, template in zip(gang.workload.pod_sets, gang.entry.templates):
                with blaming(gang.entry.origin):
                    labels = template.metadata.labels("labels")
                found[gang.workload.namespace].append(_Pod("", labels, gang, pods.count))
    return found


def _apply(budget: _Budget, pods: list[_Pod]) -> None:
    total, healthy = sum(p.size for p in pods), sum(p.size for p in pods if p.is_ready)
    desired = budget.min_available.of(total) if budget.min_available else 0
    if budget.max_unavailable:
        desired = total - budget.max_unavailable.of(total)
    allowed = max(0, healthy - desired if budget.stated is None else budget.stated)
    is_met = healthy >= desired if budget.is_met is None else budget.is_met
    covered: dict[Entry, list[str]] = defaultdict(list)
    for pod in pods:
        if pod.gang and pod.runs and (pod.is_ready or not (budget.frees_unready or is_met)):
            covered[pod.gang.entry].append(pod.name)
    for entry, names in covered.items():
        own = entry.converted.workload.budgets
        own.add(name=budget.name, allowed=allowed, pods=filter(None, names))
