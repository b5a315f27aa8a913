"""Puts the parts together, and runs them until one fails or the caller cancels."""

import asyncio

import structlog

from rackwise import AsyncClient
from rackwise_kube._api import Api, ApiError
from rackwise_kube._cluster import Cluster
from rackwise_kube._enforcer import Enforcer
from rackwise_kube._health import Status, serving
from rackwise_kube._lease import Lease
from rackwise_kube._mirror import Mirror
from rackwise_kube._reflector import Reflector
from rackwise_kube._resources import BUDGETS, MIRRORED
from rackwise_kube._rights import Rights
from rackwise_kube._settings import Settings
from rackwise_kube._witness import Witness

log = structlog.get_logger()

_PROBE_SECONDS = 2
_NOT_MIRRORED = (
    "Kueue's Configuration; KAI's minimum runtimes and its limits on non-preemptible work; "
    "other schedulers' independent pods as victims"
)


class _Upstream:
    """The API server, as the reflectors and a probe find it."""

    def __init__(self, api: Api, reflectors: list[Reflector], rights: list[Rights]) -> None:
        self._api = api
        self._reflectors = reflectors
        self._readers: list[Reflector | Rights] = [*reflectors, *rights]
        self._answers = True

    def is_current(self) -> bool:
        return self._answers and all(reader.current for reader in self._readers)

    def start(self, tasks: asyncio.TaskGroup) -> list[asyncio.Task[None]]:
        """Lists every kind afresh, and then watches it."""
        for reflector in self._reflectors:
            reflector.rewind()
        return [
            *(tasks.create_task(r.run()) for r in self._readers),
            tasks.create_task(self._probe()),
        ]

    async def _probe(self) -> None:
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


class _Bridge:
    def __init__(
        self, client: AsyncClient, api: Api, side_api: Api, cluster: Cluster, settings: Settings
    ) -> None:
        """`side_api` is for what even a standby writes: the Lease, and reviews of its rights."""
        self._settings = settings
        self._lease = (
            Lease(side_api, settings.lease, settings.lease_duration) if settings.lease else None
        )
        self._stands_by = self._lease is not None
        api.may_act = self._is_active
        kinds = settings.kinds
        of_the_mode = () if settings.enforce else (BUDGETS,)
        resources = dict.fromkeys((*MIRRORED, *kinds.described, *kinds.suspendable, *of_the_mode))
        mirror = self._mirror = Mirror(client, cluster, settings, self._is_current)
        witness = None if settings.enforce else Witness(client, cluster, mirror, self._is_active)
        enforcer = Enforcer(api, client, cluster, mirror, settings) if settings.enforce else None
        self._parts = [part for part in (mirror, witness, enforcer) if part]
        sink = witness.take if witness else cluster.take
        reflectors = [Reflector(api, kind, sink, cluster.set_access) for kind in resources]
        rights = [Rights(side_api, cluster.set_may_steer)] if settings.enforce else []
        upstream = self._upstream = _Upstream(api, reflectors, rights)
        self._status = Status(
            "enforce" if settings.enforce else "shadow",
            cluster,
            mirror,
            reflectors,
            self._is_active,
            is_ready=lambda: upstream.is_current() if self._stands_by else mirror.ready,
            tainted_nodes=lambda: enforcer.taints.count if enforcer else 0,
        )

    def _is_active(self) -> bool:
        return self._lease is None or self._lease.is_held

    def _is_current(self) -> bool:
        return self._is_active() and self._upstream.is_current()

    async def run(self) -> None:
        async with serving(self._settings.health, self._status):
            log.info("started", mode=self._status.mode)
            log.info("only `plan -f` on a saved cluster applies these", rules=_NOT_MIRRORED)
            try:
                async with asyncio.TaskGroup() as tasks:
                    if self._lease:
                        await self._await_lease(self._lease, tasks)
                    self._upstream.start(tasks)
                    for part in self._parts:
                        tasks.create_task(part.run())
            except ExceptionGroup as failures:
                raise _first(failures) from None
            finally:
                if self._lease:
                    await self._lease.release()

    async def _await_lease(self, lease: Lease, tasks: asyncio.TaskGroup) -> None:
        """Stands by, and reads the cluster meanwhile, so that a takeover converts only changes.

        Its watches may lag behind the last holder's writes, so it then lists again.
        """
        if await lease.try_to_take():
            tasks.create_task(lease.keep())
        else:
            reading = self._upstream.start(tasks)
            taking = tasks.create_task(lease.take())
            await self._mirror.stand_by(self._upstream.is_current, until=taking)
            tasks.create_task(lease.keep())
            for task in reading:
                task.cancel()
            await asyncio.wait(reading)
        self._stands_by = False


async def run(client: AsyncClient, settings: Settings) -> None:
    """Outages of either side are waited out. It raises what a retry cannot mend."""
    cluster = Cluster(settings)
    async with Api(settings) as api, api.side_channel() as side_api:
        await _Bridge(client, api, side_api, cluster, settings).run()


def _first(failure: Exception) -> Exception:
    return _first(failure.exceptions[0]) if isinstance(failure, ExceptionGroup) else failure
