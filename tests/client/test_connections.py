import asyncio
import shutil
import subprocess
import threading

import grpc
import pytest

import rackwise
from rackwise.v1 import scheduler_pb2 as api
from tests.client.scripted import DOWN, Failure, Relay, header, not_writer

case = pytest.param
APPLIED = api.ApplyResponse(header=header(7))


def explained(revision, store_id="store"):
    return api.ExplainResponse(header=header(revision, store_id))


@pytest.mark.parametrize(
    "failure",
    [DOWN, not_writer(), *(Failure("RESOURCE_EXHAUSTED", r) for r in ("OVERLOADED", "STORE_FULL"))],
    ids=lambda failure: failure.reason or failure.code,
)
def test_retry_keeps_the_request_id(serve, connect, failure):
    replica = serve(Apply=[failure, failure, APPLIED])
    client = connect(replica)
    assert client.apply() == client.apply() == header(7)
    first, second, third, next_call = (r.request_id for r in replica.requests["Apply"])
    assert first == second == third != next_call


def test_deadline_ends_retries_and_names_the_last_failure(serve, connect):
    replica = serve(Apply=[Failure("RESOURCE_EXHAUSTED", "STORE_FULL")])
    with pytest.raises(rackwise.Unavailable, match=replica.address) as caught:
        connect(replica).apply(timeout=1)
    assert caught.value.reason == "STORE_FULL"
    assert len(replica.requests["Apply"]) < 10


@pytest.mark.parametrize(
    ("hint", "bystander_calls"), [("writer", 0), ("nobody", 1), ("stranger", 1)]
)
def test_writer_is_found_among_the_given_addresses(serve, connect, hint, bystander_calls):
    writer, stranger = serve(Apply=[APPLIED]), serve(Apply=[APPLIED])
    address = {"writer": writer.address, "nobody": "", "stranger": stranger.address}[hint]
    follower, bystander = serve(Apply=[not_writer(address)]), serve(Apply=[not_writer(address)])
    client = connect(follower, bystander, writer)
    client.apply()
    client.apply()
    calls = [len(r.requests["Apply"]) for r in (follower, bystander, writer, stranger)]
    assert calls == [1, bystander_calls, 2, 0]


def test_reads_are_spread_and_survive_a_dead_replica(serve, connect):
    replicas = [serve(Explain=[explained(1)]) for _ in range(2)]
    client = connect(*replicas)
    for _ in range(4):
        client.explain("w")
    replicas[0].stop()
    for _ in range(4):
        client.explain("w")
    assert [len(replica.requests["Explain"]) for replica in replicas] == [2, 6]


def test_reads_ask_for_the_highest_revision_of_the_present_store(serve, connect):
    restored = api.ApplyResponse(header=header(1, "new"))
    replica = serve(Apply=[APPLIED, restored], Explain=[explained(5), explained(2, "new")])
    client = connect(replica)
    client.apply()
    for _ in range(3):
        client.explain("w")
    client.apply()
    client.explain("w")
    assert [request.min_revision for request in replica.requests["Explain"]] == [7, 7, 2, 1]
    stores = [metadata.get("rackwise-store-id") for metadata in replica.metadata]
    assert stores == [None, "store", "store", "new", None, "new"]


@pytest.mark.parametrize("connected", [case(True, id="mid-use"), case(False, id="from the start")])
def test_paused_replica_is_left(serve, connect, connected):
    relay = Relay(serve(Apply=[api.ApplyResponse(header=header(1))]).port)
    try:
        client = connect(relay, serve(Apply=[APPLIED]), timeout=15)
        if connected:
            assert client.apply() == header(1)
        relay.frozen = True
        assert client.apply() == header(7)
    finally:
        relay.stop()


def test_token_is_sent_and_never_shown(serve, connect):
    replica = serve(GetStatus=[Failure("UNAUTHENTICATED", message="who is s3cret?")])
    client = connect(replica, token="s3cret\n")
    with pytest.raises(rackwise.RackwiseError) as caught:
        client.status()
    assert replica.metadata[0]["authorization"] == "Bearer s3cret"
    assert "s3cret" not in f"{client!r} {caught.value!r}"


@pytest.mark.parametrize(
    ("addresses", "options", "words"),
    [
        case("", {}, "no address", id="empty"),
        case("localhost", {}, "host:port", id="no port"),
        case("http://localhost:1", {}, "host:port", id="a URL"),
        case("me:s3cret@localhost:1", {}, "host:port", id="a password"),
        case("localhost:1", {"token": "s3cret\nx"}, "token", id="two lines of token"),
        case("localhost:1", {"tls": rackwise.Tls(ca=__file__)}, "PEM", id="not a certificate"),
    ],
)
def test_bad_settings(addresses, options, words):
    with pytest.raises(ValueError, match=words) as caught:
        rackwise.Client(addresses, **options)
    assert "s3cret" not in str(caught.value)


@pytest.mark.skipif(not shutil.which("openssl"), reason="install openssl to make a certificate")
def test_mutual_tls(serve, connect, tmp_path):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    cert, key = tmp_path / "cert", tmp_path / "key"
    pair = (key.read_bytes(), cert.read_bytes())
    credentials = grpc.ssl_server_credentials([pair], pair[1], require_client_auth=True)
    replica = serve(credentials=credentials, Apply=[APPLIED])
    assert connect(replica, tls=rackwise.Tls(ca=cert, cert=cert, key=key)).apply() == header(7)
    with pytest.raises(rackwise.Unavailable):
        connect(replica, tls=rackwise.Tls(ca=cert)).apply(timeout=0.3)


def test_closed_client_says_so(serve, connect):
    client = connect(serve())
    client.close()
    with pytest.raises(rackwise.RackwiseError, match="closed"):
        client.status()


@pytest.mark.parametrize(
    ("cancel", "expected"),
    [
        case(True, asyncio.CancelledError, id="task"),
        case(False, rackwise.RackwiseError, id="close"),
    ],
)
def test_async_call_in_flight_is_ended(serve, cancel, expected):
    arrived, over = threading.Event(), threading.Event()
    replica = serve(Apply=[lambda _: (arrived.set(), over.wait(20), APPLIED)[-1]])

    async def scenario():
        async with rackwise.AsyncClient(replica.address) as client:
            call = asyncio.create_task(client.apply())
            await asyncio.to_thread(arrived.wait, 20)
            if cancel:
                call.cancel()
            else:
                await client.close()
            with pytest.raises(expected):
                await call

    asyncio.run(scenario())
    over.set()
