"""What the routes share."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Query, Request, Response
from fastapi.dependencies.models import Dependant
from google.protobuf.timestamp_pb2 import Timestamp
from pydantic import AwareDatetime, BaseModel

from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.decisions_pb2 import DomainRef

from ..service.executors import Lane
from ..service.pages import USUAL_PAGE
from ..service.reader import Reader
from ..service.service import Service
from ..wire import fields, limits

# The dependencies are coroutines, since FastAPI would send a plain function to a thread.


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _page(
    page_size: Annotated[int, Query(ge=1, le=limits.PAGE_SIZE)] = USUAL_PAGE,
    page_token: Annotated[str, Query(description="The last reply's `next_page_token`.")] = "",
) -> pb.Page:
    return pb.Page(size=page_size, token=page_token)


TreeName = Annotated[str, Query(description="A Topology's name, or `hypernodes`.")]


async def _under(
    path: Annotated[
        list[str],
        Query(default_factory=list, description="A domain: repeat for each name from the top."),
    ],
    tree: TreeName = "",
) -> DomainRef:
    return DomainRef(tree=tree, path=path)


_Time = Annotated[
    AwareDatetime | None, Query(description="With its zone, as in `2026-03-01T03:00:00Z`.")
]


async def _since(since: _Time = None) -> Timestamp | None:
    return fields.timestamp(since.timestamp()) if since else None


async def _until(until: _Time = None) -> Timestamp | None:
    return fields.timestamp(until.timestamp()) if until else None


Since = Annotated[Timestamp | None, Depends(_since)]
Until = Annotated[Timestamp | None, Depends(_until)]
TheService = Annotated[Service, Depends(_service)]
Paging = Annotated[pb.Page, Depends(_page)]
Under = Annotated[DomainRef, Depends(_under)]


async def refuse_unknown_parameters(request: Request) -> None:
    """A misspelt filter would otherwise return everything, and look like an answer."""
    known = _parameters(request.scope["route"].dependant)
    for name in request.query_params:
        if name not in known:
            mend = f"use one of {', '.join(known)}" if known else "this route takes none"
            raise fields.invalid(name, f"there is no such parameter; {mend}")


def _parameters(dependant: Dependant) -> list[str]:
    own = [parameter.name for parameter in dependant.query_params]
    return own + [name for each in dependant.dependencies for name in _parameters(each)]


async def answer(
    service: Service, ask: Callable[[Reader], BaseModel], lane: Lane = Lane.READS
) -> Response:
    """Even the JSON is made off the event loop, which gRPC shares."""
    body = await service.read(lambda reader: ask(reader).model_dump_json(), lane)
    return Response(body, media_type="application/json")
