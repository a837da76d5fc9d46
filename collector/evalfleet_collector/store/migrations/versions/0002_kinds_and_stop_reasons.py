"""Gives an experiment's kind and its stop reason a column each, and makes references between experiments keys.

In schema 0001 a pairwise experiment was an evaluation of recorded answers in a hidden column, a rescore was one whose
plan had `calls_target` off, and a stop was only a sentence. This file imports no model, since models change.
"""

import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op
from pydantic_core import to_json  # writes as the models do, which matters since a search matches the stored text

revision = "0002"
down_revision = "0001"

_PAIR_COLUMN = "_pair"
_KINDS = {"paired": "pairwise", "stored": "rescore"}
_STOP_REASONS = {
    r"It was interrupted\.": "interrupted",
    r"The budget of \$": "budget",
    r"Declined by ": "declined",
    r"Waiting for Redis: ": "redis_outage",
    r"Waiting for the store: ": "store_outage",
    r"Another driver has taken over ": "lease_lost",
    r"Its driver failed with ": "driver_failed",
    r"`serve` cannot run it\. ": "cannot_serve",
    r".* has failed for [\d.e+]+ s: ": "provider_outage",
}
_PAGE = 200

_experiments = sa.table("experiments", *map(sa.column, ("pk", "plan", "kind", "stop_reason")))
_examples = sa.table("examples", *map(sa.column, ("experiment", "position", "data")))


def upgrade() -> None:
    op.add_column("experiments", sa.Column("kind", sa.Text(), nullable=False, server_default="evaluation"))
    op.add_column("experiments", sa.Column("stop_reason", sa.String(40), nullable=True))
    op.add_column("experiments", sa.Column("parent_pk", sa.Integer(), nullable=True))
    op.add_column("experiments", sa.Column("baseline_pk", sa.Integer(), nullable=True))
    connection = op.get_bind()
    for pk in connection.scalars(sa.select(_experiments.c.pk)).all():
        _upgrade_experiment(connection, pk)
    # An id can be used again after a deletion. An experiment that came later is not the one that was meant.
    op.execute(
        "UPDATE experiments SET parent_pk = (SELECT other.pk FROM experiments other"
        " WHERE other.id = experiments.parent AND other.pk < experiments.pk) WHERE kind = 'rescore'"
    )
    op.execute(
        "UPDATE experiments SET baseline_pk = (SELECT other.pk FROM experiments other"
        " WHERE other.id = experiments.baseline_id AND other.pk != experiments.pk"
        " AND (other.pk < experiments.pk OR other.created_at <= experiments.finished_at))"
    )
    # Not in Alembic's batch mode, which would rebuild the table on SQLite and forget the highest key that was used.
    op.drop_column("experiments", "parent")
    op.drop_column("experiments", "baseline_id")


def _upgrade_experiment(connection: sa.Connection, pk: int) -> None:
    query = sa.text("SELECT plan, parent, status, reason FROM experiments WHERE pk = :pk")
    stored, parent, status, reason = connection.execute(query, {"pk": pk}).one()
    plan = json.loads(stored)
    plan["answers"] = _answer_source(plan, parent)
    plan.pop("calls_target", None)
    kind = _KINDS.get(plan["answers"]["source"], "evaluation")
    if kind == "pairwise":
        plan["spec"] |= {"target": None, "query": None}
        _upgrade_pairs(connection, pk)
    values = {"plan": to_json(plan).decode(), "kind": kind, "stop_reason": _stop_reason(status, reason)}
    connection.execute(sa.update(_experiments).where(_experiments.c.pk == pk).values(values))


def _answer_source(plan: dict[str, Any], parent: str | None) -> dict[str, Any]:
    column, metadata = plan["spec"]["target"].get("column"), plan["spec"].get("metadata", {})
    if not plan.get("calls_target", True):
        return {"source": "stored", "parent": parent or ""}
    if column == f"{_PAIR_COLUMN}.shown" and "pairwise" in metadata:
        return {"source": "paired", **metadata["pairwise"]}
    return {"source": "live"} if column is None else {"source": "recorded", "column": column}


def _upgrade_pairs(connection: sa.Connection, pk: int) -> None:
    """The hidden column's `query` is also the example's, and `shown` is made from its `answers`."""
    in_experiment, last = _examples.c.experiment == pk, -1
    in_order = sa.select(_examples.c.position, _examples.c.data).where(in_experiment).order_by(_examples.c.position)
    update = sa.update(_examples).where(in_experiment, _examples.c.position == sa.bindparam("at"))
    while page := connection.execute(in_order.where(_examples.c.position > last).limit(_PAGE)).all():
        changed = []
        for position, data in page:
            example = json.loads(data)
            hidden = example["metadata"].pop(_PAIR_COLUMN)
            example["pair"] = {name: hidden[name] for name in ("contexts", "answers") if name in hidden}
            example.pop("recorded", None)
            changed.append({"at": position, "data": to_json(example).decode()})
        connection.execute(update, changed)
        last = page[-1].position


def _stop_reason(status: str, message: str | None) -> str | None:
    if status == "cancelled":
        return "cancelled"
    if status != "paused":
        return None
    return next((reason for pattern, reason in _STOP_REASONS.items() if re.match(pattern, message or "")), "setup")
