"""Runs an operation, blocking or under asyncio.

An operation is a generator that is written once for both. Wherever it must wait, it says
`result = yield io.something()`. BlockingIo does the work at once and its driver hands the result
straight back; AsyncIo returns an awaitable, and its driver awaits it.

Running the async client on a hidden event loop would also have given one copy, but at two thread
switches for each blocking call.
"""

import asyncio
import concurrent.futures
import functools
import threading
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

import grpc

from rackwise import _channels
from rackwise._errors import Unavailable, closed
from rackwise._routing import Router
from rackwise.v1.scheduler_pb2_grpc import SchedulerStub

T = TypeVar("T")
P = ParamSpec("P")
Owner = TypeVar("Owner")


class Step(Protocol):
    """What an Io method returns, to be yielded to the driver."""

    def __await__(self) -> Generator[Any, None, Any]: ...


@dataclass(frozen=True)
class Emit(Generic[T]):
    """Items for the caller of an iterator."""

    items: Iterable[T]


Operation = Generator[Step, Any, T]
Iteration = Generator[Step | Emit[T], Any, None]


class Io:
    """A client's channels, each opened when it is first used, and its ways of waiting."""

    def __init__(self, router: Router) -> None:
        self.router = router
        self._channels: list[Any] = []
        self._stubs: dict[str, Any] = {}
        self._lock = threading.Lock()

    def method(self, address: str, name: str) -> Any:
        if address not in self._stubs:
            with self._lock:
                if self.router.closed:
                    raise closed("client")
                if address not in self._stubs:
                    self._channels.append(self._open(address))
                    self._stubs[address] = SchedulerStub(self._channels[-1])
        return getattr(self._stubs[address], name)

    def close(self) -> Operation[None]:
        with self._lock:
            self.router.closed = True
            channels, self._channels = self._channels, []
        for channel in channels:
            yield channel.close()

    def _open(self, address: str) -> Any:
        raise NotImplementedError

    def sleep(self, seconds: float) -> Any:
        raise NotImplementedError

    def read(self, stream: Any, timeout: float | None = None) -> Any:
        """The stream's next message, or None at its end."""
        raise NotImplementedError

    def wait(self, future: concurrent.futures.Future[None], timeout: float | None) -> Any:
        """Wait until `future` is done or the time is up."""
        raise NotImplementedError


def _silent() -> Unavailable:
    return Unavailable("no reply", grpc.StatusCode.DEADLINE_EXCEEDED)


class BlockingIo(Io):
    def _open(self, address: str) -> grpc.Channel:
        return _channels.open_channel(address, self.router.credentials)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def read(self, stream: Any, timeout: float | None = None) -> Any:
        if timeout is None:
            return next(stream, None)
        deadline = time.monotonic() + timeout
        timer = threading.Timer(timeout, stream.cancel)
        timer.daemon = True
        timer.start()
        try:
            return next(stream, None)
        except grpc.RpcError:
            if time.monotonic() >= deadline:
                raise _silent() from None
            raise
        finally:
            timer.cancel()

    def wait(self, future: concurrent.futures.Future[None], timeout: float | None) -> None:
        concurrent.futures.wait([future], timeout)


class AsyncIo(Io):
    def _open(self, address: str) -> grpc.aio.Channel:
        return _channels.open_async_channel(address, self.router.credentials)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def read(self, stream: Any, timeout: float | None = None) -> Any:
        try:
            async with asyncio.timeout(timeout):
                message = await stream.read()
        except TimeoutError:
            raise _silent() from None
        return None if message is grpc.aio.EOF else message

    async def wait(self, future: concurrent.futures.Future[None], timeout: float | None) -> None:
        waiter = asyncio.wrap_future(future)
        try:
            await asyncio.wait([waiter], timeout=timeout)
        finally:
            waiter.cancel()


def run(operation: Operation[T]) -> T:
    result = None
    try:
        while True:
            result = operation.send(result)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


async def _resume(operation: Generator[Any, Any, Any], step: Step) -> tuple[bool, Any]:
    """Await `step` and hand over its outcome. Return (False, next step) or (True, result)."""
    try:
        try:
            result = await step
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            # Nobody cancelled the task: this is how grpc.aio reports that the channel was closed.
            return False, operation.throw(closed("client"))
        except Exception as error:
            return False, operation.throw(error)
        return False, operation.send(result)
    except StopIteration as stop:
        return True, stop.value


async def run_async(operation: Operation[T]) -> T:
    try:
        step = next(operation)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    try:
        while True:
            done, step = await _resume(operation, step)
            if done:
                return step  # type: ignore[no-any-return]
    finally:
        operation.close()


def blocking(
    operation: Callable[Concatenate[Owner, P], Operation[T]],
) -> Callable[Concatenate[Owner, P], T]:
    @functools.wraps(operation)
    def method(self: Owner, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(operation(self, *args, **kwargs))

    return method


def awaitable(
    operation: Callable[Concatenate[Owner, P], Operation[T]],
) -> Callable[Concatenate[Owner, P], Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    async def method(self: Owner, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await run_async(operation(self, *args, **kwargs))

    return method


def iterator(
    iteration: Callable[Concatenate[Owner, P], Iteration[T]],
) -> Callable[Concatenate[Owner, P], Generator[T, None, None]]:
    @functools.wraps(iteration)
    def method(self: Owner, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        steps = iteration(self, *args, **kwargs)
        step = None
        try:
            while True:
                step = steps.send(step)
                if isinstance(step, Emit):
                    yield from step.items
        except StopIteration:
            return
        finally:
            steps.close()

    return method


def async_iterator(
    iteration: Callable[Concatenate[Owner, P], Iteration[T]],
) -> Callable[Concatenate[Owner, P], AsyncGenerator[T, None]]:
    @functools.wraps(iteration)
    async def method(self: Owner, /, *args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[T, None]:
        steps = iteration(self, *args, **kwargs)
        try:
            step = next(steps, None)
            while step is not None:
                if isinstance(step, Emit):
                    for item in step.items:
                        yield item
                    step = next(steps, None)
                else:
                    _, step = await _resume(steps, step)
        finally:
            steps.close()

    return method
