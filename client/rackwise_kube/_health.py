"""Serves /healthz, /readyz and /metrics."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rackwise import __version__
from rackwise_kube._cluster import Cluster
from rackwise_kube._metrics import PREFIX, REGISTRY
from rackwise_kube._mirror import Mirror
from rackwise_kube._reflector import Reflector


@dataclass
class Status(Collector):
    """How the bridge is now. It is read on the event loop, between the changes to it."""

    mode: str
    cluster: Cluster
    mirror: Mirror
    reflectors: Sequence[Reflector]
    is_active: Callable[[], bool]
    is_ready: Callable[[], bool]
    tainted_nodes: Callable[[], int]

    def collect(self) -> Iterator[Metric]:
        cluster = self.cluster
        info = GaugeMetricFamily(f"{PREFIX}info", "Always 1", labels=["mode", "version"])
        info.add_metric([self.mode, __version__], 1)
        yield info
        waiting = sum(member.waits for member in cluster.pods.unbound.values())
        suspended = sum(owner.suspended_by_us for owner in cluster.owners.annotated.values())
        for name, meaning, value in (
            ("active", "Whether it acts, and does not stand by", self.is_active()),
            ("ready", "Whether /readyz passes", self.is_ready()),
            ("refused_objects", "Objects that the service refused", len(self.mirror.refusals)),
            ("waiting_pods", "Unbound pods that are Rackwise's to place", waiting),
            ("tainted_nodes", "Nodes with the hold taint", self.tainted_nodes()),
            ("suspended_jobs", "Jobs that Rackwise has suspended", suspended),
        ):
            yield GaugeMetricFamily(PREFIX + name, meaning, int(value))
        current, forbidden = (
            GaugeMetricFamily(PREFIX + name, meaning, labels=["resource"])
            for name, meaning in (
                ("watch_current", "Whether the bridge has the present state of a kind"),
                ("watch_forbidden", "Whether it does without a kind that it may not read"),
            )
        )
        for reflector in self.reflectors:
            labels = [str(reflector.resource)]
            current.add_metric(labels, int(reflector.current))
            forbidden.add_metric(labels, int(reflector.resource in cluster.forbidden))
        yield from (current, forbidden)


@asynccontextmanager
async def serving(address: tuple[str, int] | None, status: Status) -> AsyncIterator[None]:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        if status.is_ready():
            return web.Response(text="ok\n")
        return web.Response(status=503, text="the cluster is not mirrored; see the log\n")

    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest(status) + generate_latest(REGISTRY)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    application.add_routes(
        [web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)]
    )
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        if address:
            await web.TCPSite(runner, *address).start()
        yield
    finally:
        await runner.cleanup()
