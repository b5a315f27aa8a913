"""A naive account of what was used, and a simulation that is checked against it."""

from collections import Counter
from math import isclose

from msgspec.structs import replace

from rackwise_server.analysis.ledger import HOUR, Ledger, entries_for
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.objects import Policy
from rackwise_server.model.values import PODS
from rackwise_server.state import recent_use
from rackwise_server.wire.records import read_records
from rackwise_server.wire.usage_records import usage_records
from tests.simulation.invariants import Auditor, require
from tests.simulation.recount import NOW, Recount
from tests.simulation.simulate import Simulation
from tests.simulation.times import TimeAuditor, Timed

HALF_LIFE = 200.0
_NO_FLAVOR = ""


class Books:
    """Keeps a ledger as the writer does, but takes in each change through its stored form."""

    def __init__(self):
        self.ledger, self.records = Ledger(), {}

    def after(self, txn, jump=None):
        recent = recent_use.differences(txn.base, txn.snapshot)
        entry = dict(usage_records(recent, entries_for(self.ledger, txn, jump)))
        self.ledger = self.ledger.updated(read_records(entry.items()).usage.entries)
        self.records = {key: r for key, r in (self.records | entry).items() if r is not None}

    def reloaded(self):
        return read_records(self.records.items()).usage

    def totals(self, now, figure=0):
        """By queue, namespace and resource, what was used; or with a `figure` of 1, lost."""
        ledger, totals = Ledger().updated(self.reloaded().entries), Counter()
        for _, period in (*ledger.periods.items(), *ledger.open_hours(now)):
            for key, *figures in period.rows():
                totals[key] += figures[figure]
        return +totals


class UsageAuditor(Auditor):
    """Sums up each stretch between two transactions by itself, from a recount of the pods."""

    def __init__(self, **options):
        super().__init__(**options)
        self.kept, self._stretches = Books(), []

    def after(self, txn):
        super().after(txn)
        self.kept.after(txn)
        books, in_use = Recount(txn.snapshot), []
        for use in books.uses:
            if use.workload and use.phase in NOW:
                above = [queue.name for queue in books.lineage(use.queue)]
                in_use.append((use, above))
        self._stretches.append((txn.now, in_use))

    def check_usage(self, world):
        """Invariant 6: the figures are those of the history, however that was cut into events."""
        used, means, now = Counter(), Counter(), world.now
        ends = [*(time for time, _ in self._stretches[1:]), now]
        for (start, in_use), end in zip(self._stretches, ends):
            weight = 0.5 ** ((now - end) / HALF_LIFE) - 0.5 ** ((now - start) / HALF_LIFE)
            for use, above in in_use:
                for resource, amount in use.requests.items():
                    used[use.queue, use.workload.split("/")[0], resource] += amount * (end - start)
                    for queue in above:
                        means[queue, use.flavors.get(resource, _NO_FLAVOR), resource] += (
                            amount * weight
                        )
        _agree("use", self.kept.totals(now), used)
        stored = self.kept.reloaded().recent_use
        found = {(q, *k): m for q, use in stored.items() for k, m in use.at(now, HALF_LIFE).items()}
        _agree("recent use", found, means)


def _agree(what, found, expected):
    for key in sorted({*found, *expected}):
        one, other = found.get(key, 0), expected.get(key, 0)
        is_close = key[-1] == PODS or isclose(one, other, rel_tol=1e-6, abs_tol=1e-6)
        require(is_close, f"the {what} of {key} is {one}, and should be {other}")


class _Both(UsageAuditor, TimeAuditor):
    pass


class Metered(Simulation):
    """Past use orders the borrowers, and is checked after every stretch of time."""

    def __init__(self, seed, auditor=None, **kinds):
        auditor = auditor or UsageAuditor(brute_force=not kinds.get("passing_limits"))
        super().__init__(seed, auditor, **kinds)
        # So that an hour ends while it runs.
        self.world.wait(HOUR - self.world.now - self.rng.uniform(0, 60))

    def objects(self, drawn):
        drawn = super().objects(drawn)
        policy = next((each for each in drawn if isinstance(each, Policy)), Policy())
        others = (each for each in drawn if each is not policy)
        return [*others, replace(policy, usage_half_life=HALF_LIFE)]

    def _pass(self, seconds, **options):
        super()._pass(seconds, **options)
        self.world.auditor.check_usage(self.world)

    def restart(self):
        super().restart()
        txn = Transaction(self.world.snapshot, self.world.now)
        anew = entries_for(self.world.auditor.kept.ledger, txn, 0.0)
        require(not anew.accounts, "a new writer counts other work than the last one did")


class TimedAndMetered(Metered, Timed):
    def __init__(self, seed, **kinds):
        super().__init__(seed, _Both(), **kinds)
