"""Replicas on an etcd that stays up."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from rackwise_server.store import (
    FORMAT,
    FellBehindError,
    NotWriterError,
    StoreError,
    StoreFullError,
    open_journal,
)
from tests.etcd_cluster import EtcdCluster, make_certificates
from tests.store.support import check_count, contents, noise, wait_until

MIB = 1 << 20


def key(url, name):
    return f"{urlsplit(url).path}/@{name}"


def keys(etcd, url, name):
    return etcd.etcdctl("get", "--prefix", "--keys-only", key(url, name)).split()


def test_a_follower_gets_each_entry_in_order_and_may_not_write(replica, etcd):
    url = etcd.url()
    writer = replica(url, "a:1").lead()
    follower = replica(url, "b:1")
    entries = [{"a": b"%d" % step, "b": None if step % 2 else b""} for step in range(300)]
    for entry in entries:
        writer.append(entry)
    follower.reach(writer.records)
    assert follower.polled == entries
    assert (follower.journal.writable, follower.journal.writer) == (False, "a:1")
    with pytest.raises(NotWriterError, match="send writes to a:1"):
        follower.append({"a": b"mine"})


def test_callbacks_alone_are_enough_to_follow_and_take_over(replica, etcd):
    url = etcd.url(lease=600)
    writer = replica(url, "a:1").lead()
    follower = replica(url, "b:1")
    news = threading.Event()
    follower.journal.on_change(news.set)

    def follow_until(condition):
        while not condition():
            assert news.wait(30)
            news.clear()
            follower.follow()

    for step in range(20):
        writer.append({"a": b"%d" % step})
        follow_until(lambda: follower.records == writer.records)
    writer.journal.close()  # With such a lease, only a handover can elect the follower.
    follow_until(lambda: follower.journal.writable)


def test_a_new_writer_must_poll_before_it_writes(replica, etcd):
    url = etcd.url()
    writer = replica(url, "a:1").lead()
    heir, witness = replica(url, "b:1").journal, replica(url).journal
    writer.append({"a": b"1"})
    writer.journal.close()
    wait_until(lambda: witness.writer == "b:1")
    assert not heir.writable
    with pytest.raises(NotWriterError):
        heir.append({"a": b"2"})
    assert heir.poll() == [{"a": b"1"}]
    wait_until(lambda: heir.poll() == [] and heir.writable)


def test_a_replica_without_an_identity_never_leads(replica, etcd):
    url = etcd.url(lease=600)
    nameless = replica(url)
    with pytest.raises(NotWriterError, match="no address"):
        nameless.follow().append({"a": b"1"})
    writer = replica(url, "a:1").lead()
    writer.append({"a": b"1"})
    nameless.reach({"a": b"1"})
    assert not nameless.journal.writable


def test_the_fence_stops_a_writer_whose_clock_says_that_all_is_well(replica, etcd):
    url = etcd.url(lease=600)
    old = replica(url, "a:1").lead()
    new = replica(url, "b:1")
    etcd.etcdctl("del", key(url, "meta/writer"))
    new.lead()
    assert old.journal.writable
    with pytest.raises(NotWriterError):
        old.append({"a": b"old"})
    assert not old.journal.writable
    new.append({"b": b"new"})
    old.reach({"b": b"new"})


def test_a_huge_entry_arrives_as_one(replica, etcd):
    url = etcd.url(lease=30)
    writer = replica(url, "a:1").lead()
    follower = replica(url)
    entry = {f"node/{index}": noise(100, index % 1000) for index in range(100_000)}
    entry |= {f"pod/{index}": b"pod %d" % index for index in range(200_000)}
    writer.append(entry)
    wait_until(lambda: follower.follow().polled, seconds=60)
    assert len(follower.polled) == 1
    assert follower.records == entry
    wait_until(lambda: keys(etcd, url, "parts/"))
    assert contents(url) == entry


def test_an_entry_cut_short_is_never_seen_and_its_chunks_are_deleted(replica, counter, etcd):
    url = etcd.url(lease=2)
    writer = counter(url, "a:1", padding=60 * MIB)
    wait_until(lambda: keys(etcd, url, "chunks/"))
    writer.kill()
    assert (contents(url), keys(etcd, url, "log/")) == ({}, [])
    heir = replica(url, "b:1").lead()
    heir.append({"a": b"1"})
    assert (contents(url), keys(etcd, url, "chunks/")) == ({"a": b"1"}, [])


def test_kills_among_checkpoints_lose_nothing(counter, etcd):
    url = etcd.url(lease=600)
    killed = []
    for life in range(4):
        killed.append(counter(url, f"{life}:1", padding=MIB))
        killed[-1].advance(4 + life)
        killed[-1].kill()
        etcd.etcdctl("del", key(url, "meta/writer"))
    assert keys(etcd, url, "parts/")
    check_count(contents(url), *killed)


def test_a_follower_that_fell_behind_is_told_so_and_loads_again(replica, etcd):
    url = etcd.url(lease=30)
    writer = replica(url, "a:1").lead()
    follower = replica(url)
    writer.append({"more than a follower will hold": bytes(40 * MIB), "gone": b"1"})
    writer.append({"more than a follower will hold": None, "gone": None, "kept": b"1"})
    second = keys(etcd, url, "log/")[1]
    for step in range(200):
        writer.append({"churn": noise(MIB, step)})
        if second not in keys(etcd, url, "log/"):
            break
    with pytest.raises(FellBehindError):
        wait_until(lambda: follower.journal.poll() is None)
    follower.records = dict(follower.journal.load())
    assert follower.records == writer.records
    writer.append({"later": b"1"})
    follower.reach(writer.records)


def test_space_stays_bounded(replica, tmp_path):
    with EtcdCluster(tmp_path, flags=[f"--quota-backend-bytes={64 * MIB}"]) as etcd:
        url = etcd.url(lease=30)
        writer = replica(url, "a:1").lead()
        for step in range(200):
            writer.append({str(step % 4): noise(MIB // 2, step)})
        writer.journal.close()
        assert contents(url) == writer.records


def test_a_full_etcd_refuses_writes_until_there_is_space(replica, tmp_path):
    with EtcdCluster(tmp_path, flags=[f"--quota-backend-bytes={20 * MIB}"]) as etcd:
        url = etcd.url(lease=30, compact="false")
        writer = replica(url, "a:1").lead()
        with pytest.raises(StoreFullError, match="alarm disarm"):
            for step in range(2000):
                writer.append({"churn": noise(60_000, step)})
        assert contents(url) == writer.records
        etcd.etcdctl("get", "--rev=1", "history was left alone")

        [status] = etcd.statuses().values()
        etcd.etcdctl("compact", "--physical", str(status["header"]["revision"]))
        etcd.etcdctl("defrag")
        etcd.etcdctl("alarm", "disarm")
        writer.lead().append({"after": b"1"})
        writer.journal.close()
        assert contents(url) == writer.records


@pytest.mark.parametrize(
    ("command", "name", "value", "message"),
    [
        pytest.param(
            "put", "meta/store", [json.dumps({"format": FORMAT + 1})], "has format", id="new"
        ),
        pytest.param("put", "meta/store", ["[]"], "store key cannot be read", id="bad store key"),
        pytest.param("del", "meta/store", [], "store key is missing", id="no store key"),
        pytest.param("del", "meta/head", [], "is missing", id="no head"),
        pytest.param("del", f"log/{1:016x}/{0:08x}", [], "damaged: entries", id="no entry"),
        pytest.param("del", f"chunks/{1:016x}/{1:08x}", [], "damaged: pieces", id="no chunk"),
        pytest.param("put", f"chunks/{1:016x}/{1:08x}", ["x"], "checksum", id="changed chunk"),
    ],
)
def test_a_bad_store_is_refused(replica, etcd, command, name, value, message):
    url = etcd.url()
    writer = replica(url, "a:1").lead()
    writer.append({"a": noise(MIB)})
    writer.journal.close()
    etcd.etcdctl(command, key(url, name), *value)
    with pytest.raises(StoreError, match=message):
        contents(url)


def test_a_store_replaced_under_a_replica_is_not_followed(replica, etcd):
    url = etcd.url()
    old = replica(url, "a:1").lead()
    etcd.etcdctl("del", "--prefix", key(url, ""))
    replica(url, "b:1").lead().append({"a": b"1"})
    with pytest.raises(StoreError, match="deleted or replaced"):
        wait_until(old.journal.poll)
    assert not old.journal.writable


def test_a_prefix_within_another_is_a_store_of_its_own(replica, etcd):
    outer = etcd.url()
    replica(f"{outer}/log", "a:1").lead().append({"inner": b"1"})
    replica(outer, "a:1").lead().append({"outer": b"1"})
    assert (contents(outer), contents(f"{outer}/log")) == ({"outer": b"1"}, {"inner": b"1"})


def test_mutual_tls(replica, tmp_path):
    with EtcdCluster(tmp_path, tls=True) as etcd:
        url = etcd.url("secure")
        writer = replica(url, "a:1").lead()
        follower = replica(url)
        writer.append({"a": b"1"})
        follower.reach({"a": b"1"})
        writer.journal.close()

        plain = url.partition("?")[0]
        other = make_certificates(tmp_path / "other")
        refused = [
            plain,
            f"{plain}?ca={etcd.tls['ca']}",
            etcd.url("secure", ca=other["ca"]),
            etcd.url("secure", cert=other["cert"], key=other["key"]),
        ]
        with ThreadPoolExecutor(len(refused)) as threads:
            for attempt in [threads.submit(open_journal, each) for each in refused]:
                with pytest.raises(StoreError, match=r"cannot reach .* ca, cert and key"):
                    attempt.result()
