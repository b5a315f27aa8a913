"""Three etcd members, and two replicas that write whenever they may."""

import pytest

from rackwise_server.store import NotWriterError
from tests.etcd_cluster import EtcdCluster
from tests.store.support import check_count, contents, wait_until


@pytest.fixture(scope="module")
def three_members(tmp_path_factory):
    with EtcdCluster(tmp_path_factory.mktemp("etcd"), size=3) as cluster:
        yield cluster


@pytest.fixture
def cluster(three_members):
    three_members.heal()
    return three_members


def kill_the_writer(cluster, writer, other):
    writer.kill()
    other.advance()


def pause_the_writer_past_its_lease(cluster, writer, other):
    writer.pause()
    other.advance()
    writer.resume()
    wait_until(lambda: writer.refusals)
    other.advance(50)


def kill_a_member(cluster, writer, other):
    cluster.leader().kill()


def freeze_a_member(cluster, writer, other):
    cluster.leader().pause()


def lose_the_quorum(cluster, writer, other):
    for member in cluster.members[1:]:
        member.kill()
    wait_until(lambda: writer.refusals)
    cluster.heal()


@pytest.mark.parametrize(
    "fault",
    [
        kill_the_writer,
        pause_the_writer_past_its_lease,
        kill_a_member,
        freeze_a_member,
        lose_the_quorum,
    ],
)
def test_nothing_is_lost_and_there_is_one_writer(cluster, counter, replica, fault):
    # With etcd's leader first in the list, its loss also cuts every client's connection.
    leader = cluster.leader()
    cluster.members.sort(key=lambda member: member is not leader)
    url = cluster.url(lease=2)
    watcher = replica(url)
    writer = counter(url, "a:1")
    writer.advance()
    other = counter(url, "b:1")
    wait_until(lambda: other.is_open)
    writer.advance(50)

    fault(cluster, writer, other)

    def written():
        return len(writer.acknowledged) + len(other.acknowledged)

    goal = written() + 50
    wait_until(lambda: written() >= goal)
    writer.kill()
    other.kill()
    records = contents(url)
    check_count(records, writer, other)
    count = int(records["count"])
    wait_until(lambda: len(watcher.follow().polled) >= count)
    assert [int(entry["count"]) for entry in watcher.polled[:count]] == list(range(1, count + 1))


def test_a_writer_that_is_cut_off_steps_down_by_its_own_clock(cluster, replica):
    writer = replica(cluster.url(lease=2), "a:1").lead()
    writer.append({"a": b"1"})
    told = []
    writer.journal.on_change(lambda: told.append(writer.journal.writable))
    for member in cluster.members:
        member.pause()
    wait_until(lambda: False in told)
    with pytest.raises(NotWriterError):
        writer.append({"a": b"2"})
    cluster.heal()
    writer.lead().append({"b": b"1"})
    assert dict(writer.journal.load()) == {"a": b"1", "b": b"1"}
