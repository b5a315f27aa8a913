"""The rows of the victim program which say that all of a gang's pods have room.

There is a variable for the pods of each shape on each node, and one for each domain that a group
with a required level could take. The pods on a node take no more than is free there or freed by
victims, and each shape has its count, in whole slices, inside the domain that its group takes.

Those rows alone are exact, but their linear relaxation would pay for a part of each victim and
spread a group thinly over many domains. Rows that tie a node's pods to each single victim, and to
the domain's variable, rule much of that out, which is what lets the solver finish.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from ..model.values import Ints, Mask
from ..placement.layout import Group, Layout, Shape
from ..topology.tree import Tree
from .context import PreemptionContext
from .program import Program


class _Choice(Struct, frozen=True):
    """The cells of a layer that some pods may take, each with the variable that says they do."""

    layer: int
    cells: dict[int, int]


class _Node(Struct, frozen=True):
    """One node. Amounts are by resource, in the order of `RoomRows.resources`."""

    free: list[int]
    freed: dict[int, list[int]] = {}
    """By each candidate on it."""
    pods: dict[int, list[int]] = {}
    """For each variable that counts pods here, what one of them takes."""


class RoomRows:
    """The nodes that each shape may use, and the candidates on them."""

    def __init__(
        self, context: PreemptionContext, usable: Mapping[Shape, Ints], eligible: Mask
    ) -> None:
        """`usable` has node ids in the order of their tree, so that ids decide nothing."""
        self._usable, table = usable, context.table
        self._whole, self._overlaps = table.rows["whole"], table.rows["overlaps"]
        self._counted = self._whole | ~table.of_gangs(eligible & self._whole)
        self.resources = sorted({resource for shape in usable for resource in shape.needs})
        ids = list(dict.fromkeys(node for nodes in usable.values() for node in nodes.tolist()))
        free = np.array([context.capacity.row(resource)[ids] for resource in self.resources])
        self._nodes = dict(zip(ids, map(_Node, free.T.tolist())))
        owners, homes = table.entries["candidate"], table.entries["node"]
        entries = np.flatnonzero(eligible[owners] & np.isin(homes, ids))
        entries = entries[np.argsort(owners[entries], kind="stable")]
        amounts = table.amounts(table.requested(self.resources), entries).T.tolist()
        for number, node, row in zip(owners[entries].tolist(), homes[entries].tolist(), amounts):
            freed = self._nodes[node].freed
            freed[number] = [a + b for a, b in zip(row, freed[number])] if number in freed else row
        self.candidates: list[int] = np.unique(owners[entries]).tolist()

    def add_to(self, program: Program, layout: Layout, victims: Mapping[int, int]) -> None:
        """`victims` has the variable of each of its candidates."""
        self._program, self._victims = program, victims
        program.at_least({(always := program.variable()): 1}, 1)
        for tree, root in layout:
            self._add_group(tree, root, _Choice(len(tree.layers) - 1, {0: always}))
        for node in self._nodes.values():
            self._add_node(node)

    def _add_group(self, tree: Tree, group: Group, within: _Choice) -> None:
        program = self._program
        if group.required is not None and group.required < within.layer:
            layer, outer = tree.layers[group.required], tree.layers[within.layer]
            reached = (layer.cells_at(tree.positions(self._usable[s])) for s in group.shapes)
            inner: dict[int, dict[int, int]] = {cell: {} for cell in within.cells}
            cells = {}
            for cell in sorted(set.intersection(*(set(each.tolist()) for each in reached))):
                if (parent := outer.cell_at(layer.edges[cell])) in inner:
                    cells[cell] = program.variable()
                    inner[parent][cells[cell]] = 1
            for parent, taken in inner.items():
                program.at_least(taken | {within.cells[parent]: -1}, 0)
                program.at_most(taken | {within.cells[parent]: -1}, 0)
            within = _Choice(group.required, cells)
        for member in group.members:
            self._add_group(tree, member, within)
        if not group.members:
            self._add_shape(tree, group.shapes[0], within)

    def _add_shape(self, tree: Tree, shape: Shape, within: _Choice) -> None:
        program, ids = self._program, self._usable[shape]
        positions = tree.positions(ids)
        cells = tree.layers[within.layer].cells_at(positions).tolist()
        bundle = max([1, *(size for at, size in shape.slices if at == 0)])
        need = [shape.needs.get(resource, 0) * bundle for resource in self.resources]
        supply: list[tuple[int, int, int]] = []  # A position, a variable and its pods.
        for node, position, cell in zip(ids.tolist(), positions.tolist(), cells):
            if cell in within.cells:
                pods = self._pods_on(
                    self._nodes[node], need, shape.count // bundle, within.cells[cell]
                )
                supply.append((position, pods, bundle))

        def by_cell(layer: int) -> dict[int, dict[int, int]]:
            terms: dict[int, dict[int, int]] = defaultdict(dict)
            for position, variable, pods in supply:
                terms[tree.layers[layer].cell_at(position)][variable] = pods
            return terms

        for at, size in sorted(each for each in shape.slices if 0 < each[0] < within.layer):
            parts, supply = by_cell(at), []
            for cell, terms in parts.items():
                slices = program.variable(min(shape.count, program.most(terms)) // size)
                program.at_least(terms | {slices: -size}, 0)
                supply.append((tree.layers[at].edges.item(cell), slices, size))
        totals = by_cell(within.layer)
        for cell, taken in within.cells.items():
            program.at_least(totals[cell] | {taken: -shape.count}, 0)

    def _pods_on(self, node: _Node, need: list[int], count: int, taken: int) -> int:
        """A variable for a shape's pods on the node, which has none unless its cell is `taken`."""
        program = self._program

        def slots(free: Sequence[int]) -> int:
            return max(0, min(count, *(room // n for room, n in zip(free, need) if n)))

        freed = (amounts for number, amounts in node.freed.items() if self._counted[number])
        cleared = [sum(column) for column in zip(node.free, *freed)]
        most = slots(cleared)
        node.pods[pods := program.variable(most)] = need
        program.at_most({pods: 1, taken: -most}, 0)
        for number, amounts in node.freed.items():
            spared = slots([room - amount for room, amount in zip(cleared, amounts)])
            if spared < most and not self._overlaps[number]:
                program.at_most({pods: 1, taken: -spared, self._victims[number]: spared - most}, 0)
        return pods

    def _add_node(self, node: _Node) -> None:
        program = self._program
        for index, free in enumerate(node.free):
            taken = {pods: need[index] for pods, need in node.pods.items() if need[index]}
            if not taken or program.most(taken) <= free:
                continue
            terms = Counter(taken)
            for number, amounts in node.freed.items():
                terms[self._victims[number]] -= amounts[index]
            if free < 0:  # An overfull node needs mending only if it is used.
                used, counts = program.variable(), dict.fromkeys(taken, 1)
                program.at_most(counts | {used: -program.most(counts)}, 0)
                terms[used], free = -free, 0
            program.at_most(terms, free)
