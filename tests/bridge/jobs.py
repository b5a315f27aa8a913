"""What the tests beside real controllers ask of Jobs."""

from tests.bridge import objects
from tests.bridge.objects import manifest
from tests.servers import eventually

URGENT = {"priorityClassName": "urgent"}
IGNORE_DISRUPTION = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAIL_ON_ANY_EXIT = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}


def policy(*rules):
    return {"podFailurePolicy": {"rules": list(rules)}}


def in_rack(rack):
    return {"nodeSelector": {objects.RACK: rack}}


def uids(site, prefix):
    """Of the pods that run, so that a restart shows."""
    pods = site.pods(prefix)
    return {pods[name]["metadata"]["uid"] for name in site.running(prefix) if name in pods}


def start(site, name, size, **options):
    job = site.job(name, size, **options)
    site.await_running(name, size)
    return job


def finish(site, prefix):
    pods = site.pods(prefix)
    for name in site.running(prefix):
        site.kubelet.finish(pods[name])


def conditions(site, job):
    listed = site.kube.read(job)["status"].get("conditions", ())
    return {condition["type"] for condition in listed if condition["status"] == "True"}


def assert_unharmed(site, job):
    """It has no failure to its name, and nothing of Rackwise's is left on it."""
    found = site.kube.read(job)
    assert not found["status"].get("failed"), found["status"]
    assert not conditions(site, job) & {"Failed", "FailureTarget"}
    assert not found["spec"]["suspend"]
    assert "rackwise/suspended" not in found["metadata"].get("annotations", {})


def await_budget(site, budget, allowed):
    def is_counted():
        status = site.kube.read(budget)["status"]
        return status.get("currentHealthy") and status["disruptionsAllowed"] == allowed

    eventually(is_counted, 60)


def job_set(site, name, parts, **spec):
    """Creates a JobSet from {replicated job: (replicas, a Job's manifest)}. No controller runs."""
    entries = [
        {"name": part, "replicas": replicas, "template": {"spec": job["spec"]}}
        for part, (replicas, job) in parts.items()
    ]
    spec["replicatedJobs"] = entries
    return site.kube.create(manifest(objects.JOB_SET, "JobSet", name, site.namespace, spec=spec))[0]


def make_jobs(site, made_set, part):
    """Creates the Jobs of one replicated job, as the JobSet controller would."""
    name, prefix = made_set["metadata"]["name"], "jobset.sigs.k8s.io"
    (entry,) = (entry for entry in made_set["spec"]["replicatedJobs"] if entry["name"] == part)
    jobs = []
    for index in range(entry["replicas"]):
        labels = {
            f"{prefix}/jobset-name": name,
            f"{prefix}/replicatedjob-name": part,
            f"{prefix}/replicatedjob-replicas": str(entry["replicas"]),
            f"{prefix}/job-index": str(index),
        }
        spec = entry["template"]["spec"]
        template = spec["template"] | {
            "metadata": spec["template"]["metadata"] | {"labels": labels}
        }
        jobs.append(
            manifest(
                "batch/v1",
                "Job",
                f"{name}-{part}-{index}",
                site.namespace,
                metadata={"labels": labels, **objects.owned_by(made_set)},
                spec=spec | {"template": template},
            )
        )
    return site.kube.create(*jobs)


def set_suspended(site, jobs, suspended):
    for job in jobs:
        site.kube.patch(job, {"spec": {"suspend": suspended}})
