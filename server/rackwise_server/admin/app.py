"""The admin port."""

from collections.abc import Collection

from fastapi import FastAPI

from ..service.access import Access
from ..service.service import Service


def create_app(service: Service, access: Access, allowed_hosts: Collection[str]) -> FastAPI:
    app = FastAPI(title="Rackwise")

    @app.get("/healthz")
    @app.get("/readyz")
    async def healthz() -> dict[str, int]:
        return {"revision": service.view.snapshot.revision}

    return app
