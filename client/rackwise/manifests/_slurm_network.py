"""Slurm's switches and blocks as HyperNodes, whichever file they were written in."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, product

from rackwise.manifests._errors import ManifestError, show
from rackwise.manifests._host_lists import HostLists, check_name_length
from rackwise.v1.objects_pb2 import HyperNode


def unsupported(form: str) -> ManifestError:
    return ManifestError(
        f"{form} are not read, since Rackwise cannot keep a job on neighbouring nodes of one; "
        "describe the network as switches or blocks"
    )


class Network:
    """Takes switches, or else blocks, one at a time."""

    def __init__(self) -> None:
        self._hosts = HostLists()
        self._domains: dict[str, HyperNode] = {}
        self._sizes: list[int] = []
        self._is_tree: bool | None = None

    def add_switch(self, key: str, name: str, nodes: str, children: str) -> None:
        """`key` is what the file calls the name."""
        self._add(key, name, nodes, children, is_tree=True)
        if not (nodes or children):
            raise ManifestError(f"{show(name)} connects nothing; list its nodes or its switches")

    def add_block(self, key: str, name: str, nodes: str) -> None:
        self._add(key, name, nodes, "", is_tree=False)

    def set_block_sizes(self, sizes: list[int]) -> None:
        self._take_form(is_tree=False)
        if any(larger <= smaller or larger % smaller for smaller, larger in pairwise(sizes)):
            raise ManifestError(
                f"the block sizes {show(','.join(map(str, sizes)))} do not nest; make each a "
                "larger multiple of the one before"
            )
        self._sizes = sizes

    def _add(self, key: str, name: str, nodes: str, children: str, *, is_tree: bool) -> None:
        self._take_form(is_tree=is_tree)
        check_name_length(len(name), name)
        if not name or name in self._domains:
            raise ManifestError(f"{key} {show(name)} is empty or taken; give it its own name")
        self._domains[name] = HyperNode(
            name=name,
            tier=1,
            nodes=self._hosts.expand(nodes),
            children=self._hosts.expand(children),
        )

    def _take_form(self, *, is_tree: bool) -> None:
        if self._is_tree not in (None, is_tree):
            raise ManifestError("mixes switches and blocks; put each form in its own file")
        self._is_tree = is_tree

    def hyper_nodes(self) -> list[HyperNode]:
        if not self._is_tree:
            return [*self._domains.values(), *_aggregates(list(self._domains), self._sizes)]
        _set_heights(self._domains)
        switches = _without_parallel(self._domains)
        children = {child for switch in switches for child in switch.children}
        # Slurm gives a job only nodes that some switch joins.
        if len(roots := [switch for switch in switches if switch.name not in children]) > 1:
            for root in roots:
                root.isolated = True
        return switches


def _without_parallel(switches: dict[str, HyperNode]) -> list[HyperNode]:
    """Leaves out each switch that joins only what another of its tier does, as in a fat tree."""
    stand_ins: dict[str, str] = {}
    for tier in sorted({switch.tier for switch in switches.values()}):
        members = {}
        for switch in (switch for switch in switches.values() if switch.tier == tier):
            switch.children[:] = dict.fromkeys([stand_ins.get(c, c) for c in switch.children])
            members[switch.name] = [
                *product(["node"], switch.nodes),
                *product(["switch"], switch.children),
            ]
        parents: dict[tuple[str, str], str] = {}
        for name in sorted(members, key=lambda name: -len(members[name])):
            known = {parents.get(member) for member in members[name]}
            if len(known) == 1 and (twin := known.pop()):
                stand_ins[name] = twin
            else:
                parents.update((m, name) for m in members[name] if m not in parents)
    return [switch for switch in switches.values() if switch.name not in stand_ins]


def _set_heights(switches: dict[str, HyperNode]) -> None:
    for switch in switches.values():
        for child in switch.children:
            if child not in switches:
                raise ManifestError(
                    f"{show(child)} is not defined; add a switch of that name",
                    object=f"Switch {switch.name}",
                    field="Switches",
                )
    order = TopologicalSorter({name: switch.children for name, switch in switches.items()})
    try:
        for name in order.static_order():
            below = (switches[child].tier for child in switches[name].children)
            switches[name].tier = 1 + max(below, default=0)
    except CycleError as error:
        loop = error.args[1]
        raise ManifestError(
            f"lies under itself, by way of {show(loop[-2])}; remove one link of the loop",
            object=f"Switch {loop[0]}",
            field="Switches",
        ) from None


def _aggregates(blocks: list[str], sizes: list[int]) -> Iterator[HyperNode]:
    """Joins neighbouring blocks into each larger size: pairs, fours and so on if none is given."""
    fan_outs = [larger // smaller for smaller, larger in pairwise(sizes)]
    # For each domain of the tier below: its name, its first block and its last.
    below = [(name, name, name) for name in blocks]
    for tier, fan_out in enumerate(fan_outs if sizes else [2] * len(blocks).bit_length(), 2):
        groups = [below[start : start + fan_out] for start in range(0, len(below), fan_out)]
        below = []
        for group in groups:
            if len(group) == 1:
                below += group
                continue
            first, last = group[0][1], group[-1][2]
            below.append((f"{first}-to-{last}", first, last))
            yield HyperNode(name=below[-1][0], tier=tier, children=[name for name, _, _ in group])
