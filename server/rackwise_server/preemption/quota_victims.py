"""Adds the cheapest victims that free whatever quota is still short."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..model.values import Mask
from ..placement.budget import Budget
from ..quota.usage import Shortage
from .context import PreemptionContext
from .cost import VictimCost
from .min_cover import Item, min_covers


def add_quota_victims(
    context: PreemptionContext, cost: VictimCost, chosen: list[int], eligible: Mask, budget: Budget
) -> list[int] | None:
    """The chosen victims and as many more as the quota needs; None if none are found."""
    policy, table = context.policy, context.table
    # What a victim frees below its queue's floor stays reserved there, so recount each round.
    for _ in range(budget.QUOTA_ROUNDS):
        if not (short := policy.shortages(table.pick(chosen))):
            return chosen
        items = _items(context, cost, chosen, eligible, short, budget)

        def accept(added: list[Item], chosen: list[int] = chosen) -> bool:
            last = table.candidates[added[-1].number]
            if last.whole and not policy.is_foreign(last):
                return True
            budget.spend(20)
            return context.allows([*chosen, *(item.number for item in added)])

        lacking = [shortage.missing for shortage in short]
        steps = budget.QUOTA_BRANCHES if budget.steps > 0 else 0
        found = min_covers(lacking, items, budget, steps, cheapest_only=True, accept=accept)
        if not found:
            return None
        chosen = context.distinct([*chosen, *(item.number for item in found[-1])])
    if context.frees_quota(chosen):
        return chosen
    budget.incomplete = True
    return None


def _items(
    context: PreemptionContext,
    cost: VictimCost,
    chosen: list[int],
    eligible: Mask,
    short: Sequence[Shortage],
    budget: Budget,
) -> list[Item]:
    """The candidates that free most for their size, with no more of a kind than could be needed."""
    table, queues, most = context.table, context.capacity.quota.queues, budget.QUOTA_CANDIDATES
    gone = table.mask(chosen)
    left = eligible & ~gone & ~table.of_gangs(gone & table.rows["whole"])
    numbers = cost.order[left[cost.order]]
    relief = np.zeros((len(short), len(numbers)), np.int64)
    for row, shortage in zip(relief, short):
        under = [name in queues and shortage.queue in queues[name].path for name in table.queues]
        helps = np.array(under, np.bool_)[table.rows["queue"][numbers]]
        row += table.charged(shortage.key)[numbers] * helps
    missing = np.array([[float(shortage.missing)] for shortage in short])
    covered = np.minimum(relief / missing, 1).sum(axis=0)
    order = np.argsort(cost.approximate[numbers] / np.maximum(covered, 1e-30), kind="stable")
    order = order[covered[order] > 0]

    picked: list[tuple[int, list[int], object]] = []
    alike: Counter[object] = Counter()
    for index in order[: 20 * most].tolist():
        number, amounts = int(numbers[index]), relief[:, index].tolist()
        c = table.candidates[number]
        owner = c.queue if c.whole and not c.overlaps else (c.gang, c.whole)
        kind = owner, c.charges, cost.size(number)
        if any(n and alike[kind] * n < s.missing for n, s in zip(amounts, short)):
            alike[kind] += 1
            picked.append((number, amounts, kind))
    budget.incomplete |= len(picked) > most or len(order) > 20 * most
    budget.spend(40 + len(picked))
    picked = sorted(picked[:most], key=lambda entry: cost.ties[entry[0]])
    prices, _ = cost.packed([number for number, _, _ in picked])
    return [
        Item(number, amounts, price, kind, (c.gang, c.whole) if c.overlaps else None)
        for (number, amounts, kind), price in zip(picked, prices)
        for c in [table.candidates[number]]
    ]
