"""The routes of an experiment's rows, and of their images."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Response

from evalfleet_collector.store import images
from evalfleet_collector.store.rows import rows_of
from evalfleet_collector.web.common import PAGE_SIZE, ExperimentDep, FilterDep, Page, ReaderDep, render
from evalfleet_shared.records.images import media_type_of

router = APIRouter()


@router.get("/experiments/{id}/rows")
def rows(reader: ReaderDep, experiment: ExperimentDep, filters: FilterDep, page: Page = 1) -> Response:
    keys = list(reader.summary(experiment).metrics)
    total, items = reader.rows(experiment, filters, PAGE_SIZE, (page - 1) * PAGE_SIZE)
    paging = {"page": page, "size": PAGE_SIZE, "total": total}
    return render("experiment_rows", experiment=experiment, keys=keys, filters=filters, items=items, **paging)


@router.get("/experiments/{id}/rows/{item}")
def row(reader: ReaderDep, experiment: ExperimentDep, item: int) -> Response:
    if not 0 <= item < experiment.total:
        raise HTTPException(404, f"{experiment.id} has no item {item}.")
    return render("experiment_row", experiment=experiment, row=rows_of(reader.db, experiment, [item])[0])


@router.get("/images/{digest}")
def image(reader: ReaderDep, digest: Annotated[str, Path(pattern="^[0-9a-f]{64}$")]) -> Response:
    if (data := images.read(reader.db, digest)) is None:
        raise HTTPException(404, "The store has no such image.")
    return Response(data, media_type=media_type_of(data))
