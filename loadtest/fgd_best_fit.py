"""The FGD paper's own best fit, on the arrivals of `rackwise simulate --fill`.

Its figures match the paper's if the experiment is the same. Give it Alibaba's two files:

    fgd_best_fit.py openb_pod_list_gpuspec33.csv openb_node_list_gpu_node.yaml
"""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from rackwise import manifests
from rackwise_server.replay.fill import arrivals
from rackwise_server.replay.trace import WHOLE, Dialect, Job, read_trace

SEEDS = 10
COLUMNS = {
    "gpus": "num_gpu",
    "millicpus": "cpu_milli",
    "mebibytes": "memory_mib",
    "milligpus": "gpu_milli",
    "models": "gpu_spec",
}


def allocated(jobs: list[Job], nodes: list, seed: int) -> float:
    """The percentage of the GPUs that is allocated once all of them have been asked for."""
    cpu, memory, counts = (
        np.array([node.allocatable[name] for node in nodes])
        for name in ("cpu", "memory", "alibabacloud.com/gpu-count")
    )
    models = np.array([node.labels["alibabacloud.com/gpu-card-model"] for node in nodes])
    masks = {names: np.isin(models, names) | (not names) for names in {j.models for j in jobs}}
    left = (np.arange(counts.max())[:, None] < counts) * WHOLE
    total = int(left.sum())
    for job in arrivals(jobs, total, seed):
        fits = masks[job.models] & (cpu >= job.millicpus) & (memory >= job.mebibytes << 20)
        fits &= (left >= job.part).sum(axis=0) >= job.gpus
        if not fits.any():
            continue
        # Half for the CPU that is left and half for the GPUs, in whole points of a hundred.
        spare = (cpu - job.millicpus) / 256_000 + (left.sum(axis=0) - job.milligpus) / 16_000
        node = np.where(fits, np.floor(100 * (1 - spare)), -1).argmax()
        cpu[node] -= job.millicpus
        memory[node] -= job.mebibytes << 20
        tightest = np.argsort(np.where(left[:, node] >= job.part, left[:, node], 2 * WHOLE))
        left[tightest[: job.gpus], node] -= job.part
    return 100 * (1 - left.sum() / total)


def main(pods: str, cluster: str) -> None:
    jobs = read_trace(Path(pods).read_bytes(), pods, Dialect(COLUMNS, timed=False)).jobs
    found = manifests.parse(Path(cluster).read_bytes(), cluster).objects
    nodes = [each.node for each in found if each.HasField("node")]
    for name, some in (("default", [replace(j, models=()) for j in jobs]), ("gpuspec33", jobs)):
        print(f"{name}: {fmean(allocated(some, nodes, seed) for seed in range(SEEDS)):.2f}%")


if __name__ == "__main__":
    main(*sys.argv[1:])
