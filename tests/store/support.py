"""What the store's tests share."""

import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

from rackwise_server.store import FellBehindError, open_journal


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def contents(url):
    with closing(open_journal(url)) as journal:
        return dict(journal.load())


def noise(size, seed=0):
    """Bytes that do not compress."""
    return random.Random(seed).randbytes(size)


def apply(records, entry):
    for key, record in entry.items():
        if record is None:
            records.pop(key, None)
        else:
            records[key] = record


class Replica:
    """A journal, and the records that a service would have built from it."""

    def __init__(self, url, identity=""):
        self.journal = open_journal(url, identity=identity)
        self.records = dict(self.journal.load())
        self.polled = []

    def follow(self):
        try:
            entries = self.journal.poll()
        except FellBehindError:
            self.records = dict(self.journal.load())
            return self
        for entry in entries:
            apply(self.records, entry)
        self.polled += entries
        return self

    def lead(self):
        wait_until(lambda: self.follow().journal.writable)
        return self

    def reach(self, records):
        wait_until(lambda: self.follow().records == records)

    def append(self, entry):
        self.journal.append(entry)
        apply(self.records, entry)


class Counter:
    """A process that runs counter.py, and the numbers that it has acknowledged."""

    def __init__(self, url, name, padding=100):
        self.name = name
        self.acknowledged = []
        self.refusals = 0
        self.is_open = False
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("counter.py"), url, name, str(padding)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._listener = threading.Thread(target=self._listen)
        self._listener.start()

    def _listen(self):
        for line in self.process.stdout:
            if line.startswith("wrote ") and line.endswith("\n"):
                self.acknowledged.append(int(line.split()[1]))
            self.refusals += line == "deposed\n"
            self.is_open |= line == "open\n"

    def advance(self, count=5):
        goal = len(self.acknowledged) + count
        wait_until(lambda: len(self.acknowledged) >= goal or self.process.poll() is not None)
        assert self.process.poll() is None

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._listener.join()
        self.process.stdin.close()
        self.process.stdout.close()


def check_count(records, *counters):
    """Each entry is whole, none is missing, and each acknowledged one is its own writer's.

    A second writer, or one that had missed an entry, would have used some number again.
    """
    count = int(records["count"])
    assert records["padding"].startswith(b"%d " % count)
    assert {key for key in records if key.startswith("by/")} == {
        f"by/{number}" for number in range(1, count + 1)
    }
    for counter in counters:
        assert len(set(counter.acknowledged)) == len(counter.acknowledged)
        for number in counter.acknowledged:
            assert records[f"by/{number}"] == counter.name.encode()
