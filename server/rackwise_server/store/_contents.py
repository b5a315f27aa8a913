"""What every durable store holds, and what a copy carries from one to another."""

import uuid
from collections.abc import Iterable
from typing import NamedTuple

from rackwise_server.store.journal import FORMAT, StoreError


class Contents(NamedTuple):
    store_id: str
    records: Iterable[tuple[str, bytes]]


def new_contents() -> Contents:
    return Contents(uuid.uuid4().hex, ())


def check_format(found: int, store: object) -> None:
    if found > FORMAT:
        raise StoreError(
            f"{store} has format {found}, and this release reads up to format {FORMAT}; "
            "run the newer release that wrote it, or restore a backup from before the upgrade"
        )


def damaged(store: object, cause: object) -> StoreError:
    return StoreError(
        f"{store} is damaged: {cause}. It was left as it is; "
        "restore a backup to a new place with `rackwise copy-store`"
    )
