"""The chart, installed by helm on a real API server, with its pods run and scraped."""

import json
import math
import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import rackwise
from tests.bridge import objects
from tests.bridge.control_plane import ControlPlane, path_of
from tests.etcd_cluster import EtcdCluster, make_certificates
from tests.install.helm import CHART, Helm
from tests.install.monitoring import DASHBOARD, alert_rules, prometheus
from tests.install.pods import Pods
from tests.servers import eventually

OPERATOR = "monitoring.coreos.com/v1"
TEAM = {
    "apiVersion": "rackwise/v1",
    "kind": "Queue",
    "metadata": {"name": "team"},
    "spec": {"quotas": [{"resource": objects.GPU, "share": 64}]},
}
VARIABLES = {"namespace": ".*", "queue": ".*", "resource": objects.GPU, "__rate_interval": "1m"}


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as kube:
        objects.install_basics(kube)
        kinds = {"PodMonitor": "podmonitors", "PrometheusRule": "prometheusrules"}
        kube.define(*(objects.crd(OPERATOR, *names, "Namespaced") for names in kinds.items()))
        kube.create(*objects.racks(a=2, b=2))
        yield kube


class Release:
    """In a namespace of its own, which warns of any pod that is not restricted."""

    def __init__(self, kube, name, folder):
        self.kube, self.name, self.namespace = kube, name, f"{name}-system"
        self._helm = Helm(folder, kube.kubeconfig["admin"])
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        kube.create(
            objects.manifest("v1", "Namespace", self.namespace, metadata={"labels": labels})
        )

    def helm(self, verb, *arguments, values=None):
        ran = self._helm.run(verb, self.name, *arguments, "-n", self.namespace, values=values)
        assert ran.returncode == 0 and "warning" not in ran.stderr.lower(), ran.stderr

    def add_certificate(self, name, tls):
        names = {"ca": "ca.crt", "cert": "tls.crt", "key": "tls.key"}
        data = {names[part]: path.read_text() for part, path in tls.items()}
        self.kube.create(objects.manifest("v1", "Secret", name, self.namespace, stringData=data))

    def list(self, version, kind):
        return self.kube.call("GET", path_of(version, kind, self.namespace))["items"]

    def cluster_objects(self):
        listed = self.kube.kubectl("get", "clusterroles,clusterrolebindings,pc", "-o", "name")
        return {name for line in listed.split() if self.name in (name := line.partition("/")[2])}


def test_from_the_defaults_to_enforcing_and_back(kube, tmp_path):
    release = Release(kube, "trial", tmp_path)
    release.helm("install", CHART)
    shadow = {"trial", "trial-read", "trial-shadow-read"}
    assert release.cluster_objects() == shadow
    with Pods(kube, release.namespace, tmp_path) as pods:
        tokens, address = pods.secret("trial"), pods.servers[0].addresses["grpc"]
        with rackwise.Client(address, token=tokens["read-token"]) as reader:
            assert len(list(reader.nodes())) == 4
            with pytest.raises(rackwise.RackwiseError, match="write role"):
                reader.apply(rackwise.Node(name="stray"))

    release.helm("upgrade", CHART, values={"bridge": {"mode": "enforce"}})
    assert pods.secret("trial") == tokens
    assert "trial-enforce-schedule" in release.cluster_objects()
    release.helm("rollback")
    assert release.cluster_objects() == shadow
    release.helm("uninstall")
    assert release.cluster_objects() == set()


@pytest.fixture(scope="module")
def full(kube, tmp_path_factory):
    """Every option on: replicas on etcd, mutual TLS, a standby bridge and monitoring."""
    folder = tmp_path_factory.mktemp("full")
    release, tls = Release(kube, "gpus", folder), make_certificates(folder / "tls", "gpus")
    with ExitStack() as stack:
        etcd = stack.enter_context(EtcdCluster(folder / "etcd", tls=True))
        for name, certificate in (("etcd", etcd.tls), ("server", tls), ("client", tls)):
            release.add_certificate(name, certificate)
        values = {
            "server": {"replicas": 2},
            "store": {"etcd": {"endpoints": [etcd.members[0].endpoint], "tlsSecret": "etcd"}},
            "bridge": {"mode": "enforce", "replicas": 2, "files": {"team.json": json.dumps(TEAM)}},
            "tls": {"secret": "server", "clientSecret": "client"},
            "monitoring": {"podMonitor": True, "prometheusRule": True, "dashboard": True},
        }
        release.helm("install", CHART, values=values)
        pods = stack.enter_context(Pods(kube, release.namespace, folder))
        monitors = release.list(OPERATOR, "PodMonitor")
        (rules,) = release.list(OPERATOR, "PrometheusRule")
        configs = [scrape_config(monitor, pods, folder) for monitor in monitors]
        watching = stack.enter_context(prometheus(folder, configs, rules["spec"]))
        # A rate needs two samples.
        eventually(lambda: watching.values("count(sum_over_time(up[1m]) >= 2)") == [4], 60)
        yield SimpleNamespace(pods=pods, prometheus=watching)


def scrape_config(monitor, pods, folder):
    """What the Prometheus Operator makes of a PodMonitor."""

    def file(reference):
        path = folder / f"{reference['name']}-{reference['key']}"
        path.write_text(pods.secret(reference["name"])[reference["key"]])
        return str(path)

    (endpoint,), metadata = monitor["spec"]["podMetricsEndpoints"], monitor["metadata"]
    chosen = monitor["spec"]["selector"]["matchLabels"]
    targets = [pod.addresses[endpoint["port"]] for pod in pods.all if pod.is_selected_by(chosen)]
    config = {
        "job_name": f"{metadata['namespace']}/{metadata['name']}",
        "scheme": endpoint.get("scheme", "http"),
        "static_configs": [{"targets": targets, "labels": {"namespace": metadata["namespace"]}}],
        "relabel_configs": [
            {"target_label": rule["targetLabel"], "replacement": rule["replacement"]}
            for rule in endpoint["relabelings"]
        ],
    }
    if authorization := endpoint.get("authorization"):
        config["authorization"] = {"credentials_file": file(authorization["credentials"])}
    if tls := endpoint.get("tlsConfig"):
        config["tls_config"] = {
            "server_name": tls["serverName"],
            "ca_file": file(tls["ca"]["secret"]),
            "cert_file": file(tls["cert"]["secret"]),
            "key_file": file(tls["keySecret"]),
        }
    return config


def schedule(kube, name):
    gang = kube.create(*objects.group("default", name, 2))
    eventually(lambda: all(kube.read(pod)["spec"].get("nodeName") for pod in gang), 60)


def test_every_query_of_the_dashboard_has_an_answer(kube, full):
    schedule(kube, "first")

    def filled(query):
        return re.sub(r"\$(\w+)", lambda match: VARIABLES[match[1]], query)

    def has_answer(query):
        values = full.prometheus.values(filled(query))
        return values and all(map(math.isfinite, values))

    queries = [t["expr"] for panel in DASHBOARD["panels"] for t in panel.get("targets", ())]
    eventually(lambda: full.prometheus.values("sum(increase(rackwise_wait_seconds_sum[1m])) > 0"))
    assert [query for query in queries if not has_answer(query)] == []

    choices = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        choices[label] = full.prometheus.get(f"label/{label}/values", **{"match[]": filled(series)})
    assert choices["namespace"] == ["gpus-system"]
    assert "team" in choices["queue"] and objects.GPU in choices["resource"]


def test_the_alerts_read_series_that_exist_and_are_quiet(full):
    selectors = {
        selector
        for rule in alert_rules()
        for selector in re.findall(r"\b(?:rackwise_\w+|up)(?:{.*?})?", rule["expr"])
    }
    missing = {selector for selector in selectors if not full.prometheus.values(selector)}
    assert missing == {'rackwise_call_seconds_count{outcome=~"OVERLOADED|429"}'}
    assert [rule["alert"] for rule in alert_rules() if full.prometheus.values(rule["expr"])] == []
    loaded = [rule for group in full.prometheus.get("rules")["groups"] for rule in group["rules"]]
    assert [rule["health"] for rule in loaded] == ["ok"] * len(alert_rules())


def test_scheduling_outlasts_the_writer_and_the_active_bridge(kube, full):
    for pods, port, metric in (
        (full.pods.servers, "admin", "rackwise_writer"),
        (full.pods.bridges, "health", "rackwise_bridge_active"),
    ):
        roles = (f'{metric}{{instance="{pod.addresses[port]}"}} == 1' for pod in pods)
        (leader,) = [pod for pod, role in zip(pods, roles) if full.prometheus.values(role)]
        leader.stop()
    schedule(kube, "second")

    def pending():
        return {alert["labels"]["alertname"] for alert in full.prometheus.get("alerts")["alerts"]}

    eventually(lambda: pending() == {"RackwiseReplicaDown", "RackwiseBridgeStandbyDown"}, 60)
