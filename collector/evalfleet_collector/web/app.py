"""The web pages and the JSON API, as one ASGI application."""

from collections.abc import Callable
from http import HTTPStatus
from importlib.metadata import version

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exception_handlers import request_validation_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_collector.web import access, api, label_pages, pages, row_pages
from evalfleet_collector.web.cache import Pending
from evalfleet_collector.web.common import problem, render, wants_json
from evalfleet_collector.web.names import WholeNames
from evalfleet_collector.web.reader import Reader
from evalfleet_shared.errors import Refused
from evalfleet_shared.fleet.backend import RedisUnavailable

PAGES = (access, label_pages, row_pages, pages)
_NEEDS_REDIS = "Workers and quotas are read from Redis: "
_UNSAVED = "What you sent may not have been saved. Reload this page to send it again. "


def create_app(db: Database, redis_url: str | None, token: str | None) -> FastAPI:
    # FastAPI's own documentation pages load from a CDN.
    app = FastAPI(title="evalfleet", version=version("evalfleet"), docs_url=None, redoc_url=None)
    app.state.reader = Reader(db, redis_url)
    app.add_middleware(WholeNames, routes=app.routes)
    app.add_middleware(access.Guard, token=token)
    for module in PAGES:
        app.include_router(module.router, include_in_schema=False)
    # The guard checks the token; this only declares it in the OpenAPI document.
    app.include_router(api.router, dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [])
    app.add_exception_handler(Pending, lambda request, _: render("pending", 202))
    app.add_exception_handler(Refused, _handler(400, "That cannot be shown"))
    app.add_exception_handler(StoreUnavailable, _handler(503, "The store does not answer"))
    app.add_exception_handler(RedisUnavailable, _handler(503, "Redis does not answer", _NEEDS_REDIS))

    @app.exception_handler(HTTPException)
    def http_error(request: Request, error: HTTPException) -> Response:
        phrase = HTTPStatus(error.status_code).phrase
        detail = "There is nothing at this address." if error.detail == "Not Found" else error.detail
        response = problem(request, error.status_code, phrase.capitalize(), detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        if wants_json(request):
            return await request_validation_exception_handler(request, error)
        detail = " ".join(f"{issue['loc'][-1]}: {issue['msg']}." for issue in error.errors())
        return problem(request, 422, "This address is malformed", detail)

    return app


def _handler(status: int, title: str, prefix: str = "") -> Callable[[Request, Exception], Response]:
    def handle(request: Request, error: Exception) -> Response:
        return problem(request, status, title, f"{_UNSAVED if request.method == 'POST' else ''}{prefix}{error}")

    return handle
