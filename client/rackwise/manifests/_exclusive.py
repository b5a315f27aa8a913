"""The exclusive topology of JobSets and LeaderWorkerSets: a domain to each Job or group."""

from rackwise.manifests._controller_labels import JOB_KEY, LWS
from rackwise.manifests._manifest import Manifest
from rackwise.v1.objects_pb2 import LabelSelector, PodRule, PodSet, Requirement

_OF_JOBS = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


def of_job(size: int, *marked: Manifest) -> PodSet:
    """The rule for Jobs of `size` pods, by the first of these that has the annotation."""
    rules = PodSet()
    for manifest in marked if size else ():
        if not (key := manifest.annotations.label(_OF_JOBS)):
            continue
        if manifest.annotations.has(_BY_NODE_SELECTOR):
            rules.unsupported.append("an exclusive-topology by node-selector")
        else:
            rules.pod_rules.append(_rule(key, JOB_KEY, size, all_namespaces=True))
        break
    return rules


def of_group(manifest: Manifest) -> PodSet:
    """The rules for one group of a LeaderWorkerSet."""
    rules, group = PodSet(), manifest.spec.child("leaderWorkerTemplate")
    if key := manifest.annotations.label(f"{LWS}exclusive-topology"):
        rules.pod_rules.append(_rule(key, f"{LWS}group-key", 0))
    if key := manifest.annotations.label(f"{LWS}subgroup-exclusive-topology"):
        policy = group.child("subGroupPolicy")
        size = policy.count("subGroupSize", 0)
        if size and (group.has("leaderTemplate") or group.count("size", 1) % size):
            rules.unsupported.append("a subgroup-exclusive-topology with a leader set apart")
        elif size:
            rules.pod_rules.append(_rule(key, f"{LWS}subgroup-key", size))
            rules.labels[f"{LWS}subgroup-key"] = ""
    return rules


def _rule(key: str, label: str, size: int, *, all_namespaces: bool = False) -> PodRule:
    return PodRule(
        kind=PodRule.KIND_EXCLUSIVE,
        topology_key=key,
        selector=LabelSelector(match_expressions=[Requirement(key=label, operator="Exists")]),
        size=size,
        all_namespaces=all_namespaces,
    )


def restate(template: PodSet, pods: PodSet) -> None:
    """Gives a Pod's template the exclusive rules of its pod set, in place of a webhook's terms."""
    for rule in pods.pod_rules:
        if rule.kind == PodRule.KIND_EXCLUSIVE:
            kept = [own for own in template.pod_rules if _subject(own) != _subject(rule)]
            template.ClearField("pod_rules")
            template.pod_rules.extend((*kept, rule))


def _subject(rule: PodRule) -> tuple[str, ...]:
    return rule.topology_key, *(each.key for each in rule.selector.match_expressions[:1])
