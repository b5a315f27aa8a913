"""The `rackwise` command. Each subcommand is the `command` of the module that bears its name."""

from rackwise_server.cli._group import main

__all__ = ["main"]
