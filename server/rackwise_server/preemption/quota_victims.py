"""Adds the cheapest victims that settle whatever quota is still short."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..model.values import Mask
from ..placement.tree_view import Budget
from ..quota.usage import Shortage
from .context import PreemptionContext
from .cost import VictimCost
from .min_cover import Item, covers

_MOST_ROUNDS = 4
_MOST_ITEMS = 300
_STEPS = 400


def top_up(
    case: PreemptionContext, scale: VictimCost, chosen: list[int], open_units: Mask, effort: Budget
) -> list[int] | None:
    # A floor can swallow part of what a victim gives up, so ask the ledger again after each round.
    for _ in range(_MOST_ROUNDS):
        if not (short := case.law.shortages(case.units(chosen))):
            return chosen
        items = _items(case, scale, chosen, open_units, short, effort)

        def accept(added: list[Item], chosen: list[int] = chosen) -> bool:
            last = case.table.units[added[-1].unit]
            if last.whole and not case.law.is_foreign(last):
                return True
            effort.spend(20)
            return case.permits([*chosen, *(item.unit for item in added)])

        lacking = [shortage.missing for shortage in short]
        steps = _STEPS if effort.steps > 0 else 0
        if not (found := covers(lacking, items, effort, steps, cheapest_only=True, accept=accept)):
            return None
        chosen = case.distinct([*chosen, *(item.unit for item in found[-1])])
    if case.settles_quota(chosen):
        return chosen
    effort.incomplete = True
    return None


def _items(
    case: PreemptionContext,
    scale: VictimCost,
    chosen: list[int],
    open_units: Mask,
    short: Sequence[Shortage],
    effort: Budget,
) -> list[Item]:
    table, accounts = case.table, case.law.claim.accounts
    gangs, whole = table.rows["gang"], table.rows["whole"]
    gone = case.mask(chosen)
    numbers = scale.order[(open_units & ~gone & ~np.isin(gangs, gangs[gone & whole]))[scale.order]]
    relief = np.zeros((len(short), len(numbers)), np.int64)
    for row, shortage in zip(relief, short):
        under = [q in accounts and shortage.account in accounts[q].lineage for q in table.queues]
        helps = np.array(under, np.bool_)[table.rows["queue"][numbers]]
        row += table.charged(shortage.pool)[numbers] * helps
    missing = np.array([[float(shortage.missing)] for shortage in short])
    covered = np.minimum(relief / missing, 1).sum(axis=0)
    order = np.argsort(scale.roughly[numbers] / np.maximum(covered, 1e-30), kind="stable")
    order = order[covered[order] > 0]

    picked: list[tuple[int, list[int], object]] = []
    alike: Counter[object] = Counter()
    for index in order[: 20 * _MOST_ITEMS].tolist():
        number, amounts = int(numbers[index]), relief[:, index].tolist()
        unit = table.units[number]
        owner = unit.gang.queue if unit.whole and not unit.alternative else (unit.gang, unit.whole)
        kind = owner, unit.charges, scale.size(number)
        if any(n and alike[kind] * n < s.missing for n, s in zip(amounts, short)):
            alike[kind] += 1
            picked.append((number, amounts, kind))
    effort.incomplete |= len(picked) > _MOST_ITEMS or len(order) > 20 * _MOST_ITEMS
    effort.spend(40 + len(picked))
    picked = sorted(picked[:_MOST_ITEMS], key=lambda entry: scale.ties[entry[0]])
    costs, _ = scale.costs([number for number, _, _ in picked])
    return [
        Item(number, amounts, cost, kind, (unit.gang, unit.whole) if unit.alternative else None)
        for (number, amounts, kind), cost in zip(picked, costs)
        for unit in [table.units[number]]
    ]
