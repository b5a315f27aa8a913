"""The shipped rules and dashboard, and a real Prometheus to try them on."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import yaml

from tests.bridge.control_plane import sealed_environment
from tests.programs import free_port, require
from tests.servers import eventually

ALERTS = Path(__file__).resolve().parents[2] / "docker" / "monitoring" / "alerts.yaml"
DASHBOARD = json.loads(ALERTS.with_name("dashboard.json").read_text())


def alert_rules():
    return [rule for g in yaml.safe_load(ALERTS.read_text())["groups"] for rule in g["rules"]]


class Prometheus:
    def __init__(self, http):
        self._http = http

    def get(self, path, **query):
        reply = self._http.get(f"/api/v1/{path}", params=query)
        assert reply.is_success, reply.text
        return reply.json()["data"]

    def values(self, expression):
        return [float(row["value"][1]) for row in self.get("query", query=expression)["result"]]

    def is_ready(self):
        try:
            return self._http.get("/-/ready").is_success
        except httpx.TransportError:
            return False


@contextmanager
def prometheus(folder, scrape_configs, rules):
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": scrape_configs,
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    command = [require("prometheus"), f"--web.listen-address={address}"]
    with (
        (folder / "prometheus.log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, stderr=log, env=sealed_environment()) as process,
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as http,
    ):
        try:
            eventually((made := Prometheus(http)).is_ready, 60)
            yield made
        finally:
            process.kill()
