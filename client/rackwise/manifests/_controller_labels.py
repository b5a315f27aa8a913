"""The labels that controllers add to the pods that they make, which pod rules may select."""

from rackwise.manifests._manifest import JOB, JOB_SET, STATEFUL_SET, VOLCANO_JOB, Owner, Type

VARIES = "(varies)"
"""Stands for the value of a label that differs among the pods of one template."""
JOB_KEY = "jobset.sigs.k8s.io/job-key"
LWS = "leaderworkerset.sigs.k8s.io/"

_BATCH, _TRAINING = "batch.kubernetes.io/", "training.kubeflow.org/"
_JOB = {
    **dict.fromkeys(("job-name", f"{_BATCH}job-name"), "{name}"),
    **dict.fromkeys(("controller-uid", f"{_BATCH}controller-uid"), "{uid}"),
    f"{_BATCH}job-completion-index": VARIES,
}
_JOB_SET = dict.fromkeys((*_JOB, JOB_KEY, "jobset.sigs.k8s.io/job-index"), VARIES) | {
    "jobset.sigs.k8s.io/jobset-name": "{name}",
    "jobset.sigs.k8s.io/jobset-uid": "{uid}",
    "jobset.sigs.k8s.io/replicatedjob-name": "{part}",
}
_KUBEFLOW = {
    f"{_TRAINING}job-name": "{name}",
    f"{_TRAINING}replica-type": "{part}",
    f"{_TRAINING}replica-index": VARIES,
}
_RAY = {"ray.io/is-ray-node": "yes", "ray.io/group": "{group}", "ray.io/node-type": "{role}"}
_LABELS = {
    JOB: _JOB,
    JOB_SET: _JOB_SET,
    Type("trainer.kubeflow.org", "TrainJob"): _JOB_SET,
    VOLCANO_JOB: {
        "volcano.sh/job-name": "{name}",
        "volcano.sh/task-spec": "{part}",
        "volcano.sh/task-index": VARIES,
    },
    Type("apps", "Deployment"): {"pod-template-hash": "{uid}"},
    STATEFUL_SET: {
        "controller-revision-hash": "{uid}",
        "statefulset.kubernetes.io/pod-name": VARIES,
        "apps.kubernetes.io/pod-index": VARIES,
    },
    Type("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): {f"{LWS}name": "{name}"}
    | {f"{LWS}{key}": VARIES for key in ("group-index", "group-key", "worker-index")},
    Type("kubeflow.org", "MPIJob"): _KUBEFLOW | {f"{_TRAINING}job-role": "{part}"},
    **{
        Type("kubeflow.org", f"{framework}Job"): _KUBEFLOW
        | {f"{_TRAINING}operator-name": f"{framework.lower()}job-controller"}
        | {f"{_TRAINING}job-role": "{master}"}
        for framework in ("JAX", "Paddle", "PyTorch", "TF", "XGBoost")
    },
    Type("ray.io", "RayCluster"): _RAY
    | {"ray.io/cluster": "{name}", "ray.io/identifier": "{name}-{role}"},
    Type("ray.io", "RayJob"): _RAY | {"ray.io/cluster": "{uid}"},
    Type("ray.io", "RayService"): _RAY | {"ray.io/cluster": "{uid}"},
    Type("sparkoperator.k8s.io", "SparkApplication"): {
        "sparkoperator.k8s.io/app-name": "{name}",
        "spark-role": "{part}",
    },
}


def added_by(owner: Owner, part: str) -> dict[str, str]:
    """For the pods of one of its templates. Its uid stands for any value made up for it alone."""
    values = {
        "name": owner.name,
        "uid": owner.uid or f"({owner.type.kind} {owner.name})",
        "part": part,
        "master": "master" if part in ("master", "chief") else "",
        "group": "headgroup" if part == "head" else part,
        "role": "head" if part == "head" else "worker",
    }
    labels = _LABELS.get(owner.type, {}).items()
    return {key: value for key, form in labels if (value := form.format_map(values))}
