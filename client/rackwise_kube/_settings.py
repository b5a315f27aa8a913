"""What the command's flags decide."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rackwise import Object
from rackwise.manifests._kinds._kind import WorkloadKind
from rackwise_kube._kinds import Kinds


class SettingsError(ValueError):
    """The bridge cannot start as it was asked to."""


@dataclass(frozen=True, kw_only=True)
class Access:
    """Which cluster to call, and whether to write to it."""

    kubeconfigs: Sequence[Path]
    """Merged in order. Empty: the service account of the pod that the bridge runs in."""
    context: str | None
    enforce: bool = False


@dataclass(frozen=True, kw_only=True)
class Settings(Access):
    source: str
    objects: Sequence[Object]
    """From files: topology, queues and policy that the cluster has no objects for."""
    health: tuple[str, int] | None
    max_silence: float
    scheduler_name: str
    evictions: bool
    evictions_per_minute: int
    gang_timeout: float
    repair_after: float | None = None
    """A cap on how long pods tolerate a node that is not ready."""
    kueue_admits: bool = False
    """Kueue keeps quota and picks the victims, and Rackwise only places what it has admitted."""
    lease: str | None = None
    """The Lease, as "namespace/name", that a bridge must hold to act."""
    lease_duration: int = 15
    workload_kinds: Sequence[WorkloadKind] = ()
    """From files: kinds of the user's own."""

    @cached_property
    def kinds(self) -> Kinds:
        return Kinds(self.workload_kinds)
