"""For the web page: whether the server is there, and the cluster in a few counts."""

from collections import Counter

from fastapi import APIRouter, Response

from rackwise.v1 import scheduler_pb2 as pb

from ..analysis.problems import damaged
from ..model.decisions import State
from ..service.reader import Reader
from ..state.snapshot import Snapshot
from .models import Header, Model, Reply
from .routing import TheService, answer

router = APIRouter(prefix="/page", include_in_schema=False)


class _Pulse(Reply):
    time: float
    trusted: bool
    is_writer: bool
    writer: str


@router.get("/pulse")
async def pulse(service: TheService) -> _Pulse:
    """Answered on the event loop, so that busy readers do not make the server look dead."""
    view = service.view
    return _Pulse(
        header=Header.model_validate(view.header()),
        time=service.writer.clock(),
        trusted=view.trusted,
        is_writer=view.is_writer,
        writer=view.writer,
    )


class _Counts(Model):
    waiting: int
    running: int
    damaged: int
    borrowing: int
    problems: int
    preemptions: int


@router.get("/counts")
async def counts(service: TheService) -> Response:
    def ask(reader: Reader) -> _Counts:
        states = reader.cached(_states)
        return _Counts(
            waiting=states[State.PENDING] + states[State.HOLDING],
            running=states[State.RUNNING] + states[State.EVICTING],
            damaged=len(reader.cached(damaged)),
            borrowing=reader.cached(_borrowing_queues),
            problems=len(reader.problems()),
            preemptions=reader.list_preemptions(pb.ListPreemptionsRequest()).totals.count,
        )

    return await answer(service, ask)


def _states(snapshot: Snapshot) -> Counter[State]:
    return Counter(gang.state for gang in snapshot.gangs.values())


def _borrowing_queues(snapshot: Snapshot) -> int:
    used = snapshot.current.quota.used
    return sum(
        any(used(q, key) > n for key, n in q.share.items()) for q in snapshot.queues.values()
    )
