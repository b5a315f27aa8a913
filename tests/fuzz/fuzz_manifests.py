"""Fuzzes the readers of rackwise.manifests: any input must be read or raise ManifestError.

    pip install atheris
    python tests/fuzz/fuzz_manifests.py TARGET -max_total_time=30 -timeout=10 [CORPUS_FOLDER]

TARGET is quantity, hosts, topology, text or fields. Keep what it finds in tests/manifests.
"""

import contextlib
import copy
import json
import sys
from pathlib import Path

import atheris
import yaml

with atheris.instrument_imports(include=["rackwise"], exclude=["rackwise.v1"]):
    from rackwise import manifests

# The tests' own helpers, which are not installed.
sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.manifests.support import ODD_VALUES, SAMPLES, places

SEEDS = list(yaml.safe_load_all((Path(__file__).parents[1] / "manifests/kinds.yaml").read_text()))
CONF_WORDS = [*(SAMPLES / "topology.conf").read_text().split(), "BlockName=", "BlockSizes=", "\n"]


def quantity(data):
    amount = manifests.quantity("cpu" if len(data) % 2 else "a.io/gpu", data.decode("latin-1"))
    assert 0 <= amount < 2**63


def hosts(data):
    read(b"SwitchName=s Nodes=" + data)


def topology(data):
    words = (CONF_WORDS[b % len(CONF_WORDS)] + " " if b > 127 else chr(b) for b in data)
    read(("SwitchName=" if len(data) % 2 else "BlockName=") + "".join(words))


def fields(data):
    """Reaches past the syntax, by changing fields of well-formed manifests."""
    source = atheris.FuzzedDataProvider(data)
    items = [copy.deepcopy(source.PickValueInList(SEEDS)) for _ in range(3)]
    for _ in range(source.ConsumeIntInRange(1, 3)):
        holder, key, _ = source.PickValueInList(list(places(items)))
        odd = copy.deepcopy(source.PickValueInList(ODD_VALUES))
        holder[key] = source.ConsumeUnicode(24) if source.ConsumeBool() else odd
    read(json.dumps(items))


def read(data):
    for found in manifests.parse(data).objects:
        found.SerializeToString()


def main():
    targets = {
        "quantity": quantity,
        "hosts": hosts,
        "topology": topology,
        "text": read,
        "fields": fields,
    }
    target = targets[sys.argv.pop(1)]

    def run(data):
        with contextlib.suppress(manifests.ManifestError):
            target(data)

    atheris.Setup(sys.argv, run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
