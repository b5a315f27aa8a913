"""`rackwise explain`."""

from collections.abc import Sequence

import click

from rackwise import ExplainResponse, ForecastResponse, GetWorkloadResponse, State
from rackwise_server.cli._cluster import cluster_options, open_cluster
from rackwise_server.cli._decisions import details, kind_word, when
from rackwise_server.cli._forecasts import forecast_if_offered, start_in_full
from rackwise_server.cli._names import find_workload
from rackwise_server.cli._options import Server, output_option
from rackwise_server.cli._output import Outline, message_json, show, show_json
from rackwise_server.cli._plans import add_reason, paths_of, plan_outline
from rackwise_server.cli._words import amount, enum_word, some

_STORY_SHOWN = 10
_ONLY_OF_FORECASTS = ("END_UNKNOWN", "TOO_FAR_AHEAD")


@click.command("explain")
@click.argument("workload")
@output_option
@cluster_options
def command(workload: str, as_json: bool, files: Sequence[str], server: Server) -> None:
    """Give the one reason why WORKLOAD (namespace/name) waits, with numbers.

    For a victim, say who evicted it and why.
    """
    cluster = open_cluster(files, server)
    stored = find_workload(cluster, workload, any_kind=True)
    answer = cluster.explain(stored.workload.name)
    waits = answer.state in (State.STATE_PENDING, State.STATE_HOLDING)
    ahead = forecast_if_offered(cluster, stored.workload.name) if waits else ForecastResponse()
    if as_json:
        show_json(
            message_json(answer) | ({"forecast": ahead.forecasts[0]} if ahead.forecasts else {})
        )
        return
    outline = _outline(stored, answer)
    for found in ahead.forecasts:
        if found.HasField("expected_start") or found.reason.code in _ONLY_OF_FORECASTS:
            outline.add(f"forecast: {start_in_full(found, ahead.time)}").add(found.reason.message)
    if answer.plan.assignments:
        planned = plan_outline(answer.plan, paths_of(answer.plan, cluster))
        outline.add("its plan", *planned.spans[1:]).branches += planned.branches
    if stored.story:
        story = outline.add("story")
        for decision in stored.story[-_STORY_SHOWN:]:
            story.add((when(decision), "dim"), f"  {kind_word(decision)}  {details(decision)}")
    show(outline)


def _outline(stored: GetWorkloadResponse, answer: ExplainResponse) -> Outline:
    status = stored.workload
    state = enum_word(State.Name(answer.state), "STATE_")
    queue = f"queue {status.queue}" if status.queue else "no queue"
    outline = Outline(
        [(status.name, "bold"), f": {state}", (f" ({queue}, priority {status.priority})", "dim")]
    )
    add_reason(outline, answer.reason)
    if status.nodes:
        outline.add(f"its nodes: {some(sorted(status.nodes))}")
    if answer.evicted_by:
        outline.add(f"last evicted for {answer.evicted_by}")
    if not all(name in answer.reason.message for name in answer.awaited):
        outline.add(f"waits for these to leave: {some(answer.awaited)}")
    if answer.ahead_count:
        outline.add(f"ahead of it: {some(answer.ahead, total=answer.ahead_count)}")
    for shortage in answer.shortages:
        _add_shortage(outline, shortage)
    if answer.state != State.STATE_PENDING:
        return outline
    if removals := [step for step in answer.filters if step.removed]:
        filters = outline.add("nodes ruled out")
        for step in removals:
            filters.add(f"{step.name}: {step.removed:,}")
    if answer.largest_fit < status.waiting:
        outline.add(
            f"the most that would fit now: {answer.largest_fit:,} of {status.waiting:,} pods"
        )
    return outline


def _add_shortage(outline: Outline, shortage: ExplainResponse.Shortage) -> None:
    resource = shortage.resource
    flavor = f" in {shortage.flavor}" if shortage.flavor else ""
    branch = outline.add(
        f"queue {shortage.queue} is short of {resource}{flavor}: "
        f"{amount(resource, shortage.needed)} needed, "
        f"{amount(resource, shortage.available)} available"
    )
    for queue, borrowed in sorted(shortage.borrowers.items(), key=lambda b: (-b[1], b[0])):
        branch.add(f"{queue} borrows {amount(resource, borrowed)}")
