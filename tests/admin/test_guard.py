"""Tokens, the Host check, limits and probes."""

import socket
from contextlib import ExitStack

import pytest

from rackwise_server.admin.guard import BODY_BYTES, POSTS_IN_FLIGHT
from tests.admin.clusters import gang
from tests.admin.support import READ_TOKEN, WRITE_TOKEN, Site, manifests, refusal
from tests.etcd_cluster import EtcdCluster
from tests.servers import eventually


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_every_route_but_the_probes_needs_a_token(locked_site):
    http = locked_site.http
    paths = http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    unlocked = {path for method, path in routes if "security" not in paths[path][method]}
    assert unlocked == {"/healthz", "/readyz"}
    for method, path in [*routes, ("get", "/page/map")]:
        if path in unlocked:
            continue
        for headers in ({}, bearer("wrong-0123456789abcdef"), {"Authorization": READ_TOKEN}):
            response = http.request(method, path, headers=headers)
            assert refusal(response)[:2] == (401, "UNAUTHENTICATED"), path
            assert response.headers["WWW-Authenticate"] == "Bearer"
        for token in (READ_TOKEN, WRITE_TOKEN):
            assert http.request(method, path, headers=bearer(token)).status_code in (200, 400), path
    assert "0123456789abcdef" not in locked_site.log()


@pytest.mark.parametrize("path", ["/assets/../v1/nodes", "/assets/%2e%2e/v1/nodes", "//v1/nodes"])
def test_an_open_prefix_leads_to_no_route(locked_site, path):
    response = locked_site.http.get("/", extensions={"target": path.encode()})
    assert response.status_code in (401, 404)


@pytest.mark.parametrize("probe", ["/healthz", "/readyz"])
def test_a_probe_tells_a_stranger_nothing(locked_site, probe):
    assert locked_site.get(probe) == {"status": "ok", "header": None}
    assert locked_site.http.get(probe, headers=bearer(READ_TOKEN)).json()["header"]["store_id"]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost", 200),
        ("LOCALHOST.:7071", 200),
        ("app.localhost:7071", 200),
        ("192.0.2.7:80", 200),
        ("[::1]:7071", 200),
        ("rackwise.example:443", 200),
        ("other.example", 403),
        ("localhost.example", 403),
        ("127.0.0.1.example", 403),
        ("rackwise.example.other.example", 403),
        ("localhost:1@other.example", 403),
        ("", 403),
    ],
)
def test_the_host_header(site, host, status):
    """Only the header changes: each request goes to the test's own server."""
    for path in ("/", "/healthz", "/v1/nodes"):
        response = site.http.get(path, headers={"Host": host})
        assert response.status_code == status
        assert ("--allowed-host" in response.text) == (status == 403)


def test_another_site_cannot_post_or_frame(site):
    response = site.http.post("/v1/plan", content="x", headers={"Sec-Fetch-Site": "cross-site"})
    assert refusal(response)[:2] == (403, "FORBIDDEN")
    policy = site.http.get("/").headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


@pytest.mark.parametrize("chunked", [False, True], ids=["with a length", "chunked"])
def test_a_body_at_and_past_the_limit(site, chunked):
    def post(size):
        body = manifests(gang("job", 1)).encode().ljust(size)
        return site.http.post("/v1/plan", content=iter([body]) if chunked else body)

    assert len(post(BODY_BYTES).json()["plans"]) == 1
    assert refusal(response := post(BODY_BYTES + 1))[:2] == (413, "LIMIT_EXCEEDED")
    assert str(BODY_BYTES) in response.text


def test_uploads_in_flight_are_limited_and_reads_go_on(site):
    def status():
        return site.http.post("/v1/what-if", json={}).status_code

    def begin_upload(stack):
        host, port = site.admin.split(":")
        connection = stack.enter_context(socket.create_connection((host, int(port)), 60))
        head = "POST /v1/plan HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n"
        connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert b" 100 " in connection.recv(100)

    with ExitStack() as stack:
        for _ in range(POSTS_IN_FLIGHT - 1):
            begin_upload(stack)
        assert status() == 200
        begin_upload(stack)
        assert status() == 429
        assert site.get("/v1/nodes")["nodes"] == []
    eventually(lambda: status() == 200)


def test_readiness_follows_a_stale_source(locked_site):
    def readyz(**options):
        return locked_site.http.get("/readyz", **options)

    with locked_site.grpc.sync("inventory", max_silence=1) as stream:
        stream.flush()
        stream.pause_heartbeats()
        eventually(lambda: readyz().status_code == 503)
        assert readyz().json() == {"status": "source_stale", "header": None}
        header = readyz(headers=bearer(READ_TOKEN)).json()["header"]
        assert header["stale_sources"] == ["inventory"]
        assert locked_site.get("/healthz")["status"] == "ok"
        stream.resume_heartbeats()
        eventually(lambda: readyz().status_code == 200)
    with locked_site.grpc.sync("inventory") as stream:  # Withdraws the promise.
        stream.flush()


def test_a_follower_is_ready_while_it_knows_of_a_writer(tmp_path):
    with EtcdCluster(tmp_path / "etcd") as etcd, Site(tmp_path, store=etcd.url(lease=2)) as writer:
        store = writer.command[writer.command.index("--store") + 1]
        # With no address of its own to give, it never becomes the writer.
        follower = Site(tmp_path, "--grpc", "127.0.0.1:0", store=store)
        follower.address = follower.admin  # Only that port is waited for, or used.
        with follower:
            eventually(lambda: follower.http.get("/readyz").status_code == 200)
            assert not follower.get("/v1/status")["is_writer"]
            writer.stop()
            eventually(lambda: follower.http.get("/readyz").status_code == 503)
            assert follower.http.get("/readyz").json()["status"] == "no_writer"
            assert follower.get("/healthz")["status"] == "ok"
