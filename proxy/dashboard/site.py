"""The dashboard's routes, the headers that they share, and the choice between HTML and JSON."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import cached_property, partial
from importlib.resources import files
from typing import TYPE_CHECKING

from aiohttp import web
from sqlalchemy import Connection

from ..binding.advice import load_glossary
from ..cli.output import to_json
from ..ledger.database import Database
from ..settings import Settings
from ..wire.values import Json
from .query import PageError, Query
from .reader import Reader
from .views import Views

if TYPE_CHECKING:
    from jinja2 import Environment

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_STATIC = {"style.css": "text/css", "icon.svg": "image/svg+xml"}

Fetch = Callable[[Query], Awaitable[Json]]


class Dashboard:
    def __init__(self, settings: Settings, database: Database, status: Callable[[], Awaitable[Json]]) -> None:
        """`status` gives what `/status` serves."""
        self._settings, self._ledger, self._glossary = settings, database.name, load_glossary()
        self._views, self._reader, self._status = Views(settings, self._glossary), Reader(database), status

    @cached_property
    def _templates(self) -> "Environment":
        from .rendering import templates  # Jinja takes 2 MB, and most replicas never show a page

        return templates(self._settings, self._ledger, self._glossary)

    def mount(self, app: web.Application) -> None:
        views = self._views
        app.router.add_get("/", partial(self._page, "overview", self._overview))
        app.router.add_get("/health", partial(self._page, "health", lambda _query: self._status()))
        for view in (views.findings, views.finding, views.requests, views.request, views.conversation, views.cost):
            app.router.add_get(f"/{view.__name__}", partial(self._page, view.__name__, partial(self._read, view)))
        app.router.add_get("/find", _find)
        for name in _STATIC:
            app.router.add_get(f"/static/{name}", partial(_static, name))

    async def _read(self, view: Callable[[Connection, Query], Json], query: Query) -> Json:
        return await self._reader.read(lambda connection: view(connection, query))

    async def _overview(self, query: Query) -> Json:
        return await self._read(self._views.overview, query) | {"status": await self._status()}

    async def _page(self, name: str, fetch: Fetch, request: web.Request) -> web.Response:
        query, status, form = Query(request.query, datetime.now(UTC)), 200, None
        try:
            form = query.choice("format", ("html", "json"))
            data = await fetch(query)
        except PageError as error:
            name, status, data = "problem", error.status, {"error": error.title, "detail": error.detail}

        def render() -> str:
            if form == "json":
                return to_json(data)
            return self._templates.get_template(f"{name}.html").render(data, query=query, page=name, code=status)

        content_type = "application/json" if form == "json" else "text/html"
        text = await asyncio.to_thread(render)
        return web.Response(text=text, status=status, content_type=content_type, headers=_HEADERS)


async def _find(request: web.Request) -> web.Response:
    """The search box takes any id."""
    query = Query(request.query, datetime.now(UTC))
    path = "conversation" if (query.text("id") or "").startswith("conv_") else "request"
    raise web.HTTPFound(query.link(path, "id", "format"))


async def _static(name: str, _request: web.Request) -> web.Response:
    body = files(__package__).joinpath("static", name).read_bytes()
    return web.Response(body=body, content_type=_STATIC[name], headers=_HEADERS | {"Cache-Control": "max-age=300"})
