"""The web page, fed by the bridge from a real API server."""

import json

import pytest
from playwright.sync_api import expect

from tests.bridge import objects
from tests.bridge.control_plane import ControlPlane
from tests.bridge.site import Site
from tests.servers import Server


@pytest.fixture
def bridged(tmp_path):
    (folder := tmp_path / "kubernetes").mkdir()
    with ControlPlane(folder) as kube, Server(tmp_path) as service:
        objects.install_basics(kube)
        site = Site(kube, service, tmp_path)
        try:
            yield site
        finally:
            site.stop()


def test_in_shadow_mode(bridged, visit):
    kube, namespace = bridged.kube, bridged.namespace
    first, *_ = kube.create(*objects.racks(a=2, b=2))
    (job,) = kube.create(objects.job(namespace, "training", 2, {}))
    for rank in range(2):
        pod = objects.job_pod(job, rank)
        pod["spec"] |= {"schedulerName": "default-scheduler", "nodeName": f"a{rank}"}
        kube.create(pod)
    bridged.group("wide", 3)
    bridged.bridge("shadow")

    page = visit(bridged.service)
    expect(page.locator("#figures")).to_contain_text("In use50%")
    expect(page.locator("#list li")).to_contain_text(f"{namespace}/widenever fits")

    # The same Job again takes the place of the one that runs, and not its pods.
    page.get_by_role("tab", name="What if").click()
    page.locator("#manifests").fill(json.dumps(objects.job(namespace, "training", 4, {})))
    page.get_by_role("button", name="See what would happen").click()
    own = page.get_by_role("region", name="Your workloads")
    expect(own).to_contain_text("To a0, a1, b0, b1")
    expect(own).to_contain_text("replaces the workload of that name")

    kube.delete(first)
    page.get_by_role("button", name="1 damaged").click()
    expect(page.locator("#list li")).to_contain_text(f"{namespace}/trainingdamaged")
    page.close()
