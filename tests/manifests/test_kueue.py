import pytest
import yaml

from rackwise import manifests
from rackwise.v1 import objects_pb2 as api
from tests.manifests.support import KUEUE, converted, line, manifest, pod, template


def workload(request=None, status=None, **spec):
    pod_set = {"count": 4, "template": template(), "topologyRequest": yaml.safe_load(request or "")}
    return manifest(KUEUE, "Workload", spec={"podSets": [pod_set], **spec}, status=status)


def assigned(topology=None, **status):
    assignment = {"flavors": {"cpu": "f"}, "resourceUsage": {"cpu": 4}}
    assignment["topologyAssignment"] = yaml.safe_load(topology or "")
    admission = {"clusterQueue": "cq", "podSetAssignments": [assignment]}
    return workload(status={"admission": admission, **status})


def test_a_cluster_queue_keeps_unset_apart_from_zero():
    queue = converted(
        manifest(
            KUEUE,
            "ClusterQueue",
            spec="""
              cohortName: ml
              namespaceSelector: {}
              stopPolicy: HoldAndDrain
              fairSharing: {weight: 0}
              preemption:
                reclaimWithinCohort: Any
                borrowWithinCohort: {policy: LowerPriority, maxPriorityThreshold: 0}
              resourceGroups:
                - coveredResources: [cpu]
                  flavors:
                    - {name: b, resources: [{name: cpu, nominalQuota: 2, borrowingLimit: 0}]}
                    - {name: a, resources: [{name: cpu, nominalQuota: 0, lendingLimit: 0}]}
            """,
        )
    )
    assert queue == api.Queue(
        name="x",
        parent="cohort/ml",
        model=api.QUOTA_MODEL_POOLED,
        quotas=[
            api.Quota(flavor="b", resource="cpu", share=2000, borrowing_limit=0),
            api.Quota(flavor="a", resource="cpu", share=0, lending_limit=0),
        ],
        resource_groups=[api.ResourceGroup(resources=["cpu"], flavors=["b", "a"])],
        preemption=api.Preemption(
            within_queue=api.VICTIM_RULE_NEVER,
            reclaim=api.VICTIM_RULE_ANY,
            while_borrowing=True,
            while_borrowing_max_priority=0,
        ),
        flavor_search={},
        namespace_selector={},
        closed=True,
        needs_every_flavor=True,
        weight=0,
    )


def test_no_namespace_selector_admits_no_namespace():
    queue = converted(manifest("kueue.x-k8s.io/v1beta1", "ClusterQueue", spec="cohort: ml"))
    assert queue.parent == "cohort/ml"
    assert line(queue.namespace_selector) == (
        'match_expressions { key: "kubernetes.io/metadata.name" operator: "DoesNotExist" }'
    )


@pytest.mark.parametrize(
    ("fungibility", "search"),
    [
        ("whenCanBorrow: Borrow, whenCanPreempt: TryNextFlavor", ""),
        ("whenCanBorrow: TryNextFlavor", "avoid_borrowing: true"),
        ("whenCanPreempt: Preempt", "stop_at_preemption: true"),
        ("whenCanPreempt: MayStopSearch", "stop_at_preemption: true"),
        ("preference: PreemptionOverBorrowing", "preempt_before_borrowing: true"),
    ],
)
def test_flavor_fungibility(fungibility, search):
    queue = manifest(KUEUE, "ClusterQueue", spec=f"flavorFungibility: {{{fungibility}}}")
    assert line(converted(queue).flavor_search) == search


def test_a_misspelt_policy_is_refused_with_the_nearest():
    queue = manifest(KUEUE, "ClusterQueue", spec="preemption: {withinClusterQueue: LowPriority}")
    with pytest.raises(manifests.ManifestError, match="did you mean LowerPriority"):
        manifests.convert(queue)


@pytest.mark.parametrize(
    ("kind", "name"), [("Cohort", "cohort/x"), ("WorkloadPriorityClass", "workload/x")]
)
def test_names_that_could_clash_get_a_prefix(kind, name):
    source = manifest(KUEUE, kind)
    assert converted(source).name == manifests.ref(source).name == name


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ({"priorityClassRef": {"kind": "WorkloadPriorityClass", "name": "a"}}, "workload/a"),
        ({"priorityClassRef": {"kind": "PriorityClass", "name": "a"}}, "a"),
        (
            {
                "priorityClassName": "a",
                "priorityClassSource": "kueue.x-k8s.io/workloadpriorityclass",
            },
            "workload/a",
        ),
        ({"priorityClassName": "a"}, "a"),
    ],
)
def test_a_workloads_class(spec, name):
    assert converted(workload(**spec)).priority_class == name


LAYERS = "podsetSliceRequiredTopologyConstraints"


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("unconstrained: true", "topology { unconstrained: true }"),
        ("preferred: rack", 'topology { preferred { label: "rack" } }'),
        (
            "{required: r, podSetGroupName: g}",
            'group { name: "g" topology { required { label: "r" } } }',
        ),
        (
            "{podSetSliceRequiredTopology: h, podSetSliceSize: 2}",
            'slices { size: 2 topology { required { label: "h" } } }',
        ),
        ("podSetSliceRequiredTopology: h", 'unsupported: "slices without a size"'),
        (
            f"{LAYERS}: [{{topology: r, size: 4}}, {{topology: h, size: 3}}]",
            'unsupported: "slice sizes that do not divide the layer above"',
        ),
    ],
)
def test_topology_requests(asked, expected):
    pods = converted(workload(asked)).pod_sets[0]
    for field in ("name", "count", "requests"):
        pods.ClearField(field)
    assert line(pods) == expected


@pytest.mark.parametrize(
    ("layers", "sizes", "problems"),
    [
        ('[{"topology": "r", "size": 4}, {"topology": "h", "size": 2}]', [4, 2], 0),
        ('[{"topology": "r", "size": 4}', [], 1),
        ('[{"size": 4}]', [], 1),
    ],
)
def test_a_bound_pod_is_read_whatever_its_annotations_say(layers, sizes, problems):
    annotations = {
        "kueue.x-k8s.io/workload": "w",
        "kueue.x-k8s.io/podset-slice-required-topology-constraints": layers,
    }
    pods = converted(pod(spec="nodeName: n1", annotations=annotations)).template
    assert ([layer.size for layer in pods.slices], len(pods.unsupported)) == (sizes, problems)


@pytest.mark.parametrize(
    "topology",
    [
        pytest.param(
            "domains: [{values: [r, h1x], count: 3}, {values: [r, h2x], count: 1}]", id="listed"
        ),
        pytest.param(
            "slices: [{domainCount: 2, podCounts: {individual: [3, 1]}, valuesPerLevel: "
            "[{universal: r}, {individual: {prefix: h, suffix: x, roots: ['1', '2']}}]}]",
            id="packed",
        ),
    ],
)
def test_topology_assignments_become_seats(topology):
    seats = converted(assigned(f"levels: [rack, host]\n{topology}")).running.seats
    assert [(s.pod_set, s.count, dict(s.labels)) for s in seats] == [
        ("main", 3, {"rack": "r", "host": "h1x"}),
        ("main", 1, {"rack": "r", "host": "h2x"}),
    ]


def packed(levels=1, value="v", domains=1):
    values = [{"universal": value}] * levels
    one = {"domainCount": domains, "podCounts": {"universal": 1}, "valuesPerLevel": values}
    return assigned(yaml.dump({"levels": [f"l{n}" for n in range(levels)], "slices": [one]}))


@pytest.mark.parametrize(
    ("at", "past", "cause"),
    [
        ({"levels": 16}, {"levels": 17}, "limit of 16"),
        ({"value": "v" * 317}, {"value": "v" * 318}, "limit of 317"),
        ({"domains": 1}, {"domains": 2**31 - 1}, "name one domain"),
    ],
)
def test_a_packed_assignment_cannot_expand_without_bound(at, past, cause):
    assert len(converted(packed(**at)).running.seats) == 1
    with pytest.raises(manifests.ManifestError, match=cause):
        manifests.convert(packed(**past))


def test_an_admission_is_charged_for_the_pods_that_still_run():
    conditions = [
        {
            "type": "QuotaReserved",
            "status": "True",
            "lastTransitionTime": "1970-01-01T01:01:00+01:00",
        },
        {"type": "Evicted", "status": "True"},
    ]
    found = converted(
        assigned(reclaimablePods=[{"name": "main", "count": 1}], conditions=conditions)
    )
    assert found.running == api.Running(
        queue="cq",
        charges=[api.Charge(flavor="f", resource="cpu", amount=3000)],
        start_time={"seconds": 60},
        leaving=True,
    )


def test_a_waiting_workload_asks_only_for_the_pods_that_are_left():
    found = converted(workload(status="reclaimablePods: [{name: main, count: 3}]", active=False))
    assert (found.pod_sets[0].count, found.paused, found.HasField("running")) == (1, True, False)


def test_a_finished_workload_is_nothing():
    assert (
        manifests.convert(workload(status="conditions: [{type: Finished, status: 'True'}]")) is None
    )
