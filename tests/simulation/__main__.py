"""Runs many seeds of the simulation: python -m tests.simulation --seeds 10000"""

import argparse
import sys
import time
import traceback
from collections import Counter

from tests.simulation.simulate import Simulation
from tests.simulation.times import Punctual, Timed
from tests.usage.support import Metered, TimedAndMetered


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--story", action="store_true", help="print the events of each failure")
    parser.add_argument("--large", action="store_true", help="more nodes, flavors and events")
    parser.add_argument("--passing-limits", action="store_true", help="weights, lenders that wait")
    parser.add_argument("--moves", action="store_true", help="most work is movable")
    parser.add_argument("--times", action="store_true", help="limits and reservations")
    parser.add_argument("--punctual", action="store_true", help="limits hold; checks forecasts")
    parser.add_argument("--usage", action="store_true", help="past use counts, and is checked")
    options = parser.parse_args()
    kinds = {name: getattr(options, name) for name in ("large", "passing_limits", "moves")}
    kind = Punctual if options.punctual else Timed if options.times else Simulation
    kind = (TimedAndMetered if options.times else Metered) if options.usage else kind
    failures, decisions = 0, Counter()
    for seed in range(options.first, options.first + options.seeds):
        simulation = kind(seed, **kinds)
        try:
            decisions += simulation.run()
        except Exception as error:
            failures += 1
            if options.story:
                print(*simulation.story, traceback.format_exc(), sep="\n")
            print(f"seed {seed}: {error!r}", flush=True)
        if (done := seed - options.first + 1) % 250 == 0:
            print(f"{done} done in {time.process_time():.0f} s of CPU", file=sys.stderr)
    for (decided, code), times in sorted(decisions.items()):
        print(f"{times:8} {decided.name} {code}")
    print(f"{failures} of {options.seeds} seeds failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
