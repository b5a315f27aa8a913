"""Calls to an etcd cluster that outlast the loss of a member.

Only aetcd's generated stubs are used: its own client has no TLS and needs an event loop. There is
a channel for each member, because gRPC's balancer stays with a member that accepts calls and never
answers, as a frozen one does.
"""

import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import grpc
from aetcd import rpc  # type: ignore[import-untyped]

from rackwise._channels import proxy_options
from rackwise_server.store._url import EtcdUrl
from rackwise_server.store.journal import StoreError, StoreFullError

# aetcd's messages have no type annotations.
Message = Any

PATIENCE = 5.0
"""Seconds after which a call is not tried again. An election among the members takes about two."""

_FIRST_TIMEOUT = 1.0
_RETRY_PAUSE = 0.05
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.use_local_subchannel_pool", 1),
)
# A member that is cut off from the rest then says so at once.
_NEEDS_LEADER = (("hasleader", "true"),)
_REFUSALS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.OUT_OF_RANGE,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.UNIMPLEMENTED,
)


class UnreachableError(StoreError):
    """No member answered in time. A write may have landed, or may yet."""


class RefusalError(StoreError):
    """etcd answered, and would refuse the request again."""

    def __init__(self, url: EtcdUrl, cause: str) -> None:
        super().__init__(
            f"{url} refused a request: {cause}; it must be etcd 3.4 or later, "
            f"with its default limits, and let this client read and write /{url.prefix}/"
        )
        self.cause = cause


def put(key: bytes, value: bytes, lease: int = 0) -> Message:
    return rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=value, lease=lease))


def delete(key: bytes, end: bytes) -> Message:
    return rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key, range_end=end))


def absent(key: bytes, end: bytes = b"") -> Message:
    return rpc.Compare(key=key, range_end=end, target="CREATE", create_revision=0)


def unchanged(key: bytes, revision: int) -> Message:
    return rpc.Compare(key=key, target="MOD", mod_revision=revision)


def holds(key: bytes, value: bytes) -> Message:
    return rpc.Compare(key=key, target="VALUE", value=value)


def leased(key: bytes, lease: int) -> Message:
    return rpc.Compare(key=key, target="LEASE", lease=lease)


class _Member:
    def __init__(self, endpoint: str, credentials: grpc.ChannelCredentials | None) -> None:
        target, options = f"dns:///{endpoint}", _CHANNEL_OPTIONS + proxy_options(endpoint)
        self.channel = (
            grpc.secure_channel(target, credentials, options)
            if credentials
            else grpc.insecure_channel(target, options)
        )
        self.kv = rpc.KVStub(self.channel)
        self.lease = rpc.LeaseStub(self.channel)
        self.watch = rpc.WatchStub(self.channel)


class Client:
    """Safe to share between threads. Every request may be sent twice, and must bear that."""

    def __init__(self, url: EtcdUrl) -> None:
        self.url = url
        self.lack_of_space = ""
        """The cause and the mend, from when etcd says that it is full until a probe passes."""
        credentials = _credentials(url)
        self._members = [_Member(endpoint, credentials) for endpoint in url.endpoints]
        self._current = 0
        self._watch: Any = None
        self._closed = threading.Event()

    def read(self, key: bytes, end: bytes = b"", patience: float = PATIENCE) -> list[Message]:
        """The key-values in a range, as of a moment that is not before this call.

        Not a transaction: a full etcd refuses those, even when they only read.
        """
        request = rpc.RangeRequest(key=key, range_end=end)
        return list(self._call(lambda m, **how: m.kv.Range(request, **how), patience).kvs)

    def transact(
        self,
        conditions: Sequence[Message],
        operations: Sequence[Message],
        *,
        on_doubt: Callable[[], None] = lambda: None,
    ) -> Message:
        """`on_doubt` is called after each try whose outcome is unknown, and may raise."""
        request = rpc.TxnRequest(compare=conditions, success=operations)
        return self._call(lambda m, **how: m.kv.Txn(request, **how), on_doubt=on_doubt)

    def grant(self, seconds: int) -> int:
        request = rpc.LeaseGrantRequest(TTL=seconds)
        return int(self._call(lambda m, **how: m.lease.LeaseGrant(request, **how)).ID)

    def refresh(self, lease: int) -> int:
        """The seconds that the lease now has; 0 if it has expired. One try."""
        request = rpc.LeaseKeepAliveRequest(ID=lease)
        replies = self._call(
            lambda m, **how: list(m.lease.LeaseKeepAlive(iter([request]), **how)), patience=0
        )
        if not replies:
            raise UnreachableError(f"{self.url} did not answer the refresh of a lease")
        return max(int(replies[0].TTL), 0)

    def revoke(self, lease: int) -> None:
        """Does its best: a lease that is left alone expires."""
        request = rpc.LeaseRevokeRequest(ID=lease)
        with suppress(StoreError):
            self._call(lambda m, **how: m.lease.LeaseRevoke(request, **how), patience=1.5)

    def compact(self, revision: int) -> None:
        """One try."""
        request = rpc.CompactionRequest(revision=revision)
        self._call(lambda m, **how: m.kv.Compact(request, **how), patience=0)

    def probe_space(self, unused_key: bytes) -> None:
        """Brings `lack_of_space` up to date, by a write that changes nothing. One try."""
        request = rpc.TxnRequest(success=[delete(unused_key, b"")])
        with suppress(StoreError):
            self._call(lambda m, **how: m.kv.Txn(request, **how), patience=0)
            self.lack_of_space = ""

    @contextmanager
    def watching(self, keys: Sequence[bytes], ring: Callable[[], None]) -> Iterator[None]:
        """Call `ring` soon after any of `keys` may have changed. One watch at a time."""
        requests = [rpc.WatchRequest(create_request=rpc.WatchCreateRequest(key=k)) for k in keys]
        done = threading.Event()

        def watch() -> None:
            while not self._closed.is_set():
                with suppress(grpc.RpcError, ValueError):
                    member = self._members[self._current]
                    self._watch = call = member.watch.Watch(iter(requests), metadata=_NEEDS_LEADER)
                    if done.is_set():
                        call.cancel()
                    for _ in call:
                        ring()
                if done.wait(0.1):
                    return

        thread = threading.Thread(target=watch, name="etcd-watch", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            self._cancel_watch()
            thread.join()

    def close(self) -> None:
        """Also ends the calls that other threads are in."""
        self._closed.set()
        for member in self._members:
            member.channel.close()

    def _call(
        self,
        send: Callable[..., Message],
        patience: float = PATIENCE,
        on_doubt: Callable[[], None] = lambda: None,
    ) -> Message:
        give_up = time.monotonic() + patience
        timeout = max(_FIRST_TIMEOUT, self.url.lease / 3) if not patience else _FIRST_TIMEOUT
        while not self._closed.is_set():
            index = self._current
            try:
                return send(self._members[index], timeout=timeout, metadata=_NEEDS_LEADER)
            except ValueError:  # What gRPC raises on a closed channel.
                if not self._closed.is_set():
                    raise
            except grpc.RpcError as error:
                self._raise_if_final(error)
                self._move_on_from(index)
                on_doubt()
                if time.monotonic() >= give_up:
                    raise UnreachableError(
                        f"cannot reach {self.url}: {error.details()}; check the addresses, that "
                        "most members are up, and the ca, cert and key options"
                    ) from None
                if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                    timeout *= 2  # It may be slow, not dead.
                self._closed.wait(_RETRY_PAUSE)
        raise UnreachableError("the store is closed")

    def _raise_if_final(self, error: grpc.RpcError) -> None:
        if "database space exceeded" in (error.details() or ""):
            self.lack_of_space = advice = (
                f"{self.url} is over its space quota; nothing was lost. Compact and defragment it, "
                "or raise --quota-backend-bytes; then run `etcdctl alarm disarm`"
            )
            raise StoreFullError(advice) from None
        if error.code() in _REFUSALS:
            raise RefusalError(self.url, error.details() or "") from None

    def _move_on_from(self, index: int) -> None:
        if self._current == index:
            self._current = (index + 1) % len(self._members)
            self._cancel_watch()

    def _cancel_watch(self) -> None:
        if self._watch is not None:
            self._watch.cancel()


def _credentials(url: EtcdUrl) -> grpc.ChannelCredentials | None:
    if not url.ca and not url.cert:
        return None
    ca, cert, key = _read("ca", url.ca), _read("cert", url.cert), _read("key", url.key)
    # gRPC would take any bytes, and later report only that it cannot connect.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if url.ca:
            context.load_verify_locations(url.ca)
    except ssl.SSLError:
        raise StoreError(f"ca={url.ca} holds no certificate; give a PEM file") from None
    try:
        if url.cert:
            context.load_cert_chain(url.cert, url.key, password="")
    except ssl.SSLError:
        raise StoreError(
            f"cert={url.cert} and key={url.key} are not a pair; "
            "give a PEM certificate and its unencrypted key"
        ) from None
    return grpc.ssl_channel_credentials(ca, key, cert)


def _read(option: str, path: Path | None) -> bytes | None:
    try:
        return path.read_bytes() if path else None
    except (OSError, ValueError) as error:
        raise StoreError(f"cannot read {option}={path}: {error}; check the path") from None
