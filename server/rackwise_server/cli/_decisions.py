"""Decisions, a line for each."""

from collections.abc import Sequence
from datetime import datetime

from rackwise import Client, Decision, DecisionKind
from rackwise_server.cli._failures import BadInputError
from rackwise_server.cli._names import find_workload
from rackwise_server.cli._output import note, show_table
from rackwise_server.cli._plans import leavers, pods_summary
from rackwise_server.cli._times import show_moment
from rackwise_server.cli._words import enum_word, some

KINDS = {
    enum_word(name, "DECISION_KIND_"): number for name, number in DecisionKind.items() if number
}


def past_decisions(
    client: Client,
    workload: str,
    queue: str,
    kinds: Sequence[str],
    since: datetime | None,
    until: datetime | None,
) -> list[Decision]:
    """The oldest first."""
    wanted = [KINDS[kind] for kind in kinds]
    found = client.decisions(since=since, until=until, workload=workload, queue=queue, kinds=wanted)
    decisions = list(found)[::-1]
    if not decisions:
        if queue and not any(status.queue.name == queue for status in client.queues()):
            note(f"note: there is no queue {queue!r}; `rackwise get queues` lists them")
        try:
            if workload:
                find_workload(client, workload)
        except BadInputError as unknown:
            note(f"note: {unknown.message}")
        note("note: a server keeps only its last 45,000 decisions or so")
    return decisions


def show_decisions(decisions: list[Decision]) -> None:
    rows = [
        [when(d), kind_word(d), d.workload, d.queue, d.reason.code, details(d)] for d in decisions
    ]
    show_table(["TIME", "KIND", "WORKLOAD", "QUEUE", "REASON", "DETAILS"], rows)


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
