"""The read-only JSON API. Its documents are those that the commands print with --json."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel

from evalfleet_collector.analysis.comparison.models import Comparison
from evalfleet_collector.analysis.status import Entry, FleetStatus, list_entries
from evalfleet_collector.analysis.summary.models import Slices, Summary
from evalfleet_collector.analysis.trends import RUNS, Trends, trends_of
from evalfleet_collector.present.jsonl import exported
from evalfleet_collector.web.parameters import Filter, Found, Read

Limit = Annotated[int, Query(ge=1, le=500)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]

router = APIRouter(prefix="/api", generate_unique_id_function=lambda route: route.name)


class Experiments(BaseModel):
    experiments: list[Entry]


class Rows(BaseModel):
    total: int  # that match the filter
    rows: list[dict[str, Any]]


@router.get("/experiments")
def list_experiments(read: Read, name: str | None = None, limit: Limit = 50, offset: Offset = 0) -> Experiments:
    """The newest first."""
    return Experiments(experiments=list_entries(read.db, name, limit, offset))


@router.get("/experiments/{id}")
def get_summary(read: Read, experiment: Found) -> Summary:
    """As `show --json` prints it."""
    return read.summary(experiment)


@router.get("/experiments/{id}/slices")
def get_slices(read: Read, experiment: Found, by: str) -> Slices:
    """The metrics for each value of a column."""
    return read.slices(experiment, by)


@router.get("/experiments/{id}/rows")
def list_rows(read: Read, experiment: Found, wanted: Filter, limit: Limit = 50, offset: Offset = 0) -> Rows:
    """The items that have been run, each as `export` writes it, with its number as `item`."""
    total, rows = read.rows(experiment, wanted, limit, offset)
    return Rows(total=total, rows=[{"item": row.item, **exported(row)} for row in rows])


@router.get("/compare")
def get_comparison(read: Read, base: str, candidate: str) -> Comparison:
    """One of the comparisons that `compare --json` prints."""
    return read.comparison(read.experiment(base), read.experiment(candidate))[0]


@router.get("/trends")
def get_trends(read: Read, name: str, limit: Limit = RUNS) -> Trends:
    """Each metric over a name's latest complete experiments."""
    return trends_of(read.db, name, limit)


@router.get("/fleet")
def get_fleet(read: Read) -> FleetStatus:
    """As `status --json` prints it."""
    return read.fleet()
