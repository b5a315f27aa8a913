"""Every refusal as one shape of JSON, with the codes that gRPC uses."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from ..model.reasons import Code, RefusedError
from .models import ErrorReply, Fault

_STATUS = {
    Code.UNAUTHENTICATED: 401,
    Code.FORBIDDEN: 403,
    Code.NOT_FOUND: 404,
    Code.LIMIT_EXCEEDED: 413,
    Code.OVERLOADED: 429,
    Code.SHUTTING_DOWN: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_NAMES = {
    "under.tree": "tree",
    "under.path": "path",
    "page.token": "page_token",
    "nodes": "node",
    "names": "workload",
    "step": "step_hours",
}
"""Fields of the protobuf requests, as the parameters that fill them."""
_LONGEST = 2000


def refusal(
    error: RefusedError, status: int = 0, headers: Mapping[str, str] | None = None
) -> Response:
    status = status or _STATUS.get(error.code, 400)
    fault = Fault(code=error.code, message=_tidy(error.message), field=_tidy(error.field))
    body = ErrorReply(error=fault).model_dump_json()
    return Response(body, status, headers or _HEADERS.get(status), "application/json")


def _tidy(text: str) -> str:
    """It may quote the request, which may hold half a surrogate pair."""
    return text[:_LONGEST].encode(errors="backslashreplace").decode()


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(RefusedError)
    async def refused(request: Request, error: RefusedError) -> Response:
        field = _NAMES.get(error.field.partition("[")[0], error.field)
        return refusal(RefusedError(error.code, error.message, field))

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        place, *path = first["loc"]
        if place == "body" and (not path or first["type"] == "json_invalid"):
            message = "the body must be a JSON object, sent as application/json; see /docs"
            return refusal(RefusedError(Code.INVALID, message))
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
        return refusal(RefusedError(Code.INVALID, f"{first['msg']}; see /docs", field[1:]))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        code = Code.NOT_FOUND if error.status_code == 404 else Code.INVALID
        message = f"{error.detail}; /docs lists the routes"
        return refusal(RefusedError(code, message), error.status_code, error.headers)
