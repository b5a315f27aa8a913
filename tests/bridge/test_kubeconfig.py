"""A kubeconfig means to the bridge what it means to kubectl, on a real API server."""

import asyncio
import base64
import json
import os
import ssl
import subprocess
import sys
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest
import structlog
from click.testing import CliRunner

from rackwise_kube import SettingsError, _credentials, _login, default_kubeconfigs
from rackwise_kube._api import Api, ApiError
from rackwise_server.cli import main
from tests.bridge.control_plane import sealed_environment
from tests.bridge.site import Bridge
from tests.programs import free_port, require

VERSION = "client.authentication.k8s.io/v1"
SHADOW, ENFORCE = (f"system:serviceaccount:rackwise:rackwise-{m}" for m in ("shadow", "enforce"))
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
PLUGIN = f"""#!{sys.executable} -S
import json, os, pathlib, sys
folder = pathlib.Path(__file__).parent
with (folder / "calls").open("a") as calls:
    told = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
    print(json.dumps([told, sys.argv[1:], os.environ.get("COLOUR")]), file=calls)
status = json.loads((folder / "status").read_text())
print(json.dumps({{"apiVersion": "{VERSION}", "kind": "ExecCredential", "status": status}}))
"""
EXEC = {"apiVersion": VERSION, "command": "./plugin", "interactiveMode": "Never"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty home and working folder, and no variable that names a cluster or a proxy."""
    for name in os.environ.keys() - sealed_environment().keys():
        monkeypatch.delenv(name)
    (folder := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def files(kube, tmp_path):
    """A folder of credentials, which kubeconfigs in it name by relative paths."""
    (tmp_path / "ca.crt").write_bytes(kube.ca.read_bytes())
    (tmp_path / "token").write_text(f"{kube.tokens['shadow']}\n")
    (tmp_path / "status").write_text(json.dumps({"token": kube.tokens["shadow"]}))
    (tmp_path / "plugin").write_text(PLUGIN)
    (tmp_path / "plugin").chmod(0o755)
    return tmp_path


def write(path, server, user, cluster=None, name="it"):
    cluster = {"certificate-authority": "ca.crt"} if cluster is None else cluster
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": "x"}}],
        "clusters": [{"name": name, "cluster": {"server": server, **cluster}}],
        "users": [{"name": name, "user": user}],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(config))
    return path


def api_for(*paths, context=None):
    return Api(SimpleNamespace(kubeconfigs=paths, context=context, enforce=True))


async def identity(api):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    async with api._open("POST", REVIEWS, body=review) as response:
        return (await response.json())["status"]["userInfo"]


def bridge_identity(*paths, context=None):
    async def ask():
        async with api_for(*paths, context=context) as api:
            return await identity(api)

    return asyncio.run(ask())


def kubectl_identity(*flags):
    command = [require("kubectl"), "auth", "whoami", "-o", "json", *flags]
    result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["status"]["userInfo"]


def admin_token(kube):
    return json.loads(kube.kubeconfig["admin"].read_text())["users"][0]["user"]["token"]


def jwt_provider(kube):
    config = {"id-token": kube.tokens["shadow"], "client-id": "x", "idp-issuer-url": kube.url}
    return {"auth-provider": {"name": "oidc", "config": config}}


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        pytest.param(lambda k: {"tokenFile": "token"}, SHADOW, id="token file with a newline"),
        pytest.param(
            lambda k: {"tokenFile": "token", "token": k.tokens["enforce"]}, SHADOW, id="file wins"
        ),
        pytest.param(
            lambda k: {"tokenFile": "absent", "token": k.tokens["enforce"]}, ENFORCE, id="no file"
        ),
        pytest.param(lambda k: {"exec": EXEC | {"env": None}}, SHADOW, id="relative plugin"),
        pytest.param(
            lambda k: {"exec": EXEC, "token": k.tokens["enforce"]}, ENFORCE, id="token over plugin"
        ),
        pytest.param(jwt_provider, SHADOW, id="oidc"),
        pytest.param(
            lambda k: {
                "token": admin_token(k),
                "as": "alice",
                "as-uid": "7",
                "as-groups": ["a", "b"],
                "as-user-extra": {"example.com/Team": ["x", "y"]},
            },
            "alice",
            id="impersonation",
        ),
    ],
)
def test_the_bridge_is_the_user_that_kubectl_is(kube, files, user, expected):
    path = write(files / "config", kube.url, user(kube))
    found = bridge_identity(path)
    assert found["username"] == expected
    assert found == kubectl_identity(f"--kubeconfig={path}")


@pytest.mark.parametrize(
    ("cluster", "trusted"),
    [
        pytest.param({}, False, id="the system's authorities"),
        pytest.param({"insecure-skip-tls-verify": True}, True, id="unverified"),
        pytest.param({"certificate-authority-data": ...}, True, id="inline authority"),
        pytest.param({"certificate-authority-data": ..., "tls-server-name": "kubernetes"}, True),
        pytest.param({"certificate-authority-data": ..., "tls-server-name": "other"}, False),
    ],
)
def test_the_server_is_verified_as_the_cluster_says(kube, files, cluster, trusted):
    inline = base64.b64encode(kube.ca.read_bytes()).decode()
    cluster = {name: inline if value is ... else value for name, value in cluster.items()}
    server = kube.url.removeprefix("https://") if trusted else kube.url
    path = write(files / "config", server, {"tokenFile": "token"}, cluster)
    if trusted:
        assert bridge_identity(path)["username"] == SHADOW
    else:
        with pytest.raises(ApiError, match="certificate verify failed"):
            bridge_identity(path)


def test_a_plugin_is_told_what_kubectl_tells_it(kube, files):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "gpu"}}
    cluster = {
        "certificate-authority": "ca.crt",
        "tls-server-name": "kubernetes",
        "disable-compression": True,
        "extensions": [extension],
    }
    plugin = EXEC | {"args": ["-v"], "env": [{"name": "COLOUR", "value": "red"}]}
    for provide in (True, False):
        user = {"exec": plugin | {"provideClusterInfo": provide}}
        path = write(files / "config", kube.url, user, cluster)
        bridge_identity(path)
        kubectl_identity(f"--kubeconfig={path}")
        ours, kubectls = map(json.loads, (files / "calls").read_text().splitlines()[-2:])
        assert ours == kubectls
        assert ("cluster" in ours[0]["spec"]) == provide


def test_several_files_merge_as_they_do_for_kubectl(kube, files, monkeypatch):
    (users := files / "sub" / "users").parent.mkdir()
    (files / "sub" / "own").write_text(kube.tokens["enforce"])
    users.write_text(json.dumps({"users": [{"name": "it", "user": {"tokenFile": "own"}}]}))
    (files / "empty").touch()
    first = write(files / "first", kube.url, {"tokenFile": "token"})
    second = write(files / "second", kube.url, {"tokenFile": "token"}, name="other")
    listed = [files / "absent", "", files / "empty", users, first, second]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, listed)))

    assert bridge_identity(*default_kubeconfigs())["username"] == ENFORCE
    assert kubectl_identity()["username"] == ENFORCE
    assert bridge_identity(*default_kubeconfigs(), context="other")["username"] == SHADOW


def test_shadow_mode_finds_the_default_file_and_enforce_mode_does_not(site, home):
    user = {"token": admin_token(site.kube), "as": SHADOW}
    write(home / ".kube" / "config", site.kube.url, user, {"insecure-skip-tls-verify": True})
    server = f"--server={site.service.address}"
    refused = CliRunner().invoke(main, ["bridge", server, "--enforce"])
    assert (refused.exit_code, "give either --kubeconfig" in refused.stderr) == (2, True)

    site.bridges.append(Bridge([server], site.folder / "log", environment={"HOME": str(home)}))
    assert site.bridges[0].start().is_ready()


@pytest.mark.parametrize("source", ["plugin", "file"])
def test_a_credential_is_renewed_before_it_is_refused(kube, files, monkeypatch, source):
    monkeypatch.setattr(_credentials, "_TOKEN_FILE_SECONDS", 0)
    monkeypatch.setattr(_login, "_PAUSE_SECONDS", 0)
    expired = {"token": kube.tokens["shadow"], "expirationTimestamp": datetime.now(UTC).isoformat()}
    (files / "status").write_text(json.dumps(expired))
    user = {"exec": EXEC} if source == "plugin" else {"tokenFile": "token"}

    async def names():
        async with api_for(write(files / "config", kube.url, user)) as api:
            (files / "token").unlink()
            (files / "status").unlink()
            yield (await identity(api))["username"]
            (files / "token").write_text(kube.tokens["enforce"])
            (files / "status").write_text(json.dumps({"token": kube.tokens["enforce"]}))
            yield (await identity(api))["username"]

    async def collect():
        return [name async for name in names()]

    assert asyncio.run(collect()) == [SHADOW, ENFORCE]


def test_an_edited_kubeconfig_gives_a_new_token_but_no_other_cluster(kube, files, monkeypatch):
    monkeypatch.setattr(_login, "_PAUSE_SECONDS", 0)
    path = write(files / "config", kube.url, {"token": "expired"})

    async def ask():
        async with api_for(path) as api:
            for server, name in ((kube.url, "other"), (f"https://127.0.0.1:{free_port()}", "it")):
                write(path, server, {"tokenFile": "token"}, name=name)
                for _ in range(2):
                    with pytest.raises(ApiError, match="Unauthorized"):
                        await identity(api)
            write(path, kube.url, {"tokenFile": "token"})
            with pytest.raises(ApiError, match="Unauthorized"):
                await identity(api)
            return await identity(api)

    assert asyncio.run(ask())["username"] == SHADOW


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        peer = getattr(self.connection, "getpeercert", dict)()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"path": self.path, "peer": peer, **self.headers}).encode())


@pytest.fixture
def echo():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.start = Thread(target=server.serve_forever, args=[0.01]).start
        yield server
        server.shutdown()


def echoed(path):
    async def ask():
        async with api_for(path) as api:
            return await api.get("/api")

    return asyncio.run(ask())


def test_proxies_passwords_and_compression(echo, tmp_path, monkeypatch):
    echo.start()
    dead, user = f"http://127.0.0.1:{free_port()}", {"username": "a", "password": "b", "sa": "c"}
    monkeypatch.setenv("http_proxy", dead)
    with structlog.testing.capture_logs() as logs:
        direct = echoed(write(tmp_path / "a", f"{echo.url}/k8s/", user, {}))
    assert (direct["path"], direct["Authorization"]) == ("/k8s/api", "Basic YTpi")
    assert "user.sa" in [entry.get("field") for entry in logs]

    cluster = {"proxy-url": echo.url, "disable-compression": True}
    proxied = echoed(write(tmp_path / "b", dead, user, cluster))
    assert (proxied["path"], proxied["Accept-Encoding"]) == (f"{dead}/api", "identity")

    monkeypatch.setenv("http_proxy", echo.url)
    remote = echoed(write(tmp_path / "c", "http://cluster.invalid", user, {}))
    assert (remote["path"], remote.get("Authorization")) == ("http://cluster.invalid/api", None)


def test_a_client_certificate_comes_from_files_data_or_a_plugin(echo, tmp_path):
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=me"
    command = [require("openssl"), *make.split(), "-keyout", "key", "-out", "crt"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "crt")
    tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    tls.verify_mode = ssl.CERT_REQUIRED
    echo.socket = tls.wrap_socket(echo.socket, server_side=True)
    echo.start()
    crt, key = ((tmp_path / name).read_text() for name in ("crt", "key"))
    status = {"clientCertificateData": crt, "clientKeyData": key}
    (tmp_path / "status").write_text(json.dumps(status))
    (tmp_path / "plugin").write_text(PLUGIN)
    (tmp_path / "plugin").chmod(0o755)

    for user in (
        {"client-certificate": "crt", "client-key": "key"},
        {"client-certificate": "crt", "client-key-data": base64.b64encode(key.encode()).decode()},
        {"exec": EXEC},
    ):
        server = echo.url.replace("http", "https")
        path = write(tmp_path / "config", server, user, {"insecure-skip-tls-verify": True})
        assert echoed(path)["peer"]["subject"] == [[["commonName", "me"]]]


def shell(script):
    return {"exec": EXEC | {"command": "sh", "args": ["-c", script]}}


@pytest.mark.parametrize(
    ("user", "cluster", "words"),
    [
        ({}, {"proxy-url": "socks5://127.0.0.1"}, "`cluster.proxy-url` is a socks5 proxy"),
        ({}, {"server": "ftp://127.0.0.1"}, "`cluster.server`"),
        ({}, {"certificate-authority": "absent"}, "cannot read `cluster.certificate-authority`"),
        ({}, {"certificate-authority": "config"}, "holds no PEM certificate"),
        ({}, {"certificate-authority-data": "%"}, "-data` is not base64"),
        ({}, {"insecure-skip-tls-verify": "false"}, "must be true or false"),
        ({"client-certificate": "config"}, {}, "needs its own `client-key`"),
        ({"tokenFile": "absent"}, {}, "cannot read `user.tokenFile`"),
        ({"token": "two\nlines"}, {}, "the token has a line break"),
        ({"token": "t", "username": "u"}, {}, "both a token and `username`"),
        ({"as-groups": ["g"]}, {}, "`user.as-groups` needs `user.as`"),
        ({"as": "a", "as-groups": "g"}, {}, "`user.as-groups` must be a list"),
        ({"auth-provider": {"name": "azure"}}, {}, "`user.auth-provider` is 'azure'"),
        ({"auth-provider": {"name": "oidc"}}, {}, "`user.auth-provider` gave no token"),
        ({"exec": {"command": "sh"}}, {}, "`user.exec.apiVersion` is missing"),
        ({"exec": EXEC | {"installHint": "Ask Bo"}}, {}, "No such file or directory. Ask Bo"),
        ({"exec": EXEC | {"interactiveMode": "Always"}}, {}, "is not a terminal"),
        (shell("echo log in first >&2; exit 3"), {}, "exited with 3: log in first"),
        (shell("echo hello"), {}, "printed no ExecCredential"),
        (shell("""echo '{"apiVersion": "v0", "status": {}}'"""), {}, "answered in v0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(tmp_path, user, cluster, words):
    path = write(tmp_path / "config", f"https://127.0.0.1:{free_port()}", user, cluster)
    with pytest.raises(SettingsError) as refusal:
        bridge_identity(path)
    assert words in str(refusal.value)


def test_a_missing_context_is_named_with_those_that_exist(tmp_path):
    path = write(tmp_path / "config", f"https://127.0.0.1:{free_port()}", {})
    with pytest.raises(SettingsError, match="no context 'prod'; the contexts defined are: it"):
        bridge_identity(path, context="prod")
