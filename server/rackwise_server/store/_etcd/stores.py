"""Finding, making and copying whole stores in etcd."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager

from rackwise_server.store._contents import Contents, damaged, new_contents
from rackwise_server.store._etcd import frames
from rackwise_server.store._etcd.client import Client, Message, absent, delete, put, unchanged
from rackwise_server.store._etcd.layout import (
    Checkpoint,
    Head,
    Keys,
    Seal,
    UnfinishedCopyError,
    decode_store,
    encode_store,
    write_pieces,
)
from rackwise_server.store._etcd.reader import Reader
from rackwise_server.store._url import EtcdUrl
from rackwise_server.store.journal import StoreError


def find_or_create(client: Client) -> Reader:
    if reader := _find(client):
        return reader
    keys = Keys(client.url)
    # Of replicas that start together, one makes the store and all read it.
    client.transact([absent(keys.start, keys.end)], _found(keys, new_contents().store_id, Seal()))
    if reader := _find(client):
        return reader
    raise damaged(client.url, "its @meta/store key is missing")


@contextmanager
def read_store(url: EtcdUrl) -> Iterator[Contents]:
    """The source of a copy. Servers may be using it."""
    with closing(Client(url)) as client:
        reader = _find(client)
        if reader is None:
            raise StoreError(f"there is no store at {url}; check the prefix")
        image = reader.image()
    yield Contents(reader.store_id, image.records())


def write_store(url: EtcdUrl, contents: Contents) -> None:
    """The target of a copy. It takes over from an unfinished copy, which can then write no more."""
    keys = Keys(url)
    with closing(Client(url)) as client:
        claim = encode_store(contents.store_id, copying=uuid.uuid4().hex)
        client.transact(
            [_vacancy(client, keys)],
            [delete(keys.parts.start, keys.parts.end), put(keys.store, claim)],
        )
        ours = unchanged(keys.store, _expect(client, keys, claim))

        def write(index: int, piece: bytes) -> None:
            if not client.transact([ours], [put(keys.parts.key(0, index), piece)]).succeeded:
                raise _taken(url)

        seal = write_pieces(frames.pack(contents.records), write)
        client.transact([ours], _found(keys, contents.store_id, seal))
        _expect(client, keys, encode_store(contents.store_id))


def _find(client: Client) -> Reader | None:
    store = client.read(Keys(client.url).store)
    if not store:
        return None
    return Reader(client, decode_store(store[0].value, client.url), store[0].mod_revision)


def _found(keys: Keys, store_id: str, seal: Seal) -> list[Message]:
    return [
        put(keys.store, encode_store(store_id)),
        put(keys.head, Head().encode()),
        put(keys.checkpoint, Checkpoint(seal).encode()),
    ]


def _vacancy(client: Client, keys: Keys) -> Message:
    """The condition under which a copy may claim the prefix."""
    store = client.read(keys.store)
    if not store:
        return absent(keys.start, keys.end)
    try:
        decode_store(store[0].value, client.url)
    except UnfinishedCopyError:
        return unchanged(keys.store, store[0].mod_revision)
    raise _taken(client.url)


def _expect(client: Client, keys: Keys, value: bytes) -> int:
    """Read back, since a transaction that was sent twice reports failure after it has landed."""
    store = client.read(keys.store)
    if not store or store[0].value != value:
        raise _taken(client.url)
    return int(store[0].mod_revision)


def _taken(url: EtcdUrl) -> StoreError:
    return StoreError(f"{url} already exists; copy to a new prefix")
