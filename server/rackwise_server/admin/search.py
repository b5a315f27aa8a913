"""One search over the names of everything."""

from collections.abc import Iterator

from ..model.objects import Kind
from ..service.reader import Reader
from .models import DomainRef, Match, MatchKind

_KINDS: tuple[MatchKind, ...] = ("workload", "queue", "domain", "node", "reservation", "pod")

Found = tuple[MatchKind, str, DomainRef | None]


def find(reader: Reader, text: str) -> list[Found]:
    """The names that have every word, in any case. Whole names come first, then go by kind."""
    words = text.casefold().split()

    def rank(found: Found) -> tuple[bool, int, str]:
        kind, name, _ = found
        is_whole = " ".join(words) in (name.casefold(), name.casefold().rpartition("/")[2])
        return not is_whole, _KINDS.index(kind), name

    return sorted((f for f in _names(reader) if all(w in f[1].casefold() for w in words)), key=rank)


def _names(reader: Reader) -> Iterator[Found]:
    snapshot = reader.snapshot
    yield from (("workload", name, None) for name in snapshot.gangs)
    yield from (("queue", name, None) for name in reader.queues())
    for tree in snapshot.forest.shown():
        for domain in tree.domains[1:]:
            ref = DomainRef.model_construct(tree=tree.name, path=list(domain.path))
            yield "domain", domain.path[-1], ref
    yield from (("node", name, None) for name in snapshot.fleet.names)
    yield from (("reservation", name, None) for name in snapshot.objects[Kind.RESERVATION])
    yield from (("pod", name, None) for name in snapshot.objects[Kind.POD])


def describe(reader: Reader, kind: MatchKind, name: str, domain: DomainRef | None) -> Match:
    snapshot, match = reader.snapshot, Match(kind=kind, name=name, domain=domain)
    if kind == "pod":
        pod = snapshot.objects[Kind.POD][name]
        match.node, match.workload = (
            pod.node,
            next(iter(snapshot.workloads_named(pod.workload)), ""),
        )
    elif kind == "workload":
        match.state = snapshot.gangs[name].state.name.lower()  # type: ignore[assignment]
    return match
