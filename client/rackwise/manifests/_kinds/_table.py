"""The kinds of workload that Rackwise knows: one entry each."""

from rackwise.manifests import _jobs, _time_limits, _volcano
from rackwise.manifests._controller_labels import LWS
from rackwise.manifests._kinds import _ray, _serving, _spark, _wrappers
from rackwise.manifests._kinds._kind import (
    Finished,
    PodLabels,
    PodSets,
    Suspend,
    WorkloadKind,
    always,
)
from rackwise.manifests._manifest import JOB, JOB_SET, STATEFUL_SET, VOLCANO_JOB, Type

DEPLOYMENT = Type("apps", "Deployment")
REPLICA_SET = _serving.REPLICA_SET

_TRAINING = "training.kubeflow.org/"


def _kubeflow(kind: str, field: str, *, is_mpi: bool = False) -> WorkloadKind:
    return WorkloadKind(
        type=Type("kubeflow.org", kind),
        plural=f"{kind.lower()}s",
        parts=PodSets(each=f"spec.{field}ReplicaSpecs", template="template", count="replicas"),
        minimum=("spec.runPolicy.schedulingPolicy.minAvailable", "spec.elasticPolicy.minReplicas"),
        queue="spec.runPolicy.schedulingPolicy.queue",
        priority_class="spec.runPolicy.schedulingPolicy.priorityClass",
        finished=Finished(("Succeeded", "Failed")),
        pods=PodLabels(
            # The MPI operator's launcher is the pod of a Job, which may wait for the workers.
            name=f"{_TRAINING}job-name" if is_mpi else "",
            only_with={f"{_TRAINING}operator-name": "mpi-operator"},
            pod_set=(f"{_TRAINING}replica-type", f"{_TRAINING}job-role"),
            rank=f"{_TRAINING}replica-index",
        ),
        staged=lambda job: job.spec.text("launcherCreationPolicy") == "WaitForWorkersReady",
        suspend=Suspend("spec.runPolicy.suspend"),
        deadline="spec.runPolicy.activeDeadlineSeconds",
        ends_by=_time_limits.of_mpi_job if is_mpi else _time_limits.of_kubeflow_job,
    )


KINDS = {
    kind.type: kind
    for kind in (
        WorkloadKind(
            type=JOB,
            plural="jobs",
            parts=_jobs.job_parts,
            ends_by=_time_limits.of_job,
            finished=Finished(("Complete", "Failed")),
            suspend=Suspend(),
        ),
        WorkloadKind(
            type=JOB_SET,
            plural="jobsets",
            parts=_jobs.job_set_parts,
            ends_by=_time_limits.of_job_set,
            finished=Finished(("Completed", "Failed")),
            suspend=Suspend(),
        ),
        WorkloadKind(type=VOLCANO_JOB, plural="jobs", read=_volcano.job),
        WorkloadKind(type=Type("batch", "CronJob"), plural="cronjobs"),
        WorkloadKind(type=Type(VOLCANO_JOB.group, "CronJob"), plural="cronjobs"),
        WorkloadKind(
            type=DEPLOYMENT,
            plural="deployments",
            parts=_serving.deployment_parts,
            independent=True,
            pods=PodLabels(group="pod-template-hash"),
            by_revision=_serving.surges_first,
            staged=_serving.surges_first,
            replaces_pods=True,
        ),
        WorkloadKind(
            type=REPLICA_SET,
            plural="replicasets",
            parts=_serving.REPLICAS,
            independent=True,
            pods=PodLabels(),
            replaces_pods=True,
        ),
        WorkloadKind(
            type=STATEFUL_SET,
            plural="statefulsets",
            parts=_serving.stateful_set_parts,
            independent=True,
            pods=PodLabels(rank="apps.kubernetes.io/pod-index"),
            staged=_serving.starts_in_order,
            replaces_pods=True,
        ),
        WorkloadKind(
            type=Type("leaderworkerset.x-k8s.io", "LeaderWorkerSet"),
            plural="leaderworkersets",
            parts=_serving.leader_worker_parts,
            groups="spec.replicas",
            pods=PodLabels(name=f"{LWS}name", group=f"{LWS}group-index", rank=f"{LWS}worker-index"),
            staged=_serving.leader_starts_first,
            replaces_pods=True,
        ),
        WorkloadKind(
            type=Type("agents.x-k8s.io", "Sandbox"),
            plural="sandboxes",
            parts=PodSets(template="spec.podTemplate", count="spec.replicas"),
            pods=PodLabels(),
            replaces_pods=True,
        ),
        _kubeflow("JAXJob", "jax"),
        _kubeflow("MPIJob", "mpi", is_mpi=True),
        _kubeflow("PaddleJob", "paddle"),
        _kubeflow("PyTorchJob", "pytorch"),
        _kubeflow("TFJob", "tf"),
        _kubeflow("XGBoostJob", "xgb"),
        WorkloadKind(
            type=Type(_wrappers.TRAINER, "TrainJob"),
            plural="trainjobs",
            wraps=_wrappers.train_job_parts,
            deadline="spec.activeDeadlineSeconds",
            ends_by=lambda job: _time_limits.in_field(job.spec),
            finished=Finished(("Complete", "Failed")),
            suspend=Suspend(),
        ),
        WorkloadKind(
            type=Type("ray.io", "RayCluster"),
            plural="rayclusters",
            parts=_ray.cluster_parts,
            pods=PodLabels(pod_set=("ray.io/group",), renamed={"headgroup": "head"}),
            vital="head",
            suspend=Suspend(),
        ),
        WorkloadKind(
            type=Type("ray.io", "RayJob"),
            plural="rayjobs",
            parts=_ray.job_parts,
            finished=Finished(
                phase="status.jobDeploymentStatus",
                phases=("Complete", "Failed", "ValidationFailed"),
            ),
            deadline="spec.activeDeadlineSeconds",
            ends_by=_time_limits.of_ray_job,
            suspend=Suspend(needs="spec.shutdownAfterJobFinishes"),
        ),
        WorkloadKind(
            type=Type("ray.io", "RayService"),
            plural="rayservices",
            parts=_ray.service_parts,
            suspend=Suspend("spec.rayClusterConfig.suspend"),
        ),
        WorkloadKind(
            type=Type("workload.codeflare.dev", "AppWrapper"),
            plural="appwrappers",
            wraps=_wrappers.app_wrapper_parts,
            finished=Finished(phases=("Succeeded", "Failed")),
            suspend=Suspend(),
        ),
        WorkloadKind(
            type=Type("sparkoperator.k8s.io", "SparkApplication"),
            plural="sparkapplications",
            parts=_spark.parts,
            queue="spec.batchSchedulerOptions.queue",
            priority_class="spec.batchSchedulerOptions.priorityClassName",
            finished=Finished(
                phase="status.applicationState.state", phases=("COMPLETED", "FAILED")
            ),
            pods=PodLabels(name="sparkoperator.k8s.io/app-name", pod_set=("spark-role",)),
            staged=always,
            vital="driver",
            suspend=Suspend(),
        ),
    )
}
