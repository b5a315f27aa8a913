"""A server with both of its fronts, which give their answers in one shape."""

import json

import httpx
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

import rackwise
from tests.servers import Server, eventually

READ_TOKEN, WRITE_TOKEN = "read-0123456789abcdef", "write-0123456789abcdef"


class Site(Server):
    def __init__(self, folder, *flags, token=None, **options):
        super().__init__(folder, *flags, **options)
        self._token = token

    @classmethod
    def locked(cls, folder):
        (tokens := folder / "tokens").write_text(f"read {READ_TOKEN}\nwrite {WRITE_TOKEN}\n")
        return cls(folder, "--token-file", tokens, token=WRITE_TOKEN)

    def __enter__(self):
        self.start()
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=120)
        self.grpc = self.client(token=self._token, timeout=120)
        self.rest, self.rpc = Rest(self), Rpc(self.grpc)
        self.apply = self.grpc.apply
        return self

    def __exit__(self, *_):
        self.http.close()
        self.grpc.close()
        self.stop()

    def empty(self):
        specs = [_spec(each) for each in self.grpc.dump().objects]
        if specs:
            self.apply(*(rackwise.deletion(type(spec), _full_name(spec)) for spec in specs))

    def get(self, route, **parameters):
        return _json(self.http.get(route, params=parameters))

    def post(self, route, **options):
        return _json(self.http.post(route, **options))

    def until(self, workload, state):
        """Returns the workload once it is in that state."""

        def reached():
            found = self.get("/v1/workload", name=workload)["workload"]
            return found["state"] == state and found

        return eventually(reached, 60)


class Rest:
    def __init__(self, site):
        self._site = site

    def explain(self, workload):
        return self._site.get("/v1/explain", workload=workload)

    def what_if(self, *changes, nodes=(), domains=()):
        drains = {"drain_nodes": list(nodes), "drain_domains": [{"path": p} for p in domains]}
        return self._site.post("/v1/what-if", json={**drains, "manifests": manifests(*changes)})

    def problems(self):
        return self._site.get("/v1/problems")["problems"]


class Rpc:
    def __init__(self, client):
        self._client = client

    def explain(self, workload):
        return plain(self._client.explain(workload))

    def what_if(self, *changes, nodes=(), domains=()):
        refs = [rackwise.DomainRef(path=path) for path in domains]
        return plain(self._client.what_if(*changes, drain_nodes=nodes, drain_domains=refs))

    def problems(self):
        return [plain(problem) for problem in self._client.problems()]


def plain(value):
    if isinstance(value, Message):
        return {field.name: _field(value, field) for field in value.DESCRIPTOR.fields}
    if hasattr(value, "items"):
        return dict(value)
    return value if isinstance(value, str | int | float) else [plain(each) for each in value]


def _field(message, field):
    if field.has_presence and not message.HasField(field.name):
        return None
    value = getattr(message, field.name)
    if field.enum_type:
        return field.enum_type.values_by_number[value].name.partition("_")[2].lower()
    return plain(value)


def manifests(*objects):
    return "\n".join(json.dumps(_manifest(each)) for each in objects)


def _manifest(message):
    spec = MessageToDict(message)
    metadata = {key: spec.pop(key) for key in ("name", "namespace") if key in spec}
    kind = message.DESCRIPTOR.name
    return {"apiVersion": "rackwise/v1", "kind": kind, "metadata": metadata, "spec": spec}


def _spec(wrapped):
    return getattr(wrapped, wrapped.WhichOneof("kind"))


def _full_name(spec):
    namespace = getattr(spec, "namespace", "")
    return f"{namespace}/{spec.name}" if namespace else spec.name


def _json(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response):
    error = response.json()["error"]
    return response.status_code, error["code"], error["field"]


def nodes_of(plan):
    return sorted(node for assignment in plan["assignments"] for node in assignment["nodes"])
