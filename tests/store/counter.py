"""A writer for tests to kill and pause: `counter.py URL NAME PADDING`.

Whenever it is the writer, it adds one to the count that it knows, and signs the new number.
"""

import os
import select
import sys

import structlog

from rackwise_server.store import FellBehindError, NotWriterError, open_journal


def main(url, name, padding):
    # On standard output, another thread's log line could run into one that the test waits for.
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    journal = open_journal(url, identity=name)
    count = int(dict(journal.load()).get("count", 0))
    writing = False
    os.write(1, b"open\n")
    # Standard input closes with the test, so no counter outlives one.
    while not select.select([sys.stdin], [], [], 0.002)[0]:
        try:
            if not writing:
                for entry in journal.poll():
                    count = int(entry["count"])
                writing = journal.writable
                continue
            number = count + 1
            journal.append(
                {
                    "count": b"%d" % number,
                    "padding": b"%d " % number + os.urandom(int(padding)),
                    f"by/{number}": name.encode(),
                }
            )
            count = number
            os.write(1, b"wrote %d\n" % count)
        except NotWriterError:
            writing = False
            os.write(1, b"deposed\n")
        except FellBehindError:
            count = int(dict(journal.load())["count"])


if __name__ == "__main__":
    main(*sys.argv[1:])
