import pytest

from tests.bridge import objects
from tests.bridge.control_plane import ControlPlane
from tests.bridge.controllers import Controllers
from tests.bridge.kubelet import Kubelet
from tests.bridge.site import Site
from tests.bridge.turnstile import Turnstile
from tests.servers import Server, eventually


@pytest.fixture(scope="session")
def kube(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        objects.install_basics(plane)
        yield plane


@pytest.fixture
def site(kube, tmp_path):
    with Server(tmp_path, store=f"sqlite:{tmp_path / 'rackwise.db'}") as service:
        made = Site(kube, service, tmp_path)
        try:
            yield made
        finally:
            made.close()


@pytest.fixture(scope="module")
def controllers(kube):
    with Controllers(kube) as running:
        yield running


@pytest.fixture
def live(controllers, site):
    """A site with Kubernetes' own controllers and scheduler, and `live.kubelet`.

    They run until the module ends, so a module takes either `live` or `site` throughout.
    """
    with Kubelet(site.kube) as site.kubelet:
        yield site


@pytest.fixture
def turnstile(site, tmp_path):
    with Turnstile(tmp_path / "turnstile") as made:
        (configuration,) = site.kube.create(made.configuration())
        site.kube.patch(site.namespace_object, {"metadata": {"labels": {"turnstile": "yes"}}})
        (probe,) = site.kube.create(objects.pod(site.namespace, "probe", schedulerName="other"))
        binding = objects.manifest("v1", "Binding", "probe", target={"name": "nowhere"})
        path = f"/api/v1/namespaces/{site.namespace}/pods/probe/binding?dryRun=All"
        made.shut_after(0, refusing=True)
        eventually(lambda: "is shut" in site.kube.http.post(path, json=binding).text)
        made.open()
        site.kube.delete(probe)
        yield made
        site.kube.start()
        site.kube.delete(configuration)
