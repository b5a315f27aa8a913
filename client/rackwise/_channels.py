"""Addresses, credentials and the settings of a connection."""

import ipaddress
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import grpc

MAX_MESSAGE_BYTES = 64 * 1024 * 1024

_OPTIONS = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # A paused process keeps its sockets open, so only a ping tells it from a long search.
    # The server permits one every 2 s.
    ("grpc.keepalive_time_ms", 2500),
    ("grpc.keepalive_timeout_ms", 2000),
    ("grpc.http2.ping_timeout_ms", 2000),
    ("grpc.http2.max_pings_without_data", 0),
    # A ping's answer waits behind all the data that a slow link has queued. gRPC sends no keepalive
    # ping while data arrives, so turn off its other pings, which size the window, and fix that.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 1024 * 1024),
    # Despite its name, this is how long a connection may take to open. The default is 20 s.
    ("grpc.min_reconnect_backoff_ms", 2000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Otherwise a new channel inherits the backoff of any other to the same address.
    ("grpc.use_local_subchannel_pool", 1),
)

_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):(?P<port>[0-9]{1,5})")
_TOKEN = re.compile(r"[!-~]+")


@dataclass(frozen=True, kw_only=True)
class Tls:
    """Paths of PEM files. With no `ca`, gRPC's default roots are trusted.

    `cert` and `key` are the client's own, for mutual TLS.
    """

    ca: str | os.PathLike[str] | None = None
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("mutual TLS needs both cert and key; give both or neither")


def load_credentials(tls: Tls) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(
        root_certificates=_read_pem(tls.ca, "CERTIFICATE"),
        private_key=_read_pem(tls.key, "PRIVATE KEY"),
        certificate_chain=_read_pem(tls.cert, "CERTIFICATE"),
    )


def _read_pem(path: str | os.PathLike[str] | None, holding: str) -> bytes | None:
    if path is None:
        return None
    content = Path(path).read_bytes()
    # gRPC would report the wrong file only as a connection that never opens.
    if f"{holding}-----".encode() not in content:
        raise ValueError(f"{path} holds no {holding.lower()}; give a file in PEM format")
    return content


def parse_addresses(addresses: str | Sequence[str]) -> tuple[str, ...]:
    given = addresses.split(",") if isinstance(addresses, str) else addresses
    parsed = tuple(dict.fromkeys(filter(None, (address.strip() for address in given))))
    if not parsed:
        raise ValueError("no address was given; give one or more as 'host:port,host:port'")
    for place, address in enumerate(parsed, 1):
        match = _ADDRESS.fullmatch(address)
        if not match or not 0 < int(match["port"]) < 65536:
            shown = f"number {place}" if "@" in address else repr(address)  # May hold a password.
            raise ValueError(f"address {shown} is not host:port; write it as in 'localhost:7070'")
    return parsed


def parse_token(token: str | None) -> str:
    if token is None:
        return ""
    token = token.strip()  # One that was read from a file ends in a newline.
    # Checked here because gRPC quotes a header that it rejects.
    if not _TOKEN.fullmatch(token):
        raise ValueError("the token must be printable ASCII with no spaces; for none, pass None")
    return token


def proxy_options(address: str) -> tuple[tuple[str, int], ...]:
    """Keeps a channel to this machine off `$https_proxy`, whose loopback would be its own."""
    host = address.rpartition(":")[0].strip("[]").lower().removesuffix(".")
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        is_local = host == "localhost" or host.endswith(".localhost")
    else:
        ip = getattr(ip, "ipv4_mapped", None) or ip
        is_local = ip.is_loopback or ip.is_unspecified
    return (("grpc.enable_http_proxy", 0),) if is_local else ()


def open_channel(address: str, credentials: grpc.ChannelCredentials | None) -> grpc.Channel:
    options = _OPTIONS + proxy_options(address)
    if credentials is None:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(address, credentials, options)


def open_async_channel(
    address: str, credentials: grpc.ChannelCredentials | None
) -> grpc.aio.Channel:
    options = _OPTIONS + proxy_options(address)
    if credentials is None:
        return grpc.aio.insecure_channel(address, options)
    return grpc.aio.secure_channel(address, credentials, options)
