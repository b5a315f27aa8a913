"""What SQLite does not notice about its files: that they are gone, or that the disk is full."""

import errno
import math
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_PROBE_BYTES = 64 << 10
_PROBE_SECONDS = 1.0


class Disk:
    """Watches the files of an open store. Any thread may call it."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._opened = {file: file.stat() for file in files}
        self._probed: tuple[float, OSError | None] = -math.inf, None

    def missing(self) -> Path | None:
        """A file that its name no longer leads to. Writes to it succeed, and end with us."""
        for file, opened in self._opened.items():
            try:
                if not os.path.samestat(opened, file.stat()):
                    return file
            except OSError:
                return file
        return None

    def lack_of_space(self) -> OSError | None:
        """Why the store could not grow just now, if it could not."""
        if time.monotonic() - self._probed[0] > _PROBE_SECONDS:
            self._probed = time.monotonic(), self._probe()
        return self._probed[1]

    def forget_probe(self) -> None:
        self._probed = -math.inf, None

    def _probe(self) -> OSError | None:
        # A write, since the disk's free space shows no quota. It goes after a hole as long as the
        # store, to meet any limit on a file's size.
        try:
            end = max(file.stat().st_size for file in self._opened)
            with tempfile.TemporaryFile(dir=next(iter(self._opened)).parent) as probe:
                probe.seek(end)
                probe.write(bytes(_PROBE_BYTES))
        except OSError as error:
            if error.errno in NO_SPACE:
                return error.with_traceback(None)
        return None
