"""`python -m tests.bridge.churn --seeds 30` runs longer churns, a few at a time."""

import argparse
import io
import multiprocessing
import os
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

from tests.bridge import objects
from tests.bridge.churn.run import Outcome, churn
from tests.bridge.control_plane import ControlPlane
from tests.bridge.controllers import Controllers
from tests.bridge.kubelet import Kubelet
from tests.bridge.site import Site
from tests.servers import Server


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--seconds", type=float, default=60, help="how long each seed churns")
    parser.add_argument("--clusters", type=int, default=3, help="how many to run at a time")
    flags = parser.parse_args()

    # Idle Go programs otherwise spend most of their time collecting and waking threads.
    os.environ.update(GOGC="400", GOMAXPROCS="1")
    folder = Path(tempfile.mkdtemp(prefix="rackwise-churn-"))
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(flags.clusters) as pool:
        seeds = manager.list(reversed(range(flags.first, flags.first + flags.seeds)))
        workers = [
            pool.submit(_work, folder, number, seeds, flags.seconds)
            for number in range(min(flags.clusters, flags.seeds))
        ]
        outcomes = [outcome for worker in workers for outcome in worker.result()]
    failed = sum(bool(outcome.findings) for outcome in outcomes)
    print(f"{len(outcomes) - failed} of {len(outcomes)} seeds passed")
    print(_counts(sum((outcome.tally for outcome in outcomes), Counter())))
    if not failed:
        shutil.rmtree(folder)
    return bool(failed)


def _work(folder, number, seeds, seconds):
    """Takes seeds until none is left, and runs them on one control plane."""
    outcomes = []
    (own := folder / f"cluster-{number}").mkdir()
    with ControlPlane(own) as kube:
        objects.install_basics(kube)
        with Controllers(kube):
            while True:
                try:
                    seed = seeds.pop()
                except IndexError:
                    return outcomes
                outcomes.append(_run(kube, folder / f"seed-{seed}", seed, seconds))


def _run(kube, folder, seed, seconds):
    folder.mkdir()
    with Server(folder, store=f"sqlite:{folder / 'rackwise.db'}") as service:
        site = Site(kube, service, folder)
        try:
            with Kubelet(kube):
                outcome = churn(site, seed, seconds)
        except Exception:
            outcome = Outcome([f"broke off: {traceback.format_exc()}"], Counter())
        finally:
            with redirect_stdout(io.StringIO()):
                site.close()
    verdict = f"FAILED, see {folder}" if outcome.findings else "passed"
    lines = [f"seed {seed} {verdict}: {_counts(outcome.tally)}", *outcome.findings]
    print("\n    ".join(lines), flush=True)
    return outcome


def _counts(tally):
    return ", ".join(f"{count} {what}" for what, count in sorted((+tally).items()))


if __name__ == "__main__":
    sys.exit(main())
