import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from rackwise_server.store import StoreError, copy_store
from tests.store.support import check_count, contents, noise, wait_until

KINDS = ["sqlite", "etcd"]


@pytest.mark.parametrize("target_kind", KINDS)
@pytest.mark.parametrize("source_kind", KINDS)
def test_a_copy_of_a_store_in_use_is_of_one_moment(
    replica, counter, new_url, source_kind, target_kind
):
    source, target = new_url(source_kind), new_url(target_kind)
    writer = counter(source, "a:1", padding=700_000)
    writer.advance(8)
    before = writer.acknowledged[-1]
    copy_store(source, target)
    writer.advance()
    writer.kill()

    copy = replica(target, "b:1").lead()
    check_count(copy.records)
    assert int(copy.records["count"]) >= before
    assert copy.journal.store_id == replica(source).journal.store_id
    copy.append({"more": b"1"})
    assert dict(copy.journal.load()) == copy.records


@pytest.mark.parametrize(
    "records", [{}, {str(n): noise(n % 500, n) for n in range(10_000)}], ids=["empty", "large"]
)
def test_there_and_back(replica, new_url, records):
    first, second, third = new_url("sqlite"), new_url("etcd"), new_url("sqlite")
    writer = replica(first)
    writer.append(records)
    writer.journal.close()
    copy_store(first, second)
    copy_store(second, third)
    assert contents(third) == records


@pytest.mark.parametrize("kind", KINDS)
def test_a_target_that_holds_a_store_is_left_alone(replica, new_url, kind):
    source, target = new_url("sqlite"), new_url(kind)
    replica(source).append({"a": b"source"})
    writer = replica(target, "a:1").lead()
    writer.append({"a": b"target"})
    writer.journal.close()
    with pytest.raises(StoreError, match="already exists"):
        copy_store(source, target)
    assert contents(target) == {"a": b"target"}


@pytest.mark.parametrize(
    ("kind", "message"),
    [("sqlite", "there is no store"), ("etcd", "there is no store"), ("memory", "ends with its")],
)
def test_a_source_that_is_not_there_is_not_made(new_url, tmp_path, kind, message):
    with pytest.raises(StoreError, match=message):
        copy_store(new_url(kind), f"sqlite:{tmp_path / 'copy.db'}")
    assert list(tmp_path.iterdir()) == []


def test_damage_is_not_copied(replica, tmp_path):
    source, target = tmp_path / "source.db", tmp_path / "target.db"
    writer = replica(f"sqlite:{source}")
    writer.append({"a": b"good", "b": b"a record"})
    writer.journal.close()
    source.write_bytes(source.read_bytes().replace(b"a record", b"a rekord"))
    with pytest.raises(StoreError, match=r"source\.db is damaged"):
        copy_store(f"sqlite:{source}", f"sqlite:{target}")
    assert [file.name for file in tmp_path.glob("target*")] == ["target.db-lock"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_that_was_killed_is_no_store_and_can_be_run_again(replica, new_url, request, kind):
    source, target = new_url("sqlite"), new_url(kind)
    writer = replica(source)
    record = noise(100)
    writer.append({str(index): record + noise(20, index % 5000) for index in range(150_000)})
    code = "import sys, rackwise_server.store as store; store.copy_store(*sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", code, source, target]) as copier:
        if kind == "sqlite":
            wait_until(Path(f"{target.removeprefix('sqlite:')}-partial").exists)
        else:
            etcd = request.getfixturevalue("etcd")
            wait_until(lambda: etcd.etcdctl("get", f"{urlsplit(target).path}/@meta/store"))
        copier.kill()

    if kind == "sqlite":
        assert not Path(target.removeprefix("sqlite:")).exists()
    else:
        with pytest.raises(StoreError, match="has not finished"):
            contents(target)
    copy_store(source, target)
    assert contents(target) == writer.records
