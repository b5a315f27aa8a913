"""How a plan's harm and its lower bound are put to a person."""

import pytest

from rackwise import Harm, Outcome, Plan
from rackwise_server.cli._plans import plan_outline


@pytest.mark.parametrize(
    ("bound", "words"),
    [
        ((True, 100, 2.0), "no lawful plan evicts less"),
        ((True, 100, 1.93), "at most 4% above the least"),
        ((True, 100, 0.0), "the least has a size of 0 or more"),
        ((True, 10, 2.0), "none of that rank is smaller, but priority 10 might be enough"),
        (
            (False, 500, 1.0),
            "at most 100% above the least, but borrowers of priority 500 might be enough",
        ),
    ],
)
def test_the_gap_is_stated_and_never_rounded_down(bound, words):
    harm, least = (Harm(own_queue=o, priority=p, size=s) for o, p, s in ((True, 100, 2.0), bound))
    plan = Plan(workload="a/b", outcome=Outcome.OUTCOME_PREEMPT, harm=harm, harm_lower_bound=least)
    [line] = plan_outline(plan, {}).branches
    assert line.spans == (f"harm: size 2, up to priority 100; {words}",)
