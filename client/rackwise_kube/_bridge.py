"""Puts the parts together, and runs them until one fails or the caller cancels."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog
from aiohttp import web

from rackwise import AsyncClient
from rackwise_kube._api import Api, ApiError
from rackwise_kube._cluster import Cluster
from rackwise_kube._enforcer import Enforcer
from rackwise_kube._mirror import Mirror
from rackwise_kube._reflector import Reflector
from rackwise_kube._resources import BUDGETS, MIRRORED
from rackwise_kube._rights import Rights
from rackwise_kube._settings import Settings

log = structlog.get_logger()

_PROBE_SECONDS = 2
_NOT_MIRRORED = (
    "Kueue's Configuration; KAI's minimum runtimes and its limits on non-preemptible work; "
    "other schedulers' independent pods as victims"
)


class _Upstream:
    """The API server, as the reflectors and a probe find it."""

    def __init__(self, api: Api, readers: list[Reflector | Rights]) -> None:
        self.readers = readers
        self._api = api
        self._answers = True

    def is_current(self) -> bool:
        return self._answers and all(reader.current for reader in self.readers)

    async def probe(self) -> None:
        """A server that hangs, or has lost its etcd, leaves watches open and quiet."""
        while True:
            try:
                await self._api.check_ready()
                self._answers = True
            except ApiError as error:
                if self._answers:
                    log.warning("the API server is not ready", cause=str(error))
                self._answers = False
            await asyncio.sleep(_PROBE_SECONDS)


async def run(client: AsyncClient, settings: Settings) -> None:
    """Outages of either side are waited out. It raises what a retry cannot mend."""
    cluster = Cluster(settings)
    of_the_mode = () if settings.enforce else (BUDGETS,)
    kinds = settings.kinds
    resources = dict.fromkeys((*MIRRORED, *kinds.described, *kinds.suspendable, *of_the_mode))
    async with Api(settings) as api:
        reflectors = [Reflector(api, kind, cluster.take, cluster.set_access) for kind in resources]
        rights = [Rights(api, cluster.set_may_steer)] if settings.enforce else []
        upstream = _Upstream(api, [*reflectors, *rights])
        mirror = Mirror(client, cluster, settings, upstream.is_current)
        async with _serving_health(settings.health, lambda: mirror.ready):
            log.info("started", mode="enforce" if settings.enforce else "shadow")
            log.info("only `plan -f` on a saved cluster applies these", rules=_NOT_MIRRORED)
            try:
                async with asyncio.TaskGroup() as tasks:
                    for reader in upstream.readers:
                        tasks.create_task(reader.run())
                    tasks.create_task(upstream.probe())
                    tasks.create_task(mirror.run())
                    if settings.enforce:
                        tasks.create_task(Enforcer(api, client, cluster, mirror, settings).run())
            except ExceptionGroup as failures:
                raise _first(failures) from None


def _first(failure: Exception) -> Exception:
    return _first(failure.exceptions[0]) if isinstance(failure, ExceptionGroup) else failure


@asynccontextmanager
async def _serving_health(
    address: tuple[str, int] | None, is_ready: Callable[[], bool]
) -> AsyncIterator[None]:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        if is_ready():
            return web.Response(text="ok\n")
        return web.Response(status=503, text="the cluster is not mirrored; see the log\n")

    application = web.Application()
    application.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        if address:
            await web.TCPSite(runner, *address).start()
        yield
    finally:
        await runner.cleanup()
