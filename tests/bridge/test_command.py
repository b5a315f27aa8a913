"""`rackwise bridge`, as far as it gets without a cluster."""

import json
import os
import sys

import pytest
from click.testing import CliRunner

from rackwise_server.cli import main
from tests.bridge import objects
from tests.bridge.control_plane import sealed_environment
from tests.programs import free_port


@pytest.fixture
def bridge(tmp_path, monkeypatch):
    for name in os.environ.keys() - sealed_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "empty").write_text("")
    (tmp_path / "prose").write_text("not a kubeconfig")
    (tmp_path / "node.json").write_text(json.dumps(objects.node("n1", "a")))
    nowhere = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"insecure-skip-tls-verify": False}}],
    }
    (tmp_path / "serverless").write_text(json.dumps(nowhere))
    server = f"--server=127.0.0.1:{free_port()}"
    return lambda *flags, **env: CliRunner().invoke(main, ["bridge", server, *flags], env=env)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        pytest.param([], "either --kubeconfig FILE or --in-cluster", id="no cluster is assumed"),
        pytest.param(["--kubeconfig=empty", "--in-cluster"], "name one cluster", id="two clusters"),
        pytest.param(["--clean-up"], "--clean-up does not use", id="writing needs a named cluster"),
        pytest.param(["--clean-up", "--report"], "either --report or", id="two tasks"),
        pytest.param(["--preemptions"], "add --report", id="a part of no report"),
        pytest.param(["--kubeconfig=absent"], "does not exist", id="no such kubeconfig"),
        pytest.param(["--kubeconfig=empty"], "cannot log in to Kubernetes with empty", id="empty"),
        pytest.param(["--kubeconfig=prose"], "cannot log in to Kubernetes with prose", id="prose"),
        pytest.param(["--kubeconfig=serverless"], "no `server`", id="no address is assumed"),
        pytest.param(["--kubeconfig=empty", "-f", "node.json"], "the node n1", id="node in a file"),
        pytest.param(["--kubeconfig=empty", "--health=7090"], "HOST:PORT", id="bare port"),
        pytest.param(["--kubeconfig=empty", "--lease=bridge"], "NAMESPACE/NAME", id="bare lease"),
        pytest.param(["--kubeconfig=empty", "--gang-timeout=0"], "gang-timeout", id="no time"),
    ],
)
def test_bad_input_is_named(bridge, flags, words):
    result = bridge(*flags)
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


def test_a_flag_can_be_a_variable(bridge):
    assert "Kubernetes with prose" in bridge(RACKWISE_KUBECONFIG="prose").stderr


def test_without_the_extra_it_says_how_to_install_it(bridge, monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes_asyncio", None)
    result = bridge("--kubeconfig=empty")
    assert result.exit_code == 1
    assert "rackwise[kube]" in result.stderr
