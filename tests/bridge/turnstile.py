"""An admission webhook that stops a gang's binds or steering part of the way, or guards pods."""

import base64
import json
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.bridge.control_plane import SCHEDULER
from tests.bridge.objects import manifest
from tests.etcd_cluster import make_certificates


def _gates(pod):
    return pod["spec"].get("schedulingGates")


class Turnstile:
    """It acts on namespaces that have the label `turnstile`."""

    def __init__(self, folder):
        self._files = make_certificates(folder)
        self._changed = threading.Condition()
        self._passes, self._refusing, self._round = None, False, 0
        self.held = 0
        self.before_eviction = lambda: None
        """Called just before the API server weighs an eviction that is no dry run."""
        self.guarded = {}
        """The start of a pod's name, to the status that answers its eviction."""
        turnstile = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                request = review.pop("request")
                verdict = {"uid": request["uid"], **turnstile._verdict(request)}
                with suppress(OSError):
                    self.send_response(200)
                    self.send_header("Content-Type", "application/json")
                    self.end_headers()
                    self.wfile.write(json.dumps(review | {"response": verdict}).encode())

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._files["cert"], self._files["key"])
        self._server = Server(("127.0.0.1", 0), Handler)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open()
        self._server.shutdown()
        self._server.server_close()

    def configuration(self):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        webhook = {
            "name": "turnstile.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "namespaceSelector": {"matchExpressions": [{"key": "turnstile", "operator": "Exists"}]},
            "rules": [
                rule | {"resources": ["pods/binding", "pods/eviction"]},
                rule | {"resources": ["pods"], "operations": ["UPDATE"]},
            ],
            "clientConfig": {
                "url": f"https://127.0.0.1:{self._server.server_port}/",
                "caBundle": base64.b64encode(self._files["ca"].read_bytes()).decode(),
            },
        }
        kind = "ValidatingWebhookConfiguration"
        return manifest("admissionregistration.k8s.io/v1", kind, "turnstile", webhooks=[webhook])

    def shut_after(self, passes, *, refusing=False):
        """Later binds and lifts of a gate hang, or with `refusing` fail at once."""
        with self._changed:
            self._passes, self._refusing, self.held = passes, refusing, 0

    def open(self):
        """The binds that hang fail, and new ones pass."""
        with self._changed:
            self._passes, self._round = None, self._round + 1
            self._changed.notify_all()

    def _verdict(self, request):
        lifts_a_gate = request["operation"] == "UPDATE" and (
            _gates(request["object"]) != _gates(request["oldObject"])
        )
        is_scheduler = request["userInfo"]["username"] == SCHEDULER
        if lifts_a_gate or (request.get("subResource") == "binding" and not is_scheduler):
            return {"allowed": self._admits(), "status": {"message": "the turnstile is shut"}}
        if request.get("subResource") != "eviction":
            return {"allowed": True}
        if not request["dryRun"]:
            self.before_eviction()
        for prefix, status in list(self.guarded.items()):
            if request["name"].startswith(prefix):
                return {"allowed": False, "status": status}
        return {"allowed": True}

    def _admits(self):
        with self._changed:
            if self._passes is None:
                return True
            if self._passes:
                self._passes -= 1
                return True
            self.held += 1
            arrived = self._round
            self._changed.wait_for(lambda: self._refusing or self._round != arrived)
            return False
