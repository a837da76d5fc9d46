"""The pages' routes."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import RedirectResponse

from evalfleet_collector.analysis.baselines import baseline_of
from evalfleet_collector.analysis.comparison.changes import pairs_of
from evalfleet_collector.analysis.status import list_entries
from evalfleet_collector.analysis.trends import chart_of, trend_names, trends_of
from evalfleet_collector.present import links
from evalfleet_collector.web.parameters import Filter, Found, Read
from evalfleet_collector.web.responses import render
from evalfleet_shared.errors import Problem, Refused

PAGE_SIZE = 50

Page = Annotated[int, Query(ge=1, le=10**7)]

router = APIRouter()


@router.get("/")
def listing(read: Read, name: str = "", page: Page = 1) -> Response:
    entries = list_entries(read.db, name or None, PAGE_SIZE + 1, (page - 1) * PAGE_SIZE)
    return render("listing", entries=entries[:PAGE_SIZE], more=len(entries) > PAGE_SIZE, name=name, page=page)


@router.get("/experiments/{id}")
def overview(read: Read, experiment: Found, by: str = "") -> Response:
    return render(
        "experiment",
        experiment=experiment,
        summary=read.summary(experiment),
        distributions=read.distributions(experiment),
        baseline=baseline_of(read.db, experiment),
        columns=read.columns(experiment),
        sliced=read.slices(experiment, by) if by else None,
    )


@router.get("/experiments/{id}/rows")
def rows(read: Read, experiment: Found, wanted: Filter, page: Page = 1) -> Response:
    keys = list(read.summary(experiment).metrics)
    total, found = read.rows(experiment, wanted, PAGE_SIZE, (page - 1) * PAGE_SIZE)
    paging = {"page": page, "size": PAGE_SIZE, "total": total}
    return render("experiment_rows", experiment=experiment, keys=keys, wanted=wanted, found=found, **paging)


@router.get("/experiments/{id}/rows/{item}")
def row(read: Read, experiment: Found, item: int) -> Response:
    return render("experiment_row", experiment=experiment, row=read.row(experiment, item))


@router.get("/compare")
def comparison(
    read: Read,
    ticked: Annotated[list[str] | None, Query(alias="id", max_length=PAGE_SIZE)] = None,
    base: str = "",
    candidate: str = "",
    outcome: Literal["", "regressed", "improved"] = "",
    metric: str = "",
    page: Page = 1,
) -> Response:
    if ticked and len(ticked) == 2:
        older, newer = sorted(map(read.experiment, ticked), key=lambda experiment: experiment.pk)
        return RedirectResponse(links.comparison(older.id, newer.id), 303)
    if not (base and candidate):
        raise Refused(Problem("A comparison takes two experiments.", "Tick exactly two in the list."))
    before, after = read.experiment(base), read.experiment(candidate)
    found, changes = read.comparison(before, after)
    places = changes.matching(outcome or None, metric or None)
    return render(
        "compare",
        base=before,
        candidate=after,
        comparison=found,
        pairs=pairs_of(read.db, changes, places[(page - 1) * PAGE_SIZE : page * PAGE_SIZE], metric or None),
        outcome=outcome,
        metric=metric,
        page=page,
        size=PAGE_SIZE,
        total=len(places),
    )


@router.get("/trends")
def trends(read: Read, name: str = "") -> Response:
    names = trend_names(read.db)
    return render("trends", names=names, trends=trends_of(read.db, name or next(iter(names), "")), chart_of=chart_of)


@router.get("/fleet")
def fleet(read: Read) -> Response:
    return render("fleet", status=read.fleet())
