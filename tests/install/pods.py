"""Runs an installed chart's pods as processes, in place of a kubelet.

Each gets its template's command, and its Secrets and ConfigMaps as the API server has them. Only
mount paths, ports and the names of Services are changed, to folders and to loopback.
"""

import re
import socket
import ssl
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import httpx

from tests.bridge.control_plane import path_of, sealed_environment
from tests.programs import free_port
from tests.servers import eventually

IN_CLUSTER = Path(__file__).parent.parent / "bridge" / "in_cluster.py"


class Pod:
    def __init__(self, name, template, folder):
        self.name, self.spec, self.labels = name, template["spec"], template["metadata"]["labels"]
        (self.container,) = self.spec["containers"]
        self.folder = folder / name
        self.folder.mkdir()
        self.addresses = {}
        """By a port's name, and by its number."""
        for port in self.container["ports"]:
            address = f"127.0.0.1:{free_port()}"
            self.addresses |= {port["name"]: address, port["containerPort"]: address}
        self.process = None

    def is_selected_by(self, labels):
        return labels.items() <= self.labels.items()

    def is_ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        probe = self.container["readinessProbe"]
        try:
            if get := probe.get("httpGet"):
                url = f"{get['scheme']}://{self.addresses[get['port']]}{get['path']}"
                return httpx.get(url, trust_env=False, verify=False).is_success
            host, port = self.addresses[probe["tcpSocket"]["port"]].split(":")
            socket.create_connection((host, int(port))).close()
        except (httpx.TransportError, ssl.SSLError, ConnectionError):
            return False
        return True

    def stop(self):
        self.process.terminate()
        self.process.wait(30)


class Pods:
    def __init__(self, kube, namespace, folder):
        self._kube, self._namespace = kube, namespace
        self.all = [
            Pod(f"{owner['metadata']['name']}-{index}", owner["spec"]["template"], folder)
            for kind in ("StatefulSet", "Deployment")
            for owner in self._list("apps/v1", kind)
            for index in range(owner["spec"]["replicas"])
        ]
        self.servers = [pod for pod in self.all if "grpc" in pod.addresses]
        self.bridges = [pod for pod in self.all if pod not in self.servers]
        self._hosts = dict(self._service_names())

    def __enter__(self):
        try:
            for pods in (self.servers, self.bridges):
                for pod in pods:
                    self._start(pod)
                eventually(lambda pods=pods: all(pod.is_ready() for pod in pods), 90)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for pod in self.all:
            if pod.process:
                pod.process.kill()
                pod.process.wait()
                print(pod.name, (pod.folder / "log").read_text()[-3000:])

    def secret(self, name):
        data = self._kube.call("GET", path_of("v1", "Secret", self._namespace, name))["data"]
        return {key: b64decode(value).decode() for key, value in data.items()}

    def _list(self, version, kind):
        return self._kube.call("GET", path_of(version, kind, self._namespace))["items"]

    def _service_names(self):
        """What the cluster's DNS would know, each with the pod that it leads to."""
        (owner,) = self._list("apps/v1", "StatefulSet")
        for service in self._list("v1", "Service"):
            name, spec = service["metadata"]["name"], service["spec"]
            for pod in (pod for pod in self.all if pod.is_selected_by(spec["selector"])):
                if spec["clusterIP"] != "None":
                    yield name, pod
                elif owner["spec"]["serviceName"] == name:
                    yield f"{pod.name}.{name}.{self._namespace}.svc", pod

    def _files(self, volume):
        if source := volume.get("configMap"):
            path = path_of("v1", "ConfigMap", self._namespace, source["name"])
            return self._kube.call("GET", path).get("data", {})
        if source := volume.get("secret"):
            data = self.secret(source["secretName"])
            return {item["path"]: data[item["key"]] for item in source.get("items", ())} or data
        return {}

    def _start(self, pod):
        volumes = {volume["name"]: volume for volume in pod.spec["volumes"]}
        for mount in pod.container["volumeMounts"]:
            files = self._files(volumes.get(mount["name"], {}))
            _write(pod.folder / mount["mountPath"].lstrip("/"), files)
        if account := pod.spec.get("serviceAccountName"):
            token = self._kube.kubectl("-n", self._namespace, "create", "token", account).strip()
            _write(pod.folder / "account", {"token": token, "ca.crt": self._kube.ca.read_text()})
        host, port = self._kube.url.removeprefix("https://").split(":")
        api_server = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
        arguments = [*pod.container["command"][1:], *pod.container["args"]]
        with (pod.folder / "log").open("wb") as log:
            pod.process = subprocess.Popen(
                [sys.executable, IN_CLUSTER, pod.folder / "account"]
                + [self._localized(argument, pod) for argument in arguments],
                stdout=log,
                stderr=log,
                env=sealed_environment() | api_server,
            )

    def _localized(self, argument, pod):
        for variable in pod.container.get("env", ()):
            assert variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.name"
            argument = argument.replace(f"$({variable['name']})", pod.name)
        hosts = self._hosts | {"0.0.0.0": pod}

        def address(match):
            return match[0] if match[1] == "127.0.0.1" else hosts[match[1]].addresses[int(match[2])]

        argument = re.sub(r"([\w.-]+):(\d+)", address, argument)
        return re.sub(r"(?<=[=:])/(?!/)", f"{pod.folder}/", argument)


def _write(folder, files):
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
