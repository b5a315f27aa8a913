"""The URLs that name a store."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from rackwise_server.store.journal import StoreError

DEFAULT_LEASE = 3
MAX_LEASE = 600
_OPTIONS = ("ca", "cert", "key", "lease", "compact")
_ENDPOINT = re.compile(r"(?:[A-Za-z0-9_][A-Za-z0-9_.-]*|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})")
_PREFIX = re.compile(r"[A-Za-z0-9_.-]+(?:/[A-Za-z0-9_.-]+)*")


@dataclass(frozen=True)
class SqliteUrl:
    path: Path


@dataclass(frozen=True)
class EtcdUrl:
    endpoints: tuple[str, ...]
    prefix: str
    ca: Path | None
    cert: Path | None
    key: Path | None
    lease: int
    compact: bool

    def __str__(self) -> str:
        return f"etcd://{','.join(self.endpoints)}/{self.prefix}"


def parse_url(url: str) -> SqliteUrl | EtcdUrl | None:
    """The place that `url` names; None for `memory`, which has none."""
    if url == "memory":
        return None
    if not url.startswith("sqlite:") and "@" in url.partition("?")[0]:
        # Not echoed, as it may hold a password.
        raise StoreError("a store URL takes no user or password; use cert=FILE and key=FILE")
    try:
        if url.startswith("sqlite:"):
            return _sqlite(url.removeprefix("sqlite:"))
        if url.startswith("etcd://"):
            return _etcd(url.removeprefix("etcd://"))
        raise ValueError("use memory, sqlite:PATH or etcd://HOST:PORT,…/PREFIX")
    except ValueError as error:
        raise StoreError(f"bad store URL {url.partition('?')[0]!r}: {error}") from None


def _sqlite(path: str) -> SqliteUrl:
    if path == ":memory:":
        raise ValueError("for a store that keeps nothing, use memory")
    if path.startswith("//"):
        # Tools disagree on whether sqlite:///a means a or /a, and a wrong guess is an empty store.
        raise ValueError("write the path straight after the colon, as in sqlite:/data/rackwise.db")
    if not path or "\0" in path:
        raise ValueError("name a file, as in sqlite:rackwise.db")
    return SqliteUrl(_path(path))


def _etcd(rest: str) -> EtcdUrl:
    rest, _, query = rest.partition("?")
    hosts, _, prefix = rest.partition("/")
    endpoints = tuple(hosts.split(","))
    for endpoint in endpoints:
        match = _ENDPOINT.fullmatch(endpoint)
        if not match or not 0 < int(match[1]) < 65536:
            raise ValueError(f"{endpoint!r} is not HOST:PORT, as in etcd-1:2379")
    prefix = prefix.removesuffix("/")
    if not _PREFIX.fullmatch(prefix):
        raise ValueError("end it with a prefix of letters, digits and _.-/, as in /rackwise")

    options = _options(query)
    if ("cert" in options) != ("key" in options):
        raise ValueError("cert and key go together; give both or neither")
    lease = options.get("lease", str(DEFAULT_LEASE))
    if not re.fullmatch("[0-9]{1,9}", lease) or not 1 <= int(lease) <= MAX_LEASE:
        raise ValueError(f"lease={lease} is not a whole number of seconds from 1 to {MAX_LEASE}")
    compact = options.get("compact", "true")
    if compact not in ("true", "false"):
        raise ValueError(f"compact={compact} is neither true nor false")
    ca, cert, key = (_path(options[n]) if n in options else None for n in ("ca", "cert", "key"))
    return EtcdUrl(endpoints, prefix, ca, cert, key, int(lease), compact == "true")


def _options(query: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for option in filter(None, query.split("&")):
        name, _, value = option.partition("=")
        if name not in _OPTIONS:
            raise ValueError(f"there is no option {name!r}; use {', '.join(_OPTIONS)}")
        if name in options:
            raise ValueError(f"the option {name} is given twice")
        if not value:
            raise ValueError(f"the option {name} has no value")
        options[name] = unquote(value)
    return options


def _path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"{text!r} starts with an unknown home folder") from None
