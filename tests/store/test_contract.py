"""What holds for every store."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rackwise_server.store import NotWriterError, StoreError, open_journal
from tests.programs import free_port
from tests.store.support import noise

every_store = pytest.mark.parametrize("kind", ["memory", "sqlite", "etcd"])
durable_stores = pytest.mark.parametrize("kind", ["sqlite", "etcd"])
ODD = {
    "": b"\0",
    "a\0b": b"\xff",
    "a": b"x",
    "節点/é": b"y",
    "k" * 5000: b"z",
    "1": b"1",
    "01": b"2",
}


@every_store
@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        pytest.param([], {}, id="a new store is empty"),
        pytest.param([{}], {}, id="an empty entry"),
        pytest.param([{"a": b"1"}, {"a": b"2"}], {"a": b"2"}, id="the last put wins"),
        pytest.param([{"a": b"1", "b": b"2"}, {"a": None}], {"b": b"2"}, id="delete"),
        pytest.param([{"a": None}], {}, id="delete what is absent"),
        pytest.param([{"a": b"1"}, {"a": None}, {"a": b"3"}], {"a": b"3"}, id="put back"),
        pytest.param([{"a": b""}], {"a": b""}, id="an empty record is not a delete"),
        pytest.param([ODD], ODD, id="any key"),
        pytest.param([{"a": noise(2 << 20)}], {"a": noise(2 << 20)}, id="a record of 2 MiB"),
    ],
)
def test_load_gives_the_latest_records(replica, new_url, kind, entries, expected):
    journal = replica(new_url(kind), "a:1").lead().journal
    for entry in entries:
        journal.append(entry)
    assert sorted(journal.load()) == sorted(expected.items())


@every_store
def test_random_entries_end_as_in_a_dict(replica, new_url, kind):
    writer = replica(new_url(kind), "a:1").lead()
    rng = random.Random(1)
    for step in range(300):
        keys = rng.sample(range(60), rng.randrange(10))
        writer.append({str(k): rng.choice([None, rng.randbytes(rng.randrange(50))]) for k in keys})
        if step % 100 == 0:
            assert dict(writer.journal.load()) == writer.records
    assert dict(writer.journal.load()) == writer.records


@every_store
def test_a_writer_is_not_handed_its_own_entries(replica, new_url, kind):
    writer = replica(new_url(kind), "a:1").lead()
    writer.append({"a": b"1"})
    assert (writer.journal.poll(), writer.journal.writer) == ([], "")


@every_store
def test_a_load_is_of_one_moment(replica, new_url, kind):
    writer = replica(new_url(kind), "a:1").lead()
    writer.append({"a": b"1", "b": b"1"})
    records = writer.journal.load()
    writer.append({"a": None, "b": b"2"})
    assert dict(records) == {"a": b"1", "b": b"1"}


@every_store
def test_opened_on_one_thread_and_used_on_another(replica, new_url, kind):
    writer = replica(new_url(kind), "a:1").lead()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(writer.append, {"a": b"1"}).result()
        assert dict(thread.submit(writer.journal.load).result()) == {"a": b"1"}


@every_store
def test_a_closed_journal_refuses(replica, new_url, kind):
    journal = replica(new_url(kind), "a:1").lead().journal
    journal.close()
    assert not journal.writable
    with pytest.raises(NotWriterError, match="closed"):
        journal.append({"a": b"1"})


@every_store
def test_each_store_has_its_own_id(replica, new_url, kind):
    assert replica(new_url(kind)).journal.store_id != replica(new_url(kind)).journal.store_id


@durable_stores
def test_records_and_id_outlive_the_journal(replica, new_url, kind):
    url = new_url(kind)
    first = replica(url, "a:1").lead()
    first.append(ODD)
    first.journal.close()
    second = replica(url, "a:1").lead()
    assert (second.records, second.journal.store_id) == (ODD, first.journal.store_id)


@durable_stores
def test_an_entry_that_fails_half_way_leaves_nothing(replica, new_url, kind):
    writer = replica(new_url(kind), "a:1").lead()
    good = {str(index): noise(200, index) for index in range(5000)}
    with pytest.raises(UnicodeError):
        writer.append({**good, "\ud800": b""})
    writer.lead().append({"a": b"1"})
    assert dict(writer.journal.load()) == {"a": b"1"}


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("", "use memory, sqlite:PATH or etcd://"),
        ("rackwise.db", "use memory, sqlite:PATH or etcd://"),
        ("sqlite:", "name a file"),
        ("sqlite::memory:", "use memory"),
        ("sqlite:///a.db", "straight after the colon"),
        ("etcd:///p", "'' is not HOST:PORT"),
        ("etcd://127.0.0.1/p", "is not HOST:PORT"),
        ("etcd://127.0.0.1:65536/p", "is not HOST:PORT"),
        ("etcd://{at},/p", "'' is not HOST:PORT"),
        ("etcd://{at}", "end it with a prefix"),
        ("etcd://{at}/a b", "end it with a prefix"),
        ("etcd://{at}/p?ttl=1", "no option 'ttl'; use ca, cert"),
        ("etcd://{at}/p?lease=0", "from 1 to 600"),
        ("etcd://{at}/p?lease=1.5", "whole number"),
        ("etcd://{at}/p?lease=2&lease=3", "twice"),
        ("etcd://{at}/p?compact=maybe", "neither true nor false"),
        ("etcd://{at}/p?ca=", "has no value"),
        ("etcd://{at}/p?cert=c.pem", "both or neither"),
        ("etcd://{at}/p?ca=missing.pem", "cannot read ca=missing.pem"),
        ("etcd://{at}/p?ca=text", "holds no certificate"),
        ("etcd://{at}/p?cert=text&key=text", "not a pair"),
        ("etcd://root:secret@{at}/p", "^a store URL takes no user or password; use cert=FILE and"),
    ],
)
def test_a_bad_url_is_explained(url, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("not PEM")
    with pytest.raises(StoreError, match=message):
        open_journal(url.format(at=f"127.0.0.1:{free_port()}"))


def test_etcd_code_is_imported_only_when_used(new_url):
    code = (
        "import sys; from rackwise_server.store import open_journal; "
        "open_journal(sys.argv[1]); print([name for name in sys.modules if 'etcd' in name])"
    )
    output = subprocess.check_output([sys.executable, "-c", code, new_url("sqlite")], text=True)
    assert output == "[]\n"
