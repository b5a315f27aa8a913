"""The forecast for all that wait, which every open page shares."""

import asyncio

from rackwise.v1 import scheduler_pb2 as pb

from ..service.executors import Lane
from ..service.forecasts import forecast
from ..service.service import Service

_PATIENCE = 1.0


class LatestForecast:
    """A run forward may take longer than a page should wait, so it belongs to no one request."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._last: pb.ForecastResponse | None = None
        self._running: asyncio.Task[pb.ForecastResponse] | None = None

    async def get(self) -> pb.ForecastResponse | None:
        """A new one if it comes soon enough, and else the last, if there is one."""
        if not self._running:
            asking = self._service.read(lambda r: forecast(r, pb.ForecastRequest()), Lane.FORECASTS)
            self._running = asyncio.create_task(asking)
            self._running.add_done_callback(self._finished)
        done, _ = await asyncio.wait([self._running], timeout=_PATIENCE)
        return done.pop().result() if done else self._last

    def _finished(self, task: asyncio.Task[pb.ForecastResponse]) -> None:
        self._running = None
        if not (task.cancelled() or task.exception()):
            self._last = task.result()
