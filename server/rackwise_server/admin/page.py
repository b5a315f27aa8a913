"""The web page, the API docs, and the page's map."""

import hashlib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from ..service.fragmentation import resources_by_interest
from ..service.reader import Reader
from ..state.snapshot import Snapshot
from ..topology.tree import Tree
from . import page_pulse, page_timeline, page_usage
from .models import Header, Reply
from .routing import TheService, answer

_WEB = Path(__file__).with_name("web")

_router = APIRouter(include_in_schema=False)


class _Layout(BaseModel):
    nodes: list[str]
    """In the tree's order."""
    domains: list[tuple[str, str, int, int, int]]
    """Depth first: name, level, parent, and the range of `nodes` that it covers."""


class _Map(Reply):
    """Columns, one entry for each node, since 100,000 objects would be slow on both ends."""

    trees: list[str]
    tree: str
    resources: list[str]
    resource: str
    layout_key: str
    layout: _Layout | None
    """Left out if the caller has it already."""
    allocatable: list[int]
    used: list[int]
    free: list[int]
    held: list[int]
    """This and the next two list the positions of the nodes that are so."""
    cordoned: list[int]
    not_ready: list[int]


@dataclass(frozen=True, slots=True)
class _Keyed:
    key: str
    layout: _Layout


_layouts: WeakKeyDictionary[Tree, _Keyed] = WeakKeyDictionary()


def add_page(app: FastAPI) -> None:
    for router in (_router, page_pulse.router, page_timeline.router, page_usage.router):
        app.include_router(router)
    # Found without importing it: only its copy of Swagger UI is wanted.
    package = find_spec("fastapi_offline")
    assert package and package.origin
    app.mount("/assets/swagger", StaticFiles(directory=Path(package.origin).with_name("static")))
    app.mount("/assets", StaticFiles(directory=_WEB))


@_router.get("/")
async def index() -> Response:
    return FileResponse(_WEB / "index.html")


@_router.get("/docs")
async def docs() -> Response:
    return FileResponse(_WEB / "docs.html")


@_router.get("/openapi.json")
def spec(request: Request) -> Response:
    """No coroutine, so that it is made off the event loop."""
    return JSONResponse(request.app.openapi())


@_router.get("/page/map")
async def heat_map(
    service: TheService, tree: str = "", resource: str = "", layout_key: str = ""
) -> Response:
    """A tree or resource that has gone gives way to the default, so that an open page goes on."""
    return await answer(service, lambda reader: _map(reader, tree, resource, layout_key))


def _map(reader: Reader, tree_name: str, resource: str, known_layout: str) -> _Map:
    snapshot = reader.snapshot
    trees = {tree.name: tree for tree in snapshot.forest.shown()}
    tree = trees.get(tree_name) or next(iter(trees.values()))
    resources = resources_by_interest(snapshot)
    resource = resource if resource in resources else next(iter(resources), "")
    none, keyed = np.zeros(snapshot.unallocated.size, np.int64), _layout(snapshot, tree)
    size, now, free = (
        rows.get(resource, none)[tree.order]
        for rows in (snapshot.allocatable.rows, snapshot.current.free, snapshot.available.free)
    )
    health = snapshot.fleet.health()
    held, cordoned, not_ready = (
        np.flatnonzero(column[tree.order]).tolist()
        for column in (
            snapshot.held.rows.get("pods", none),
            health.among(["cordoned"]),
            health.among(["not ready"]),
        )
    )
    return _Map(
        header=Header.model_validate(reader.view.header()),
        trees=list(trees),
        tree=tree.name,
        resources=resources,
        resource=resource,
        layout_key=keyed.key,
        layout=None if keyed.key == known_layout else keyed.layout,
        allocatable=size.tolist(),
        used=(size - now).tolist(),
        free=(np.maximum(free, 0) * snapshot.fleet.usable()[tree.order]).tolist(),
        held=held,
        cordoned=cordoned,
        not_ready=not_ready,
    )


def _layout(snapshot: Snapshot, tree: Tree) -> _Keyed:
    """Keyed by content: a tree's generation starts again with each process."""
    if (known := _layouts.get(tree)) is None:
        nodes = (snapshot.fleet.nodes[slot] for slot in tree.order.tolist())
        ranges = zip(tree.domains, tree.starts.tolist(), tree.ends.tolist())
        layout = _Layout(
            nodes=[node.name if node else "" for node in nodes],
            domains=[
                (d.path[-1] if d.path else tree.name, d.level, d.parent, start, end)
                for d, start, end in ranges
            ],
        )
        key = hashlib.blake2b(layout.model_dump_json().encode(), digest_size=12).hexdigest()
        known = _layouts[tree] = _Keyed(key, layout)
    return known
