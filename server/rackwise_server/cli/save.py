"""`rackwise save`."""

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from rackwise_server.cli import _files
from rackwise_server.cli._failures import BadInputError, FailedError
from rackwise_server.cli._kube import kube_options, kubeconfigs, need_kube_extra
from rackwise_server.cli._options import files_option
from rackwise_server.cli._output import note


@click.command("save")
@kube_options("The cluster and the credentials.  [default: kubectl's]")
@files_option("WorkloadKind manifests, to save the objects of those kinds too.")
def command(
    kubeconfig: Path | None, context: str | None, in_cluster: bool, files: Sequence[str]
) -> None:
    """Print every object of a Kubernetes cluster that Rackwise reads, as one JSON List.

    Environments, commands, images and secrets are left out. Nothing is written to the cluster.

    \b
      rackwise save > cluster.json
      rackwise plan -f cluster.json -f job.yaml
    """
    need_kube_extra("save")
    from rackwise_kube import Access, SaveError, SettingsError, save
    from rackwise_server.cli._logs import configure_logs

    access = Access(kubeconfigs=kubeconfigs(kubeconfig, in_cluster, context), context=context)
    kinds = _files.read(files).workload_kinds
    configure_logs(level="warning")
    try:
        saved = asyncio.run(save(access, kinds))
    except SaveError as error:
        raise FailedError(str(error)) from None
    except SettingsError as error:
        raise BadInputError(str(error)) from None
    items = ",\n".join(json.dumps(each, sort_keys=True) for each in saved.manifests)
    click.echo(f'{{"apiVersion": "v1", "kind": "List", "items": [\n{items}\n]}}')
    for kind in saved.unread:
        note(f"note: this account may not list {kind}; answers that depend on that may be wrong")
    counts = Counter(each["kind"] for each in saved.manifests)
    note(f"Saved {', '.join(f'{n:,} {kind}' for kind, n in sorted(counts.items()))}.")
