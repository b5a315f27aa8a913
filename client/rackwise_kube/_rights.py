"""Says at start-up which of the rights that enforce mode can do without it lacks."""

import structlog

from rackwise_kube._api import Api, ApiError
from rackwise_kube._resources import CLAIMS, JOB_SETS, JOBS, KUEUE_WORKLOADS, NODES, PODS

log = structlog.get_logger()

_ONLY_EVICTED = "one is preempted or repaired only if evicting its pods cannot fail it"
_CONSEQUENCES = {
    ("patch", NODES): "nobody is preempted while another scheduler's pod waits for the same room",
    ("patch", PODS): "a flavor's tolerations are not added, and a pod that needs them is not bound",
    ("patch", JOBS): _ONLY_EVICTED,
    ("patch", JOB_SETS): _ONLY_EVICTED,
    ("patch", KUEUE_WORKLOADS): _ONLY_EVICTED,
    ("list", CLAIMS): "a pod with a claim is neither bound nor stopped",
}


async def report_missing_rights(api: Api) -> None:
    for (verb, resource), consequence in _CONSEQUENCES.items():
        attributes = {"verb": verb, "group": resource.group, "resource": resource.plural}
        try:
            review = await api.post(
                "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
                {"spec": {"resourceAttributes": attributes}},
            )
        except ApiError as error:
            log.warning("cannot check the bridge's rights", cause=str(error))
            return
        if not review["status"]["allowed"]:
            log.warning("the bridge lacks a right", right=f"{verb} {resource}", so=consequence)
