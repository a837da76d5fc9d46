"""The read-only JSON API. Its documents are those that the commands print with --json."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel

from evalfleet_collector.analysis.comparison.compare import Comparison
from evalfleet_collector.analysis.leaderboard import Leaderboard
from evalfleet_collector.analysis.status import Entry, FleetStatus, list_entries
from evalfleet_collector.analysis.summary.models import Slices, Summary
from evalfleet_collector.analysis.trends import RUNS, Trends, trends_of
from evalfleet_collector.present.jsonl import listed
from evalfleet_collector.web.common import ExperimentDep, FilterDep, ReaderDep
from evalfleet_shared.records.conditions import Conditions

Limit = Annotated[int, Query(ge=1, le=500)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]
Where = Annotated[list[str] | None, Query(max_length=50, description="COLUMN=VALUE, as `--where` takes. Repeatable.")]

router = APIRouter(prefix="/api", generate_unique_id_function=lambda route: route.name)


class Experiments(BaseModel):
    experiments: list[Entry]


class Rows(BaseModel):
    total: int  # that match the filter
    rows: list[dict[str, Any]]


@router.get("/experiments")
def list_experiments(reader: ReaderDep, name: str | None = None, limit: Limit = 50, offset: Offset = 0) -> Experiments:
    """Lists experiments, newest first."""
    return Experiments(experiments=list_entries(reader.db, name, limit, offset))


@router.get("/experiments/{id}")
def get_summary(reader: ReaderDep, experiment: ExperimentDep) -> Summary:
    """Returns what `show --json` prints."""
    return reader.summary(experiment)


@router.get("/experiments/{id}/slices")
def get_slices(reader: ReaderDep, experiment: ExperimentDep, by: str) -> Slices:
    """Returns the metrics for each value of a column."""
    return reader.slices(experiment, by)


@router.get("/experiments/{id}/rows")
def list_rows(
    reader: ReaderDep,
    experiment: ExperimentDep,
    filters: FilterDep,
    where: Where = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Rows:
    """Lists the items that have been run, each as `export` writes it, with its number as `item`."""
    reader.check(experiment, filters)
    total, rows = reader.rows(experiment, replace(filters, where=Conditions.parse(where or [])), limit, offset)
    return Rows(total=total, rows=list(map(listed, rows)))


@router.get("/compare")
def get_comparison(reader: ReaderDep, base: str, candidate: str) -> Comparison:
    """Returns one of the comparisons that `compare --json` prints."""
    return reader.comparison(reader.experiment(base), reader.experiment(candidate))[0]


@router.get("/leaderboard")
def get_leaderboard(
    reader: ReaderDep, ids: Annotated[list[str], Query(alias="id", max_length=50)], metric: str | None = None
) -> Leaderboard:
    """Returns what `leaderboard --json` prints."""
    return reader.leaderboard(ids, metric).board


@router.get("/trends")
def get_trends(reader: ReaderDep, name: str, limit: Limit = RUNS) -> Trends:
    """Returns each metric over a name's latest complete experiments."""
    return trends_of(reader.db, name, limit)


@router.get("/fleet")
def get_fleet(reader: ReaderDep) -> FleetStatus:
    """Returns what `status --json` prints."""
    return reader.fleet()
