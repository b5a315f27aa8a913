"""The Kubernetes bridge, behind `rackwise bridge` and `rackwise save`. This package is not public.

    API server ─► reflectors ─► Cluster ─► Mirror ─► Rackwise
        ▲                          │                    │ decisions
        └── Binder, Evictor, Suspender, ◄── Enforcer ◄──┘
            Taints, Reporter

In shadow mode a Witness takes the Enforcer's place, and judges other schedulers' preemptions.

It keeps nothing that it cannot read back from those two, so it may be killed at any moment.
"""

from rackwise_kube._bridge import run
from rackwise_kube._clean_up import CleanUpError, clean_up
from rackwise_kube._kubeconfig import default_kubeconfigs
from rackwise_kube._lease import LeaseLostError
from rackwise_kube._report import Comparison, compare
from rackwise_kube._save import SaveError, save
from rackwise_kube._settings import Access, Settings, SettingsError
from rackwise_kube._witness import verdict_of

__all__ = [
    "Access",
    "CleanUpError",
    "Comparison",
    "LeaseLostError",
    "SaveError",
    "Settings",
    "SettingsError",
    "clean_up",
    "compare",
    "default_kubeconfigs",
    "run",
    "save",
    "verdict_of",
]
