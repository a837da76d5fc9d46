"""Pages and errors as responses."""

from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import ChoiceLoader, PackageLoader

from evalfleet_collector.present import links
from evalfleet_collector.present.rendering import MAX_TEXT_LENGTH, TEMPLATES, environment
from evalfleet_collector.web.parameters import wants_json

_templates = environment(ChoiceLoader([PackageLoader("evalfleet_collector.web"), TEMPLATES]), served=True)
_templates.globals.update(links=links, limit=MAX_TEXT_LENGTH)


def render(template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{template}.html").render(values), status)


def problem(request: Request, status: int, title: str, detail: str) -> Response:
    if wants_json(request):
        return JSONResponse({"detail": detail}, status)
    return render("problem", status, title=title, detail=detail)
