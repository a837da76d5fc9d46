"""Lets an experiment's name stand in an address, even one with a slash in it."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import Depends, Path
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Receive, Scope, Send

_ADDRESS = re.compile(r"((?:/api)?/experiments/)(.+)", re.DOTALL)
_MAX_TAIL = 3  # segments that may follow the name, as `rows` and `7` do


class WholeNames:
    """A server decodes %2F before routing, which splits the name. This encodes the name again, as one segment."""

    def __init__(self, app: ASGIApp, routes: Sequence[BaseRoute]) -> None:
        self._app, self._routes = app, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            readings = ({**scope, "path": path} for path in _readings(scope["raw_path"].decode(errors="replace")))
            scope = next(filter(self._has_route, readings), scope)
        await self._app(scope, receive, send)

    def _has_route(self, scope: Scope) -> bool:
        return any(route.matches(scope)[0] != Match.NONE for route in self._routes)


def _readings(raw_path: str) -> Iterator[str]:
    """Yields the path with the shortest name first. A person may type the slash, and a proxy may decode it."""
    if (address := _ADDRESS.fullmatch(raw_path.partition("?")[0])) and not raw_path.endswith("/"):
        segments = [unquote(segment) for segment in address[2].split("/")]
        for length in range(max(1, len(segments) - _MAX_TAIL), len(segments) + 1):
            yield address[1] + "/".join([quote("/".join(segments[:length]), safe=""), *segments[length:]])


def _decoded(id: Annotated[str, Path(description="An id, or a name for its latest.")]) -> str:
    return unquote(id)


IdOrName = Annotated[str, Depends(_decoded)]
