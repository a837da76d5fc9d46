"""What the pages and the API share: their parameters, and their responses."""

from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import ChoiceLoader, PackageLoader

from evalfleet_collector.present import links
from evalfleet_collector.present.documents.summary import header_of
from evalfleet_collector.present.html import TEMPLATES, environment
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.search import RowFilter, RowOutcome
from evalfleet_collector.web.names import IdOrName
from evalfleet_collector.web.reader import Reader
from evalfleet_collector.web.sessions import visitor

PAGE_SIZE = 50

Page = Annotated[int, Query(ge=1, le=10**7)]

_templates = environment(ChoiceLoader([PackageLoader("evalfleet_collector.web"), TEMPLATES]), served=True)
_templates.globals.update(links=links, header_of=header_of, visitor=visitor.get)


def render(template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{template}.html").render(values), status)


def problem(request: Request, status: int, title: str, detail: str) -> Response:
    if wants_json(request):
        return JSONResponse({"detail": detail}, status)
    return render("problem", status, title=title, detail=detail, live=status == 503)


def _reader(request: Request) -> Reader:
    reader: Reader = request.app.state.reader
    return reader if wants_json(request) else reader.with_deadline()


def wants_json(request: Request) -> bool:
    return bool(request.scope["path"].startswith(("/api/", "/openapi.json", "/metrics")))


ReaderDep = Annotated[Reader, Depends(_reader)]


def _experiment(reader: ReaderDep, id: IdOrName) -> Experiment:
    return reader.experiment(id)


def _filter(
    q: Annotated[str, Query(max_length=200, description="Text that the row shows, other than a system prompt.")] = "",
    outcome: Annotated[Literal["", RowOutcome], Query(description="Of the metric, or else of the whole item.")] = "",
    metric: Annotated[str, Query(description="A metric's key. Its worst scores come first.")] = "",
    slice: Annotated[str, Query(include_in_schema=False)] = "",  # the pages' links give it; programs have `where`
) -> RowFilter:
    return RowFilter(q.strip(), outcome or None, metric or None, slice=slice)


ExperimentDep = Annotated[Experiment, Depends(_experiment)]
FilterDep = Annotated[RowFilter, Depends(_filter)]
