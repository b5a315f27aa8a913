import threading
from itertools import islice

import pytest

import rackwise
from rackwise.v1 import scheduler_pb2 as api
from tests.client.scripted import DOWN, Failure, header

case = pytest.param


def reply(through, *places):
    decisions = [{"position": {"revision": r, "index": i}} for r, i in places]
    return api.WatchDecisionsResponse(header=header(through), decisions=decisions)


@pytest.mark.parametrize(
    ("before_break", "resumed"),
    [
        case([reply(4, (5, 0)), DOWN], {"after": {"revision": 5}}, id="within a revision"),
        case([reply(5, (5, 0)), reply(8), DOWN], {"after_revision": 8}, id="after progress"),
        case([reply(5, (5, 0)), reply(2), DOWN], {"after_revision": 5}, id="never backwards"),
        case([reply(5, (5, 0))], {"after_revision": 5}, id="a clean end is a break too"),
    ],
)
def test_watch_resumes_on_another_replica(serve, connect, before_break, resumed):
    first = serve(WatchDecisions=[before_break])
    second = serve(WatchDecisions=[[reply(9, (5, 0), (9, 0))]])
    decisions = islice(connect(first, second).watch(header(3)), 2)
    assert [decision.position.revision for decision in decisions] == [5, 9]
    assert first.requests["WatchDecisions"] == [
        api.WatchDecisionsRequest(store_id="store", after_revision=3)
    ]
    assert second.requests["WatchDecisions"] == [
        api.WatchDecisionsRequest(store_id="store", **resumed)
    ]


def test_watch_too_far_behind_must_list_again(serve, connect):
    replica = serve(WatchDecisions=[Failure("OUT_OF_RANGE")])
    with pytest.raises(rackwise.WatchExpired, match="standings"):
        list(connect(replica).watch(rackwise.Position(revision=1)))


def test_watch_gives_up_when_nobody_answers(serve, connect):
    over = threading.Event()
    replica = serve(WatchDecisions=[lambda _: over.wait(20) and []])
    with pytest.raises(rackwise.Unavailable):
        list(connect(replica).watch(timeout=0.2))
    over.set()
