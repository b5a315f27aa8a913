"""Two bridges with one Lease, and what each says of itself in its metrics."""

import asyncio
import time

import pytest

from rackwise_kube._api import Api, ApiError
from rackwise_kube._lease import Lease, LeaseLostError
from rackwise_kube._settings import Access
from tests.bridge import objects
from tests.bridge.objects import manifest
from tests.servers import eventually

RBAC = "rbac.authorization.k8s.io"


def grant_lease(site, mode):
    leases = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]}
    rules = [
        leases | {"verbs": ["create"]},
        leases | {"verbs": ["get", "patch"], "resourceNames": ["bridge"]},
    ]
    account = {"kind": "ServiceAccount", "name": f"rackwise-{mode}", "namespace": "rackwise"}
    role = {"apiGroup": RBAC, "kind": "Role", "name": "lease"}
    site.kube.create(
        manifest(f"{RBAC}/v1", "Role", "lease", site.namespace, rules=rules),
        manifest(
            f"{RBAC}/v1", "RoleBinding", "lease", site.namespace, roleRef=role, subjects=[account]
        ),
    )
    return f"--lease={site.namespace}/bridge"


def test_a_standby_takes_over_from_a_bridge_that_stops_and_from_one_that_freezes(site):
    site.kube.create(*objects.racks(a=2, b=2, c=2))
    lease = grant_lease(site, "enforce")
    # So long that only its release can explain a takeover.
    first = site.bridge("enforce", lease, "--lease-duration=3600")
    second = site.bridge("enforce", lease, "--lease-duration=6")
    at_the_start = second.metrics()
    site.group("one", 2)
    site.await_bound("one", 2)
    admission = site.status("one").standing.admission.id
    eventually(lambda: first.metrics()["bound_pods_total"] == 2)
    assert (first.metrics()["active"], at_the_start["active"], at_the_start["ready"]) == (1, 0, 1)
    assert (second.metrics()["bound_pods_total"], second.metrics()["resyncs_total"]) == (0, 0)

    first.process.terminate()
    assert first.process.wait(30) == 0
    site.group("two", 2)
    site.await_bound("two", 2)
    assert site.status("one").standing.admission.id == admission

    third = site.bridge("enforce", lease)
    site.group("waits", 3)
    eventually(lambda: second.metrics()["waiting_pods"] == 3)
    assert second.metrics().keys() == at_the_start.keys()
    second.pause()
    site.group("three", 2)
    site.await_bound("three", 2)
    second.resume()
    assert second.process.wait(30) == 1
    assert "Traceback" not in second.log()
    assert third.is_ready()
    assert len(site.requests("binding")) == 6


def test_in_shadow_mode_the_lease_is_all_that_is_written_and_its_right_is_named(site):
    refused = site.bridge("shadow", f"--lease={site.namespace}/bridge", wait=False)
    assert refused.process.wait(60) == 2
    assert "rights to create, get and patch" in refused.log()
    bridge = site.bridge("shadow", grant_lease(site, "shadow"))
    assert bridge.metrics()["watch_current pods"] == 1
    writes = [r for r in site.requests() if r["verb"] not in ("get", "list", "watch")]
    assert {request["objectRef"]["resource"] for request in writes} == {"leases"}


def test_a_holder_stops_writing_before_its_lease_can_be_taken_even_if_that_is_deleted(site):
    access = Access(kubeconfigs=[site.kube.kubeconfig["admin"]], context=None, enforce=True)
    name, pods = f"{site.namespace}/bridge", f"/api/v1/namespaces/{site.namespace}/pods"

    async def compete():
        async with Api(access) as api, api.side_channel() as side:
            holder, standby = Lease(side, name, 3), Lease(side, name, 3)
            api.may_act = lambda: holder.is_held
            assert await holder.try_to_take()
            assert not await standby.try_to_take()
            site.kube.delete(manifest("coordination.k8s.io/v1", "Lease", "bridge", site.namespace))
            began = time.monotonic()
            await standby.take()
            assert not holder.is_held
            assert time.monotonic() - began >= 3
            with pytest.raises(ApiError, match="could not renew"):
                await api.post(pods, objects.pod(site.namespace, "late"))
            with pytest.raises(LeaseLostError):
                await holder.keep()
            await holder.release()
            assert not await holder.try_to_take()

    asyncio.run(compete())
    assert site.pods() == {}
