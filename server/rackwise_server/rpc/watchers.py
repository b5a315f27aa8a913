"""The streams of decisions.

A watcher has a position in the history, and no buffer. One task waits for news on behalf of all of
them, and wakes them in rounds. A change that decides nothing wakes nobody. Sending a message costs
the same however many decisions it holds, so the more watchers there are, the longer the pause
between two rounds: their share of the server's time stays small, however fast decisions come.
"""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from rackwise.v1 import scheduler_pb2 as pb

from ..model.reasons import Code, RefusedError
from ..service.executors import Limiter
from ..service.history import END_OF_REVISION, Position, weight
from ..service.service import Service
from ..service.view import View
from ..wire import limits
from ..wire.decisions import fill_decision

_MOST_SENT = 500
_MOST_SENT_WEIGHT = 50_000
_MOST_SHARED = 8
"""Replies kept in a round. A watcher that is far behind would otherwise add many large ones."""
_PAUSE_PER_WATCHER = 0.002
"""Seconds between two rounds, for each watcher but the first."""
_ADRIFT_SECONDS = 5.0
"""How long a replica that knows of no writer keeps its watchers. An election takes less."""


@dataclass(frozen=True, slots=True)
class _Reply:
    message: pb.WatchDecisionsResponse
    position: Position
    """Where the watcher stands once it has the message."""
    has_more: bool


@dataclass(slots=True)
class _Round:
    """The time from one piece of news to the next."""

    over: asyncio.Event = field(default_factory=asyncio.Event)
    failure: RefusedError | None = None
    """Why every watch ends with this round."""
    replies: dict[Position, _Reply] = field(default_factory=dict)
    """Watchers at one position share a reply, and so stay together."""


class Watchers:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._limiter = Limiter(limits.WATCHERS, "watchers")
        self._count = 0
        self._round = _Round()
        self._known: object = None
        """The news as of the start of the round."""
        self._waker: asyncio.Task[None] | None = None

    async def watch(
        self, request: pb.WatchDecisionsRequest
    ) -> AsyncIterator[pb.WatchDecisionsResponse]:
        """Keeps no view between replies, or each slow watcher would keep an old snapshot."""
        service = self._service
        with self._limiter.taking():
            position = _start(request, service.view, service.writer.leads)
            self._join()
            try:
                this_round, reply, sent = self._round, self._new_reply(position), None
                while True:
                    stale = tuple(reply.message.header.stale_sources)
                    if reply.message.decisions or stale != sent:
                        sent = stale
                        yield reply.message
                    if reply.has_more:
                        await asyncio.sleep(0)
                    else:
                        await this_round.over.wait()
                    if failure := this_round.failure or self._round.failure:
                        raise RefusedError(failure.code, failure.message)
                    this_round, reply = self._round, self._shared_reply(reply.position)
            finally:
                self._leave()

    def _join(self) -> None:
        self._count += 1
        if self._waker is None or self._waker.done():
            self._round, self._known = _Round(), _news_in(self._service.view)
            self._waker = asyncio.create_task(self._wake_on_news())

    def _leave(self) -> None:
        self._count -= 1
        if self._waker and not self._count:
            self._waker.cancel()
            self._waker = None

    def _shared_reply(self, position: Position) -> _Reply:
        replies = self._round.replies
        if (reply := replies.get(position)) is None:
            reply = self._new_reply(position)
            if len(replies) < _MOST_SHARED:
                replies[position] = reply
        return reply

    def _new_reply(self, position: Position) -> _Reply:
        view = self._service.view
        if _news_in(view) != self._known:
            # A source may be back before the waker looks, and this reply says that it is stale.
            self._known = None
        return _reply(view, position)

    async def _wake_on_news(self) -> None:
        try:
            while True:
                await self._await_news()
                self._known = _news_in(self._service.view)
                ended, self._round = self._round, _Round()
                ended.replies.clear()
                ended.over.set()
                await asyncio.sleep((self._count - 1) * _PAUSE_PER_WATCHER)
        except RefusedError as failure:
            self._round.failure = RefusedError(failure.code, failure.message)
            self._round.over.set()

    async def _await_news(self) -> None:
        """A replica that is cut off from etcd would stay quiet while the others decide."""
        service = self._service

        def is_news(view: View) -> bool:
            return _news_in(view) != self._known

        while not is_news(await service.until(lambda view: is_news(view) or _is_adrift(view))):
            try:
                async with asyncio.timeout(_ADRIFT_SECONDS):
                    await service.until(lambda view: is_news(view) or not _is_adrift(view))
            except TimeoutError:
                message = (
                    "this replica knows of no writer, so it may miss decisions; watch on another"
                )
                raise RefusedError(Code.NOT_WRITER, message) from None


def _news_in(view: View) -> object:
    """A value that changes when watchers have something to be told."""
    return view.history.last_revision(view.snapshot.revision), view.stale_sources


def _is_adrift(view: View) -> bool:
    return not (view.is_writer or view.writer)


def _start(request: pb.WatchDecisionsRequest, view: View, leads: bool) -> Position:
    position = (view.snapshot.revision, END_OF_REVISION)
    if request.HasField("after"):
        position = request.after.revision, request.after.index
    elif request.HasField("after_revision"):
        position = request.after_revision, END_OF_REVISION
    # A writer that is behind the watcher was restored from a backup. A follower may just lag.
    if request.store_id not in ("", view.store_id) or (
        leads and position[0] > view.snapshot.revision
    ):
        message = (
            "the position is not of this store; list the standings, and watch from their revision"
        )
        raise RefusedError(Code.POSITION_LOST, message, "store_id")
    return position


def _reply(view: View, position: Position) -> _Reply:
    revision = view.snapshot.revision
    decisions = view.history.after(position, revision, _MOST_SENT + 1)
    message, total = pb.WatchDecisionsResponse(header=view.header()), 0
    for index, decision in enumerate(decisions):
        if index == _MOST_SENT or total > _MOST_SENT_WEIGHT:
            message.header.revision = decision.revision - 1
            return _Reply(message, position, has_more=True)
        fill_decision(message.decisions.add(), decision)
        position, total = (decision.revision, decision.index), total + weight(decision)
    return _Reply(message, max(position, (revision, END_OF_REVISION)), has_more=False)
