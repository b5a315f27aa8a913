"""Prints the core's answers, one a line, so that two commits can be compared with diff.

    python -m tests.record_answers [CASES.jsonl.gz ...] > before.txt

It covers the conformance cases and some seeds of the simulation. Messages are left out, since
their wording is not promised.
"""

import argparse
import gzip
import json
import subprocess
from pathlib import Path

from tests.servers import RACKWISE
from tests.simulation.simulate import Simulation

CASES = Path(__file__).parent / "conformance" / "judge" / "cases"


def without_messages(fields):
    return {key: value for key, value in fields.items() if key != "message"}


def case_answers(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
        cases = [json.loads(line) for line in lines]
    inputs = "\n".join(json.dumps(case["input"]) for case in cases)
    command = [RACKWISE, "plan", "--batch", "-"]
    done = subprocess.run(command, input=inputs, capture_output=True, text=True, check=True)
    for case, line in zip(cases, done.stdout.splitlines(), strict=True):
        yield case["id"], json.dumps(json.loads(line, object_hook=without_messages), sort_keys=True)


def simulated_answers(seed):
    simulation = Simulation(seed)
    simulation.run()
    for d in simulation.world.decisions:
        where = [(a.pod_set, a.nodes, a.counts) for a in getattr(d.record, "assignments", ())]
        yield f"seed-{seed}", d.time, d.kind.name, d.workload, d.reason.code, where


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.record_answers", description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path, default=sorted(CASES.glob("*.jsonl.gz")))
    parser.add_argument("--seeds", type=int, default=500)
    options = parser.parse_args()
    for path in options.cases:
        for answer in case_answers(path):
            print(*answer)
    for seed in range(options.seeds):
        for answer in simulated_answers(seed):
            print(*answer)


if __name__ == "__main__":
    main()
