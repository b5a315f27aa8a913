"""The server process: its ports, its logs, its signals and its clean stop."""

from __future__ import annotations

import asyncio
import gc
import ipaddress
import os
import signal
import socket
import ssl
import sys
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import click
import grpc
import structlog
import uvicorn
import uvloop

from ..admin.app import create_app
from ..model.reasons import RefusedError
from ..rpc.server import GrpcServer
from ..service.access import Access
from ..service.service import Service
from ..store import open_journal
from ..store.journal import StoreError
from ._logs import configure_logs

log = structlog.get_logger()

_DRAIN_SECONDS = 5.0
_SWITCH_INTERVAL = 0.0001
"""A search or a large batch gives up the interpreter this often, so that quick calls stay quick."""


@dataclass(frozen=True, slots=True)
class Settings:
    grpc: str
    admin: str
    store: str
    advertise: str | None
    grace: float
    token_file: Path | None
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None
    allowed_host: tuple[str, ...]
    insecure: bool
    log_format: str
    log_level: str


def serve(settings: Settings) -> None:
    configure_logs(settings.log_format, settings.log_level)
    access = _checked(settings)
    host, port = _split("--grpc", settings.grpc)
    reachable = port and host not in ("0.0.0.0", "::")
    identity = settings.advertise or (settings.grpc if reachable else "")
    if not identity and settings.store.startswith("etcd:"):
        log.warning("this replica has no address, so it will never write; give --advertise")
    sys.setswitchinterval(_SWITCH_INTERVAL)
    # A full collection stops every thread for as long as it takes to scan the cluster. Snapshots
    # make no cycles, so it can be rare.
    gc.set_threshold(20_000, 20, 1000)
    try:
        journal = open_journal(settings.store, identity=identity)
        try:
            service = Service(journal, grace=settings.grace)
        except BaseException:
            journal.close()
            raise
    except StoreError as error:
        raise click.ClickException(str(error)) from error
    gc.freeze()
    try:
        uvloop.run(_run(settings, service, access))
    finally:
        service.close()
    if service.writer.failure:
        raise click.ClickException(str(service.writer.failure))
    log.info("stopped")
    if service.is_working:
        os._exit(0)  # Python would wait for a search that nobody is left to hear the end of.


def _checked(settings: Settings) -> Access:
    if bool(settings.tls_cert) != bool(settings.tls_key) or (
        settings.tls_client_ca and not settings.tls_cert
    ):
        raise click.UsageError("give --tls-cert and --tls-key together, and with --tls-client-ca")
    try:
        access = Access(settings.token_file)
        if settings.tls_cert:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
            if settings.tls_client_ca:
                context.load_verify_locations(settings.tls_client_ca)
    except ssl.SSLError as error:
        raise click.UsageError(
            f"the TLS files must be PEM, with a matching, unencrypted key: {error}"
        ) from error
    except UnicodeError:
        raise click.UsageError(
            f"{settings.token_file} is not UTF-8 text; save it as that"
        ) from None
    except (OSError, ValueError) as error:
        raise click.UsageError(str(error)) from error
    for flag, address in (("--grpc", settings.grpc), ("--admin", settings.admin)):
        if _is_loopback(_split(flag, address)[0]):
            continue
        if access.is_open and not settings.tls_client_ca and not settings.insecure:
            raise click.UsageError(
                f"{flag} {address} is beyond loopback, where anyone could call it; give "
                "--token-file or --tls-client-ca, or else --insecure"
            )
        if not settings.tls_cert:
            log.warning("serving beyond loopback without TLS", address=address)
    return access


def _split(flag: str, address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise click.UsageError(f"{flag} {address!r} is not HOST:PORT; try 127.0.0.1:7070")
    return host.strip("[]"), int(port)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _AdminServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """uvicorn's own handlers would end the process before gRPC has drained."""
        yield


def _listen(front: GrpcServer, settings: Settings) -> tuple[int, socket.socket]:
    flag, address = "--grpc", settings.grpc
    try:
        if settings.tls_cert and settings.tls_key:
            authority = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
            pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
            credentials = grpc.ssl_server_credentials([pair], authority, bool(authority))
            port = front.server.add_secure_port(address, credentials)
        else:
            port = front.server.add_insecure_port(address)
        flag, address = "--admin", settings.admin
        host, admin_port = _split(flag, address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return port, socket.create_server((host, admin_port), family=family)
    except (OSError, RuntimeError) as error:
        message = f"cannot listen on {address}; stop what uses that port, or give another {flag}"
        raise click.ClickException(message) from error


async def _run(settings: Settings, service: Service, access: Access) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    front = GrpcServer(service, access)
    port, listener = _listen(front, settings)
    admin_host = _split("--admin", settings.admin)[0]
    config = uvicorn.Config(
        create_app(service, access, (admin_host, *settings.allowed_host)),
        log_config=None,
        access_log=False,
        lifespan="off",
        server_header=False,
        limit_concurrency=1024,
        timeout_graceful_shutdown=int(_DRAIN_SECONDS),
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        ssl_ca_certs=settings.tls_client_ca and str(settings.tls_client_ca),
        ssl_cert_reqs=ssl.CERT_REQUIRED if settings.tls_client_ca else ssl.CERT_NONE,
    )
    admin = _AdminServer(config)
    service.start()
    await front.start()
    serving = asyncio.create_task(admin.serve([listener]))
    failing = asyncio.create_task(_until_failure(service))
    for task in (serving, failing):
        task.add_done_callback(lambda _: stop.set())
    scheme = "https" if settings.tls_cert else "http"
    log.info(
        "serving",
        grpc=f"{settings.grpc.rpartition(':')[0]}:{port}",
        admin=f"{scheme}://{settings.admin.rpartition(':')[0]}:{listener.getsockname()[1]}",
        store_id=service.view.store_id,
        revision=service.view.snapshot.revision,
    )
    await stop.wait()
    service.begin_closing()
    admin.should_exit = True
    # The store is given up at once, so that the next writer need not wait for slow callers.
    resigning = asyncio.to_thread(service.writer.stop)
    await asyncio.gather(front.stop(_DRAIN_SECONDS), serving, failing, resigning)


async def _until_failure(service: Service) -> None:
    with suppress(RefusedError):
        await service.until(lambda _: False)
