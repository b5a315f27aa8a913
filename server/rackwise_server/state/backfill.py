"""How bookings and reservations bear on one gang. `planner.backfill` works it out."""

from collections.abc import Sequence

from msgspec import Struct

from ..model.objects import Reservation
from ..quota.usage import UsageByQueue
from .allocation import Footprint
from .gang import Gang


class BookedQuota(Struct, frozen=True):
    """By how much the queues' use differs from the projected use, once a booking has started."""

    booking: Gang
    change: UsageByQueue


class Backfill(Struct, frozen=True):
    passed: Sequence[Gang] = ()
    """The bookings that start only after the gang has ended, so that their room is open to it."""
    spare: Sequence[Footprint] = ()
    """What else `projected` counts twice: work on booked nodes that has ended by their booking."""
    quotas: Sequence[BookedQuota] = ()
    """For each booking of its tree of queues that it would run across, in order of time."""
    reservations: Sequence[Reservation] = ()
    """Those that it would run into. Their nodes count as held."""

    def freed(self) -> list[Footprint]:
        return [*(booking.held for booking in self.passed), *self.spare]
