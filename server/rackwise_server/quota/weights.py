"""Divides a cluster among queues by weight, giving none more than it wants."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..model.values import FlavorResource
from .tree import QueueNode

_WEIGHT_SCALE = 10**6


class Bid(NamedTuple):
    weight: int
    least: int
    most: int


def shares_of(
    root: QueueNode, key: FlavorResource, total: int, demands: Mapping[str, int]
) -> dict[str, int]:
    """Each leaf's part of the total. Every parent divides its own part among its children."""
    bids: dict[str, Bid] = {}

    def gather(queue: QueueNode) -> Bid:
        below = [gather(child) for child in queue.children]
        least = max(queue.guarantee.get(key, 0), sum(bid.least for bid in below))
        wanted = sum(bid.most for bid in below) if below else demands.get(queue.name, 0)
        most = max(least, min(wanted, queue.ceiling.get(key, wanted)))
        bids[queue.name] = Bid(max(1, round(queue.spec.weight * _WEIGHT_SCALE)), least, most)
        return bids[queue.name]

    shares, waiting = {}, [(root, min(total, gather(root).most))]
    while waiting:
        queue, amount = waiting.pop()
        if queue.children:
            waiting += zip(queue.children, divide(amount, [bids[c.name] for c in queue.children]))
        else:
            shares[queue.name] = amount
    return shares


def divide(total: int, bids: Sequence[Bid]) -> list[int]:
    """Parts in proportion to the weights, each within its bounds, rounded down.

    Each round settles the bids that are out of bounds on the side that is further out in all: the
    level for the rest then moves the way that keeps them out.
    """
    parts = [bid.least for bid in bids]
    unsettled = {index: bid for index, bid in enumerate(bids) if bid.most > bid.least}
    total -= sum(bid.least for bid in bids if bid.most <= bid.least)
    while unsettled:
        weights = sum(bid.weight for bid in unsettled.values())
        short = {i: b.least * weights - total * b.weight for i, b in unsettled.items()}
        over = {i: total * b.weight - b.most * weights for i, b in unsettled.items()}
        short, over = ({i: n for i, n in gaps.items() if n > 0} for gaps in (short, over))
        if not short and not over:
            for index, bid in unsettled.items():
                parts[index] = total * bid.weight // weights
            break
        raises = sum(short.values()) > sum(over.values())
        for index in short if raises else over:
            bid = unsettled.pop(index)
            parts[index] = bid.least if raises else bid.most
            total -= parts[index]
    return parts
