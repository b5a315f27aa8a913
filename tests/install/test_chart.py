"""The chart as helm renders it, with no cluster."""

import json
import shutil
import subprocess

import pytest
import yaml

import rackwise
from tests.bridge.control_plane import MANIFESTS
from tests.install.helm import CHART, Helm
from tests.install.monitoring import ALERTS, DASHBOARD
from tests.programs import require

GATEWAY = {"podSelector": {"matchLabels": {"app": "gateway"}}}


@pytest.fixture
def helm(tmp_path):
    return Helm(tmp_path)


def rendered(helm, chart=CHART, **values):
    objects = filter(None, yaml.safe_load_all(helm("template", "rackwise", chart, values=values)))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def test_it_passes_lint_and_has_the_products_version(helm):
    helm("lint", "--strict", CHART)
    assert yaml.safe_load(helm("show", "chart", CHART))["version"] == rackwise.__version__


def test_the_plain_manifests_are_current(tmp_path):
    subprocess.run([CHART.with_name("render-manifests"), require("helm"), tmp_path], check=True)

    def objects(folder):
        return {path.name: list(yaml.safe_load_all(path.read_text())) for path in folder.iterdir()}

    assert objects(MANIFESTS) == objects(tmp_path), "change the chart, and run `make manifests`"


@pytest.mark.parametrize(
    ("values", "words"),
    [
        pytest.param({"bridge": {"mode": "enforcing"}}, "'shadow', 'enforce'", id="no such mode"),
        pytest.param({"brigde": {"mode": "enforce"}}, "brigde", id="a mistyped key"),
        pytest.param({"server": {"replicas": 2}}, "set store.etcd.endpoints", id="SQLite twice"),
        pytest.param(
            {"store": {"etcd": {"endpoints": ["https://etcd:2379"]}}}, "endpoints", id="a URL"
        ),
        pytest.param({"tls": {"clientSecret": "c"}}, "set tls.secret", id="half of mutual TLS"),
        pytest.param(
            {"bridge": {"files": {"a.yaml": ""}, "existingConfigMap": "mine"}},
            "set only one",
            id="files twice",
        ),
        pytest.param({"image": {"repository": "host:5000/r:1"}}, "as image.tag", id="two tags"),
        pytest.param({"image": {"tag": ""}}, "/image/tag", id="no tag"),
        pytest.param({"store": {"sqlite": {"size": "5GB"}}}, "/sqlite/size", id="no such unit"),
        pytest.param({"store": {"etcd": {"tlsSecret": "s"}}}, "be SQLite", id="half of etcd"),
        pytest.param({"store": {"etcd": {"prefix": "a?b"}}}, "/etcd/prefix", id="a bad prefix"),
        pytest.param({"bridge": {"files": {"queues": ""}}}, 'read "queues"', id="an unread file"),
        pytest.param({"bridge": {"extraArgs": ["--enforce"]}}, "bridge.mode", id="no rights"),
        pytest.param({"server": {"resources": {"limit": {}}}}, "'limit'", id="mistyped resources"),
        pytest.param(
            {"priorityClass": {"name": "system-cluster-critical"}}, "create", id="a system class"
        ),
        pytest.param(
            {"networkPolicy": {"clients": [{"namespaceSelector": {"matchLabel": {"a": "b"}}}]}},
            "'matchLabel'",
            id="a selector that would let everyone in",
        ),
    ],
)
def test_bad_values_are_refused_with_the_cause(helm, values, words):
    ran = helm.run("template", "rackwise", CHART, values=values)
    assert ran.returncode and words in ran.stderr


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        pytest.param({}, {"rackwise-bridge": [7070], "monitoring": [7080]}, id="defaults"),
        pytest.param({"scrapers": []}, {"rackwise-bridge": [7070]}, id="no scraper"),
        pytest.param(
            {"scrapers": [], "clients": [GATEWAY]},
            {"rackwise-bridge": [7070], "gateway": [7070, 7080]},
            id="a client",
        ),
    ],
)
def test_who_may_reach_the_service(helm, policy, expected):
    spec = rendered(helm, networkPolicy=policy)["NetworkPolicy", "rackwise"]["spec"]
    assert all(rule["from"] for rule in spec["ingress"]), "a rule with no peer lets everyone in"
    allowed = {
        name: [port["port"] for port in rule["ports"]]
        for rule in spec["ingress"]
        for peer in rule["from"]
        for selector in peer.values()
        for name in selector["matchLabels"].values()
    }
    assert allowed == expected


def test_values_as_people_write_them(helm):
    objects = rendered(
        helm,
        image={"repository": "host:5000/rackwise"},
        store={"etcd": {"endpoints": ["etcd:2379"], "prefix": "/ours/"}},
        monitoring={"dashboard": True, "labels": None},
        podAnnotations=None,
    )
    (server,) = objects["StatefulSet", "rackwise"]["spec"]["template"]["spec"]["containers"]
    assert server["image"] == "host:5000/rackwise:latest"
    assert "--store=etcd://etcd:2379/ours?compact=true" in server["args"]


def test_a_change_to_the_files_restarts_the_bridge(helm):
    one, other = (
        rendered(helm, bridge={"files": {"a.yaml": text}})["Deployment", "rackwise-bridge"]
        for text in ("# one", "# other")
    )
    assert one["spec"]["template"] != other["spec"]["template"]


def test_without_a_bridge_it_has_no_right_in_the_cluster(helm):
    kinds = {kind for kind, _ in rendered(helm, bridge={"enabled": False, "mode": "enforce"})}
    assert kinds == {"NetworkPolicy", "PriorityClass", "Secret", "Service", "StatefulSet"}


def test_a_packaged_chart_carries_the_rules_and_the_dashboard(helm, tmp_path):
    helm("package", CHART, "--destination", tmp_path)
    (package,) = tmp_path.glob("*.tgz")
    objects = rendered(helm, package, monitoring={"prometheusRule": True, "dashboard": True})
    assert objects["PrometheusRule", "rackwise"]["spec"] == yaml.safe_load(ALERTS.read_text())
    dashboard = objects["ConfigMap", "rackwise-dashboard"]["data"]["rackwise.json"]
    assert json.loads(dashboard) == DASHBOARD


def test_a_copy_that_lost_its_link_to_them_says_so(helm, tmp_path):
    copy = shutil.copytree(CHART, tmp_path / "copy", ignore=shutil.ignore_patterns("monitoring"))
    ran = helm.run("template", "rackwise", copy, "--set=monitoring.dashboard=true")
    assert ran.returncode and "copy docker/monitoring" in ran.stderr
