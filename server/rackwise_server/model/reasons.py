"""The stable codes that programs branch on. docs/api.md lists them."""

from enum import StrEnum

from msgspec import Struct


class Code(StrEnum):
    # Why a plan is what it is.
    FITS = "FITS"
    NEEDS_VICTIMS = "NEEDS_VICTIMS"
    NEVER_FITS = "NEVER_FITS"
    NO_ROOM = "NO_ROOM"
    FRAGMENTED = "FRAGMENTED"
    UNKNOWN_LEVEL = "UNKNOWN_LEVEL"
    UNSUPPORTED_CONSTRAINT = "UNSUPPORTED_CONSTRAINT"
    UNKNOWN_QUEUE = "UNKNOWN_QUEUE"
    QUEUE_CLOSED = "QUEUE_CLOSED"
    NAMESPACE_NOT_ALLOWED = "NAMESPACE_NOT_ALLOWED"
    PAUSED = "PAUSED"
    NO_FLAVOR = "NO_FLAVOR"
    QUOTA_SHORT = "QUOTA_SHORT"
    EXCEEDS_QUOTA = "EXCEEDS_QUOTA"
    TOO_FEW_PODS = "TOO_FEW_PODS"
    NOTHING_TO_PLACE = "NOTHING_TO_PLACE"
    BEHIND_IN_QUEUE = "BEHIND_IN_QUEUE"
    WAITING_FOR_VICTIMS = "WAITING_FOR_VICTIMS"
    GATHERING = "GATHERING"
    BOOKED = "BOOKED"
    RESERVED = "RESERVED"
    SOURCE_STALE = "SOURCE_STALE"
    RUNNING = "RUNNING"
    PLANNING_FAILED = "PLANNING_FAILED"

    # Why a workload is evicted.
    PRIORITY = "PRIORITY"
    RECLAIM = "RECLAIM"
    RECLAIM_WHILE_BORROWING = "RECLAIM_WHILE_BORROWING"
    FAIR_SHARE = "FAIR_SHARE"
    OWN_POD = "OWN_POD"
    ALREADY_LEAVING = "ALREADY_LEAVING"
    MOVED = "MOVED"
    NODE_LOST = "NODE_LOST"
    OVERRAN = "OVERRAN"
    NOT_BOUND = "NOT_BOUND"

    # Why a start cannot be forecast.
    END_UNKNOWN = "END_UNKNOWN"
    TOO_FAR_AHEAD = "TOO_FAR_AHEAD"

    # Why a decision changed or ended.
    RELEASED = "RELEASED"
    DELETED = "DELETED"
    REPAIRED = "REPAIRED"
    POD_REPLACED = "POD_REPLACED"
    SPEC_CHANGED = "SPEC_CHANGED"
    HOLD_EXPIRED = "HOLD_EXPIRED"
    HOLD_TAKEN = "HOLD_TAKEN"
    EVICTION_REFUSED = "EVICTION_REFUSED"

    # Why a call or an event is refused.
    INVALID = "INVALID"
    NOT_FOUND = "NOT_FOUND"
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
    OVERLOADED = "OVERLOADED"
    WRONG_MODE = "WRONG_MODE"
    ALREADY_DECIDED = "ALREADY_DECIDED"
    CONSTRAINT_BROKEN = "CONSTRAINT_BROKEN"
    ROOM_TAKEN = "ROOM_TAKEN"
    QUOTA_TAKEN = "QUOTA_TAKEN"
    VICTIM_CHANGED = "VICTIM_CHANGED"
    SEQUENCE_GAP = "SEQUENCE_GAP"
    FENCED = "FENCED"
    POSITION_LOST = "POSITION_LOST"
    NOT_WRITER = "NOT_WRITER"
    STORE_FULL = "STORE_FULL"
    SHUTTING_DOWN = "SHUTTING_DOWN"
    UNAUTHENTICATED = "UNAUTHENTICATED"
    FORBIDDEN = "FORBIDDEN"

    # What is wrong with the objects taken together.
    CYCLE = "CYCLE"
    TIER_INVERSION = "TIER_INVERSION"
    TWO_PARENTS = "TWO_PARENTS"
    DANGLING = "DANGLING"
    MISSING_LABEL = "MISSING_LABEL"
    MIXED_QUOTA_MODELS = "MIXED_QUOTA_MODELS"
    QUOTA_ABOVE_HARDWARE = "QUOTA_ABOVE_HARDWARE"
    REPAIR_PAUSED = "REPAIR_PAUSED"

    # What is wrong with the files that they were read from.
    NOT_HONOURED = "NOT_HONOURED"
    SKIPPED = "SKIPPED"

    # What is wrong with the store, besides STORE_FULL.
    STORE_LOST = "STORE_LOST"
    COMPACTION_REFUSED = "COMPACTION_REFUSED"


TRANSIENT = (Code.FRAGMENTED, Code.NO_ROOM, Code.QUOTA_SHORT, Code.RESERVED, Code.BOOKED)
"""The reasons to wait that end when running work or a reservation does, the mildest first."""


class Reason(Struct, frozen=True):
    code: Code
    message: str


class RefusedError(Exception):
    """A request that cannot be carried out. Nothing was changed."""

    def __init__(self, code: Code, message: str, field: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.field = field


class ConflictError(RefusedError):
    """A plan that no longer holds. Planning again may help."""
