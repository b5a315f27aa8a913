"""The writer's housekeeping: folding the log into a checkpoint, and freeing what that covers.

It reads the store back from etcd rather than keep a copy, and shares nothing with the append path
but the place of the head. The log is folded when it outweighs the checkpoint, so the work stays in
proportion to what is written, and the space to what is kept.
"""

import time

import structlog

from rackwise_server.store._etcd import frames
from rackwise_server.store._etcd.client import delete, put, unchanged
from rackwise_server.store._etcd.compaction import Compactor
from rackwise_server.store._etcd.layout import Checkpoint, write_pieces
from rackwise_server.store._etcd.term import Term
from rackwise_server.store.journal import StoreError

_LIGHTEST_LOG_TO_FOLD = 4 << 20
_GRACE = 30.0
"""Seconds for which what a checkpoint covers is kept for slow readers, unless the next is due."""

_LOOK_EVERY = 0.1
_PAUSE_AFTER_FAILURE = 2.0

log = structlog.get_logger()


def keep_house(term: Term, compactor: Compactor) -> None:
    """Runs until the term ends."""
    while not term.ended.is_set():
        try:
            _cycle(term, compactor)
        except StoreError as error:
            if not term.ended.wait(_PAUSE_AFTER_FAILURE):
                log.warning("checkpoint failed; trying again", error=str(error))


def _cycle(term: Term, compactor: Compactor) -> None:
    checkpoint = term.reader.status().checkpoint
    due = checkpoint.covers.weight + max(_LIGHTEST_LOG_TO_FOLD, checkpoint.seal.size)
    grace_ends = time.monotonic() + _GRACE
    while term.head.weight < due and time.monotonic() < grace_ends:
        if term.ended.wait(_LOOK_EVERY):
            return
    compactor.compact(_sweep(term, checkpoint))
    while term.head.weight < due:
        if term.ended.wait(_LOOK_EVERY):
            return
    _fold(term)


def _sweep(term: Term, checkpoint: Checkpoint) -> int:
    """Deletes what the checkpoint covers, and returns the revision of that."""
    keys, covered = term.reader.keys, checkpoint.covers.sequence
    return term.write(
        [],
        [
            delete(keys.log.start, keys.log.key(covered + 1)),
            delete(keys.chunks.start, keys.chunks.key(covered + 1)),
            delete(keys.parts.start, keys.parts.key(covered)),
        ],
    )


def _fold(term: Term) -> None:
    keys = term.reader.keys
    status = term.reader.status()
    old, sequence = status.checkpoint, status.head.sequence
    if sequence == old.covers.sequence:  # A fold that was given up for lost has landed.
        return
    # Rewriting the key fences off every request of an earlier fold that is still on its way, so
    # the parts that such a fold left can be deleted.
    revision = term.write(
        [unchanged(keys.checkpoint, status.checkpoint_revision)],
        [
            put(keys.checkpoint, old.encode()),
            delete(keys.parts.key(old.covers.sequence + 1), keys.parts.end),
        ],
    )
    ours = [unchanged(keys.checkpoint, revision)]

    def write_part(index: int, piece: bytes) -> None:
        term.write(ours, [put(keys.parts.key(sequence, index), piece)])

    seal = write_pieces(frames.pack(term.reader.image_at(status).records()), write_part)
    term.write(ours, [put(keys.checkpoint, Checkpoint(seal, status.head).encode())])
