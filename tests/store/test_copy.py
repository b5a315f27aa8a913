import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import pytest

from rackwise_server.store import StoreError, copy_store
from rackwise_server.store._sqlite_file import read_store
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


def copy_as_a_reader(source, target):
    """In a process of its own, since root may write to any folder."""
    if os.geteuid() == 0:
        os.setuid(65534)
    assert not os.access(source.parent, os.W_OK)
    copy_store(f"sqlite:{source}", f"sqlite:{target}")


@pytest.fixture(scope="module")
def reader():
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        yield process


@pytest.mark.parametrize(
    "files", [None, ["", "-wal"], ["", "-wal", "-shm"]], ids=["a backup", "with a log", "all files"]
)
def test_a_store_in_a_read_only_folder_is_copied(replica, reader, tmp_path, files):
    live = tmp_path / "live.db"
    replica(f"sqlite:{live}").append({"a": b"only in the log"})
    # Not under tmp_path, which no other user may enter.
    with TemporaryDirectory() as shared, TemporaryDirectory() as backups:
        source, target = Path(backups, "backup.db"), Path(shared, "restored.db")
        if files is None:
            copy_store(f"sqlite:{live}", f"sqlite:{source}")
        for suffix in files or ():
            subprocess.run(["cp", f"{live}{suffix}", f"{source}{suffix}"], check=True)
        for file in source.parent.iterdir():
            file.chmod(0o444)
        source.parent.chmod(0o555)
        target.parent.chmod(0o777)
        reader.submit(copy_as_a_reader, source, target).result()
        assert contents(f"sqlite:{target}") == {"a": b"only in the log"}


@pytest.mark.parametrize("crashed", [False, True])
def test_a_source_at_rest_is_left_as_it_was(counter, tmp_path, new_url, crashed):
    source = f"sqlite:{tmp_path / 'source.db'}"
    writer = counter(source, "a")
    writer.advance()
    writer.kill()
    (tmp_path / "source.db-shm").unlink()
    if not crashed:
        contents(source)
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    copy_store(source, target := new_url("sqlite"))
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before
    check_count(contents(target), writer)


def test_a_source_that_a_server_opens_during_the_copy_is_refused(replica, tmp_path):
    url = f"sqlite:{tmp_path / 'source.db'}"
    contents(url)
    with read_store(tmp_path / "source.db") as source:
        replica(url).append({"a": b"late"})
        with pytest.raises(StoreError, match="changed while it was read"):
            list(source.records)
