"""Finds subcommands, and does what they all share: variables, failures and the standard streams."""

import errno
import importlib
import io
import sys
from typing import Any

import click

from rackwise_server.cli._failures import FailedError, as_failure

# The summaries are here so that --help loads no subcommand.
_COMMANDS = {
    "demo": "Show a placement, a preemption and a job that does not fit.",
    "serve": "Run the service.",
    "plan": "Say where workloads would run, and who would have to leave.",
    "apply": "Store the objects in files.",
    "submit": "Store workloads for the service to admit in turn.",
    "delete": "Delete the objects in files, or a reservation.",
    "release": "Report a workload's pods as gone.",
    "repair": "Move a running gang's pods off failed nodes.",
    "get": "List the topology, nodes, queues, workloads, decisions or usage.",
    "watch": "Print decisions as they are made.",
    "explain": "Say why a workload waits, runs or was evicted.",
    "forecast": "Say when waiting work, or a new job, will start.",
    "reserve": "Keep nodes for maintenance or for a team, for a period.",
    "what-if": "Say what a drain or other change would do.",
    "defrag": "Say what to move so that a job starts, or a rack is empty.",
    "check": "Find faults in the topology and the quotas.",
    "dump": "Save the service's state as manifests.",
    "save": "Save what Rackwise reads of a Kubernetes cluster.",
    "simulate": "Replay a trace of jobs against a cluster.",
    "bridge": "Schedule a Kubernetes cluster through the service.",
    "copy-store": "Copy a store, to back it up or to move it.",
}


def _name_variables(command: click.Command) -> None:
    """Gives each flag its variable: RACKWISE_TLS_CA for --tls-ca, in whichever command."""
    for option in command.params:
        if isinstance(option, click.Option) and option.expose_value:
            flag = max(option.opts, key=len).lstrip("-")
            option.envvar = option.envvar or f"RACKWISE_{flag.upper().replace('-', '_')}"
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            _name_variables(subcommand)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__package__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        _name_variables(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            hint = "".join(
                f" Did you mean {c!r}?" for c in get_close_matches(args[0], _COMMANDS, 1)
            )
            ctx.fail(f"No such command {args[0]!r}.{hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except KeyboardInterrupt:
            raise FailedError("interrupted") from None
        except Exception as error:
            # click ends quietly on a closed pipe.
            if ctx.params["debug"] or (isinstance(error, OSError) and error.errno == errno.EPIPE):
                raise
            raise as_failure(error) from None


def _print_version(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        from rackwise import __version__

        click.echo(f"rackwise {__version__}")
        ctx.exit()


@click.group(
    "rackwise",
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Every flag has a variable: RACKWISE_SERVER for --server, and so on.",
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Print the version and exit.",
)
@click.option("--debug", is_flag=True, envvar="RACKWISE_DEBUG", help="Show a failure's traceback.")
def main(debug: bool) -> None:
    """Decides where gangs of pods should run and, if there is no room, who should leave."""
