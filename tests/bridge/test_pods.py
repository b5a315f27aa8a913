"""The shipped pods' commands and probes, run as a kubelet would but on loopback, and with TLS."""

import json
import secrets
import ssl
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from rackwise import Client, Tls
from tests.bridge import objects
from tests.bridge.control_plane import MANIFESTS, MODES
from tests.bridge.site import Bridge, Site, racks_of
from tests.etcd_cluster import make_certificates
from tests.servers import Server, eventually

ADDRESSES = ("--grpc=", "--admin=", "--server=", "--health=")
ZONES = {
    "apiVersion": "rackwise/v1",
    "kind": "Topology",
    "metadata": {"name": "zones"},
    "spec": {"levels": [objects.BLOCK]},
}


def container(name):
    *_, workload = yaml.safe_load_all((MANIFESTS / f"{name}.yaml").read_text())
    return workload["spec"]["template"]["spec"]["containers"][0]


def flags_of(name, root):
    given = (flag for flag in container(name)["args"] if not flag.startswith(ADDRESSES))
    return [flag.replace("=/", f"={root}/").replace(":/", f":{root}/") for flag in given]


def mount(folder, files):
    """As a kubelet lays out a Secret or a ConfigMap."""
    (folder / "..2025_01_01").mkdir(parents=True)
    (folder / "..data").symlink_to("..2025_01_01")
    for name, text in files.items():
        (folder / "..data" / name).write_text(text)
        (folder / name).symlink_to(f"..data/{name}")


@pytest.fixture
def tls(tmp_path):
    return make_certificates(tmp_path / "tls")


@pytest.fixture
def site(kube, tmp_path, tls):
    token = secrets.token_hex(32)
    mount(tmp_path / "secrets", {"token": token, "tokens": f"write {token}"})
    (tmp_path / "data").mkdir()
    flags = [*flags_of("rackwise", tmp_path), "--tls-cert", tls["cert"], "--tls-key", tls["key"]]
    with Server(tmp_path, *flags) as service:
        made = Site(kube, service, tmp_path)
        made.client.close()
        made.client = Client(service.address, token=token, tls=Tls(ca=tls["ca"]))
        try:
            yield made
        finally:
            made.close()


def start_bridge(site, tls, mode, files, *more):
    kube, root = site.kube, site.folder
    mount(root / "files", files)
    mount(root / "account", {"token": kube.tokens[mode], "ca.crt": kube.ca.read_text()})
    host, port = kube.url.removeprefix("https://").split(":")
    bridge = Bridge(
        [*flags_of(mode, root), f"--server={site.service.address}", f"--tls-ca={tls['ca']}", *more],
        root / "bridge.log",
        command=[sys.executable, Path(__file__).with_name("in_cluster.py"), root / "account"],
        environment={"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port},
    )
    site.bridges.append(bridge)
    return bridge.start()


@pytest.mark.parametrize("mode", MODES)
def test_the_bridge_works_from_within_the_cluster(site, tls, mode):
    site.kube.create(*objects.racks(a=1, b=2))
    start_bridge(site, tls, mode, {"topology.yaml": json.dumps(ZONES)})
    site.group("gang", 2)
    eventually(lambda: site.status("gang"))
    assert "zones" in {domain.ref.tree for domain in site.client.domains()}
    if mode == "enforce":
        assert racks_of(site.await_bound("gang", 2)) == {"b"}
    users = {entry["user"]["username"] for entry in site.requests()}
    assert users == {f"system:serviceaccount:rackwise:rackwise-{mode}"}


def test_a_bridge_that_was_away_can_still_reach_the_service(site, tls):
    """A Service sends nothing to an unready pod, and only the bridge can end the staleness."""
    bridge = start_bridge(site, tls, "shadow", {}, "--max-silence=1")
    bridge.kill()
    eventually(lambda: site.client.status().header.stale_sources)
    context = ssl.create_default_context(cafile=tls["ca"])
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The test authority states no key usage.
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        url = f"https://{site.service.admin}{container('rackwise')[probe]['httpGet']['path']}"
        assert httpx.get(url, verify=context, trust_env=False).is_success, probe
    bridge.start()
    eventually(lambda: not site.client.status().header.stale_sources)
