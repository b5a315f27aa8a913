"""A decision, in a line."""

from rackwise import Decision, DecisionKind
from rackwise_server.cli._plans import leavers, pods_summary
from rackwise_server.cli._times import show_moment
from rackwise_server.cli._words import enum_word, some


def when(decision: Decision) -> str:
    return show_moment(decision.time)


def kind_word(decision: Decision) -> str:
    if decision.kind not in DecisionKind.values():  # From a newer server.
        return f"kind-{decision.kind}"
    return enum_word(DecisionKind.Name(decision.kind), "DECISION_KIND_")


def details(decision: Decision) -> str:
    match decision.kind:
        case DecisionKind.DECISION_KIND_ADMITTED:
            assignments = decision.admission.assignments
            nodes = dict.fromkeys(node for assignment in assignments for node in assignment.nodes)
            return f"{pods_summary(assignments)}: {some(nodes, 4)}"
        case DecisionKind.DECISION_KIND_HELD:
            hold = decision.hold
            awaited = some(hold.victims, 4) or "running work to end"
            if hold.HasField("start_by"):
                return f"{pods_summary(hold.assignments)}: {decision.reason.message}"
            return f"{pods_summary(hold.assignments)}, waiting for {awaited}"
        case DecisionKind.DECISION_KIND_EVICTING:
            eviction = decision.eviction
            extent = leavers(eviction.whole, eviction.pods, eviction.ranks)
            return f"({extent}) {decision.reason.message}"
    return decision.reason.message
