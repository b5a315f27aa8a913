"""The bridge carries out a move beside the real Job controller."""

from rackwise import Policy
from tests.bridge import jobs, objects
from tests.servers import eventually


def test_a_movable_job_restarts_in_another_rack_so_that_a_gang_fits(live):
    live.kube.create(*objects.racks(a=2))
    live.client.apply(Policy(name="policy", moves_per_hour=5))
    live.bridge("enforce")
    agrees = {"annotations": {"rackwise/movable": "true"}}
    small = jobs.start(live, "small", 1, metadata=agrees)
    live.kube.create(*objects.racks(b=1))
    eventually(lambda: len(list(live.client.nodes())) == 3)

    jobs.start(live, "large", 2)

    live.await_running("small", 1)
    assert set(live.bindings("small").values()) == {"b0"}
    jobs.assert_unharmed(live, small)
    eventually(lambda: not live.tainted())
