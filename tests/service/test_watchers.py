"""Many watchers at once, who are woken together."""

from rackwise.v1 import scheduler_pb2 as pb
from tests.service.support import PATIENCE, RawSync, gang, node


def watch(stub, **start):
    replies = stub.WatchDecisions(pb.WatchDecisionsRequest(**start), timeout=PATIENCE)
    return replies, next(replies)


def test_each_watcher_gets_every_decision_once_wherever_it_starts(client, stub):
    start = client.apply(node("big", gpus=10_000)).revision
    watchers, names = [], []
    for number in range(40):
        watchers.append((len(names), *watch(stub)))
        watchers.append((0, *watch(stub, after_revision=start)))
        # Together these are more than fit in one reply.
        batch = [gang(f"w{number}-{index}", gpus=1) for index in range(15)]
        client.plan_many(batch, commit=True)
        names += [f"default/{workload.name}" for workload in batch]
    watchers.append((0, *watch(stub, after_revision=start)))

    for first, replies, reply in watchers:
        decisions = list(reply.decisions)
        while len(decisions) < len(names) - first:
            decisions += next(replies).decisions
        assert [decision.workload for decision in decisions] == names[first:]
        replies.cancel()


def test_changes_that_decide_nothing_send_nothing_but_a_stale_source_does(client, stub, source):
    watchers = [watch(stub)[0] for _ in range(3)]
    for gpus in range(1, 20):
        client.apply(node("a", gpus))
    stream = RawSync(stub, source, max_silence={"seconds": 1})
    assert [list(next(replies).header.stale_sources) for replies in watchers] == [[source]] * 3
    stream.close()
    RawSync(stub, source).send(1)
    assert [list(next(replies).header.stale_sources) for replies in watchers] == [[]] * 3
    for replies in watchers:
        replies.cancel()
