"""`python -m rackwise_server.cli`: the command, under a given interpreter."""

from rackwise_server.cli import main

main(prog_name="rackwise")
