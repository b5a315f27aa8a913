"""The admin port."""

from collections.abc import Collection

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer

from rackwise._version import __version__

from ..service.access import Access
from ..service.service import Service
from . import health, lists, page, preemptions, questions, times
from .errors import handle_errors
from .guard import Guard
from .latest_forecast import LatestForecast
from .models import ErrorReply


def create_app(service: Service, access: Access, allowed_hosts: Collection[str]) -> FastAPI:
    app = FastAPI(
        title="Rackwise",
        summary="Reads and dry runs on the latest snapshot. Nothing here changes anything.",
        version=__version__,
        openapi_url=None,
        servers=[{"url": "."}],  # Beside the spec, wherever a proxy has put that.
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={"4XX": {"model": ErrorReply, "description": "The request is refused."}},
    )
    app.state.service, app.state.access = service, access
    app.state.forecast = LatestForecast(service)
    # Only for the spec. The guard checks the token, before any of the body is read.
    bearer = [] if access.is_open else [Depends(HTTPBearer(auto_error=False))]
    for routes in (lists, questions, times, preemptions, health):
        app.include_router(
            routes.router,
            dependencies=bearer,
            responses={503: {"model": ErrorReply, "description": "The server is stopping."}},
        )
    app.include_router(health.probes)
    page.add_page(app)
    handle_errors(app)
    app.add_middleware(Guard, access, allowed_hosts, service.metrics)
    return app
