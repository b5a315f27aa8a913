"""Finds and merges kubeconfig files by kubectl's rules, and checks one context's fields.

kubernetes_asyncio's loader is not used for this: it lets the last file choose the context, and
drops impersonation and most of a credential plugin's settings without a word.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog
import yaml

log = structlog.get_logger()

Fields = dict[str, Any]

# A field's form is a type; `[form]` for a list; `{str: form}` for a map; or a table of fields.
_EXTENSIONS = [{"name": str, "extension": object}]
_FORMS: dict[str, Fields] = {
    "context": {"cluster": str, "user": str, "namespace": str, "extensions": _EXTENSIONS},
    "cluster": {
        "server": str,
        "tls-server-name": str,
        "insecure-skip-tls-verify": bool,
        "certificate-authority": Path,
        "certificate-authority-data": str,
        "proxy-url": str,
        "disable-compression": bool,
        "extensions": _EXTENSIONS,
    },
    "user": {
        "client-certificate": Path,
        "client-certificate-data": str,
        "client-key": Path,
        "client-key-data": str,
        "token": str,
        "tokenFile": Path,
        "username": str,
        "password": str,
        "as": str,
        "as-uid": str,
        "as-groups": [str],
        "as-user-extra": {str: [str]},
        "auth-provider": {"name": str, "config": {str: object}},
        "exec": {
            "apiVersion": str,
            "command": str,
            "args": [str],
            "env": [{"name": str, "value": str}],
            "installHint": str,
            "provideClusterInfo": bool,
            "interactiveMode": str,
        },
        "extensions": _EXTENSIONS,
    },
}
_TYPE_NAMES = {str: "a string", bool: "true or false", list: "a list", dict: "a mapping"}


@dataclass(frozen=True)
class Context:
    """A context's cluster and user. Paths are absolute, and empty fields are left out."""

    name: str
    cluster: Fields
    user: Fields


def default_kubeconfigs() -> list[Path]:
    """The files that kubectl would read: those in `$KUBECONFIG`, or else `~/.kube/config`."""
    listed = os.environ.get("KUBECONFIG")
    names = listed.split(os.pathsep) if listed else [Path.home() / ".kube" / "config"]
    return [Path(name) for name in names if name and Path(name).exists()]


def read_context(paths: Sequence[Path], name: str | None) -> Context:
    """Reads the named context, or the current one. The first file to define a thing wins."""
    files = {path: _read(path) for path in paths}
    name = name or next(filter(None, (f.get("current-context") for f in files.values())), None)
    if not name:
        raise ValueError("there is no `current-context`; set one, or give --context")
    context = _entry(files, "context", name)
    if "cluster" not in context:
        raise ValueError(f"the context {name!r} has no `cluster`; name one")
    cluster = _entry(files, "cluster", context["cluster"])
    if "server" not in cluster:
        raise ValueError("its cluster has no `server`; add the API server's URL")
    # `kubectl proxy` needs no user, and contexts for it often name one that was never defined.
    anonymous = "user" not in context or (
        cluster["server"].startswith("http://") and context["user"] not in _names(files, "user")
    )
    return Context(name, cluster, {} if anonymous else _entry(files, "user", context["user"]))


def _read(path: Path) -> Fields:
    # Given a stream, the parser's errors quote no line, and so no secret.
    with path.open("rb") as stream:
        try:
            content = yaml.safe_load(stream) or {}
        except yaml.YAMLError as error:
            raise ValueError(f"it is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} is not a kubeconfig: it has no `clusters`, `users` or `contexts`")
    for section in ("clusters", "users", "contexts"):
        entries = content[section] = content.get(section) or []
        if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
            raise ValueError(f"`{section}` in {path} must be a list of entries with a `name`")
    return content


def _names(files: Mapping[Path, Fields], kind: str) -> list[str]:
    return sorted({str(entry.get("name")) for file in files.values() for entry in file[f"{kind}s"]})


def _entry(files: Mapping[Path, Fields], kind: str, name: str) -> Fields:
    for path, file in files.items():
        found = [entry for entry in file[f"{kind}s"] if entry.get("name") == name]
        if len(found) > 1:
            raise ValueError(f"{path} defines the {kind} {name!r} twice; remove one")
        if found:
            folder = path.absolute().parent
            fields: Fields = _checked(found[0].get(kind) or {}, _FORMS[kind], kind, folder)
            # A bare name is looked for on PATH instead.
            if os.sep in fields.get("exec", {}).get("command", ""):
                fields["exec"]["command"] = str(folder / fields["exec"]["command"])
            return fields
    known = ", ".join(_names(files, kind)) or "none"
    raise ValueError(f"there is no {kind} {name!r}; the {kind}s defined are: {known}")


def _checked(value: Any, form: Any, field: str, folder: Path) -> Any:
    """Returns `value` if it has that form, with its paths resolved against `folder`."""
    expected: Any = str if form is Path else form if isinstance(form, type) else type(form)
    if not isinstance(value, expected):
        raise ValueError(f"`{field}` must be {_TYPE_NAMES[expected]}")
    if form is Path:
        return folder / value
    if isinstance(form, list):
        return [_checked(item, form[0], f"{field}[{i}]", folder) for i, item in enumerate(value)]
    if not isinstance(form, dict):
        return value
    fields = {}
    for key, item in value.items():
        if (item_form := form.get(key, form.get(str))) is None:
            log.warning("ignoring an unknown field, as kubectl does", field=f"{field}.{key}")
        elif item not in (None, "", [], {}):
            fields[str(key)] = _checked(item, item_form, f"{field}.{key}", folder)
    return fields
