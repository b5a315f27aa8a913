"""A gRPC server on loopback that answers from a script, and a relay that can freeze."""

import contextlib
import select
import socket
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from rackwise.v1 import scheduler_pb2 as api


def header(revision, store_id="store"):
    return api.Header(store_id=store_id, revision=revision)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


@dataclass
class Failure:
    code: str
    reason: str = ""
    metadata: dict = field(default_factory=dict)
    message: str = "scripted failure"

    def abort(self, context):
        status = status_pb2.Status(code=grpc.StatusCode[self.code].value[0], message=self.message)
        if self.reason:
            status.details.add().Pack(
                error_details_pb2.ErrorInfo(
                    domain="rackwise", reason=self.reason, metadata=self.metadata
                )
            )
        context.abort_with_status(rpc_status.to_status(status))


DOWN = Failure("UNAVAILABLE")


def not_writer(writer=""):
    return Failure("UNAVAILABLE", "NOT_WRITER", {"writer": writer})


class Replica:
    """Each call takes its method's next answer, and the last answer repeats.

    An answer is a reply, a Failure, a list of those for a stream, or a function of the request.
    """

    def __init__(self, credentials=None, **script):
        self.script = {method: list(answers) for method, answers in script.items()}
        self.requests = defaultdict(list)
        self.metadata = []
        self._server = grpc.server(
            ThreadPoolExecutor(8),
            options=[
                ("grpc.max_receive_message_length", 64 << 20),
                ("grpc.http2.min_ping_interval_without_data_ms", 2000),
                ("grpc.so_reuseport", 0),
            ],
        )
        methods = api.DESCRIPTOR.services_by_name["Scheduler"].methods
        handlers = {method.name: self._handler(method) for method in methods}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("rackwise.v1.Scheduler", handlers)]
        )
        if credentials:
            self.port = self._server.add_secure_port("127.0.0.1:0", credentials)
        else:
            self.port = self._server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{self.port}"
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()

    def _handler(self, method):
        def unary(request, context):
            self.requests[method.name].append(request)
            self.metadata.append(dict(context.invocation_metadata()))
            answers = self.script[method.name]
            answer = answers.pop(0) if len(answers) > 1 else answers[0]
            answer = answer(request) if callable(answer) else answer
            return answer.abort(context) if isinstance(answer, Failure) else answer

        def stream(request, context):
            for part in unary(request, context):
                yield part.abort(context) if isinstance(part, Failure) else part

        codecs = getattr(api, method.input_type.name).FromString, lambda m: m.SerializeToString()
        if method.client_streaming:
            return grpc.stream_stream_rpc_method_handler(stream, *codecs)
        if method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(stream, *codecs)
        return grpc.unary_unary_rpc_method_handler(unary, *codecs)


class Relay:
    """Passes bytes to a replica. Frozen, it is like a paused process: connected but silent."""

    def __init__(self, port):
        self.frozen = False
        self.one_way = False
        """Loses what the replica sends."""
        self._port = port
        self._cutting = False
        self._stopped = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def stop(self):
        self._stopped = True
        self._thread.join()

    def cut(self):
        """Drops the connections with all that they hold, and passes new ones as usual."""
        self._cutting = True
        eventually(lambda: not self._cutting)

    def _run(self):
        peers = {}
        while not self._stopped:
            if self._cutting:
                while peers:
                    peers.popitem()[0].close()
                self.frozen = self.one_way = self._cutting = False
            watched = [] if self.frozen else [self._listener, *peers]
            for ready in select.select(watched, [], [], 0.02)[0]:
                if self.frozen:
                    break
                if ready is self._listener:
                    near = ready.accept()[0]
                    far = socket.create_connection(("127.0.0.1", self._port))
                    peers |= {near: far, far: near}
                    continue
                with contextlib.suppress(OSError):
                    if data := ready.recv(65536):
                        if not (self.one_way and ready.getpeername()[1] == self._port):
                            peers[ready].sendall(data)
                        continue
                del peers[ready]
                ready.close()
        for connection in [self._listener, *peers]:
            connection.close()
