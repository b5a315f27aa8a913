"""Workloads and domains, from the short names that people type."""

from difflib import get_close_matches

from rackwise import DomainRef, GetWorkloadResponse, NotFound
from rackwise_server.cli._cluster import Cluster
from rackwise_server.cli._failures import BadInputError
from rackwise_server.cli._words import some
from rackwise_server.model.reasons import Code, RefusedError


def full_name(typed: str) -> str:
    """A bare name is in "default", never guessed at: the command may go on to release it."""
    return typed if "/" in typed else f"default/{typed}"


def find_workload(cluster: Cluster, typed: str, *, any_kind: bool = False) -> GetWorkloadResponse:
    """Looks a workload up. With `any_kind`, NAME also finds the only one named KIND:NAME."""
    name = full_name(typed)
    try:
        return cluster.workload(name)
    except (NotFound, RefusedError):
        known = [status.name for status in cluster.workloads()]
    namespace, _, bare = name.partition("/")
    alike = [other for other in known if other.endswith((f"/{bare}", f":{bare}"))]
    qualified = [other for other in alike if other.startswith(f"{namespace}/")]
    if any_kind and len(qualified) == 1:
        return cluster.workload(qualified[0])
    alike = alike or get_close_matches(name, known, 1, cutoff=0.8)
    mend = f"did you mean {some(alike)}?" if alike else "`rackwise get workloads` lists them"
    raise BadInputError(f"there is no workload {name!r}; {mend}", code=Code.NOT_FOUND)


def domain_name(ref: DomainRef) -> str:
    return f"{ref.tree}:{'/'.join(ref.path)}"


def find_domain(cluster: Cluster, typed: str) -> DomainRef:
    """Takes TREE:PATH, or as much of the path's end as tells it from the others."""
    refs = [domain.ref for domain in cluster.domains()]
    refs += [DomainRef(tree=tree) for tree in {ref.tree for ref in refs}]
    known = {domain_name(ref): ref for ref in refs}
    if typed in known:
        return known[typed]
    found = [name for name, ref in known.items() if ref.path and _ends_with(ref, typed)]
    if len(found) == 1:
        return known[found[0]]
    if found:
        raise BadInputError(f"{typed!r} names several domains; give one of {some(found)}")
    close = get_close_matches(typed, {ref.path[-1] for ref in refs if ref.path}, 1)
    mend = f"did you mean {close[0]}?" if close else "`rackwise get topology` lists them"
    raise BadInputError(f"there is no domain {typed!r}; {mend}", code=Code.NOT_FOUND)


def _ends_with(ref: DomainRef, typed: str) -> bool:
    return "/".join(["", *ref.path]).endswith("/" + typed.removeprefix(f"{ref.tree}:"))
