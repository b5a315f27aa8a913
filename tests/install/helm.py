"""helm, with none of the user's settings or clusters."""

import os
import subprocess
from pathlib import Path

import yaml

from tests.bridge.control_plane import sealed_environment
from tests.programs import require

CHART = Path(__file__).resolve().parents[2] / "docker" / "helm" / "rackwise"


class Helm:
    def __init__(self, folder, kubeconfig=os.devnull):
        self._command = [require("helm"), f"--kubeconfig={kubeconfig}"]
        inherited = sealed_environment().items()
        self._environment = {k: v for k, v in inherited if not k.startswith(("HELM", "XDG"))}
        self._environment["HOME"] = str(folder)

    def run(self, *arguments, values=None):
        return subprocess.run(
            [*self._command, *arguments, *([] if values is None else ["--values=-"])],
            input=yaml.safe_dump(values),
            capture_output=True,
            text=True,
            env=self._environment,
            timeout=120,
        )

    def __call__(self, *arguments, values=None):
        ran = self.run(*arguments, values=values)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout
