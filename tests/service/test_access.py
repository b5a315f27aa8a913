import queue
import ssl
import subprocess

import grpc
import httpx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import rackwise
from rackwise.v1 import scheduler_pb2 as pb
from tests.etcd_cluster import make_certificates
from tests.servers import RACKWISE, Server, eventually
from tests.service.support import PATIENCE, capped, connect, info_of, node

READ, WRITE, UNKNOWN = "read-0123456789abcdef", "write-0123456789abcdef", "nobody-0123456789abcdef"
SERVING = health_pb2.HealthCheckResponse.SERVING
METHODS = pb.DESCRIPTOR.services_by_name["Scheduler"].methods_by_name
WRITES = [
    *((name, {}) for name in ("Sync", "Apply", "Commit", "Release", "RecordPreemption")),
    *(
        (name, {"commit": True})
        for name in ("PlanPlacement", "PlanPreemption", "Repair", "PlanMoves")
    ),
]
CALLS = [*WRITES, *((name, {}) for name in METHODS if (name, {}) not in WRITES)]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")
    (tokens := folder / "tokens").write_text(f"# Two roles\nread {READ}\r\nwrite {WRITE}\n")
    with Server(folder, "--token-file", tokens, "--log-level", "debug") as server:
        yield server
    assert "0123456789abcdef" not in server.log()


def outcome(stub, name, fields, authorization):
    method, metadata = METHODS[name], [("authorization", authorization)] if authorization else []
    request = getattr(pb, method.input_type.name)(**fields)
    try:
        given = iter([request]) if method.client_streaming else request
        reply = getattr(stub, name)(given, metadata=metadata, timeout=PATIENCE)
        if method.server_streaming:
            next(reply)
    except grpc.RpcError as error:
        assert "0123456789abcdef" not in error.details()
        if (reason := info_of(error).reason) not in ("INVALID", "NOT_FOUND"):
            return error.code().name, reason
    return "let in"


@pytest.mark.parametrize(("name", "fields"), CALLS, ids=[" ".join([n, *f]) for n, f in CALLS])
def test_each_call_needs_a_token_of_its_role(guarded, name, fields):
    as_reader = ("PERMISSION_DENIED", "FORBIDDEN") if (name, fields) in WRITES else "let in"
    with connect(guarded.address) as stub:
        for wrong in (None, "Bearer", f"Bearer {UNKNOWN}", WRITE, f"Basic {WRITE}"):
            assert outcome(stub, name, fields, wrong) == ("UNAUTHENTICATED", "UNAUTHENTICATED")
        assert outcome(stub, name, fields, f"Bearer {READ}") == as_reader
        assert outcome(stub, name, fields, f"bearer {WRITE}") == "let in"


def test_health_needs_no_token_and_reflection_does(guarded):
    with grpc.insecure_channel(guarded.address) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING
        reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        question = [reflection_pb2.ServerReflectionRequest(list_services="")]
        assert reflect(iter(question)).code() is grpc.StatusCode.UNAUTHENTICATED
        [reply] = reflect(iter(question), metadata=[("authorization", f"Bearer {READ}")])
        assert reply.list_services_response.service


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("tls") / "ours")


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("tls") / "strangers")


def grpc_answers(server, tls):
    credentials = tls and grpc.ssl_channel_credentials(
        *(tls[part].read_bytes() if part in tls else None for part in ("ca", "key", "cert"))
    )
    address = server.address
    channel = grpc.secure_channel(address, credentials) if tls else grpc.insecure_channel(address)
    with channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        return check.future(health_pb2.HealthCheckRequest()).code() is grpc.StatusCode.OK


def http_answers(server, tls):
    context = ssl.create_default_context(cafile=tls and tls["ca"])
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The test authority states no key usage.
    if tls and "cert" in tls:
        context.load_cert_chain(tls["cert"], tls["key"])
    url = f"{'https' if tls else 'http'}://{server.admin}/healthz"
    try:
        return httpx.get(url, verify=context, trust_env=False, timeout=PATIENCE).is_success
    except httpx.TransportError:
        return False


@pytest.mark.parametrize("mutual", [False, True], ids=["TLS", "mutual TLS"])
def test_both_ports_speak_only_tls(tmp_path, ours, strangers, mutual):
    flags = ["--tls-cert", ours["cert"], "--tls-key", ours["key"]]
    callers = {
        "in the clear": (None, False),
        "trusting another authority": ({"ca": strangers["ca"]}, False),
        "with no certificate": ({"ca": ours["ca"]}, not mutual),
        "with a stranger's certificate": ({**strangers, "ca": ours["ca"]}, not mutual),
        "with ours": (ours, True),
    }
    with Server(tmp_path, *flags, *(["--tls-client-ca", ours["ca"]] if mutual else [])) as server:
        for who, (tls, served) in callers.items():
            assert (grpc_answers(server, tls), http_answers(server, tls)) == (served, served), who
        with server.client(tls=rackwise.Tls(**ours)) as client, client.sync("s") as stream:
            stream.send(node("a"))
            assert stream.flush().header.revision == 1


def serve(folder, *flags):
    """Its store cannot be opened, so even a server that is let through never listens."""
    command = [RACKWISE, "serve", "--store", "sqlite:missing/db", *map(str, flags)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=PATIENCE)
    assert "Traceback" not in result.stderr
    return result.returncode, result.stderr


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        pytest.param("--grpc 0.0.0.0:0", 2, "--grpc 0.0.0.0:0 is beyond loopback", id="gRPC"),
        pytest.param("--admin [::]:0 {tls}", 2, "--admin [::]:0 is beyond", id="TLS is not enough"),
        pytest.param("--grpc 0.0.0.0:0 --insecure", 1, "without TLS", id="told to"),
        pytest.param("--grpc 0.0.0.0:0 --token-file good", 1, "without TLS", id="with tokens"),
        pytest.param("--grpc 0.0.0.0:0 {tls} --tls-client-ca {ca}", 1, "missing", id="mutual TLS"),
        pytest.param("--token-file bad", 2, "bad, line 1", id="a token with no role"),
        pytest.param("--tls-cert {ca} --tls-key {key}", 2, "matching", id="the wrong key"),
    ],
)
def test_beyond_loopback_it_needs_authentication(tmp_path, ours, flags, code, words):
    (tmp_path / "good").write_text(f"write {WRITE}")
    (tmp_path / "bad").write_text(WRITE)
    tls = f"--tls-cert {ours['cert']} --tls-key {ours['key']}"
    exit_code, errors = serve(tmp_path, *flags.format(tls=tls, **ours).split())
    assert exit_code == code and words in errors
    assert WRITE not in errors


def test_callers_without_a_token_cannot_take_the_open_calls(tmp_path):
    (tokens := tmp_path / "tokens").write_text(f"read {READ}\n")
    limits = {"CALLS": 40, "ANONYMOUS_WATCHES": 8, "ANONYMOUS_CHECKS": 4}
    question, silence = health_pb2.HealthCheckRequest(), queue.SimpleQueue()

    def first_reply(call):
        try:
            return next(call).status
        except grpc.RpcError as error:
            return info_of(error).reason

    def mute(method):
        """A call whose request never comes."""
        return channel.stream_stream(method)(iter(silence.get, None), timeout=PATIENCE)

    with (
        capped(tmp_path, "--token-file", tokens, **limits) as server,
        grpc.insecure_channel(server.address) as channel,
        server.client(token=READ) as client,
    ):
        health, watches = health_pb2_grpc.HealthStub(channel), []
        for expected in [SERVING] * 8 + ["OVERLOADED"] * 40:
            watches.append(health.Watch(question))
            assert first_reply(watches[-1]) == expected
        for name in list(METHODS) * 3:
            assert first_reply(mute(f"/rackwise.v1.Scheduler/{name}")) == "UNAUTHENTICATED"
        assert client.status().is_writer
        assert health.Check(question).status == SERVING
        with_token = health.Watch(question, metadata=[("authorization", f"Bearer {READ}")])
        assert first_reply(with_token) == SERVING

        checks = [mute("/grpc.health.v1.Health/Check") for _ in range(6)]
        assert sorted(map(first_reply, checks)) == ["INVALID"] * 4 + ["OVERLOADED"] * 2
        watches[0].cancel()
        eventually(lambda: first_reply(health.Watch(question)) == SERVING)
        for _ in range(100):
            silence.put(None)
