"""Tells the user what in the files has no part in the answers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from rackwise.manifests._context import Origin
from rackwise.manifests._errors import show
from rackwise.manifests._field_table import OTHER_KIND, POD_TEMPLATE, TABLE
from rackwise.manifests._fields import Fields
from rackwise.manifests._manifest import Manifest, Type
from rackwise.manifests._treatments import SCHEDULER_GROUPS, Finding, Ignored, Shape
from rackwise.v1.decisions_pb2 import Reason
from rackwise.v1.objects_pb2 import ObjectRef
from rackwise.v1.scheduler_pb2 import Problem

_MOST_NAMED = 10
_NOT_HONOURED, _SKIPPED = "NOT_HONOURED", "SKIPPED"
_NO_JOBS = {
    *("DaemonSet", "ReplicationController", "PodTemplate", "ControllerRevision"),
    *("CustomResourceDefinition", "JobTemplate", "Prometheus", "Alertmanager", "ThanosRuler"),
}
"""Kinds that hold containers, but stand for no work to queue. Their pods are counted as any are."""
_JOB_ENDINGS = ("Job", "JobFlow", "Workflow", "PodGroup")
_SCHEDULER_SETTINGS = ("volcano-scheduler.conf",)


class Remarks:
    """Notes, and those of them that are problems. Each is said once, however often it is met."""

    def __init__(self) -> None:
        self._slips: list[str] = []
        self._unknown: dict[str, list[Origin]] = defaultdict(list)
        self._doubts: dict[str, list[Origin]] = defaultdict(list)
        self._ignored: dict[str, list[tuple[Origin, str]]] = defaultdict(list)
        self._skipped: Counter[str] = Counter()
        self._skipped_jobs: set[str] = set()
        self._refused: list[Problem] = []

    def check(self, found: Type, manifest: Manifest, origin: Origin, *, waits: bool = True) -> None:
        """Goes through its fields. Unless it `waits`, its wishes no longer matter."""
        walks: list[tuple[Shape, Fields]] = [(TABLE.get(found, OTHER_KIND), manifest.fields)]
        walks += [(POD_TEMPLATE, each.fields) for each in manifest.templates]
        findings = (f for shape, at in walks for f in shape.findings(at.raw, at.path()))
        for finding in dict.fromkeys(findings):
            self._take(finding, origin, waits=waits)

    def _take(self, finding: Finding, origin: Origin, *, waits: bool) -> None:
        path, key, treatment, mend = finding
        if isinstance(treatment, Ignored) and waits:
            self.ignore(treatment.name, origin, ".".join(filter(None, (path, key))))
        elif mend and len(self._slips) < _MOST_NAMED:
            self._slips.append(f"{_at(origin, path)}: {show(key)} is ignored; {mend}")
        elif not (treatment or mend):
            self._unknown[show(key)].append(Origin(origin.file, _at(origin[1:], path)))

    def ignore(self, name: str, origin: Origin, field: str = "") -> None:
        """Something that can change an answer, and is not honoured."""
        self._ignored[name].append((origin, field))

    def doubt(self, text: str, origin: Origin) -> None:
        """Something that the files do not tell."""
        self._doubts[text].append(origin)

    def refuse(self, reference: ObjectRef, message: str) -> None:
        """A problem with no note, since the reason of each workload that it stops names it."""
        reason = Reason(code="UNSUPPORTED_CONSTRAINT", message=message)
        self._refused.append(Problem(object=reference, reason=reason))

    def skip(self, found: Type, fields: Fields, origin: Origin) -> None:
        """An object of a kind that is not read."""
        data = fields.raw.get("data")
        if found.kind == "KubeSchedulerConfiguration" or (
            isinstance(data, dict) and any(key in data for key in _SCHEDULER_SETTINGS)
        ):
            self.ignore("a scheduler's own configuration", origin)
            return
        self._skipped[kind := f"{found.kind} ({fields.text('apiVersion')})"] += 1
        if kind not in self._skipped_jobs and _is_job(found, fields.raw):
            self._skipped_jobs.add(kind)

    def notes(self) -> list[str]:
        unknown = [
            f"{_at(origins[0])}: {key} is not known, and is ignored{_more(len(origins))}"
            for key, origins in self._unknown.items()
        ]
        doubts = [f"{_at(o[0])}: {text}{_more(len(o))}" for text, o in self._doubts.items()]
        return [
            *self._slips,
            *_first(unknown, "unknown fields"),
            *_first(doubts, "notes of that kind"),
            *self._ignored_lines(),
            *(self._skipped_line(kind) for kind in sorted(self._skipped)),
        ]

    def problems(self) -> list[Problem]:
        lines = [(_NOT_HONOURED, line) for line in self._ignored_lines()]
        lines += [(_SKIPPED, self._skipped_line(kind)) for kind in sorted(self._skipped_jobs)]
        reasons = (Reason(code=code, message=_printable(line)) for code, line in lines)
        return [*(Problem(reason=reason) for reason in reasons), *self._refused]

    def _ignored_lines(self) -> Iterator[str]:
        for name, places in self._ignored.items():
            more = _more(len({origin for origin, _ in places}))
            yield f"{_at(*places[0])}: Rackwise plans without {name}{more}"

    def _skipped_line(self, kind: str) -> str:
        line = f"skipped {self._skipped[kind]} {kind}: not a kind that Rackwise reads"
        if kind in self._skipped_jobs:
            return f"{line}; its work is not planned unless a WorkloadKind describes it"
        return line


def _at(origin: Iterable[str], field: str = "") -> str:
    return ": ".join(filter(None, (*origin, field)))


def _more(count: int) -> str:
    return f" (and likewise in {count - 1:,} more)" if count > 1 else ""


def _first(lines: list[str], what: str) -> list[str]:
    left = len(lines) - _MOST_NAMED
    return [*lines[:_MOST_NAMED], f"and {left:,} more {what}"] if left > 0 else lines


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _is_job(found: Type, raw: Mapping[str, object]) -> bool:
    """Whether it looks like work to run: by its name, by a queue's mark, or by its containers."""
    if found.kind in _NO_JOBS:
        return False
    metadata = raw.get("metadata")
    labels = metadata.get("labels") if isinstance(metadata, dict) else None
    is_queued = isinstance(labels, dict) and any(
        f".{group}".endswith(SCHEDULER_GROUPS) and name in ("queue-name", "queue")
        for group, _, name in (str(key).partition("/") for key in labels)
    )
    has_spec = "spec" in raw and found.group != ""
    return found.kind.endswith(_JOB_ENDINGS) or (has_spec and (is_queued or _runs(raw["spec"])))


def _runs(value: object) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or any(map(_runs, value.values()))
    return isinstance(value, list) and any(map(_runs, value))
