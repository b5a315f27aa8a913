"""The rows of the victim program which say that its victims free the quota, and may go together.

Every lawful set of victims meets these rows, so the program's bound holds. Nearly every set that
meets them is lawful too, but only the policy itself decides that.

A reclaim must have an order in which each victim's queues are still over their lines when it goes.
Evictions only lower a queue's use, so it is enough that this holds for the last victim under each
queue. The program picks that victim, and counts all the others as gone.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping
from math import gcd

from ..model.values import FlavorResource
from ..quota.tree import QueueNode
from ..quota.usage import QuotaUsage
from ..state.gang import Gang
from .budgets import pods_under
from .candidates import Candidate
from .policy import Excess, PreemptionPolicy
from .program import Program, Terms, times

_Freed = Mapping[str, Terms]
"""For each queue, what its victims free of one resource."""


class PolicyRows:
    """Adds the rows. For each variable, `victims` has one of the candidates that it counts."""

    def __init__(
        self, program: Program, policy: PreemptionPolicy, victims: Mapping[int, Candidate]
    ) -> None:
        self._program, self._policy, self._victims = program, policy, victims

    def add(self) -> None:
        self._add_quota()
        self._add_minimums()
        self._add_disruption_budgets()
        self._add_reclaims()

    def _add_quota(self) -> None:
        preemptor = self._policy.preemptor
        own = preemptor.queue.path if preemptor.queue else ()
        for short in self._policy.short:
            freed = self._freed(short.key, self._victims)
            relief = _relief(
                short.queue, short.key, freed, preemptor.capacity.quota, self._at_most_both, own
            )
            self._program.at_least(relief, short.missing)

    def _add_minimums(self) -> None:
        """A gang sheds no more than its surplus, and sheds nothing if it goes whole."""
        whole = {v.gang: variable for variable, v in self._victims.items() if v.whole}
        shed: dict[tuple[Gang, str | None], list[int]] = defaultdict(list)
        for variable, victim in self._victims.items():
            if not victim.whole:
                shed[victim.gang, None].append(variable)
                shed[victim.gang, victim.allocations[0].pod_set].append(variable)
                if victim.gang in whole:
                    most = self._program.most({variable: 1})
                    self._program.at_most({variable: 1, whole[victim.gang]: most}, most)
        for (gang, pod_set), variables in shed.items():
            spare, by_set = self._policy.surplus(gang)
            limit = spare if pod_set is None else by_set[pod_set]
            self._program.at_most(dict.fromkeys(variables, 1), limit)

    def _add_disruption_budgets(self) -> None:
        pods: dict[str, dict[int, int]] = defaultdict(dict)
        allowed: Counter[str] = Counter()
        for variable, victim in self._victims.items():
            for budget in victim.gang.spec.budgets:
                pods[budget.name][variable] = pods_under(budget, victim.gang, victim.allocations)
                allowed[budget.name] = max(allowed[budget.name], budget.allowed)
        for gang, allocations in self._policy.preemptor.disruptions:
            for budget in gang.spec.budgets:
                allowed[budget.name] -= pods_under(budget, gang, allocations)
        for name, terms in pods.items():
            self._program.at_most(terms, max(0, allowed[name]))

    def _add_reclaims(self) -> None:
        policy, program = self._policy, self._program
        kinds: dict[object, list[int]] = defaultdict(list)
        for variable, victim in self._victims.items():
            if policy.is_foreign(victim):
                kinds[victim.queue, victim.charges, victim.overlaps and variable].append(variable)
        bound_by: dict[Excess, list[list[int]]] = defaultdict(list)
        lowest = policy.preemptor.usage_once_admitted().plus(
            (v.queue, v.charges, -program.most({variable: 1}))
            for variable, v in self._victims.items()
        )
        known: dict[object, list[Excess]] = {}
        for variables in kinds.values():
            victim = self._victims[variables[0]]
            if (uses := (victim.queue, frozenset(victim.charges))) not in known:
                known[uses] = policy.excesses(victim, lowest)
            for excess in dict.fromkeys(known[uses]):
                bound_by[excess].append(variables)
        for name in dict.fromkeys(self._victims[alike[0]].queue for alike in kinds.values()):
            for key, spare in policy.above_guarantee(name).items():
                program.at_most(self._freed(key, self._victims)[name], spare)
        lasts = {excess: self._add_excess(excess, alike) for excess, alike in bound_by.items()}
        # The last victim under a parent is the last of its own queue too.
        for inner, own in lasts.items():
            for outer, theirs in lasts.items():
                if own and outer.queue in inner.queue.path[1:] and own.keys() <= theirs.keys():
                    for kind, last in own.items():
                        program.at_least({last: 1, theirs[kind]: -1}, 0)

    def _add_excess(self, excess: Excess, kinds: list[list[int]]) -> dict[int, int]:
        """Keeps some of the excess until the last victim goes.

        Returns, for the first variable of each kind, the one that says the last is of that kind.
        """
        program, usage = self._program, self._policy.preemptor.running_usage
        victims = {variable: self._victims[variable] for kind in kinds for variable in kind}
        by_key = {key: self._freed(key, victims) for key in excess.amounts}
        if any(
            sum(map(program.most, by_key[key].values())) < amount
            for key, amount in excess.amounts.items()
        ):
            return {}
        lasts = {kind[0]: program.variable() for kind in kinds}
        program.at_most(dict.fromkeys(lasts.values(), 1), 1)
        for kind in kinds:
            program.at_least(dict.fromkeys(kind, 1) | {lasts[kind[0]]: -1}, 0)
        witnesses = {}
        for key, amount in excess.amounts.items():
            freed = by_key[key]
            for first, last in lasts.items():
                victim = victims[first]
                freed[victim.queue][last] = -self._policy.core_charges(victim).get(key, 0)
            relief = _relief(
                excess.queue, key, freed, usage, self._at_least_one if excess.floors else None, ()
            )
            # "Less than" by one byte is lost in the solver's tolerance, but by one victim is not.
            grain = gcd(*relief.values(), *(n for each in freed.values() for n in each.values()))
            limit, most = amount - 1 - (amount - 1) % (grain or 1), program.most(relief)
            witnesses[witness := program.variable()] = 1
            program.at_most({**relief, witness: max(0, most - limit)}, max(most, limit))
        for variable in victims if not witnesses else ():
            program.at_most({variable: 1}, 0)
        program.at_least(witnesses, min(1, len(witnesses)))
        return lasts

    def _freed(
        self, key: FlavorResource, victims: Mapping[int, Candidate]
    ) -> dict[str, dict[int, int]]:
        freed: dict[str, dict[int, int]] = defaultdict(dict)
        for variable, victim in victims.items():
            if amount := victim.charges.get(key):
                freed[victim.queue][variable] = amount
        return freed

    def _at_most_both(self, terms: Terms, cap: int) -> Terms:
        """An expression that can reach the lesser of the two, and no more."""
        part = self._program.variable(integer=False)
        self._program.at_least({**terms, part: -cap}, 0)
        return {part: cap}

    def _at_least_one(self, terms: Terms, cap: int) -> Terms:
        """An expression that can fall to the lesser of the two, and no further."""
        program = self._program
        part, capped = program.variable(integer=False), program.variable()
        program.at_least({**times(terms, -1), part: cap, capped: program.most(terms)}, 0)
        program.at_least({part: 1, capped: -1}, 0)
        return {part: cap}


def _relief(
    queue: QueueNode,
    key: FlavorResource,
    freed: _Freed,
    usage: QuotaUsage,
    lesser: Callable[[Terms, int], Terms] | None,
    exempt: Container[QueueNode],
) -> Terms:
    """By how much the victims lower the queue's load.

    What they free below a child's floor stays reserved there, unless the child is `exempt`.
    `lesser` models that limit; without it floors are ignored.
    """
    relief = dict(freed.get(queue.name, ()))
    for child in queue.children:
        terms = _relief(child, key, freed, usage, lesser, exempt)
        if terms and lesser and key in child.floor and child not in exempt:
            terms = lesser(terms, max(0, usage.load(child, key) - child.floor[key]))
        relief |= terms
    return relief
