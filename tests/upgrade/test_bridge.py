"""From the first release to this one on a real API server, in the order of docs/upgrading.md."""

import pytest

from tests.bridge import objects
from tests.bridge.control_plane import MANIFESTS, ControlPlane
from tests.bridge.site import Bridge, Site
from tests.servers import RACKWISE, Server, eventually


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as kube:
        objects.install_basics(kube)
        yield kube


@pytest.fixture
def site(kube, old, tmp_path):
    """With the old service, and the old manifests in place of the new."""
    kube.kubectl("-n", "rackwise", "delete", "statefulset/rackwise", "deployment/rackwise-bridge")
    apply(kube, old.manifests)
    store = f"sqlite:{tmp_path / 'rackwise.db'}"
    with Server(tmp_path, "--grace=1", store=store, program=old.program) as service:
        site = Site(kube, service, tmp_path)
        try:
            yield site
        finally:
            site.close()


def apply(kube, manifests):
    kube.kubectl("apply", "-f", manifests / "rackwise.yaml", "-f", manifests / "enforce.yaml")


def start_bridge(site, program):
    flags = [f"--kubeconfig={site.kube.kubeconfig['enforce']}", f"--server={site.service.address}"]
    log = site.folder / f"bridge-{len(site.bridges)}.log"
    site.bridges.append(Bridge(["--enforce", *flags], log, command=[program]))
    return site.bridges[-1].start()


def start(site, name, rack):
    site.group(name, 2, nodeSelector={objects.RACK: rack})
    site.await_bound(name, 2)
    site.run(name)


def test_running_work_is_undisturbed_and_a_begun_preemption_ends(site, old):
    site.kube.create(*objects.racks(a=2, b=2, c=2, d=2))
    bridge = start_bridge(site, old.program)
    start(site, "steady", "a")
    start(site, "low", "b")
    running, admission = site.running("steady"), site.status("steady").standing.admission.id

    site.service.stop()
    site.service.command[0] = RACKWISE
    site.service.start()
    assert site.client.status().features
    site.group("between", 2, nodeSelector={objects.RACK: "c"})
    site.await_bound("between", 2)
    site.group("high", 2, nodeSelector={objects.RACK: "b"}, priorityClassName="urgent")
    eventually(lambda: site.terminating() == {"low-0", "low-1"}, 60)

    bridge.kill()
    apply(site.kube, MANIFESTS)
    start_bridge(site, RACKWISE)
    start(site, "after", "d")
    assert site.bindings("high") == {}, "its victims have not left"
    site.kube.delete(*site.pods("low").values())
    assert set(site.await_bound("high", 2).values()) == {"b0", "b1"}

    assert site.running("steady") == running
    assert site.status("steady").standing.admission.id == admission
    assert {request["objectRef"]["name"] for request in site.evictions()} == {"low-0", "low-1"}
    assert site.terminating() == set()


def test_a_bridge_that_is_upgraded_before_its_service_says_so_and_touches_nothing(site, old):
    site.kube.create(*objects.racks(a=2))
    bridge = start_bridge(site, old.program)
    start(site, "steady", "a")
    running = site.running()
    bridge.kill()
    apply(site.kube, MANIFESTS)
    with pytest.raises(RuntimeError, match="upgrade the server"):
        start_bridge(site, RACKWISE)
    assert site.running() == running and site.gpus_used() == {"a0": 8, "a1": 8}
