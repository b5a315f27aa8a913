"""Runs a kubeconfig's `exec` credential plugin."""

import asyncio
import json
import os
import sys
from contextlib import suppress

from rackwise_kube._kubeconfig import Fields

_UNATTENDED_SECONDS = 120
_MODES = ("Never", "IfAvailable", "Always")


async def run_plugin(plugin: Fields, cluster: Fields) -> Fields:
    """Returns the `status` of the plugin's ExecCredential. `cluster` is what it may be told."""
    for field in ("command", "apiVersion"):
        if field not in plugin:
            raise ValueError(f"`user.exec.{field}` is missing; add it")
    if not all("name" in variable for variable in plugin.get("env", ())):
        raise ValueError("an entry of `user.exec.env` has no `name`; add it")
    spec: Fields = {"interactive": _is_interactive(plugin.get("interactiveMode", "IfAvailable"))}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = cluster
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    environment = {
        **os.environ,
        **{variable["name"]: variable.get("value", "") for variable in plugin.get("env", ())},
        "KUBERNETES_EXEC_INFO": json.dumps(request, default=str),
    }
    output = await _output(plugin, environment, spec["interactive"])
    try:
        return _status(output, plugin["apiVersion"])
    except ValueError as error:
        raise ValueError(f"the `exec` plugin {plugin['command']} {error}") from None


def _is_interactive(mode: str) -> bool:
    if mode not in _MODES:
        raise ValueError(f"`user.exec.interactiveMode` is {mode!r}; use {', '.join(_MODES)}")
    # A background job that reads its terminal is stopped.
    available = False
    with suppress(OSError):
        available = os.tcgetpgrp(0) == os.getpgrp()
    if mode == "Always" and not available:
        raise ValueError(
            "`user.exec.interactiveMode` is Always, but standard input is not a terminal; "
            "run the bridge in the foreground of one, or use another credential"
        )
    return available and mode != "Never"


async def _output(plugin: Fields, environment: dict[str, str], interactive: bool) -> bytes:
    name = f"the `exec` plugin {plugin['command']}"
    try:
        process = await asyncio.create_subprocess_exec(
            plugin["command"],
            *plugin.get("args", ()),
            env=environment,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = plugin.get("installHint", "Install it, or correct `user.exec.command`.")
        raise ValueError(f"cannot run {name}: {error.strerror}. {hint}") from None
    assert process.stdout and process.stderr
    try:
        async with asyncio.timeout(None if interactive else _UNATTENDED_SECONDS):
            output, last_words, code = await asyncio.gather(
                process.stdout.read(), _relay(process.stderr), process.wait()
            )
    except TimeoutError:
        raise ValueError(f"{name} gave no answer in {_UNATTENDED_SECONDS} s") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if code:
        raise ValueError(f"{name} exited with {code}: {last_words}".removesuffix(": "))
    return output


async def _relay(stream: asyncio.StreamReader) -> str:
    """Copies to standard error at once, as it may be a prompt, and returns the end of it."""
    tail = ""
    while text := (await stream.read(4096)).decode(errors="replace"):
        print(text, end="", file=sys.stderr, flush=True)
        tail = (tail + text)[-500:]
    return tail.strip()


def _status(output: bytes, version: str) -> Fields:
    try:
        answer = json.loads(output)
        status: Fields = dict(answer["status"])
    except (ValueError, KeyError, TypeError):
        raise ValueError("printed no ExecCredential with a `status`") from None
    if answer.get("apiVersion") != version:
        raise ValueError(f"answered in {answer.get('apiVersion')}, but `apiVersion` is {version}")
    if bool(status.get("clientCertificateData")) != bool(status.get("clientKeyData")):
        raise ValueError("gave only one of `clientCertificateData` and `clientKeyData`")
    if not (status.get("token") or status.get("clientCertificateData")):
        raise ValueError("gave neither a `token` nor a `clientCertificateData`")
    return status
