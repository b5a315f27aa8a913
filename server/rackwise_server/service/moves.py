"""A `PlanMoves` request, read and answered."""

from rackwise.v1 import objects_pb2
from rackwise.v1 import scheduler_pb2 as pb

from ..model.decisions import Plan
from ..model.objects import Level
from ..model.reasons import Code, RefusedError
from ..planner.emptying import plan_emptying
from ..planner.movers import Movers
from ..planner.moves import plan_moves
from ..planner.plan import PlanOptions
from ..planner.unschedulable import as_plan
from ..state.snapshot import Snapshot
from ..topology.tree import TOP, Tree
from ..wire import fields as f
from ..wire.read_workloads import level
from .plans import find_domain, gang_named


def level_named(name: str) -> objects_pb2.Level:
    """As a person types it: a tier's number, or else a label or a tier's name."""
    is_number = name.isascii() and name.isdigit() and len(name) < 9
    return objects_pb2.Level(tier=int(name)) if is_number else objects_pb2.Level(label=name)


def moves_for(snapshot: Snapshot, request: pb.PlanMovesRequest, options: PlanOptions) -> Plan:
    movers = Movers(options.now, request.movable_only, request.commit)
    match request.WhichOneof("goal"):
        case "workload":
            gang = gang_named(snapshot, "workload", request.workload)
            return as_plan(gang, plan_moves(snapshot, gang, options, movers))
        case "empty":
            tree, domain = find_domain(snapshot, "empty", request.empty)
            if domain == TOP:
                raise f.invalid("empty.path", "it is empty; name the domain to empty")
            return plan_emptying(snapshot, tree, [domain], options, movers)
        case "any":
            tree, domains = domains_of(snapshot, f.within("any", level, request.any))
            return plan_emptying(snapshot, tree, domains, options, movers)
    raise f.invalid("goal", "there is none; give a workload, a domain to empty, or a level")


def domains_of(snapshot: Snapshot, wanted: Level) -> tuple[Tree, list[int]]:
    """Those that have a usable node. A level's name may be given by its last part."""
    name, usable = wanted.label or wanted.tier_name, snapshot.fleet.usable()
    for tree in snapshot.forest.shown():
        found = [
            index
            for index, domain in enumerate(tree.domains)
            if index != TOP and usable[tree.nodes_under(index)].any()
            if domain.tier == wanted.tier or (name and name in _names(domain.level))
        ]
        if found:
            return tree, found
    trees = snapshot.forest.shown()
    known = dict.fromkeys(d.level or str(d.tier) for tree in trees for d in tree.domains[1:])
    mend = f"use one of {', '.join(known)}" if known else "add a Topology or HyperNodes"
    raise RefusedError(Code.NOT_FOUND, f"no domain is of the level {wanted}; {mend}", "any")


def _names(level: str) -> tuple[str, str]:
    return level, level.rpartition("/")[2]
