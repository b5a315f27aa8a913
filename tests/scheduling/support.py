"""Reads a world as its users would. Every scenario also runs under the simulation's auditor."""

from msgspec.structs import replace

from rackwise_server.analysis.explain import explain, waiting_reason
from rackwise_server.cycle.order import waiting_by_queue
from rackwise_server.lifecycle.release import Action
from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import DecisionKind
from rackwise_server.model.objects import Kind
from rackwise_server.planner.plan import PlanOptions
from tests.simulation.recount import seats_in


def _in_state(world, state):
    return sorted(name for name, gang in world.snapshot.gangs.items() if gang.state.name == state)


def running(world):
    return _in_state(world, "RUNNING")


def holding(world):
    return _in_state(world, "HOLDING")


def decided(world, kind):
    return [decision for decision in world.decisions if decision.kind is kind]


def evicted(world):
    """A name for each eviction ever ordered."""
    return sorted(decision.workload for decision in decided(world, DecisionKind.EVICTING))


def started(world):
    return [decision.workload for decision in decided(world, DecisionKind.ADMITTED)]


def holds_ended(world):
    return [(d.workload, d.reason.code) for d in decided(world, DecisionKind.HOLD_ENDED)]


def nodes_of(record):
    return sorted(seat[3] for seat in seats_in(record.assignments))


def seats(world, name):
    return nodes_of(world.standing(name).admission)


def why(world, name):
    """The reason that its status gives."""
    gang, options = world.snapshot.gangs[name], PlanOptions(world.now, victims=True)
    return world.cycle.failures.get(name) or waiting_reason(
        world.snapshot, gang, _ahead(world, gang), options, trusted=world.trusted
    )


def explained(world, name):
    gang, options = world.snapshot.gangs[name], PlanOptions(world.now, victims=True)
    return explain(world.snapshot, gang, _ahead(world, gang), [], options, trusted=world.trusted)


def _ahead(world, gang):
    line = waiting_by_queue(world.snapshot)[gang.queue_key]
    return [other for other in line if other.position() < gang.position()]


def exits(world, *names):
    """Each victim is gone, and so asks to run again."""
    for name in names:
        assert world.release(name, world.standing(name).eviction)


def refuses(world, name):
    assert world.release(name, world.standing(name).eviction, Action.REFUSE_EVICTION)


def finishes(world, *names):
    for name in names:
        assert world.release(name, world.standing(name).admission)


def settle(world):
    """Victims exit until there are none."""
    for _ in range(30):
        if not (leaving := _in_state(world, "EVICTING")):
            return
        exits(world, leaving[0])
    raise AssertionError(f"evictions never stop: {evicted(world)}")


def arrive(world, *workloads):
    """One after another, a second apart."""
    for workload in workloads:
        world.wait(1)
        world.apply(workload)


def edit(world, kind, name, **fields):
    world.apply(replace(world.snapshot.get(kind, name), **fields))


def bind(world, name):
    """Binds the workload's Pods to their seats."""
    pods = world.snapshot.objects[Kind.POD]
    given = seats_in(world.standing(name).admission.assignments)
    world.apply(*(replace(pods[pod], node=node) for _, _, pod, node, *_ in given if pod in pods))


def delete(world, kind, *names):
    world.apply(*(Delete(kind, name) for name in names))
