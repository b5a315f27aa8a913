"""Resource claims count for room, quota and preemption."""

import random
import sys
from itertools import product

import pytest

from rackwise import Node, PodSet
from rackwise.manifests import _dra
from rackwise.manifests._dra import _cel
from rackwise.manifests._fields import Fields
from rackwise.manifests._manifest import Manifest, Type
from tests.manifests.support import manifest
from tests.reading.devices import (
    CLASS,
    DRA,
    DRIVER,
    allocated,
    asking,
    by_name,
    claim_template,
    device_class,
    from_template,
    gpus,
    holder,
)
from tests.reading.support import (
    GPU,
    QUEUED,
    bound,
    classes,
    cluster_queue,
    configuration,
    flavors,
    job,
    nodes,
    pods_placed,
    read,
    template,
    victims,
    where,
    why,
)

OWN = f"device.attributes['{DRIVER}']"
IS_H = f"{OWN}.model == 'h'"
BARE = [*nodes(2, gpus=0), device_class()]
CLUSTER = [*BARE, gpus("n1", *"aaaa"), gpus("n2", *"hhhh")]


def wants(spec, size=1, name="new", priority="", **fields):
    pod = template(0, resourceClaims=from_template(name), priorityClassName=priority)
    return [claim_template(name, spec), job(name, size, pod, **fields)]


@pytest.mark.parametrize(
    "expression",
    [
        IS_H,
        f"{OWN}.exists(name, {OWN}[name] == 'h')",
        f"device.capacity['{DRIVER}'].memory.compareTo(quantity('80Gi')) >= 0",
        f"device.capacity['{DRIVER}'].memory.isGreaterThan(quantity('50G'))",
        f"device.capacity['{DRIVER}'].memory == quantity('81920Mi')",
        f"{OWN}.driverVersion.isGreaterThan(semver('570.9.1-rc.2')) && {IS_H}",
        f"{OWN}.driverVersion.isLessThan(semver('570.10.0')) && {IS_H}",
        f"{OWN}.driverVersion.major() == 570 && {IS_H}",
        f"cel.bind(gpu, {OWN}, gpu.model.upperAscii().matches('^H'))",
        f"{OWN}.?vendor.orValue({OWN}.model) in ['h', 'b']",
        f"has(device.attributes['other.example.com'].model) || {IS_H}",
    ],
)
def test_a_selector_picks_the_devices(expression):
    assert where(*CLUSTER, *wants(asking(2, expression), 2)) == ["n2", "n2"]


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        (asking(1, f"{OWN}.vendor == 'x'"), ".vendor == 'x'"),
        (asking(1, "device.driver =="), "does not compile"),
        (asking(1, "quantity('lots').isInteger()"), "quantity('lots')"),
        (asking(1, "device.driver"), "no true or false"),
        (asking(1, "true || " * 2000 + "true"), "over the limit"),
        (asking(deviceClassName="absent"), "DeviceClass absent"),
        (asking(allocationMode="All"), "allocationMode All"),
        (asking(adminAccess=True), "adminAccess"),
        (asking(capacity={"requests": {"memory": "1Gi"}}), "capacity"),
        ({"devices": {"requests": [{"firstAvailable": [{}]}]}}, "firstAvailable"),
        (
            {"devices": asking()["devices"] | {"constraints": [{"matchAttribute": "x"}]}},
            "matchAttribute",
        ),
        (asking(1, f"{OWN}.model == 'b'"), ".model == 'b'"),
    ],
)
def test_what_keeps_a_claim_waiting_is_named(spec, name):
    assert name in why(*CLUSTER, *wants(spec))


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"consumesCounters": [{}]}, "consumesCounters"),
        ({"allowMultipleAllocations": True}, "allowMultipleAllocations"),
        ({"taints": [{"effect": "NoSchedule"}]}, "tainted"),
    ],
)
def test_devices_that_are_left_out_are_named(fields, name):
    items = *BARE, gpus("n1", "a", **fields), *wants(asking(tolerations=[{}]))
    assert name in why(*items)
    assert where(*items, gpus("n2", "a")) == ["n2"]
    assert name in read(*items, gpus("n2", "a")).problems[0].reason.message


def test_what_is_missing_is_named(monkeypatch):
    assert "ResourceClaimTemplate default/new" in why(*CLUSTER, wants(asking())[1])
    assert "ResourceSlices" in why(*BARE, *wants(asking()))
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    _cel._environment.cache_clear()
    _cel.compiled.cache_clear()
    reason = why(*CLUSTER, *wants(asking()))
    _cel.compiled.cache_clear()
    assert "pip install 'rackwise[kube]'" in reason


def test_only_a_pools_newest_generation_and_its_untainted_devices_count():
    rule = {"deviceSelector": {"pool": "n1", "device": "gpu-0"}, "taint": {"effect": "NoExecute"}}
    slices = gpus("n1", *"aaaa", name="old"), gpus("n1", *"aaa", generation=2)
    found = read(*BARE, *slices, manifest(DRA, "DeviceTaintRule", spec=rule))
    assert found.objects[0].node.allocatable[CLASS] == 2


def test_a_compute_domain_seats_one_pod_to_a_node():
    channel = {"channel": {"resourceClaimTemplate": {"name": "new"}}}
    domain = manifest("resource.nvidia.com/v1beta1", "ComputeDomain", spec=channel)
    first = device_class("compute-domain-default-channel.nvidia.com", f"{OWN}.index == 0")
    assert where(*CLUSTER, first, domain, wants({}, 2)[1]) == ["n1", "n2"]


def test_a_device_that_a_plain_claim_holds_is_lost_to_a_selector():
    items = *BARE, gpus("n1", *"aahh"), *holder("p", "n1", 2)
    assert where(*items, *wants(asking(1, IS_H))) == ["n1"]
    assert where(*items, *wants(asking(2, IS_H))) == []


def test_the_pod_whose_devices_match_is_the_victim():
    held = *holder("on-a", "n1", 0, 1), *holder("on-h", "n1", 2, 3)
    urgent = wants(asking(1, IS_H), priority="high")
    assert victims(*BARE, gpus("n1", *"aahh"), *held, *classes(high=9), *urgent) == ["on-h"]


def test_a_claim_is_found_by_its_reservation_if_its_pod_has_yet_to_name_it():
    pod, claim = holder("p", "n1", 0, 1)
    pod["status"], claim["status"]["reservedFor"] = {}, [{"resource": "pods", "name": "p"}]
    urgent = wants(asking(2), priority="high")
    assert victims(*BARE, gpus("n1", *"aa"), pod, claim, *classes(high=9), *urgent) == ["p"]


def test_a_lone_pod_has_its_claims():
    pod = bound("new", "", 0, spec={"resourceClaims": from_template("t")})
    assert where(*CLUSTER, claim_template("t", asking(1, IS_H)), pod) == ["n2"]


def test_a_claim_with_no_pod_keeps_its_devices():
    assert where(*CLUSTER, allocated("c", "n1", 0), *wants(asking(4), 2)) == []


def test_a_shared_claim_is_counted_once_and_pins_its_users():
    users = [bound(name, "n2", 0, spec={"resourceClaims": by_name("c")}) for name in "pq"]
    items = *CLUSTER, allocated("c", "n2", 0, 1, users=2), *users
    assert where(*items, job(size=2, pod=template(0, resourceClaims=by_name("c")))) == ["n2"] * 2
    assert where(*items, *wants(asking(2, IS_H))) == ["n2"]


def test_a_claim_that_is_not_allocated_serves_one_pod():
    items = *CLUSTER, manifest(DRA, "ResourceClaim", "c", spec=asking(1, IS_H))
    pod = template(0, resourceClaims=by_name("c"))
    assert where(*items, job(pod=pod)) == ["n2"]
    assert "several pods share" in why(*items, job(size=2, pod=pod))


def test_claims_and_extended_resources_share_a_classs_devices():
    cluster = *nodes(1, gpus=0), device_class(extendedResourceName=GPU), gpus("n1", *"aaaa")
    plain = job("plain", pod=template(3))
    assert pods_placed(*cluster, plain) == {"plain": 1}
    assert sum(pods_placed(*cluster, plain, *wants(asking(2))).values()) == 1
    assert where(*cluster, *nodes(1, first=2), *wants(asking(4), 2)) == []


MAPPED = configuration(
    f"resources: {{deviceClassMappings: [{{name: {GPU}, deviceClassNames: [{DRIVER}]}}]}}"
)


@pytest.mark.parametrize(
    ("size", "settings", "placed"), [(2, [MAPPED], 2), (3, [MAPPED], 0), (3, [], 3)]
)
def test_kueue_charges_a_class_under_its_mapped_name(size, settings, placed):
    queues = *flavors("f"), *cluster_queue(quota=2), *settings
    found = pods_placed(*CLUSTER, *queues, *wants(asking(1, IS_H), size, labels=QUEUED))
    assert found == {"new": placed}


def test_a_class_that_kueues_mappings_lack_is_named():
    queues = *flavors("f"), *cluster_queue(), MAPPED, device_class("other")
    other = wants(asking(deviceClassName="other"), labels=QUEUED)
    assert "deviceClassMappings" in why(*CLUSTER, *queues, *other)


def test_a_resource_quota_limits_a_class():
    hard = {"hard": {f"{DRIVER}.deviceclass.resource.k8s.io/devices": 3}}
    quota = manifest("v1", "ResourceQuota", "q", spec=hard)
    assert "ResourceQuota q" in why(*CLUSTER, quota, *wants(asking(2), 2))


@pytest.mark.parametrize("seed", range(40))
def test_whatever_selectors_overlap_no_device_is_promised_twice(seed):
    chance = random.Random(seed)
    sets = [sorted(chance.sample(range(4), chance.randint(1, 4))) for _ in range(5)]
    jobs = [wants(asking(1, f"{OWN}.index in {s}"), name=f"j{i}") for i, s in enumerate(sets)]
    found = pods_placed(*BARE, gpus("n1", *"aaaa"), *(item for pair in jobs for item in pair))
    placed = [sets[int(name[1])] for name, count in found.items() if count]
    assert placed
    assert any(len(set(choice)) == len(placed) for choice in product(*placed))


def test_changes_one_at_a_time_say_what_to_read_again():
    devices = _dra.Devices()

    def put(source, *, gone=False):
        found = Manifest(Fields(source))
        devices.put(Type.of(found.fields), found.namespace, found.name, None if gone else found)
        return devices.settle()

    def offered():
        devices.add_to_node(node := Node(name="n1"))
        return node.allocatable.get(CLASS)

    pod, claim = holder("p", "n1", 0)
    uses = _dra.uses_of(Manifest(Fields(pod)))
    assert put(device_class()).everything
    assert put(gpus("n1", *"aa")).everything
    assert put(gpus("n2", *"aa")) == ({"n2"}, set(), False)
    assert (put(claim), offered()) == (({"n1"}, set(), False), 1)
    devices.use("p", uses, bound=True)
    assert (devices.settle(), offered()) == (({"n1"}, {"p"}, False), 2)
    devices.add_to_pod(uses, requests := {}, PodSet(), bound=True)
    assert requests == {CLASS: 1}
    devices.use("p", ())
    assert (devices.settle().nodes, offered()) == ({"n1"}, 1)
    assert (put(claim, gone=True).nodes, offered()) == ({"n1"}, 2)
    assert (put(gpus("n1"), gone=True).nodes, offered()) == ({"n1"}, None)
