import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from click.testing import CliRunner

from rackwise_server.cli import main
from tests.servers import RACKWISE, eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
SAMPLES = Path(__file__).parents[1] / "samples"
CLUSTER = EXAMPLES / "cluster.yaml"
WAITING = EXAMPLES / "waiting.yaml"


class Rackwise:
    """Runs the command in this process, with `flags` added, and checks its exit status."""

    def __init__(self, *flags):
        self.flags = flags

    def __call__(self, *arguments, status=0, **options):
        words = [str(word) for word in (*arguments, *self.flags)]
        result = CliRunner().invoke(main, words, catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "-o", "json", **options).stdout)

    def workloads(self):
        return {found["name"]: found for found in self.json("get", "workloads")["workloads"]}

    def until(self, name, state):
        """A write may be answered before the cycle has tried all that it woke."""
        eventually(lambda: self.workloads()[name]["state"] == f"STATE_{state.upper()}")


@contextmanager
def started(*arguments, **options):
    """The command as a process of its own, ended if the test leaves it running."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([RACKWISE, *map(str, arguments)], **pipes | options) as process:
        try:
            yield process
        finally:
            process.terminate()


def native(kind, name, **spec):
    return {"apiVersion": "rackwise/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def node(name, gpus=8, **labels):
    return native("Node", name, allocatable={"gpu": gpus}, labels=labels)


def gang(name, count=1, gpus=8, **spec):
    return native("Workload", name, podSets=[{"count": count, "requests": {"gpu": gpus}}], **spec)


def listed(*manifests):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})


def seats(decision):
    """Node to pods, over all pod sets."""
    total = {}
    for pod_set in decision["podSets"]:
        for name, count in pod_set["nodes"].items():
            total[name] = total.get(name, 0) + count
    return total
