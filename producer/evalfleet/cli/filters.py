"""The options that choose some of an experiment's items, which `rows` and `export` share."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from evalfleet_collector.store.search import RowFilter

MAX_SEARCH_LENGTH = 2000


class OutcomeName(StrEnum):
    failed = "failed"
    errored = "errored"
    passed = "passed"
    pending = "pending"
    win = "win"
    loss = "loss"
    tie = "tie"


Outcome = Annotated[
    OutcomeName | None,
    typer.Option(
        "--outcome",
        metavar="OUTCOME",
        help="Of --metric, or else of the whole item: failed, errored, passed or pending. Of a pair: win, loss or tie.",
    ),
]
Metric = Annotated[
    str | None, typer.Option("--metric", metavar="KEY", help="Only items with this metric, its worst scores first.")
]
Where = Annotated[
    list[str] | None,
    typer.Option("--where", metavar="COLUMN=VALUE", help="Only examples with this value in a column. Repeatable."),
]
Search = Annotated[
    str | None,
    typer.Option("--search", metavar="TEXT", help="Only items with this text in the example, the answer or a reason."),
]


def row_filter(outcome: Outcome, metric: Metric, where: Where, search: Search) -> "RowFilter":
    """Raises Refused."""
    from evalfleet_collector.store.search import RowFilter
    from evalfleet_shared.errors import Problem, Refused
    from evalfleet_shared.json_values import encodable
    from evalfleet_shared.records.conditions import Conditions

    text = encodable(search or "").strip()
    if len(text) > MAX_SEARCH_LENGTH:
        raise Refused(Problem(f"takes at most {MAX_SEARCH_LENGTH:,} characters.", where="--search"))
    conditions = Conditions.parse([encodable(each) for each in where or ()])
    return RowFilter(text, outcome.value if outcome else None, metric, conditions)
