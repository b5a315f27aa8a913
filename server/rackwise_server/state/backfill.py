"""How bookings and reservations bear on one gang. `planner.backfill` works it out."""

from collections.abc import Sequence

from msgspec import Struct

from ..model.objects import Reservation
from ..model.values import EMPTY
from ..quota.usage import UsageByQueue
from .capacity import Load
from .endings import Ending
from .gang import Gang


class BookedQuota(Struct, frozen=True):
    """How the queues' use differs from the projected use, once a booking has started."""

    booking: Gang
    started: UsageByQueue
    """The bookings that run then."""
    ended: UsageByQueue

    def is_tighter(self) -> bool:
        """Whether any queue then uses more of anything."""
        for queue, charges in self.started.items():
            ended = self.ended.get(queue, EMPTY)
            for key, amount in charges.items():
                if amount + ended.get(key, 0) > 0:
                    return True
        return False


class Backfill(Struct, frozen=True):
    passed: Sequence[Gang] = ()
    """The bookings that start only after the gang has ended, so that their room is open to it."""
    crossed: Sequence[Ending] = ()
    """The others, if it may use what they can spare."""
    lacks: Load | None = None
    """What those take of the room that is free now."""
    quotas: Sequence[BookedQuota] = ()
    """For each booking of its tree of queues that it would run across, in order of time."""
    reservations: Sequence[Reservation] = ()
    """Those that it would run into. Their nodes count as held."""
