"""The routes of an experiment's rows, and of their images."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Response

from evalfleet_collector.present.matches import first_match
from evalfleet_collector.store import images
from evalfleet_collector.store.rows import rows_of
from evalfleet_collector.store.search import RowFilter
from evalfleet_collector.store.slice_filter import slice_name
from evalfleet_collector.web.common import PAGE_SIZE, ExperimentDep, FilterDep, Page, ReaderDep, render
from evalfleet_collector.web.paging import Paging
from evalfleet_shared.records.images import media_type_of

router = APIRouter()


@router.get("/experiments/{id}/rows")
def rows(reader: ReaderDep, experiment: ExperimentDep, filters: FilterDep, page: Page = 1) -> Response:
    reader.check(experiment, filters)
    paging = Paging(page, PAGE_SIZE, reader.count_rows(experiment, filters))
    _, items = reader.rows(experiment, filters, paging.size, paging.offset)
    return render(
        "experiment_rows",
        experiment=experiment,
        keys=list(reader.summary(experiment).metrics),
        slices={filters.slice: slice_name(filters.slice)} if filters.slice else {},
        filters=filters,
        query=_query(filters),
        items=[(row, first_match(row, filters.text)) for row in items],
        paging=paging,
        run=experiment.total if experiment.done == experiment.total else reader.count_rows(experiment, RowFilter()),
    )


@router.get("/experiments/{id}/rows/{item}")
def row(reader: ReaderDep, experiment: ExperimentDep, filters: FilterDep, item: int) -> Response:
    """Previous and Next stay among the rows that match the filter."""
    if not 0 <= item < experiment.total:
        raise HTTPException(404, f"{experiment.id} has no item {item}.")
    order = range(experiment.total) if filters == RowFilter() else reader.matching_rows(experiment, filters)
    place = order.index(item) if item in order else None
    return render(
        "experiment_row",
        experiment=experiment,
        row=rows_of(reader.db, experiment, [item])[0],
        query=_query(filters),
        page=place // PAGE_SIZE + 1 if place else None,
        before=order[place - 1] if place else None,
        after=order[place + 1] if place is not None and place + 1 < len(order) else None,
    )


def _query(filters: RowFilter) -> dict[str, str | None]:
    return {"q": filters.text, "outcome": filters.outcome, "metric": filters.metric, "slice": filters.slice}


@router.get("/images/{digest}")
def image(reader: ReaderDep, digest: Annotated[str, Path(pattern="^[0-9a-f]{64}$")]) -> Response:
    if (data := images.read(reader.db, digest)) is None:
        raise HTTPException(404, "The store has no such image.")
    return Response(data, media_type=media_type_of(data))
