"""Which replica a call goes to, and whether and when it is tried again. No I/O."""

import itertools
import math
import random
import threading
import time
from collections.abc import Sequence

import grpc

from rackwise import _channels
from rackwise._errors import RackwiseError, Unavailable, closed, translate
from rackwise.v1.scheduler_pb2 import Header

Metadata = tuple[tuple[str, str], ...]

_SHUN_SECONDS = 5.0
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0


class Router:
    """What one client knows of the replicas. It is shared by threads.

    The writer and the shunned replicas are hints: a race on them costs one more attempt.
    """

    def __init__(
        self,
        addresses: str | Sequence[str],
        token: str | None,
        tls: _channels.Tls | None,
        timeout: float,
    ) -> None:
        self.addresses = _channels.parse_addresses(addresses)
        self.token = _channels.parse_token(token)
        self.credentials = _channels.load_credentials(tls) if tls else None
        self.timeout = _checked(timeout)
        self.metadata: Metadata = (("authorization", f"Bearer {self.token}"),) if self.token else ()
        self.closed = False
        self.writer = self.addresses[0]
        # The store's id and its highest revision seen, replaced together.
        self.seen = ("", 0)
        self.features: dict[str, frozenset[str]] = {}
        """Those of each replica that has been asked since it last failed."""
        self._seen_lock = threading.Lock()
        self._turns = itertools.count()
        self._shunned_until = dict.fromkeys(self.addresses, 0.0)

    def deadline(self, timeout: float | None) -> float:
        return time.monotonic() + (self.timeout if timeout is None else _checked(timeout))

    def pick(self, write: bool, tried: set[str]) -> str:
        if write and self.writer not in tried:
            return self.writer
        if len(self.addresses) == 1:
            return self.addresses[0]
        untried = [address for address in self.addresses if address not in tried]
        now = time.monotonic()
        choices = [address for address in untried if self._shunned_until[address] <= now] or untried
        if write:
            self.writer = choices[0]
            return choices[0]
        return choices[next(self._turns) % len(choices)]

    def shun(self, address: str) -> None:
        self.features.pop(address, None)
        self._shunned_until[address] = time.monotonic() + _SHUN_SECONDS
        if self.writer == address:
            self.writer = self.addresses[self.addresses.index(address) - 1]

    def observe(self, header: Header, seen_before_write: tuple[str, int] | None = None) -> None:
        store_id, revision = header.store_id, header.revision
        # A writer that is behind what was seen before the write began was restored from a backup.
        # Reads must not go on waiting for a revision that it no longer has.
        went_back = seen_before_write is not None and revision < seen_before_write[1]
        with self._seen_lock:
            if store_id != self.seen[0] or revision > self.seen[1] or went_back:
                self.seen = (store_id, revision)


class Attempts:
    """The tries of one call: each replica once, then a pause that grows, until the deadline."""

    __slots__ = ("_deadline", "_pause", "_router", "_tried", "_write", "address", "last_error")

    def __init__(self, router: Router, deadline: float, *, write: bool) -> None:
        self._router = router
        self._deadline = deadline
        self._write = write
        self._tried: set[str] = set()
        self._pause = _FIRST_PAUSE
        self.address = ""
        self.last_error: RackwiseError | None = None

    def begin(self) -> float | None:
        """Choose `address`, and return the seconds that are left, or None for no limit."""
        if self._router.closed:
            raise closed("client")
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise out_of_time(self._router, self.last_error)
        self.address = self._router.pick(self._write, self._tried)
        return None if left == math.inf else left

    def renew(self, deadline: float) -> None:
        """A stream worked for a while, so the failures before it no longer count."""
        self._deadline = deadline
        self._pause = _FIRST_PAUSE
        self._tried.clear()
        self.last_error = None

    def failed(self, failure: grpc.RpcError | RackwiseError) -> float:
        """Return the pause before the next try, or raise if another would not help."""
        router = self._router
        if router.closed:
            raise closed("client") from None
        if isinstance(failure, RackwiseError):
            error, writer = failure, ""
        else:
            error, writer = translate(failure, router.token)
        if not isinstance(error, Unavailable):
            raise error from None

        # A try that the deadline cut short says less than the failure before it.
        if error.code is not grpc.StatusCode.DEADLINE_EXCEEDED or self.last_error is None:
            self.last_error = Unavailable(f"{self.address}: {error}", error.code, error.reason)
        self._tried.add(self.address)
        if error.reason == "NOT_WRITER":
            if writer in router.addresses:
                router.writer = writer
        elif self._write and error.code is grpc.StatusCode.RESOURCE_EXHAUSTED:
            self._tried.update(router.addresses)  # This is the writer: no other can help.
        else:
            router.shun(self.address)

        if len(self._tried) < len(router.addresses):
            return 0.0
        self._tried.clear()
        pause = self._pause * random.uniform(0.5, 1.0)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        return max(0.0, min(pause, self._deadline - time.monotonic()))


def out_of_time(router: Router, last_error: RackwiseError | None) -> Unavailable:
    message = f"timed out waiting for {', '.join(router.addresses)}"
    if last_error is None:
        return Unavailable(message, grpc.StatusCode.DEADLINE_EXCEEDED)
    return Unavailable(f"{message}; last from {last_error}", last_error.code, last_error.reason)


def stream_ended() -> Unavailable:
    return Unavailable("the server ended the stream", grpc.StatusCode.UNAVAILABLE)


def _checked(timeout: float) -> float:
    if not timeout >= 0:
        raise ValueError(f"timeout is {timeout}; give seconds from 0 up, or math.inf for no limit")
    return timeout
