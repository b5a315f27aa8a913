"""The cheap ways to free some amounts from a handful of items, by branch and bound.

Items are tried in order of cost over what they cover, so the first set found is the greedy one. A
branch ends when the items left cannot cover the rest, or when it costs more than the best so far.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import add, ge, sub

from msgspec import Struct

from ..placement.budget import Budget


class Item(Struct, frozen=True, eq=False):
    """One candidate, and what its eviction frees of each amount."""

    number: int
    amounts: Sequence[int]
    cost: int
    kind: object
    """Items of one kind differ only in tie order, so each branch tries just the first of them."""
    overlap: tuple[object, bool] | None = None
    """Its gang and whether it is the whole of it, if the gang has candidates of both kinds."""


def min_covers(
    lacking: Sequence[int],
    items: Sequence[Item],
    budget: Budget,
    steps: int,
    *,
    cheapest_only: bool,
    accept: Callable[[list[Item]], bool] | None = None,
) -> list[list[Item]]:
    """Sets of items that free what is lacking, and from which none could be left out.

    With `cheapest_only`, each is cheaper than the one before. `accept` can refuse a set, and with
    it every larger one. At most `steps` branches are taken beyond the greedy set's.
    """
    rows = [row for row, amount in enumerate(lacking) if amount > 0]
    wanted = [lacking[row] for row in rows]
    useful = [(item, cut) for item in items if any(cut := [item.amounts[row] for row in rows])]
    if len(useful) == 1 and accept is None:
        [(item, amounts)] = useful
        return [[item]] if all(map(ge, amounts, wanted)) else []
    dearest = max((item.cost for item, _ in useful), default=0) or 1

    def unit_price(entry: tuple[Item, list[int]]) -> tuple[float, int]:
        item, amounts = entry
        covered = sum(min(amount, need) / need for amount, need in zip(amounts, wanted))
        return round(item.cost / dearest / covered, 9), item.cost

    useful.sort(key=unit_price)
    # For each index, what the items from there on free together.
    reach = list(accumulate((a for _, a in reversed(useful)), lambda x, y: list(map(add, x, y))))
    reach.reverse()
    found: list[list[Item]] = []
    chosen: list[int] = []
    limit: int | None = None
    left = steps + len(useful)

    def extend(start: int, need: list[int], cost: int) -> None:
        nonlocal limit, left
        tried = set()
        for index in range(start, len(useful)):
            item, amounts = useful[index]
            if any(most < amount for most, amount in zip(reach[index], need)):
                return
            if left <= 0 or len(chosen) >= budget.COVER_DEPTH:
                budget.incomplete = True
                return
            if item.kind in tried or (limit is not None and cost + item.cost >= limit):
                continue
            tried.add(item.kind)
            if not any(amount and n > 0 for amount, n in zip(amounts, need)):
                continue
            if item.overlap and any(_overlap(item, useful[other][0]) for other in chosen):
                continue
            left -= 1
            chosen.append(index)
            if accept is None or accept([useful[other][0] for other in chosen]):
                rest = list(map(sub, need, amounts))
                if max(rest) > 0:
                    extend(index + 1, rest, cost + item.cost)
                else:
                    found.append(_drop_redundant([useful[other] for other in chosen], rest))
                    if cheapest_only:
                        limit = sum(kept.cost for kept in found[-1])
            chosen.pop()

    extend(0, wanted, 0)
    budget.spend(2 * (steps + len(useful) - left))
    return found


def _overlap(a: Item, b: Item) -> bool:
    """Whether one is a whole gang and the other a pod of it, which frees nothing more."""
    return bool(a.overlap and b.overlap and a.overlap[0] is b.overlap[0] and a.overlap != b.overlap)


def _drop_redundant(chosen: list[tuple[Item, list[int]]], rest: list[int]) -> list[Item]:
    """Drops the items that later ones made needless, the dearest first."""
    kept = []
    for item, amounts in sorted(chosen, key=lambda entry: -entry[0].cost):
        if max(without := list(map(add, rest, amounts))) <= 0:
            rest = without
        else:
            kept.append(item)
    return kept
