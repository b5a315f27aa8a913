"""What every command shares: exit statuses, variables, and data that stays text."""

import os
import signal
import socket
import subprocess
import sys

import click
import pytest

from rackwise import __version__
from rackwise_server.cli import main
from tests.cli.support import CLUSTER, EXAMPLES, WAITING, gang, listed, native, node, started

case = pytest.param
BAD_COUNT = listed(node("a"), gang("fine"), gang("bad", count=-1))


@pytest.fixture
def unheard(monkeypatch):
    """An address that refuses connections. As the default, it keeps a slip from a real service."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound.getsockname()[1]}"
        monkeypatch.setattr("rackwise_server.cli._options.DEFAULT_SERVER", address)
        yield address


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        case(["pln"], "Did you mean 'plan'?", id="misspelt command"),
        case(["plan"], "-f", id="nothing to plan"),
        case(["plan", "-f", "missing.yaml"], "missing.yaml: cannot be read", id="missing file"),
        case(["plan", "--batch", "missing"], "missing", id="missing batch"),
        case(["plan", "--batch", "-", "-f", CLUSTER], "--batch", id="batch and files"),
        case(["plan", "-f", CLUSTER, "--commit"], "--server", id="commit offline"),
        case(["get", "nodes", "--server", "nowhere"], "host:port", id="address"),
        case(["get", "nodes", "--timeout", "nan"], "seconds", id="timeout"),
        case(["get", "nodes", "--tls-cert", CLUSTER], "both cert and key", id="half a pair"),
        case(["get", "nodes", "--tls-ca", CLUSTER], "PEM", id="no certificate"),
        case(["get", "nodes", "--token-file", os.devnull], "is empty", id="empty token"),
        case(
            ["get", "nodes", "-f", CLUSTER, "--server", "nowhere"], "one of them", id="two clusters"
        ),
        case(["get", "queues", "-f", CLUSTER, "--depth", "1"], "not apply", id="wrong filter"),
        case(["get", "nodes", "-f", CLUSTER, "--under", "rak-a1"], "mean rack-a1?", id="domain"),
        case(["explain", "ablation", "-f", CLUSTER], "mean research/ablation?", id="namespace"),
        case(["what-if", "-f", CLUSTER, "--drain-node", "typo"], "typo", id="node to drain"),
        case(["submit", "-f", "-"], "no workload", id="nothing to submit"),
        case(["release", "a/b", "--rank", "3"], "main:3", id="rank"),
        case(["release", "a/b", "--id", ""], "--id is empty", id="an empty id is not any id"),
        case(["watch", "--after", "then"], "revision", id="position"),
        case(["copy-store", "a.db", "sqlite:b.db"], "sqlite:PATH", id="store"),
        case(["demo", "--stay", "--grpc", "7070"], "HOST:PORT", id="demo address"),
    ],
)
def test_bad_input(rackwise, unheard, arguments, words):
    result = rackwise(*arguments, status=2)
    assert words in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "is_online"),
    [
        case(["plan", "-f"], False, id="plan"),
        case(["what-if", "-f", CLUSTER, "--change"], False, id="what-if"),
        case(["plan", "-f"], True, id="plan on a server"),
        case(["what-if", "--change"], True, id="what-if on a server"),
        case(["apply", "-f"], True, id="apply"),
    ],
)
@pytest.mark.parametrize(
    ("data", "place"),
    [
        case(BAD_COUNT, "Workload default/bad: pod_sets[0].count: -1", id="workload"),
        case(listed(gang("w"), node("a"), node("b", gpus=-1)), "Node b: allocatable", id="node"),
    ],
)
def test_a_refusal_names_its_file_object_and_field(request, arguments, is_online, data, place):
    run = request.getfixturevalue("served" if is_online else "rackwise")
    assert f"<stdin>: {place}" in run(*arguments, "-", input=data, status=2).stderr


def test_apply_keeps_the_rest(served):
    result = served("apply", "-f", "-", input=BAD_COUNT, status=2)
    assert "1 object refused, and 2 applied" in result.stderr
    assert list(served.workloads()) == ["default/fine"]


def test_a_service_that_is_down(rackwise, unheard):
    settings = {"RACKWISE_SERVER": unheard, "RACKWISE_TIMEOUT": "0.2"}
    assert unheard in rackwise("get", "nodes", env=settings, status=1).stderr
    assert "gpu-a1-1" in rackwise("get", "nodes", "-f", CLUSTER, env=settings).stdout


def test_every_flag_has_a_variable_and_every_command_its_help(rackwise):
    context = click.Context(main)
    for name in main.list_commands(context):
        assert f"rackwise {name}" in rackwise(name, "--help").stdout
        for option in main.get_command(context, name).params:
            if isinstance(option, click.Option):
                assert option.envvar.startswith("RACKWISE_"), (name, option.name)


def test_version(rackwise):
    assert rackwise("--version").stdout == f"rackwise {__version__}\n"


@pytest.mark.parametrize(
    "arguments",
    [["plan"], ["get", "nodes"], ["get", "topology"], ["explain", "w"], ["explain", "x"]],
    ids=" ".join,
)
def test_data_stays_text(rackwise, arguments):
    rack = "[red]:smile:\x1b]0;title\x07\u202e"
    data = listed(native("Topology", "t", levels=["rack"]), node("a", rack=rack), gang("w"))
    status = 2 if "x" in arguments else 0
    result = rackwise(*arguments, "-f", "-", input=data, status=status, color=True)
    assert not {"\x07", "\u202e"} & set(result.output)
    assert status or r"[red]:smile:\x1b]0;title\x07\u202e" in result.stdout


def test_an_offline_plan_loads_no_server():
    script = (
        "import sys; from rackwise_server.cli import main; main(standalone_mode=False);"
        "print({'fastapi', 'uvicorn', 'rackwise_server.rpc'} & set(sys.modules))"
    )
    arguments = ["plan", "-f", CLUSTER, "-f", EXAMPLES / "job-fits.yaml"]
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert "placed" in output
    assert output.endswith("set()\n")


@pytest.mark.parametrize("arguments", [["plan"], ["get", "nodes"]], ids=["tree", "table"])
def test_a_closed_pipe_is_quiet(arguments):
    with started(*arguments, "-f", CLUSTER, "-f", WAITING) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 1)


def test_a_terminal_with_only_ascii():
    data = listed(native("Topology", "t", levels=["rack"]), node("a", rack="é"), gang("w"))
    settings = os.environ | {"PYTHONIOENCODING": "ascii"}
    with started("plan", "-f", "-", stdin=subprocess.PIPE, env=settings) as process:
        assert r"`-- \xe9" in process.communicate(data)[0]


def test_ctrl_c():
    with started("plan", "--batch", "-", stdin=subprocess.PIPE) as process:
        print(listed(), file=process.stdin, flush=True)
        assert process.stdout.readline() == '{"decisions": []}\n'
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("Error: interrupted\n", 1)
