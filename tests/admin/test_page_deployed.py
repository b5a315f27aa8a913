"""The web page as it is deployed: over TLS, behind a proxy, on a follower, and over a restart."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
from playwright.sync_api import expect

from rackwise import Mode, Tls
from tests.admin.browser import open_view, tile
from tests.admin.clusters import gang, hardware, queue, running
from tests.etcd_cluster import EtcdCluster, make_certificates
from tests.servers import Server

CLUSTER = [*hardware(), queue("team", 64), running("job", "a1-1", queue="team"), gang("vast", 9)]


def tour(page):
    """Uses every kind of call that the page makes."""
    expect(tile(page, "a")).to_contain_text("24 free")
    expect(page.locator("#list li")).to_contain_text("never fits")
    expect(page.locator("#list .when")).to_have_text("Start unknown")
    expect(open_view(page, "Queues")).to_contain_text("8 of 64 GPUs")
    expect(open_view(page, "Timeline")).to_contain_text("no known start")
    page.get_by_role("tab", name="What if").click()
    page.get_by_label("Drain nodes or domains").fill("a1")
    page.keyboard.press("Enter")
    expect(page.locator(".summary")).to_contain_text("1 displaced")


def test_over_tls(tmp_path, visit):
    tls = make_certificates(tmp_path / "tls")
    with Server(tmp_path, "--tls-cert", tls["cert"], "--tls-key", tls["key"]) as server:
        with server.client(tls=Tls(ca=tls["ca"])) as client:
            client.apply(*CLUSTER)
        server.url = f"https://{server.admin}"
        tour(page := visit(server))
        page.close()


@contextmanager
def under_a_prefix(site, prefix):
    """A proxy that serves the site there, as an ingress does, and has nothing anywhere else."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url, headers = self.path.removeprefix(prefix), self.headers.items()
            reply = site.http.request(self.command, url, headers=headers, content=body)
            self.send_response_only(reply.status_code)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            return self.wfile.write(reply.content)

        do_GET = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{proxy.server_port}{prefix}")
        finally:
            proxy.shutdown()


def test_behind_a_path_prefix(site, visit):
    site.apply(*CLUSTER)
    with under_a_prefix(site, "/tools/rackwise") as proxy:
        tour(page := visit(proxy))
        page.get_by_role("link", name="API").click()
        page.get_by_text("/v1/topology").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text("datacenter")
        page.close()


def test_on_a_follower_which_says_when_it_is_cut_off(tmp_path, visit):
    with (
        EtcdCluster(tmp_path / "etcd") as etcd,
        Server(tmp_path, store=(url := etcd.url(lease=5))) as writer,
    ):
        with writer.client() as client:
            client.apply(*CLUSTER)
        with Server(tmp_path, store=url) as follower:
            tour(page := visit(follower))
            expect(page.locator("#pulse")).to_contain_text("follower")
            etcd.members[0].kill()
            expect(page.locator("#alarm")).to_contain_text("knows of no writer")
            page.close()
            follower.kill()
        writer.kill()


def test_a_stopped_server_shows_and_so_does_the_end_of_its_grace_period(tmp_path, visit):
    with Server(tmp_path, "--grace", 8, store=f"sqlite:{tmp_path / 'db'}") as server:
        with server.client() as client:
            with client.sync("silent") as stream:
                stream.send(*hardware(1, 1, 1), running("low", "a1-1"))
            client.apply(gang("high", 1, priority=9, mode=Mode.MODE_CALLER))
        page = visit(server, "/#workload=default/high")
        reason, alarm = page.locator("#detail .verdict"), page.locator("#alarm")
        expect(reason).to_contain_text("commit a plan")
        server.stop()
        expect(alarm).to_contain_text("the server does not answer")
        server.start()
        revision = httpx.get(f"{server.url}/healthz", trust_env=False).json()["header"]["revision"]
        expect(alarm).to_contain_text("waits for its sources")
        expect(page.locator("#list .badge")).to_have_text("source stale")
        expect(page.locator("#pulse")).to_have_text(f"Live · revision {revision}")
        expect(page.locator("#list .badge")).to_have_text("needs victims")
        expect(reason).to_contain_text("commit a plan")
        page.close()
    visit.faults[:] = [fault for fault in visit.faults if "Failed to load resource" not in fault]
