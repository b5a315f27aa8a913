import random
import resource
import shutil
import signal
import sqlite3
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

import pytest

from rackwise_server.store import FORMAT, NotWriterError, StoreError, StoreFullError, open_journal
from tests.store.support import check_count, contents, noise

RECORDS = {f"node/{index}": b"record %04d " % index * 10 for index in range(200)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a store #1?.db"


@pytest.fixture
def url(path):
    return f"sqlite:{path}"


@pytest.fixture
def filled(url):
    with closing(open_journal(url)) as journal:
        journal.append(RECORDS)


def data_files(path):
    files = (path, Path(f"{path}-wal"))
    return {file.name: file.read_bytes() for file in files if file.exists()}


def assert_refused(path, message):
    before = data_files(path)
    with pytest.raises(StoreError, match=message):
        open_journal(f"sqlite:{path}")
    assert data_files(path) == before


def sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


def flip_in(text):
    return lambda path: flip(path, path.read_bytes().rindex(text))


def cut_to(size):
    return lambda path: path.write_bytes(path.read_bytes()[:size])


def another_database(path):
    path.unlink()
    sql(path, "CREATE TABLE records (key, record, crc); INSERT INTO records VALUES (1, 2, 3)")


@pytest.mark.usefixtures("filled")
@pytest.mark.parametrize(
    ("harm", "message"),
    [
        pytest.param(flip_in(b"record 0199"), "'node/199' does not match", id="byte in a record"),
        pytest.param(flip_in(b"node/0record"), "is damaged", id="byte in a key"),
        pytest.param(flip_in(b"crc INTEGER"), "is damaged", id="byte in the schema"),
        pytest.param(flip_in(b"SQLite format"), "header is damaged", id="byte in the header"),
        pytest.param(cut_to(-4096), "is damaged", id="last page cut off"),
        pytest.param(cut_to(-1), "is damaged", id="last byte cut off"),
        pytest.param(cut_to(0), "is empty", id="cut to nothing"),
        pytest.param(another_database, "not a Rackwise store", id="another program's database"),
        pytest.param(lambda p: p.write_text("kind: Node\n"), "not a Rackwise store", id="text"),
        pytest.param(lambda p: sql(p, "UPDATE store SET id = x'00'"), "its id", id="another id"),
        pytest.param(
            lambda path: sql(path, f"PRAGMA user_version = {FORMAT + 1}; DROP TABLE records"),
            f"has format {FORMAT + 1}, and this release reads up to format {FORMAT}",
            id="newer format",
        ),
    ],
)
def test_a_bad_file_is_refused_and_left_as_it_is(path, harm, message):
    harm(path)
    assert_refused(path, message)


@pytest.mark.usefixtures("filled")
def test_no_flipped_byte_changes_what_is_loaded(path, url):
    whole = path.read_bytes()
    rng = random.Random(2)
    page_headers = [page + index for page in range(0, len(whole), 4096) for index in range(12)]
    refused = 0
    for offset in [*range(112), *page_headers, *rng.sample(range(len(whole)), 200)]:
        path.write_bytes(whole)
        flip(path, offset)
        before = data_files(path)
        try:
            assert contents(url) == RECORDS  # The byte was in unused space.
        except StoreError:
            refused += 1
            assert data_files(path) == before
    assert refused > 200


def test_a_second_server_is_refused(replica, counter, path, url):
    first = counter(url, "first")
    first.advance()
    link = path.with_name("link.db")
    link.symlink_to(path)
    for name in (url, f"sqlite:{link}"):
        with pytest.raises(StoreError, match="in use by another server"):
            open_journal(name)
    first.advance()
    first.kill()
    check_count(replica(url).records, first)
    assert_refused(path, "in use by another server")


def test_deleting_the_lock_file_does_not_make_two_writers(replica, path, url):
    first = replica(url)
    Path(f"{path}-lock").unlink()
    second = replica(url)
    second.append({"a": b"second"})
    with pytest.raises(NotWriterError, match="another server has written"):
        first.append({"a": b"first"})
    assert not first.journal.writable
    assert dict(second.journal.load()) == {"a": b"second"}


@pytest.mark.parametrize(
    ("place", "message"), [("missing/a.db", "its folder must exist"), (".", "is not a file")]
)
def test_a_bad_path_is_explained(tmp_path, place, message):
    with pytest.raises(StoreError, match=message):
        open_journal(f"sqlite:{tmp_path / place}")


def test_kill_9_loses_nothing_acknowledged(counter, url):
    rng = random.Random(3)
    killed = []
    for life in range(6):
        killed.append(counter(url, f"life {life}", padding=rng.choice([100, 2_000_000])))
        killed[-1].advance()
        time.sleep(rng.random() / 20)
        killed[-1].kill()
    check_count(contents(url), *killed)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        pytest.param(lambda path, wal: wal.unlink(), "lacks its last", id="log deleted"),
        pytest.param(lambda path, wal: flip(wal, 5000), "lacks its last", id="byte in the log"),
        pytest.param(lambda path, wal: path.unlink(), "its log .* is there", id="file deleted"),
    ],
)
def test_harm_after_a_crash_is_refused(counter, path, url, harm, message):
    writer = counter(url, "a")
    writer.advance()
    writer.kill()
    harm(path, Path(f"{path}-wal"))
    assert_refused(path, message)


def test_an_older_copy_may_be_put_back_after_a_clean_stop(replica, path, url, filled):
    older = path.read_bytes()
    writer = replica(url)
    writer.append({"newer": b"1"})
    writer.journal.close()
    path.write_bytes(older)
    assert contents(url) == RECORDS


def fill_the_disk(url, limit):
    """In a process of its own, as the limit binds every file that it writes."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    acknowledged = {}
    with closing(open_journal(url)) as journal:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, unlimited[1]))
        refusals = 0
        for step in range(60):
            entry = {f"{step}/{index}": noise(2000, step) for index in range(20)}
            try:
                journal.append(entry)
                acknowledged |= entry
            except StoreFullError as error:
                assert "no space" in str(error)
                refusals += 1
        assert refusals and journal.writable
        assert dict(journal.load()) == acknowledged
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        journal.append({"after": noise(limit)})
    return {**acknowledged, "after": noise(limit)}


def test_a_full_disk_refuses_writes_until_there_is_space(url):
    with ProcessPoolExecutor(1, get_context("spawn")) as child:
        acknowledged = child.submit(fill_the_disk, url, 400_000).result()
    assert len(acknowledged) > 1
    assert contents(url) == acknowledged


def test_the_files_stay_bounded(replica, path, url):
    writer = replica(url)
    writer.append({"huge": noise(40 << 20)})
    writer.append({"huge": None})
    for step in range(100):
        writer.append({str(step % 3): noise(1 << 20, step)})
    assert path.stat().st_size < 45 << 20
    assert Path(f"{path}-wal").stat().st_size <= 16 << 20


def test_a_store_of_format_1_opens(replica, path, url):
    shutil.copy(Path(__file__).with_name("format-1.sqlite"), path)
    writer = replica(url)
    assert writer.journal.store_id == "79301bf5e3794c6e82ee3f1e859a0a5d"
    assert writer.records == {"empty": b"", "node/a": b"\x00\x01\xff", "節点": b"second"}
    writer.append({"node/a": None})
    assert dict(writer.journal.load()) == writer.records
