"""The Kubernetes bridge, behind `rackwise bridge`. The command is public; this package is not.

    API server ─► reflectors ─► Cluster ─► Mirror ─► Rackwise
        ▲                          │                    │ decisions
        └── Binder, Evictor, Suspender, ◄── Enforcer ◄──┘
            Taints, Reporter

It keeps nothing that it cannot read back from those two, so it may be killed at any moment.
"""

from rackwise_kube._bridge import run
from rackwise_kube._clean_up import CleanUpError, clean_up
from rackwise_kube._kubeconfig import default_kubeconfigs
from rackwise_kube._report import Comparison, compare
from rackwise_kube._settings import Settings, SettingsError

__all__ = [
    "CleanUpError",
    "Comparison",
    "Settings",
    "SettingsError",
    "clean_up",
    "compare",
    "default_kubeconfigs",
    "run",
]
