"""The shipped manifests, which the `kube` fixture has applied to a real API server."""

import click
import pytest
import yaml

from rackwise_kube._kinds import Kinds
from rackwise_kube._resources import MIRRORED
from rackwise_server.cli import main
from tests.bridge.control_plane import MANIFESTS, MODES

WRITES = {
    "shadow": set(),
    "enforce": {
        ("create", "events"),
        ("create", "pods/binding"),
        ("create", "pods/eviction"),
        *(("patch", resource) for resource in ("nodes", "pods", "pods/status")),
        *(("patch", resource.plural) for resource in Kinds().suspendable),
    },
}


def templates():
    for path in sorted(MANIFESTS.glob("*.yaml")):
        for manifest in yaml.safe_load_all(path.read_text()):
            if template := manifest.get("spec", {}).get("template"):
                yield pytest.param(template, id=path.stem)


@pytest.mark.parametrize("mode", MODES)
def test_each_account_may_write_only_what_its_mode_needs(kube, mode):
    review = kube.http.post(
        "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
        json={"spec": {"namespace": "rackwise"}},
        headers={"Authorization": f"Bearer {kube.tokens[mode]}"},
    )
    rights = {
        (verb, resource)
        for rule in review.json()["status"]["resourceRules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
        if not resource.startswith("selfsubject")
    }
    assert {right for right in rights if right[0] not in ("get", "list", "watch")} == WRITES[mode]
    watched = (*MIRRORED, *Kinds().described, *Kinds().suspendable)
    assert {("watch", resource.plural) for resource in watched} <= rights
    assert {resource for _, resource in rights}.isdisjoint({"*", "secrets", "configmaps"})


@pytest.mark.parametrize("template", list(templates()))
def test_each_pod_passes_the_restricted_security_profile(kube, template):
    pod = template | {"metadata": {"name": "trial"}}
    mounted = {mount["name"] for mount in pod["spec"]["containers"][0]["volumeMounts"]}
    claimed = mounted - {volume["name"] for volume in pod["spec"]["volumes"]}
    volumes = [*pod["spec"]["volumes"], *({"name": name, "emptyDir": {}} for name in claimed)]
    pod["spec"] = pod["spec"] | {"volumes": volumes}
    kube.call("POST", "/api/v1/namespaces/rackwise/pods", pod, dryRun="All")


@pytest.mark.parametrize("template", list(templates()))
def test_each_container_gives_flags_that_its_command_has(template):
    (container,) = template["spec"]["containers"]
    command = main.get_command(click.Context(main), container["command"][1])
    flags = {flag for option in command.params for flag in option.opts}
    assert {argument.partition("=")[0] for argument in container["args"]} <= flags
