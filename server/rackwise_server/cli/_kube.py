"""What the commands that talk to Kubernetes share: naming the cluster."""

import importlib.util
from collections.abc import Callable
from pathlib import Path

import click

from rackwise_server.cli._failures import BadInputError, FailedError
from rackwise_server.cli._options import Callback


def kube_options(kubeconfig_help: str) -> Callable[[Callback], Callback]:
    """The flags for `kubeconfigs`."""
    file = click.Path(exists=True, dir_okay=False, path_type=Path)
    options = (
        click.option("--kubeconfig", type=file, help=kubeconfig_help),
        click.option("--context", help="A context of the kubeconfig, in place of its current one."),
        click.option("--in-cluster", is_flag=True, help="Use this pod's service account instead."),
    )

    def decorate(callback: Callback) -> Callback:
        for option in reversed(options):
            callback = option(callback)
        return callback

    return decorate


def need_kube_extra(user: str) -> None:
    if not all(map(importlib.util.find_spec, ("aiohttp", "kubernetes_asyncio"))):
        raise FailedError(f"{user} needs the kube extra: pip install 'rackwise[kube]'")


def kubeconfigs(
    named: Path | None, in_cluster: bool, context: str | None, writer: str = ""
) -> list[Path]:
    """The files to log in with; none for the pod's service account. `writer` is a flag, if any."""
    from rackwise_kube import default_kubeconfigs

    advice = "name one cluster: give either --kubeconfig FILE or --in-cluster"
    if named and in_cluster:
        raise BadInputError(advice)
    if in_cluster and context:
        raise BadInputError("--context picks from a kubeconfig; leave it out with --in-cluster")
    if named or in_cluster:
        return [named] if named else []
    if writer:
        raise BadInputError(f"{writer} does not use $KUBECONFIG or ~/.kube/config; {advice}")
    if not (found := default_kubeconfigs()):
        raise BadInputError(f"no file at $KUBECONFIG or, with that unset, ~/.kube/config; {advice}")
    return found
