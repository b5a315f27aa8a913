"""`rackwise plan --batch -`, with each case's GPUs restated as devices and resource claims."""

import json
import subprocess
import sys

from tests.reading.devices import (
    CLASS,
    asking,
    claim_template,
    device_class,
    from_template,
    gpus,
)
from tests.servers import RACKWISE

GPU = "nvidia.com/gpu"


def restated(line):
    items, added = json.loads(line)["items"], {"class": device_class()}
    for item in items:
        name, namespace = item["metadata"]["name"], item["metadata"].get("namespace")
        if item["kind"] == "Node":
            added[name] = gpus(name, *"h" * int(item["status"]["allocatable"].pop(GPU, 0)))
        for pods in item["spec"]["podSets"] if item["kind"] == "Workload" else ():
            spec = pods["template"]["spec"]
            (resources,) = (container["resources"] for container in spec["containers"])
            resources.pop("limits", None)
            if count := int(resources["requests"].pop(GPU, 0)):
                spec["resourceClaims"] = from_template(f"gpus-{count}")
                made = claim_template(f"gpus-{count}", asking(count), namespace=namespace)
                added[namespace, count] = made
    whole = {"apiVersion": "v1", "kind": "List", "items": [*items, *added.values()]}
    return json.dumps(whole).replace(GPU, CLASS) + "\n"


if __name__ == "__main__":
    command, cases = [RACKWISE, "plan", "--batch", "-"], "".join(map(restated, sys.stdin))
    done = subprocess.run(command, input=cases, stdout=subprocess.PIPE, text=True, check=True)
    sys.stdout.write(done.stdout.replace(CLASS, GPU))
