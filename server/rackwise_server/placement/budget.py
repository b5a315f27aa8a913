"""How hard one plan, and one call of many plans, may search. Every limit on a search is here."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class AbandonedError(Exception):
    """Nobody waits for the answer any more."""


class CallBudget:
    """The steps that all the plans of one call share, and whether its caller still waits."""

    PLANS = 10
    """A call has the steps of this many plans."""

    def __init__(self, search_steps: int) -> None:
        self.steps = self.total = self.PLANS * search_steps
        self.abandoned = False
        """Another thread may set it. The work then stops at its next step."""

    def spend(self, steps: int) -> None:
        if self.abandoned:
            raise AbandonedError
        self.steps -= steps


class Budget:
    """The steps that are left, and whether any search has been cut short.

    Searches count steps, since a clock would make plans vary. A few tries are made even with no
    steps left, so that a small budget gives a worse answer rather than none. The caps bound what
    could otherwise outgrow memory or time between two looks at the steps. Whoever meets a cap
    marks the plan `incomplete`, unless an exact search follows.
    """

    # Tried whatever the steps.
    FREE_FLAVOR_PLACEMENTS = 64
    FREE_FLAVOR_SEARCHES = 16
    FREE_CELLS = 4  # For several shapes, in each layer.
    FREE_MINIMUMS = 4  # To evict for.
    FREE_VICTIM_CELLS = 2
    FREE_MODE_VICTIMS = 64  # To rank a flavor.

    # Flavors and partial admission.
    FLAVOR_BRANCHES = 2000
    MINIMUMS = 48  # Ways to meet a gang's minimums exactly.
    MINIMUMS_GROWN = 6
    COUNT_AXES = 32
    COUNT_BRANCHES = 10_000
    COUNT_ATTEMPTS = 400

    # Placing several shapes.
    ORDERS = 6
    CELLS_COMPARED = 8
    REGIONS = 16
    CELLS_IN_A_REGION = 12
    SPARE_CELLS = 8  # Beyond twice as many as are needed, for the fewest domains.
    EXACT_BITS = 1 << 21
    MIXES = 4096
    GREEDY_ROUNDS = 24
    TREE_RETRIES = 64

    # The headroom strategy. These only blur its prices.
    HEADROOM_SHAPES = 1024
    HEADROOM_CLASSES = 64  # Of nodes, by the filters that they pass.
    HEADROOM_PARTS = 64

    # Moves.
    FREE_MOVE_SEARCHES = 4
    MOVE_SEARCHES = 64
    DOMAINS_TO_EMPTY = 64

    # Choosing victims.
    KNAPSACK_NODES = 192
    BEAM = 48
    NARROWEST_BEAM = 2
    OFFERS = 10  # From one node, for one number of slots.
    OFFER_BRANCHES = 120
    KNAPSACK_RESULTS = 8
    POLICY_STEPS = 6000  # For the knapsacks that check the policy. The solver does it better.
    COVER_DEPTH = 400
    QUOTA_ROUNDS = 4
    QUOTA_CANDIDATES = 300
    QUOTA_BRANCHES = 400
    SOLVER_NODES = 256  # For each shape.
    SOLVER_VARIABLES = 5000  # For pods, and for victims.
    SOLVER_TERMS = 40_000
    SOLVER_ROUNDS = 12  # Answers that the policy or the placement may refuse.

    def __init__(self, steps: int, call: CallBudget | None = None) -> None:
        self.steps = min(steps, call.steps) if call else steps
        self.call = call
        self.incomplete = False

    def spend(self, steps: int) -> bool:
        """Takes the steps if any are left. If none are, the search is incomplete and must stop."""
        if self.call:
            self.call.spend(steps)
        if self.steps <= 0:
            self.incomplete = True
            return False
        self.steps -= steps
        return True

    @contextmanager
    def limited_to(self, steps: int) -> Iterator[None]:
        """Holds back all but so many steps, for the searches that follow."""
        held = max(0, self.steps - steps)
        self.steps -= held
        yield
        self.steps += held

    def apart(self, search: Callable[[], T]) -> tuple[T, bool]:
        """Runs a search without marking the plan. Returns its result, and if it was cut short."""
        before, self.incomplete = self.incomplete, False
        result = search()
        cut_short, self.incomplete = self.incomplete, before
        return result, cut_short

    def ration(self, items: Iterable[T], free: int, steps: int) -> Iterator[T]:
        """The first `free` items, and then more at so many steps each while the steps last."""
        for tries, item in enumerate(items):
            if tries >= free and not self.spend(steps):
                return
            yield item

    def capped(self, items: Iterable[T], cap: int) -> Iterator[T]:
        """The first `cap` items. If another is asked for and there is one, the search was cut."""
        for tries, item in enumerate(items):
            if tries == cap:
                self.incomplete = True
                return
            yield item
