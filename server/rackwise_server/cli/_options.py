"""Flags that several commands take."""

import functools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from rackwise import AsyncClient, Client, Strategy, Tls
from rackwise_server.cli._failures import BadInputError
from rackwise_server.cli._words import enum_word

DEFAULT_SERVER = "127.0.0.1:7070"

_AnyClient = TypeVar("_AnyClient", Client, AsyncClient)
Callback = Callable[..., None]
Decorator = Callable[[Callback], Callback]
_STRATEGIES = {enum_word(name, "STRATEGY_"): number for name, number in Strategy.items() if number}
_READABLE = click.Path(exists=True, dir_okay=False, path_type=Path)


class Seconds(click.FloatRange):
    name = "seconds"

    def __init__(self) -> None:
        super().__init__(0, 365 * 86400, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        if math.isnan(seconds):
            self.fail(f"{value!r} is not a number of seconds.", param, ctx)
        return seconds

    def _describe_range(self) -> str:
        return "above 0, at most a year"


@dataclass(frozen=True)
class Server:
    """How to reach the service. With no `addresses`, none was named."""

    addresses: str | None
    token_file: Path | None
    tls_ca: Path | None
    tls_cert: Path | None
    tls_key: Path | None
    timeout: float

    def connect(self) -> Client:
        """A client that lasts as long as the command."""
        return click.get_current_context().with_resource(self.client(Client))

    def client(self, kind: type[_AnyClient]) -> _AnyClient:
        try:
            token = os.environ.get("RACKWISE_TOKEN") or None
            if self.token_file:
                token = self.token_file.read_text(encoding="utf-8-sig", errors="replace")
                if not token.strip():
                    raise ValueError(f"{self.token_file} is empty; put the token in it")
            tls = None
            if self.tls_ca or self.tls_cert or self.tls_key:
                tls = Tls(ca=self.tls_ca, cert=self.tls_cert, key=self.tls_key)
            addresses = self.addresses or DEFAULT_SERVER
            return kind(addresses, token=token, tls=tls, timeout=self.timeout)
        except (ValueError, OSError) as error:
            raise BadInputError(str(error)) from None


def server_options(
    help: str = f"The service's replicas.  [default: {DEFAULT_SERVER}]", envvar: str | None = None
) -> Decorator:
    """Adds the flags of a connection, and passes them as one argument, `server`."""

    def decorate(callback: Callback) -> Callback:
        @click.option("--server", metavar="HOST:PORT,...", envvar=envvar, help=help)
        @click.option(
            "--token-file", type=_READABLE, help="Holds the bearer token. Or set RACKWISE_TOKEN."
        )
        @click.option("--tls-ca", type=_READABLE, help="Use TLS, and trust these certificates.")
        @click.option("--tls-cert", type=_READABLE, help="A certificate for mutual TLS.")
        @click.option("--tls-key", type=_READABLE, help="That certificate's key.")
        @click.option(
            "--timeout", type=Seconds(), default=10, show_default=True, help="For each call."
        )
        @functools.wraps(callback)
        def gathered(**given: Any) -> None:
            names = ("server", "token_file", "tls_ca", "tls_cert", "tls_key", "timeout")
            server = Server(*(given.pop(name) for name in names))
            callback(server=server, **given)

        return gathered

    return decorate


def files_option(help: str, *, required: bool = False) -> Decorator:
    return click.option(
        "-f",
        "--file",
        "files",
        multiple=True,
        required=required,
        type=click.Path(readable=False),
        help=f"{help} A file, a folder or -; may be repeated.",
    )


output_option: Decorator = click.option(
    "-o",
    "--output",
    "as_json",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    callback=lambda _context, _option, form: form == "json",
    help="The form of the result.",
)

strategy_option: Decorator = click.option(
    "--strategy",
    type=click.Choice(list(_STRATEGIES)),
    callback=lambda _context, _option, name: _STRATEGIES.get(name, 0),
    help="Overrides the workloads' and the Policy's.",
)


def was_typed(parameter: str) -> bool:
    """Whether it is on the command line. A variable is a default, so it yields to other flags."""
    source = click.get_current_context().get_parameter_source(parameter)
    return source is ParameterSource.COMMANDLINE
