"""How KAI, HAMi and Volcano write a node's GPUs, a pod's part of one, and where that part is."""

import json
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from rackwise.manifests._errors import ManifestError, show
from rackwise.manifests._fields import Fields, as_label
from rackwise.manifests._limits import DEVICES, INT32
from rackwise.manifests._manifest import Manifest
from rackwise.manifests._quantities import exact

GPU = "nvidia.com/gpu"
_GROUP = "runai-gpu-group"
_MIB = 1024**2


class Card(NamedTuple):
    name: str
    memory: int
    """In MiB, like all memory here. 0 if it is not known."""
    sharers: int = 0
    cores: int = 100


class Part(NamedTuple):
    """Of each of `cards` distinct GPUs. It has `memory`, or else a `fraction` of all there is."""

    cards: int
    memory: int = 0
    fraction: Fraction = Fraction(0)
    cores: int = 0
    on: tuple[str, ...] = ()
    """For a bound pod that says so, which GPUs or which of KAI's groups."""


class Dialect(NamedTuple):
    """The resources under which one scheduler's parts are counted, and where it writes them."""

    whole: str
    """What a GPU is a unit of while nobody shares it."""
    memory: str
    thousandths: str
    sharers: str = ""
    cores: str = ""
    number: str = ""
    """The resource by which a pod asks for several GPUs."""
    percentage: str = ""
    register: str = ""
    """A Node's annotation that lists its GPUs, each with these fields."""
    columns: tuple[str, ...] = ()
    assigned: str = ""
    """A Pod's annotation that lists its parts."""

    @property
    def requested(self) -> set[str]:
        """The resources by which a pod asks for a part."""
        return {self.number, self.memory, self.percentage, self.cores} - {self.whole}


KAI = Dialect(GPU, "kai.scheduler/gpu-memory", "kai.scheduler/gpu-thousandths")
HAMI = Dialect(
    whole=GPU,
    memory="nvidia.com/gpumem",
    thousandths="hami.io/gpu-thousandths",
    sharers="hami.io/gpu-sharers",
    cores="nvidia.com/gpucores",
    number=GPU,
    percentage="nvidia.com/gpumem-percentage",
    register="hami.io/node-nvidia-register",
    columns=("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode"),
    assigned="hami.io/vgpu-devices-allocated",
)
VOLCANO = Dialect(
    whole="",
    memory="volcano.sh/vgpu-memory",
    thousandths="volcano.sh/vgpu-thousandths",
    sharers="volcano.sh/vgpu-number",
    cores="volcano.sh/vgpu-cores",
    number="volcano.sh/vgpu-number",
    percentage="volcano.sh/vgpu-memory-percentage",
    register="volcano.sh/node-vgpu-register",
    columns=("id", "count", "devmem", "type", "health", "mode"),
    assigned="volcano.sh/vgpu-ids-new",
)
REGISTERED = (HAMI, VOLCANO)
_REQUESTED = HAMI.requested | VOLCANO.requested


def registered_cards(node: Manifest) -> tuple[Dialect, list[Card]] | None:
    """The healthy GPUs that a device plugin has listed, apart from those in MIG mode."""
    for dialect in REGISTERED:
        if text := node.annotations.label(dialect.register):
            entries = Fields(
                {dialect.register: _entries(text, dialect, node)}, node.metadata, "annotations"
            )
            return dialect, [
                Card(
                    e.required("id"),
                    e.count("devmem", 0),
                    e.count("count", 0),
                    e.count("devcore", 100),
                )
                for e in entries.children(dialect.register)
                if e.flag("health", True) and e.text("mode") != "mig"
            ][:DEVICES]
    return None


def _entries(text: str, dialect: Dialect, node: Manifest) -> object:
    if not text.lstrip().startswith("["):
        return [
            dict(zip(dialect.columns, e.strip().split(","))) for e in text.split(":") if "," in e
        ]
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise node.annotations.error(dialect.register, "is not valid JSON; correct it") from None


def kai_cards(labels: Mapping[str, str], count: int) -> list[Card]:
    """KAI tells a node's GPUs apart only by who shares them, so the names are made up."""
    text = labels.get("nvidia.com/gpu.memory", "")
    memory = int(text) if text.isascii() and text.isdigit() and len(text) < 16 else 0
    memory = memory // _MIB if memory >= _MIB else memory  # Some nodes give it in bytes.
    return [Card(f"gpu-{index}", memory // 100 * 100) for index in range(min(count, DEVICES))]


def kai_groups(labels: Mapping[str, str]) -> tuple[str, ...]:
    """Those that a pod is in, or that a reservation pod holds a GPU for."""
    return tuple(sorted({group for key, group in labels.items() if key.startswith(_GROUP)}))


def is_kais_part(pod: Manifest) -> bool:
    return pod.annotations.has("gpu-fraction") or pod.annotations.has("gpu-memory")


def part_of(pod: Manifest, requests: Mapping[str, int]) -> tuple[Dialect, Part] | None:
    notes = pod.annotations
    if is_kais_part(pod):
        return KAI, Part(
            cards=notes.integer("gpu-fraction-num-devices", 1, DEVICES) or 1,
            memory=notes.integer("gpu-memory", 1) or 0,
            fraction=notes.read("gpu-fraction", _as_fraction) or Fraction(0),
            on=kai_groups(pod.metadata.labels("labels")),
        )
    resources = list(requests)
    for dialect in () if _REQUESTED.isdisjoint(resources) else REGISTERED:
        if not dialect.requested.isdisjoint(resources):
            return dialect, _assigned(pod, dialect) or _requested(pod, dialect, requests)
    return None


def _as_fraction(value: object) -> Fraction:
    if not 0 < (fraction := exact(value)) <= 1:
        raise ManifestError(f"expected a fraction above 0 and up to 1, found {show(value)}")
    return fraction


def _requested(pod: Manifest, dialect: Dialect, requests: Mapping[str, int]) -> Part:
    def amount(resource: str, most: int) -> int:
        if requests.get(resource, 0) > most:
            raise pod.spec.error("containers", f"ask for more than {most:,} {resource}; ask less")
        return requests.get(resource, 0)

    if sum(map(_asks_for(dialect), pod.spec.children("containers"))) > 1:
        raise pod.spec.error("containers", "more than one asks for a part of a GPU; let one ask")
    memory, cores = amount(dialect.memory, INT32), min(100, amount(dialect.cores, INT32))
    # With no memory asked it gets it all, and with all the cores it has its GPUs to itself.
    percent = 100 if cores == 100 else amount(dialect.percentage, 100) or (0 if memory else 100)
    return Part(amount(dialect.number, DEVICES) or 1, memory, Fraction(percent, 100), cores)


def _asks_for(dialect: Dialect) -> Callable[[Fields], bool]:
    resources = dialect.requested | {dialect.number}
    return lambda container: (
        not resources.isdisjoint(container.child("resources").child("limits").raw)
    )


def _assigned(pod: Manifest, dialect: Dialect) -> Part | None:
    """If its parts differ, the largest stands for each."""
    taken: dict[str, tuple[int, int]] = {}
    for card, memory, cores in _assignments(pod, dialect) if pod.spec.has("nodeName") else ():
        before = taken.get(card, (0, 0))
        taken[card] = before[0] + memory, before[1] + cores
    if not taken:
        return None
    memory, cores = (max(amounts) for amounts in zip(*taken.values()))
    return Part(len(taken), memory, Fraction(int(cores >= 100)), min(100, cores), tuple(taken))


def _assignments(pod: Manifest, dialect: Dialect) -> Iterator[tuple[str, int, int]]:
    text = pod.annotations.read(dialect.assigned, as_label) or ""
    for entry in text.replace(";", ":").split(":"):
        if "," in entry:
            values = dict(zip(("id", "type", "memory", "cores"), entry.split(",")))
            fields = Fields(values, pod.annotations, dialect.assigned)
            yield fields.required("id"), fields.count("memory", 0), fields.count("cores", 0)
