"""The mirror, while the service is away for longer than it waits for an acknowledgement."""

import asyncio
from types import SimpleNamespace

import pytest

from rackwise import AsyncClient, Fenced
from rackwise_kube import _mirror
from rackwise_kube._cluster import Cluster
from rackwise_kube._kinds import Kinds
from rackwise_kube._resources import MIRRORED
from tests.bridge import objects
from tests.client.scripted import Relay
from tests.servers import Server, eventually


def test_a_bridge_that_was_cut_off_yields_to_the_one_that_took_over(tmp_path, monkeypatch):
    settings = SimpleNamespace(
        objects=(), source="kubernetes", max_silence=30, kinds=Kinds(), enforce=False
    )

    async def cut_off(server, relay):
        async with AsyncClient(relay.address) as far, AsyncClient(server.address) as near:
            cluster = Cluster(settings)
            mirror = _mirror.Mirror(far, cluster, settings, lambda: True)
            running = asyncio.create_task(mirror.run())
            await mirror.settled()
            monkeypatch.setattr(_mirror, "_ACKNOWLEDGE_SECONDS", 0.1)
            relay.frozen = True
            cluster.take(MIRRORED[0], "n", objects.node("n", "a"))
            await asyncio.to_thread(eventually, lambda: not mirror.ready)
            async with near.sync(settings.source) as newer:
                relay.cut()
                with pytest.raises(Fenced):
                    await asyncio.wait_for(running, 60)
                await newer.flush()

    with Server(tmp_path) as server:
        relay = Relay(int(server.address.rpartition(":")[2]))
        try:
            asyncio.run(cut_off(server, relay))
        finally:
            relay.stop()
