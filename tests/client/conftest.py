import asyncio
import contextlib
import inspect

import pytest

import rackwise
from tests.client.scripted import Replica


class Driven:
    """Lets one test drive an async client or stream as it does a blocking one."""

    def __init__(self, target, loop):
        self._target = target
        self._loop = loop

    def __repr__(self):
        return repr(self._target)

    def __getattr__(self, name):
        member = getattr(self._target, name)
        if not callable(member):
            return member
        return lambda *args, **kwargs: self._settle(member(*args, **kwargs))

    def __enter__(self):
        return self._settle(self._target.__aenter__())

    def __exit__(self, *failure):
        return self._settle(self._target.__aexit__(*failure))

    def _settle(self, result):
        if inspect.iscoroutine(result):
            result = self._loop.run_until_complete(result)
        if inspect.isasyncgen(result):
            return iter(lambda: self._loop.run_until_complete(anext(result, None)), None)
        if isinstance(result, rackwise.AsyncSyncStream | rackwise.AsyncClient):
            return Driven(result, self._loop)
        return result


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def serve(**script):
            replica = Replica(**script)
            stack.callback(replica.stop)
            return replica

        yield serve


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request, serve):
    with contextlib.ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner(loop_factory=asyncio.new_event_loop))

        def connect(*replicas, **options):
            addresses = ",".join(replica.address for replica in replicas)
            if request.param == "blocking":
                return stack.enter_context(rackwise.Client(addresses, **options))
            client = rackwise.AsyncClient(addresses, **options)
            return stack.enter_context(Driven(client, runner.get_loop()))

        yield connect
