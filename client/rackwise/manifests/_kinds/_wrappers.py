"""The kinds whose templates are in other objects: TrainJob and AppWrapper."""

import re
from collections.abc import Iterator
from typing import Any

from rackwise.manifests import _jobs
from rackwise.manifests._controller_labels import added_by
from rackwise.manifests._errors import show
from rackwise.manifests._fields import Fields
from rackwise.manifests._kinds._kind import Kinds, Part, follow, multiplied
from rackwise.manifests._kinds._templates import merged, template_of
from rackwise.manifests._manifest import POD, Manifest, Type
from rackwise.v1.objects_pb2 import PodSet

TRAINER = "trainer.kubeflow.org"
CLUSTER_RUNTIME = Type(TRAINER, "ClusterTrainingRuntime")
RUNTIME = Type(TRAINER, "TrainingRuntime")

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
_PATH_STEP = re.compile(r"([^\[\]]+)(?:\[([0-9]{1,6})\])?")


def train_job_parts(manifest: Manifest, _: Kinds) -> Iterator[Part]:
    """Those of the JobSet that it makes from its runtime."""
    spec, reference = manifest.spec, manifest.spec.child("runtimeRef")
    found = Type(
        reference.text("apiGroup") or TRAINER, reference.text("kind") or CLUSTER_RUNTIME.kind
    )
    name = reference.required("name")
    runtime = manifest.context.find(
        found, name, manifest.namespace if found == RUNTIME else "default"
    )
    if runtime is None:
        yield _unknown(spec, f"{found.kind} {name}, which is not in the files")
        return
    job_set = runtime.spec.child("template").raw
    for patch in spec.children("runtimePatches"):
        job_set = merged(job_set, patch.child("trainingRuntimeSpec").child("template").raw)
    job_set = merged(
        job_set, {"metadata": {"name": manifest.name, "annotations": spec.child("annotations").raw}}
    )
    made = Manifest(Fields(job_set, None, f"{found.kind} {name}: spec.template"))
    trainer, policy = spec.child("trainer"), runtime.spec.child("mlPolicy")
    nodes = trainer.count("numNodes", policy.count("numNodes", 1))
    launcher_works = policy.child("mpi").flag("runLauncherAsNode")
    for job, part in zip(made.spec.children("replicatedJobs"), _jobs.job_set_parts(made)):
        trains = Manifest(job.child("template")).labels.label(_STEP) == "trainer"
        size, template = part.size, part.template
        if part.name == _NODE if policy.has("mpi") else trains:
            count = max(nodes - 1, 1) if launcher_works else nodes
            size = multiplied(trainer, "numNodes", count, job.count("replicas", 1))
        if trains or (part.name == _NODE and policy.has("mpi")):
            template = _with_resources(template, trainer)
        for rule in part.implied.pod_rules if part.implied and size else ():
            rule.size = size // job.count("replicas", 1)
        yield part._replace(size=size, template=_overridden(template, part.name, spec))


def _with_resources(template: Manifest, trainer: Fields) -> Manifest:
    given = {"resources": trainer.child("resourcesPerNode").raw}
    containers = [
        merged(container.raw, given) if container.text("name") == _NODE else container.raw
        for container in template.spec.children("containers")
    ]
    spec = {**template.spec.raw, "containers": containers}
    return template_of(template.metadata.raw, spec, trainer, "resourcesPerNode")


def _overridden(template: Manifest, name: str, spec: Fields) -> Manifest:
    """With the overrides that came before `runtimePatches`."""
    for key in ("podSpecOverrides", "podTemplateOverrides"):
        for override in spec.children(key):
            if any(target.text("name") == name for target in override.children("targetJobs")):
                patch: Any = {k: v for k, v in override.raw.items() if k != "targetJobs"}
                patch = {"spec": patch} if key == "podSpecOverrides" else patch
                template = Manifest(Fields(merged(template.fields.raw, patch), override))
    return template


def app_wrapper_parts(manifest: Manifest, kinds: Kinds) -> Iterator[Part]:
    """Those of its components, numbered as Kueue numbers them."""
    found = (part for c in manifest.spec.children("components") for part in _component(c, kinds))
    for index, part in enumerate(found):
        yield part._replace(name=f"{manifest.name}-{index}", minimum=None)


def _component(component: Fields, kinds: Kinds) -> Iterator[Part]:
    wrapped = Manifest(component.child("template"))
    found = Type.of(wrapped.fields)
    kind = kinds.get(found)
    if component.sequence("podSets"):
        for stated in component.children("podSets"):
            yield Part("", stated.count("replicas", 1), Manifest(_at_path(component, stated)))
    elif found == POD:
        yield Part("", 1, wrapped)
    elif kind and kind.parts:
        groups = Fields.count(*follow(wrapped.fields, kind.groups), 1) if kind.groups else 1
        for part in kind.parts(wrapped):
            implied = PodSet(labels=added_by(wrapped.as_owner(), part.name))
            implied.MergeFrom(part.implied or PodSet())
            if groups > 1 and implied.pod_rules:
                implied.unsupported.append("the exclusive topology of several wrapped groups")
            size = multiplied(component, "template", part.size, groups)
            yield part._replace(size=size, implied=implied)
    elif kind:
        yield _unknown(component, f"a wrapped {found.kind} with no podSets")


def _at_path(component: Fields, stated: Fields) -> Fields:
    path, found = stated.required("path"), component
    for step in map(_PATH_STEP.fullmatch, path.split(".")):
        if step is None or not found.has(step[1]):
            raise stated.error("path", f"{show(path)} leads to no pod template; correct it")
        if step[2] is None:
            found = found.child(step[1])
        elif int(step[2]) < len(entries := found.children(step[1])):
            found = entries[int(step[2])]
        else:
            raise stated.error("path", f"{show(path)} passes the end of a list; correct it")
    return found


def _unknown(holder: Fields, what: str) -> Part:
    """Stands for pods whose template cannot be seen, and keeps the workload pending."""
    return Part(
        "main",
        1,
        template_of({}, {"containers": [{}]}, holder, ""),
        None,
        PodSet(unsupported=[what]),
    )
