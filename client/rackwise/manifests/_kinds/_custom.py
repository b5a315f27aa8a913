"""Reads a WorkloadKind manifest, with which a user adds a kind to the table."""

import re
from collections.abc import Iterator

from rackwise.manifests._errors import ManifestError, show
from rackwise.manifests._fields import Fields, as_text
from rackwise.manifests._kinds._kind import (
    Finished,
    Part,
    PodLabels,
    PodSets,
    Suspend,
    WorkloadKind,
    follow,
)
from rackwise.manifests._kinds._table import KINDS
from rackwise.manifests._manifest import Manifest, Type
from rackwise.manifests._native import GROUP
from rackwise.manifests._time_limits import Deadline, in_field

WORKLOAD_KIND = Type(GROUP, "WorkloadKind")

_NAME = re.compile(r"([a-z][a-z0-9-]*)\.([a-z0-9-]+(?:\.[a-z0-9-]+)+)")
_PATH = re.compile(r"[\w-]+(\.[\w-]+){0,20}", re.ASCII)
_BEHAVIOUR = ("suspend", "deadline", "finished", "staged", "replacesPods")


def read(described: Manifest) -> WorkloadKind:
    metadata, spec = described.metadata, described.spec
    spec.refuse_unknown("kind", "podSets", "podLabels", *_BEHAVIOUR)
    if not (named := _NAME.fullmatch(metadata.required("name"))):
        raise metadata.error("name", "must be the name of the CRD, such as simjobs.example.com")
    found = Type(named[2], spec.required("kind"))
    if found in KINDS:
        raise spec.error("kind", f"{found.kind} is built in; remove this manifest")
    if not (pod_sets := list(map(_pod_sets, spec.children("podSets")))):
        raise spec.error("podSets", "is missing; add one, with the path of its pod template")

    def parts(manifest: Manifest) -> Iterator[Part]:
        return (part for each in pod_sets for part in each(manifest))

    deadline = spec.read("deadline", _as_path) or ""

    def ends_by(manifest: Manifest) -> Deadline | None:
        return in_field(*follow(manifest.fields, deadline))

    staged, suspend = spec.flag("staged"), spec.read("suspend", _as_path)
    finished = _finished(spec.child("finished"))
    texts = (finished.phase, *(path for each in pod_sets for path in (each.name_field, each.count)))
    return WorkloadKind(
        type=found,
        plural=named[1],
        parts=parts,
        finished=finished,
        pods=_pod_labels(spec.child("podLabels")),
        staged=lambda _: staged,
        suspend=Suspend(suspend) if suspend else None,
        deadline=deadline,
        # Only its name tells its unit.
        ends_by=ends_by if deadline.lower().endswith("seconds") else None,
        replaces_pods=spec.flag("replacesPods"),
        text_keys=tuple(path.rpartition(".")[2] for path in texts),
    )


def _pod_sets(entry: Fields) -> PodSets:
    entry.refuse_unknown("name", "each", "nameField", "template", "count")
    entry.required("template")
    return PodSets(
        name=entry.text("name").lower() or "main",
        each=entry.read("each", _as_path) or "",
        name_field=entry.read("nameField", _as_path) or "name",
        template=entry.read("template", _as_path) or "",
        count=entry.read("count", _as_path) or "",
    )


def _finished(given: Fields) -> Finished:
    given.refuse_unknown("conditions", "phase", "phases")
    return Finished(
        tuple(given.each("conditions", as_text)),
        given.read("phase", _as_path) or Finished.phase,
        tuple(given.each("phases", as_text)),
    )


def _pod_labels(given: Fields) -> PodLabels:
    given.refuse_unknown("name", "podSet", "rank")
    pod_set = (given.text("podSet"),) if given.text("podSet") else ()
    return PodLabels(name=given.text("name"), pod_set=pod_set, rank=given.text("rank"))


def _as_path(value: object) -> str:
    if not _PATH.fullmatch(path := as_text(value)):
        raise ManifestError(f"expected keys joined by dots, such as spec.size, found {show(path)}")
    return path
