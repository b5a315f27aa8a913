"""Turns a kubeconfig context into what a request needs: an address, TLS settings and headers."""

import base64
import binascii
import ipaddress
import math
import ssl
import tempfile
import time
import urllib.request
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from urllib.parse import quote, urlsplit

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader

from rackwise_kube._exec_plugin import run_plugin
from rackwise_kube._kubeconfig import Context, Fields

_TOKEN_FILE_SECONDS = 60
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True)
class Credentials:
    url: str
    proxy: str | None
    tls: ssl.SSLContext
    server_name: str | None
    headers: list[tuple[str, str]] = field(repr=False)
    expires: float
    """When to get new ones, in seconds since the epoch."""


@dataclass(frozen=True, repr=False)
class _Identity:
    authorization: str = ""
    key_pair: bytes = b""
    """A client certificate and its key, in PEM."""
    expires: float = math.inf


async def credentials_for(context: Context) -> Credentials:
    cluster, user = context.cluster, context.user
    authority = _file_or_data(cluster, "cluster", "certificate-authority")
    key_pair = _key_pair(user)
    secured = bool(authority or key_pair or cluster.get("insecure-skip-tls-verify"))
    url = _url(cluster["server"], "https" if secured else "http")
    proxy = _proxy(cluster, url)
    headers = _impersonation(user)
    if cluster.get("disable-compression"):
        headers.append(("Accept-Encoding", "identity"))
    identity = _Identity()
    # Like kubectl, send no secret over a network in the clear.
    if url.startswith("https:") or _is_loopback(url):
        identity = await _identity(user, key_pair, _cluster_info(cluster, authority))
    if identity.authorization:
        headers.append(("Authorization", identity.authorization))
    for name, value in headers:
        if not value.isprintable():
            what = "the token" if name == "Authorization" else f"the value for {name}"
            raise ValueError(f"{what} has a line break or a control character in it; remove that")
    tls = _tls(authority, identity.key_pair, verify=not cluster.get("insecure-skip-tls-verify"))
    server_name = cluster.get("tls-server-name") if url.startswith("https:") else None
    return Credentials(url, proxy, tls, server_name, headers, identity.expires)


def _url(server: str, default_scheme: str) -> str:
    parts = urlsplit(server if "://" in server else f"{default_scheme}://{server}")
    try:
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError(f"`cluster.server` is {server!r}; give a URL such as https://HOST:6443")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _proxy(cluster: Fields, url: str) -> str | None:
    server = urlsplit(url)
    origin, proxy = "`cluster.proxy-url`", cluster.get("proxy-url")
    if not (proxy or _is_loopback(url) or urllib.request.proxy_bypass(server.netloc)):
        origin, proxy = f"${server.scheme}_proxy", urllib.request.getproxies().get(server.scheme)
    if not proxy:
        return None
    parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    if parts.scheme not in ("http", "https"):
        raise ValueError(
            f"{origin} is a {parts.scheme} proxy, which the bridge cannot use; "
            "give an http or https one, or point the bridge at `kubectl proxy`"
        )
    return parts.geturl()


def _impersonation(user: Fields) -> list[tuple[str, str]]:
    if "as" not in user:
        for name in ("as-uid", "as-groups", "as-user-extra"):
            if name in user:
                raise ValueError(f"`user.{name}` needs `user.as`; name the user to act as")
        return []
    headers = [("Impersonate-User", user["as"])]
    if "as-uid" in user:
        headers.append(("Impersonate-Uid", user["as-uid"]))
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return headers


async def _identity(user: Fields, key_pair: bytes, cluster_info: Fields) -> _Identity:
    """Picks among the user's credentials in kubectl's order: a plugin is the last resort."""
    has_password = "username" in user or "password" in user
    if has_password and ("token" in user or "tokenFile" in user):
        raise ValueError("the user has both a token and `username` or `password`; keep one")
    if "exec" in user and "auth-provider" in user:
        raise ValueError("the user has both `exec` and `auth-provider`; keep one")
    if "tokenFile" in user:
        return _Identity(_bearer(_token_file(user)), key_pair, time.time() + _TOKEN_FILE_SECONDS)
    if "token" in user:
        return _Identity(_bearer(user["token"]), key_pair)
    if has_password:
        pair = f"{user.get('username', '')}:{user.get('password', '')}"
        return _Identity(f"Basic {base64.b64encode(pair.encode()).decode()}", key_pair)
    if "auth-provider" in user:
        return _Identity(await _from_provider(user["auth-provider"]), key_pair)
    if "exec" in user and not key_pair:
        return _from_plugin(await run_plugin(user["exec"], cluster_info))
    return _Identity(key_pair=key_pair)


def _bearer(token: str) -> str:
    return f"Bearer {token.strip()}"


def _token_file(user: Fields) -> str:
    """The file's token. `token` stands in while the file is unreadable or empty."""
    try:
        token, fault = user["tokenFile"].read_text(errors="replace").strip(), "it is empty"
    except OSError as error:
        token, fault = "", error.strerror or str(error)
    if not (token or "token" in user):
        raise ValueError(f"cannot read `user.tokenFile` {user['tokenFile']}: {fault}")
    return str(token or user["token"])


async def _from_provider(provider: Fields) -> str:
    """Asks the library, which refreshes the tokens in `provider` in place when they expire."""
    if provider.get("name") not in ("oidc", "gcp"):
        raise ValueError(
            f"`user.auth-provider` is {provider.get('name')!r}, but only oidc and gcp are "
            "supported; use that provider's `exec` plugin"
        )
    config = provider.setdefault("config", {})
    config.setdefault("client-secret", "")
    if path := config.get("idp-certificate-authority"):
        authority = base64.b64encode(Path(path).read_bytes())
        config.setdefault("idp-certificate-authority-data", authority)
    only = {
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": ""}}],
        "users": [{"name": "it", "user": {"auth-provider": provider}}],
    }
    found = Configuration()
    try:
        await KubeConfigLoader(only, "it").load_and_set(found)
    except Exception as error:  # It lets through whatever the provider's answer causes.
        raise ValueError(f"`user.auth-provider` gave no token: {error}") from None
    return str(found.api_key["BearerToken"])


def _from_plugin(status: Fields) -> _Identity:
    token, expiry = status.get("token"), status.get("expirationTimestamp")
    parts = (status.get("clientCertificateData"), status.get("clientKeyData"))
    return _Identity(
        _bearer(str(token)) if token else "",
        "\n".join(map(str, filter(None, parts))).encode(),
        datetime.fromisoformat(str(expiry)).timestamp() if expiry else math.inf,
    )


def _cluster_info(cluster: Fields, authority: bytes) -> Fields:
    """The cluster as `provideClusterInfo` shows it to a plugin."""
    shown = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
    info = {name: cluster[name] for name in (*shown, "disable-compression") if cluster.get(name)}
    if authority:
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    extensions = {e.get("name"): e.get("extension") for e in cluster.get("extensions", ())}
    return info | {"config": extensions.get(_EXEC_EXTENSION)}


def _file_or_data(fields: Fields, kind: str, name: str) -> bytes:
    try:
        if data := fields.get(f"{name}-data"):
            return base64.b64decode("".join(data.split()), validate=True)
        return bytes(fields[name].read_bytes()) if name in fields else b""
    except binascii.Error:
        raise ValueError(f"`{kind}.{name}-data` is not base64") from None
    except OSError as error:
        raise ValueError(f"cannot read `{kind}.{name}` {fields[name]}: {error.strerror}") from None


def _key_pair(user: Fields) -> bytes:
    if not (certificate := _file_or_data(user, "user", "client-certificate")):
        return b""
    return certificate + b"\n" + _file_or_data(user, "user", "client-key")


def _tls(authority: bytes, key_pair: bytes, *, verify: bool) -> ssl.SSLContext:
    try:
        tls = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    except ssl.SSLError:
        raise ValueError("`cluster.certificate-authority` holds no PEM certificate") from None
    # Python 3.13 would refuse many clusters' authorities, which Go accepts.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    if key_pair:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(key_pair)
            try:
                tls.load_cert_chain(file.name, password="")
            except ssl.SSLError:
                raise ValueError(
                    "`client-certificate` needs its own `client-key`, both in PEM and with no "
                    "passphrase"
                ) from None
    return tls
