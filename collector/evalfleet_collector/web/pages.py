"""The pages' routes."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import RedirectResponse

from evalfleet_collector.analysis.baselines import baseline_of
from evalfleet_collector.analysis.comparison.changes import changed_examples
from evalfleet_collector.analysis.comparison.moves import Direction
from evalfleet_collector.analysis.status import fleet_status, list_entries
from evalfleet_collector.analysis.summary.slices import columns_to_slice
from evalfleet_collector.analysis.trends import trend_names, trends_of
from evalfleet_collector.present import links
from evalfleet_collector.present.documents.comparison import comparison_sections, conclusions
from evalfleet_collector.present.documents.explanation import beside_comparison, lead_of
from evalfleet_collector.present.documents.slices import slices_section
from evalfleet_collector.present.documents.status import NO_EXPERIMENTS, experiments_table, status_document
from evalfleet_collector.present.documents.summary import summary_document
from evalfleet_collector.present.documents.trends import LEGEND, cautions_section, chart_of
from evalfleet_collector.store import matrices
from evalfleet_collector.store.listing import count_runs
from evalfleet_collector.web.cache import Pending
from evalfleet_collector.web.common import PAGE_SIZE, Page, ReaderDep, render
from evalfleet_collector.web.names import IdOrName
from evalfleet_collector.web.paging import Paging
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.fleet.backend import RedisUnavailable

ANSWERS_PAGE = 25  # examples, each with several answers

router = APIRouter()


@router.get("/")
def listing(reader: ReaderDep, name: str = "", page: Page = 1) -> Response:
    paging = Paging(page, PAGE_SIZE, count_runs(reader.db, name or None))
    shown = list_entries(reader.db, name or None, paging.size, paging.offset)
    listed = {"table": experiments_table(shown), "ids": [entry.id for entry in shown], "no_experiments": NO_EXPERIMENTS}
    listed["matrices"] = list(dict.fromkeys(entry.matrix for entry in shown if entry.matrix))
    return render("listing", name=name, paging=paging, **listed)


@router.get("/experiments/{id}")
def overview(reader: ReaderDep, id: IdOrName, by: str = "") -> Response:
    if matrix := matrices.lookup(reader.db, id):
        return RedirectResponse(links.leaderboard([matrix.id]), 303)
    experiment = reader.experiment(id)
    summary, baseline = reader.summary(experiment), baseline_of(reader.db, experiment)
    document = summary_document(experiment, summary, histograms=reader.distributions(experiment))
    if summary.explanation and not baseline:  # there is no comparison to lead to
        document.sections[:0] = beside_comparison(summary.explanation, [])
    return render(
        "experiment",
        experiment=experiment,
        document=document,
        baseline=baseline,
        matrix=matrices.of(reader.db, experiment),
        columns=columns_to_slice(reader.db, experiment),
        by=by,
        slices=slices_section(summary, [reader.slices(experiment, by)] if by else [], served=True),
    )


@router.get("/compare")
def comparison(
    reader: ReaderDep,
    ticked: Annotated[list[str] | None, Query(alias="id", max_length=PAGE_SIZE)] = None,
    base: str = "",
    candidate: str = "",
    outcome: Literal["", Direction] = "",
    metric: str = "",
    page: Page = 1,
) -> Response:
    if ticked and len(ticked) == 2:
        older, newer = sorted(map(reader.experiment, ticked), key=lambda experiment: experiment.pk)
        return RedirectResponse(links.comparison(older.id, newer.id), 303)
    if ticked and len(ticked) > 2:
        return RedirectResponse(links.leaderboard(ticked), 303)
    if not (base and candidate):
        raise Refused(Problem("A comparison takes two experiments.", "Tick two or more in the list."))
    before, after = reader.experiment(base), reader.experiment(candidate)
    compared, changes = reader.comparison(before, after)
    try:
        explanation, is_explained = reader.explanation(before, after), True
    except Pending:  # the comparison does not wait for it
        explanation, is_explained = None, False
    sections = comparison_sections(compared)
    positions = changes.matching(outcome or None, metric or None)
    paging = Paging(page, PAGE_SIZE, len(positions))
    return render(
        "compare",
        base=before,
        candidate=after,
        comparison=compared,
        changes=changes,
        conclusions=list(conclusions(compared)),
        lead=explanation and lead_of(explanation),
        is_explained=is_explained,
        sections=beside_comparison(explanation, sections) if explanation else sections,
        examples=changed_examples(reader.db, changes, positions[paging.span], metric or None, outcome or None),
        outcome=outcome,
        metric=metric,
        paging=paging,
    )


@router.get("/leaderboard")
def leaderboard(
    reader: ReaderDep,
    ids: Annotated[list[str], Query(alias="id", max_length=PAGE_SIZE)],
    metric: str = "",
    page: Page = 1,
) -> Response:
    report = reader.leaderboard(ids, metric or None)
    paging = Paging(page, ANSWERS_PAGE, len(report.disputes.order))
    return render(
        "leaderboard",
        report=report,
        ids=ids,
        metric=metric,
        keys=dict.fromkeys(key for entry in report.board.entries for key in entry.metrics),
        examples=report.disputes.examples(report.disputes.order[paging.span]),
        paging=paging,
    )


@router.get("/trends")
def trends(reader: ReaderDep, name: str = "") -> Response:
    names = trend_names(reader.db)
    found = trends_of(reader.db, name or next(iter(names), ""))
    try:
        shared, live = reader.shared_examples(found.name), False
    except Pending:  # the charts do not wait for it
        shared, live = {}, True
    return render(
        "trends",
        name=found.name,
        names=names,
        metrics=found.metrics,
        charts={key: chart_of(trend, found.runs, shared) for key, trend in found.metrics.items()},
        legend=LEGEND,
        cautions=cautions_section(found, shared),
        live=live,
    )


@router.get("/fleet")
def fleet(reader: ReaderDep) -> Response:
    try:
        status = reader.fleet()
    except RedisUnavailable as error:
        status = fleet_status(reader.db, None)
        status.redis_error = str(error) or "It gave no reason."
    return render("fleet", document=status_document(status))
