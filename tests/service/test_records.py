"""What is written to the wire or the store reads back the same, in this release and later ones."""

import re
import shutil
import subprocess
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest
from google.protobuf import text_format

from rackwise import Node, State, Workload
from rackwise.v1 import objects_pb2
from rackwise.v1 import scheduler_pb2 as pb
from rackwise_server.model.reasons import Code
from rackwise_server.service.replica import Replica
from rackwise_server.store import open_journal
from rackwise_server.wire import limits, records, records_pb2
from rackwise_server.wire.read_objects import read_object
from rackwise_server.wire.sharing import Recent
from tests.service.every_kind import EVERY_KIND
from tests.service.support import PATIENCE, RawSync, capped, connect, unwrapped, upserts, wrapped

HERE = Path(__file__).parent
ROOT = HERE.parent.parent


def test_the_generated_code_has_not_drifted(tmp_path):
    subprocess.run([sys.executable, ROOT / "proto" / "generate.py", tmp_path], check=True)
    fresh = {path.relative_to(tmp_path): path.read_text() for path in tmp_path.rglob("*_pb2*")}
    committed = {
        path.relative_to(ROOT): path.read_text()
        for folder in ("client", "server")
        for suffix in ("py", "pyi")
        for path in (ROOT / folder).rglob(f"*_pb2*.{suffix}")
    }
    drifted = [path for path in fresh | committed if fresh.get(path) != committed.get(path)]
    assert fresh and not drifted, "run `python proto/generate.py`"


def test_every_reason_code_is_documented():
    table = re.findall(r"^\| `([A-Z_]+)` \|", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    assert set(table) - {"ABORTED"} == set(Code)


def fields_set_in(message):
    for field, value in message.ListFields():
        yield field.full_name
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in value if field.is_repeated else [value]:
                yield from fields_set_in(inner)


def test_the_samples_set_every_field():
    kinds = objects_pb2.DESCRIPTOR.message_types_by_name
    fields = {f.full_name for n in set(kinds) - {"Event", "ObjectRef"} for f in kinds[n].fields}
    fields -= {name for message in EVERY_KIND for name in fields_set_in(message)}
    assert fields == {"rackwise.v1.LabelSelector.match_labels"}, (
        "that one comes back as expressions"
    )


def test_every_object_comes_back_as_it_was_sent(client):
    client.apply(*EVERY_KIND)
    assert sorted(client.dump().objects, key=str) == sorted(EVERY_KIND, key=str)


def stored_again(message):
    value = read_object(message, "source")
    assert records.read_records([records.fact_record(value, None)]).changes == [value]
    return value


@pytest.mark.parametrize("message", EVERY_KIND, ids=lambda message: unwrapped(message).name)
def test_every_object_comes_back_from_its_record(message):
    assert stored_again(message).source == "source"


def test_a_record_may_be_larger_than_a_request():
    selector = {
        "match_labels": {f"k{index}": "v" for index in range(limits.LABELS)},
        "match_expressions": [{"key": "k", "operator": "Exists"}] * limits.LIST_LENGTH,
    }
    spec = Workload(name="w", sub_groups=[{"name": "s", "selector": selector}])
    assert len(stored_again(wrapped(spec)).sub_groups[0].selector) > limits.LIST_LENGTH


def test_a_selector_with_an_empty_key_is_refused(stub):
    spec = Workload(name="w", sub_groups=[{"name": "s", "selector": {"match_labels": {"": "v"}}}])
    [error] = stub.Apply(pb.ApplyRequest(events=upserts(spec))).errors
    assert error.field == "sub_groups[0].selector.match_labels"


def test_fields_of_a_later_release_are_not_stored():
    later = Node.FromString(Node(name="a").SerializeToString() + b"\xfa\x3f\x05later")
    assert b"later" in wrapped(later).SerializeToString()
    assert b"later" not in records.object_record(wrapped(later), "source")


def test_shared_values_are_forgotten_by_weight():
    recent, first = Recent(100), (1, 2)
    recent.share(first, 2)
    assert recent.share((1, *[2]), 2) is first
    for index in range(1000):
        recent.share((index,), 9)
        assert len(recent) <= 10


@pytest.fixture
def format_1(tmp_path):
    """Made by the first release. It is never to be made again: later ones must open it as it is."""
    return f"sqlite:{shutil.copy(HERE / 'format-1.sqlite', tmp_path)}"


def test_the_store_of_format_1_has_records_of_every_kind(format_1):
    with closing(open_journal(format_1)) as journal:
        keys = [key for key, _ in journal.load()]
        standings = Replica(journal).snapshot.standings.values()
    assert {key.partition("/")[0] for key in keys} == {
        *("head", "object", "source", "standing", "decisions", "receipt")
    }
    assert len({key.split("/")[1] for key in keys if key.startswith("object/")}) == 11
    for record in ("admission", "hold", "eviction", "spared_until"):
        assert any(getattr(standing, record) for standing in standings)


def test_a_store_of_format_1_opens_whole_whatever_the_limits(tmp_path, format_1):
    dump, watched, retry, answer = (
        text_format.Parse(text, kind())
        for text, kind in zip(
            (HERE / "format-1.txtpb").read_text().split("# ---\n"),
            (pb.DumpResponse, pb.WatchDecisionsResponse, pb.CommitRequest, pb.CommitResponse),
            strict=True,
        )
    )
    tiny = ["LABELS", "LIST_LENGTH", "MEMBERS", "RESOURCES_IN_AN_OBJECT", "QUOTAS_IN_A_QUEUE"]
    tiny += ["RESOURCE_GROUPS", "TOPOLOGY_LEVELS", "HIGHEST_TIER", "SLICE_LAYERS", "POD_SETS"]
    tiny += ["PODS_IN_A_GANG", "SEARCH_STEPS", "PATTERN_LENGTH", "NODE", "POD", "WORKLOAD"]
    server = capped(tmp_path, "--grace", 3600, store=format_1, **dict.fromkeys(tiny, 0))
    with server, server.client(timeout=PATIENCE) as client, connect(server.address) as stub:
        opened = client.dump()
        opened.ClearField("time")
        assert opened == dump
        assert list(islice(client.watch(0), len(watched.decisions))) == list(watched.decisions)
        assert stub.Commit(retry) == answer
        assert client.release("low")
        assert client.workload("high").workload.state == State.STATE_RUNNING
        assert RawSync(stub, "inventory").opened.sequence == 2


@pytest.mark.parametrize("source", ["", "inventory"])
@pytest.mark.parametrize("labels", [0, 1, 40, 500])
def test_a_record_is_what_protobuf_would_write_at_any_length(source, labels):
    for padding in range(0, 140):
        given = {f"k{index}": "v" * 100 for index in range(labels)}
        message = objects_pb2.Object(node={"name": "n" * padding, "labels": given})
        expected = records_pb2.StoredObject(source=source, object=message)
        assert (
            records_pb2.StoredObject.FromString(records.object_record(message, source)) == expected
        )
