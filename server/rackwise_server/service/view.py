"""What readers see: one published snapshot, and what goes with it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from rackwise.v1.scheduler_pb2 import Header

from ..analysis.ledger import Ledger
from ..model.reasons import Reason
from ..model.values import EMPTY
from ..preemption.candidates import CandidateCache
from ..state.snapshot import Snapshot
from .history import History
from .observations import Observations


@dataclass(frozen=True, slots=True)
class View:
    snapshot: Snapshot
    store_id: str = ""
    history: History = field(default_factory=History)
    stale_sources: tuple[str, ...] = ()
    trusted: bool = True
    """False while a source is stale, or not yet back after a restart."""
    is_writer: bool = False
    writer: str = ""
    store_faults: Callable[[], list[Reason]] = list
    """What is wrong with the store now. It may wait for the disk."""
    candidates: CandidateCache = field(default_factory=CandidateCache)
    failures: Mapping[str, Reason] = EMPTY
    """The workloads whose planning raised an error, and that wait to be tried again."""
    ledger: Ledger = field(default_factory=Ledger)
    observations: Observations = field(default_factory=Observations)

    def header(self) -> Header:
        revision, stale = self.snapshot.revision, self.stale_sources
        return Header(store_id=self.store_id, revision=revision, stale_sources=stale)
