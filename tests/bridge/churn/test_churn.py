"""A short churn. `python -m tests.bridge.churn` runs longer ones."""

from tests.bridge.churn.run import churn


def test_no_work_is_lost_in_a_churn(live):
    # This seed has both kills and most kinds of fault in its first seconds.
    outcome = churn(live, seed=76, seconds=25)
    assert not outcome.findings, f"see {live.folder / 'story.txt'}"
    assert outcome.tally["completed Jobs"]
    assert any("for a preemption" in cause for cause in outcome.tally)
