"""What the pages and the API both take from a request."""

from typing import Annotated, Literal

from fastapi import Depends, Path, Query, Request

from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.search import RowFilter
from evalfleet_collector.web.reader import Reader


def _reader(request: Request) -> Reader:
    reader: Reader = request.app.state.reader
    return reader if wants_json(request) else reader.hurried()


def wants_json(request: Request) -> bool:
    return bool(request.scope["path"].startswith(("/api/", "/openapi.json", "/metrics")))


Read = Annotated[Reader, Depends(_reader)]


def _experiment(read: Read, id: Annotated[str, Path(description="An id, or a name for its latest.")]) -> Experiment:
    return read.experiment(id)


def _filter(
    q: Annotated[str, Query(max_length=200, description="Text in the example or the answer.")] = "",
    outcome: Annotated[
        Literal["", "failed", "errored", "passed"], Query(description="Of the metric, or else of the whole item.")
    ] = "",
    metric: Annotated[str, Query(description="A metric's key. Its worst scores come first.")] = "",
) -> RowFilter:
    return RowFilter(q.strip(), outcome or None, metric or None)


Found = Annotated[Experiment, Depends(_experiment)]
Filter = Annotated[RowFilter, Depends(_filter)]
