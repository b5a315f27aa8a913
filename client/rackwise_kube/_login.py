"""Keeps the credentials for the API server current."""

import asyncio
import copy
import math
import time
from pathlib import Path

import structlog
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException, incluster_config

from rackwise_kube._credentials import Credentials, credentials_for
from rackwise_kube._kubeconfig import Context, read_context
from rackwise_kube._settings import Access, SettingsError

log = structlog.get_logger()

_PAUSE_SECONDS = 3


class Login:
    def __init__(self, access: Access) -> None:
        self._files = access.kubeconfigs
        self._context_name = access.context
        self._renewing = asyncio.Lock()
        self._renewed_at = -math.inf

    async def start(self) -> None:
        """Gets the first credentials, or raises `SettingsError`."""
        self._as_read = self._read()
        self._context = copy.deepcopy(self._as_read)
        # A later `kubectl config use-context` must not move the bridge to another cluster.
        self._context_name = self._context.name
        self._credentials = await self._log_in()
        log.info("logged in", server=self._credentials.url, context=self._context_name)

    async def current(self) -> Credentials:
        if time.time() >= self._credentials.expires:
            await self.renew()
        return self._credentials

    async def renew(self) -> None:
        """Reads the files and runs the plugin again. If that fails, the old credentials stay."""
        async with self._renewing:
            if time.monotonic() - self._renewed_at < _PAUSE_SECONDS:
                return
            try:
                self._take_edits()
                self._credentials = await self._log_in()
            except SettingsError as error:
                log.warning("the credentials were not renewed", cause=str(error))
            self._renewed_at = time.monotonic()

    def _take_edits(self) -> None:
        found = self._read()
        if found.cluster["server"] != self._as_read.cluster["server"]:
            raise self._failure("its `server` has changed; restart the bridge to follow it")
        # While the files stand still, `_context` keeps the tokens that an auth-provider refreshed.
        if found != self._as_read:
            self._as_read, self._context = found, copy.deepcopy(found)

    def _read(self) -> Context:
        try:
            return read_context(self._files, self._context_name) if self._files else _in_cluster()
        except (OSError, ValueError, ConfigException) as error:
            raise self._failure(error) from None

    async def _log_in(self) -> Credentials:
        try:
            return await credentials_for(self._context)
        except (OSError, ValueError) as error:
            raise self._failure(error) from None

    def _failure(self, cause: object) -> SettingsError:
        origin = ", ".join(map(str, self._files)) or "the pod's service account"
        return SettingsError(f"cannot log in to Kubernetes with {origin}: {cause}")


def _in_cluster() -> Context:
    found = Configuration()
    incluster_config.load_incluster_config(found, try_refresh_token=False)
    cluster = {"server": found.host, "certificate-authority": Path(str(found.ssl_ca_cert))}
    user = {"tokenFile": Path(incluster_config.SERVICE_TOKEN_FILENAME)}
    return Context("in-cluster", cluster, user)
