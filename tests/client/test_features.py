"""A field that an older server would drop is never sent to it."""

import pytest

import rackwise as rw
from rackwise._features import FEATURES
from rackwise.v1 import scheduler_pb2 as api
from tests.client.scripted import DOWN, header
from tests.servers import Server

OLD = api.GetStatusResponse(header=header(1), version="0.1.0")
NEW = api.GetStatusResponse(header=header(1), features=FEATURES)
APPLIED = api.ApplyResponse(header=header(1))
PORTS = rw.Workload(name="w", pod_sets=[rw.PodSet(count=1, host_ports=["TCP/80"])])
PLAIN = rw.Workload(name="w", pod_sets=[rw.PodSet(count=1, labels={"app": "w"})])
LATER_CALLS = [
    "PlanMoves",
    "Forecast",
    "PlanReservation",
    "GetUsage",
    "RecordPreemption",
    "ListPreemptions",
    "ListReservations",
    "ListDecisions",
]


@pytest.mark.parametrize(
    ("call", "field"),
    [
        (lambda client: client.apply(rw.Node(name="n"), PORTS), "PodSet.host_ports"),
        (lambda client: client.plan(PORTS), "PodSet.host_ports"),
        (lambda client: client.plan("a/b", supposed=[rw.Node(devices=[{}])]), "Node.devices"),
        (lambda client: client.apply(rw.Pod(template={"pod_rules": [{}]})), "PodSet.pod_rules"),
        (lambda client: client.apply(rw.Queue(unsupported={"f": "x"})), "Queue.unsupported"),
        (lambda client: client.apply(rw.Reservation(name="r")), "Object.reservation"),
        (lambda client: client.apply(rw.Policy(max_bookings=0)), "Policy.max_bookings"),
        (lambda client: client.apply(rw.Workload(repair_after={})), "Workload.repair_after"),
        (
            lambda client: client.commit(rw.Plan(assignments=[{"devices": ["0"]}])),
            "Assignment.devices",
        ),
        (
            lambda client: client.refuse_eviction("a/b", "1", retry_after=5),
            "ReleaseRequest.retry_after",
        ),
    ],
)
def test_an_old_server_is_not_sent_a_later_field(serve, connect, call, field):
    replica = serve(GetStatus=[OLD])
    with pytest.raises(rw.InvalidRequest, match="upgrade the server") as caught:
        call(connect(replica))
    assert (caught.value.reason, caught.value.field) == ("SERVER_TOO_OLD", field)
    assert list(replica.requests) == ["GetStatus"]


def test_a_plain_call_asks_nothing_first(serve, connect):
    replica = serve(Apply=[APPLIED])
    connect(replica).apply(PLAIN)
    assert list(replica.requests) == ["Apply"]


def test_a_server_is_asked_once_and_again_after_it_was_down(serve, connect):
    replica = serve(GetStatus=[NEW, OLD], Apply=[APPLIED, APPLIED, DOWN])
    client = connect(replica)
    client.apply(PORTS)
    client.apply(PORTS)
    assert len(replica.requests["GetStatus"]) == 1
    with pytest.raises(rw.InvalidRequest, match="host_ports"):
        client.apply(PORTS)


def test_a_stream_fails_rather_than_send_a_later_field(serve, connect):
    batches = []

    def sync(requests):
        for request in requests:
            batches.extend(request.batch.events)
            yield api.SyncResponse(header=header(1), sequence=request.batch.sequence)

    stream = connect(serve(GetStatus=[OLD], Sync=[sync])).sync("s")
    with pytest.raises(rw.InvalidRequest, match="host_ports"), stream:
        stream.send(PLAIN)
        stream.flush()
        stream.send(PORTS)
    assert [event.upsert.workload for event in batches] == [PLAIN]


def test_the_server_has_every_feature(tmp_path):
    with Server(tmp_path) as server, rw.Client(server.address) as client:
        assert set(client.status().features) == FEATURES
        with client.sync("s") as stream:
            stream.send(PORTS)
        assert client.workload("default/w").workload.spec.pod_sets[0].host_ports == ["TCP/80"]


def test_every_field_of_a_request_is_a_feature_or_was_in_the_first_release():
    methods = api.DESCRIPTOR.services_by_name["Scheduler"].methods
    # An older server refuses a later call whole.
    fields, waiting = set(), [m.input_type for m in methods if m.name not in LATER_CALLS]
    while waiting:
        message = waiting.pop()
        for field in message.fields if message.full_name.startswith("rackwise") else ():
            if f"{message.name}.{field.name}" not in FEATURES and field not in fields:
                fields.add(field)
                waiting += filter(None, [field.message_type])
    assert len(fields) == 333, "a message has grown: add it to _FIRST_RELEASE in _features.py"
