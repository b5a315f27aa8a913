"""`rackwise dump`."""

import json
from collections.abc import Iterator
from typing import Any

import click
import yaml
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from rackwise import DumpResponse
from rackwise_server.cli._options import Server, server_options
from rackwise_server.cli._output import note
from rackwise_server.cli._storing import census

_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


@click.command("dump")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "yaml", "json"]),
    default="yaml",
    show_default=True,
    help="The form of the manifests; text is YAML.",
)
@server_options()
def command(output: str, server: Server) -> None:
    """Print one snapshot, objects and decisions, as manifests.

    \b
    The commands that take -f then answer as the service did:
      rackwise dump > snapshot.yaml
      rackwise plan -f snapshot.yaml
    """
    snapshot = server.connect().dump()
    manifests = _manifests(snapshot)
    if output == "json":
        items = ",\n".join(json.dumps(manifest, sort_keys=True) for manifest in manifests)
        click.echo(f'{{"apiVersion": "v1", "kind": "List", "items": [\n{items}\n]}}')
    else:
        click.echo(yaml.dump_all(manifests, Dumper=_Dumper, explicit_start=True), nl=False)
    contents = census(list(snapshot.objects)) or "no objects"
    note(f"Dumped revision {snapshot.header.revision}: {contents}.")


def _manifests(snapshot: DumpResponse) -> Iterator[dict[str, Any]]:
    rest = DumpResponse(cursor=snapshot.cursor, time=snapshot.time, recent_use=snapshot.recent_use)
    yield _manifest("Snapshot", rest)
    for item in snapshot.objects:
        for _, message in item.ListFields():
            yield _manifest(message.DESCRIPTOR.name, message)
    for standing in snapshot.standings:
        yield _manifest("Standing", standing)


def _manifest(kind: str, message: Message) -> dict[str, Any]:
    spec = MessageToDict(message)
    metadata = {key: spec.pop(key) for key in ("name", "namespace") if key in spec}
    named = {"metadata": metadata} if metadata else {}
    return {"apiVersion": "rackwise/v1", "kind": kind, **named, "spec": spec}
