"""Compacting etcd's history, which a recent etcd lets only its root role do."""

import math
import time

import structlog

from rackwise_server.store._etcd.client import Client, RefusalError
from rackwise_server.store.journal import StoreError

_RETRY_SECONDS = 5.0

log = structlog.get_logger()


class Compactor:
    def __init__(self, client: Client) -> None:
        self.refusal = ""
        """The cause and the mend, for as long as etcd refuses."""
        self._client = client
        # Revision 1 has no history. Asking for it shows a refusal at the start, on every replica.
        self._due, self._done = 1, 0
        self._tried_at = -math.inf

    def compact(self, revision: int) -> None:
        self._due, self._tried_at = revision, -math.inf
        self.catch_up()

    def catch_up(self) -> None:
        """Tries what is still due, unless it has just been tried."""
        url, revision = self._client.url, self._due
        resting = time.monotonic() - self._tried_at < _RETRY_SECONDS
        if not url.compact or revision == self._done or resting:
            return
        self._tried_at = time.monotonic()
        try:
            self._client.compact(revision)
        except RefusalError as error:
            if "has been compacted" not in error.cause:
                self._refused(error.cause)
                return
        except StoreError as error:
            log.warning("could not compact etcd's history; trying again", error=str(error))
            return
        self._done, self.refusal = revision, ""

    def _refused(self, cause: str) -> None:
        refusal = (
            f"{self._client.url} refuses to compact its history ({cause}), which will grow until "
            "etcd is over its quota. Start etcd with --auto-compaction-retention=1h and add "
            "compact=false to the store's URL, or grant this client's user the root role"
        )
        if refusal != self.refusal:
            log.warning("compaction was refused", cause=refusal)
        self.refusal = refusal
