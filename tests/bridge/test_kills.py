"""A gang is never left half bound, whichever process dies."""

import pytest

from tests.bridge import objects
from tests.bridge.site import racks_of
from tests.servers import Server, eventually


def half_bound(site, turnstile, *flags):
    """Two of the gang's four pods are bound in rack a, and the other binds hang."""
    site.kube.create(*objects.racks(a=4, b=5))
    bridge = site.bridge("enforce", *flags)
    turnstile.shut_after(2)
    site.group("gang", 4)
    eventually(lambda: turnstile.held == 2)
    assert racks_of(site.await_bound("gang", 2)) == {"a"}
    return bridge


@pytest.mark.parametrize("victim", ["bridge", "rackwise", "rackwise and its store", "apiserver"])
def test_the_gang_is_finished_after_a_kill_in_mid_bind(site, turnstile, victim):
    bridge = half_bound(site, turnstile)
    process = {"bridge": bridge, "apiserver": site.kube}.get(victim, site.service)

    process.kill()
    turnstile.open()
    if victim == "rackwise and its store":
        for file in site.folder.glob("*.db*"):
            file.unlink()
    process.start()

    assert sorted(site.await_bound("gang", 4).values()) == ["a0", "a1", "a2", "a3"]
    eventually(lambda: site.gpus_used() == {"a0": 8, "a1": 8, "a2": 8, "a3": 8})
    assert site.terminating() == set()


def test_the_gang_is_finished_after_a_failover_in_mid_bind(site, turnstile):
    store = site.kube.etcd.url(compact="false")
    with Server(site.folder, store=store) as first, first.client() as client:
        eventually(lambda: client.status().is_writer)
        with Server(site.folder, store=store) as second:
            bridge = half_bound(site, turnstile, f"--server={second.address},{first.address}")
            first.kill()
            turnstile.open()
            site.group("next", 5)
            assert racks_of(site.await_bound("next", 5)) == {"b"}
            assert sorted(site.await_bound("gang", 4).values()) == ["a0", "a1", "a2", "a3"]
            assert site.terminating() == set()
            assert bridge.log().count("mirrored the cluster") == 1


def test_the_gang_is_rolled_back_if_its_room_was_taken_meanwhile(site, turnstile):
    bridge = half_bound(site, turnstile, "--gang-timeout=2")
    bridge.kill()
    turnstile.open()
    bound = site.bindings()
    taken = min({"a0", "a1", "a2", "a3"} - set(bound.values()))
    site.kube.create(objects.pod(site.namespace, "thief", schedulerName="other", nodeName=taken))
    bridge.start()

    eventually(lambda: site.events("RolledBack").keys() >= bound.keys())
    leaving = site.terminating()
    assert leaving == site.bindings("gang").keys()
    assert list(site.bindings().values()).count(taken) == 1

    site.kube.delete(*(site.pods()[name] for name in leaving))
    again = objects.group(site.namespace, "gang", 4)
    site.kube.create(*(pod for pod in again if pod["metadata"]["name"] in leaving))
    assert racks_of(site.await_bound("gang", 4)) == {"b"}


def test_a_gang_whose_room_was_taken_before_any_bind_moves_whole(site, turnstile):
    site.kube.create(*objects.racks(a=2, b=3))
    site.bridge("enforce")
    turnstile.shut_after(0, refusing=True)
    site.group("gang", 2)
    site.await_reason("gang-0", "the turnstile is shut")
    assert site.gpus_used().keys() == {"a0", "a1"}

    site.kube.create(objects.pod(site.namespace, "thief", schedulerName="other", nodeName="a1"))
    eventually(lambda: "b0" in site.gpus_used())
    turnstile.open()
    assert racks_of(site.await_bound("gang", 2)) == {"b"}
