"""`rackwise serve`: its flags."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _option(name: str, **settings: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    variable = "RACKWISE_" + name.upper().replace("-", "_")
    settings.setdefault("envvar", variable)
    return click.option(f"--{name}", show_envvar=True, show_default=True, **settings)


@click.command("serve")
@_option("grpc", default="127.0.0.1:7070", metavar="HOST:PORT", help="Where to serve gRPC.")
@_option("admin", default="127.0.0.1:7080", metavar="HOST:PORT", help="Where to serve HTTP.")
@_option(
    "store",
    default="sqlite:rackwise.db",
    metavar="URL",
    help="sqlite:PATH, etcd://HOST:PORT,…/PREFIX or memory.",
)
@_option(
    "advertise",
    metavar="HOST:PORT",
    help="This replica's gRPC address as clients give it. Default: --grpc.",
)
@_option(
    "grace",
    default=60.0,
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="After a restart, how long evictions wait for the sources to come back.",
)
@_option(
    "token-file",
    type=_FILE,
    envvar="RACKWISE_SERVE_TOKEN_FILE",
    help="Lines of `read TOKEN` or `write TOKEN`.",
)
@_option(
    "tls-cert", type=_FILE, envvar="RACKWISE_SERVE_TLS_CERT", help="The certificate for both ports."
)
@_option("tls-key", type=_FILE, envvar="RACKWISE_SERVE_TLS_KEY", help="Its private key.")
@_option("tls-client-ca", type=_FILE, help="Require client certificates signed by this CA.")
@_option(
    "allowed-host",
    multiple=True,
    metavar="NAME",
    help="A further name by which the admin port may be called. Repeats.",
)
@_option("insecure", is_flag=True, help="Listen beyond loopback with no authentication.")
@_option(
    "log-format",
    default="auto",
    type=click.Choice(["auto", "json", "text"]),
    help="auto is text on a terminal.",
)
@_option("log-level", default="info", type=click.Choice(["debug", "info", "warning", "error"]))
def command(**flags: Any) -> None:
    """Run the service."""
    from .process import Settings, serve

    serve(Settings(**flags))
