"""The real kube-controller-manager and kube-scheduler, beside a test's API server."""

import subprocess

from tests.bridge.control_plane import SCHEDULER, sealed_environment
from tests.programs import require

CONTROLLERS = (
    "job,deployment,replicaset,statefulset,garbagecollector,disruption,resource-claim-controller"
)


class Controllers:
    def __init__(self, kube):
        self._kube = kube
        self._commands = [
            [
                require("kube-controller-manager"),
                f"--kubeconfig={kube.kubeconfig['admin']}",
                f"--controllers={CONTROLLERS}",
            ],
            [require("kube-scheduler"), f"--kubeconfig={kube.kubeconfig[SCHEDULER]}"],
        ]
        self._processes = []

    def __enter__(self):
        # The shipped manifests' own pods would be in every test's way.
        self._kube.kubectl("-n", "rackwise", "scale", "deploy,sts", "--all", "--replicas=0")
        shared = [
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]
        for command in self._commands:
            with (self._kube.folder / f"{command[0].name}.log").open("ab") as log:
                self._processes.append(
                    subprocess.Popen(
                        [*command, *shared], stdout=log, stderr=log, env=sealed_environment()
                    )
                )
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
