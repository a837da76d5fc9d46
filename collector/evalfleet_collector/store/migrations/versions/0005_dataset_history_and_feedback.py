"""Gives stored datasets a history, and adds feedback."""

import json
import time

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_PAGE = 200


def upgrade() -> None:
    op.create_table(
        "feedback",
        sa.Column("experiment", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("subject", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
    )
    op.create_index("feedback_by_id", "feedback", ["id"])
    op.create_index("feedback_by_time", "feedback", ["experiment", "created_at"])
    op.create_index("feedback_by_subject", "feedback", ["experiment", "subject"])
    op.add_column("datasets", sa.Column("metadata", sa.Text(), nullable=True))
    op.create_table(
        "dataset_tags",
        sa.Column("dataset", sa.Text(), primary_key=True),
        sa.Column("tag", sa.Text(), primary_key=True),
        sa.Column("version", sa.BigInteger(), nullable=False),
    )
    versions = op.create_table(
        "dataset_versions",
        sa.Column("dataset", sa.Text(), primary_key=True),
        sa.Column("version", sa.BigInteger(), primary_key=True, autoincrement=False),
    )
    examples = op.create_table(
        "dataset_examples",
        sa.Column("dataset", sa.Text(), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("since", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("until", sa.BigInteger(), nullable=True),
        sa.Column("created", sa.BigInteger(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
    )
    op.create_index("dataset_examples_by_id", "dataset_examples", ["id", "dataset"])
    connection, now = op.get_bind(), time.time_ns() // 1000
    for dataset, created_at in connection.execute(sa.text("SELECT id, created_at FROM datasets")).all():
        # When each row was added is not known, so the history begins now.
        connection.execute(sa.insert(versions).values(dataset=dataset, version=now))
        _copy_rows(connection, examples, dataset, round(created_at * 1e6), now)
    op.drop_table("dataset_rows")


def _copy_rows(connection: sa.Connection, examples: sa.Table, dataset: str, created: int, now: int) -> None:
    query = sa.text(
        "SELECT position, data FROM dataset_rows WHERE dataset = :dataset AND position > :after"
        " ORDER BY position LIMIT :limit"
    )
    common, after = {"dataset": dataset, "since": now, "created": created}, -1
    while page := connection.execute(query, {"dataset": dataset, "after": after, "limit": _PAGE}).all():
        rows = [{**common, "position": position, "id": _stored_id(data), "data": data} for position, data in page]
        connection.execute(sa.insert(examples), rows)
        after = page[-1].position


def _stored_id(data: str) -> str:
    """Escapes the id as `tables.AnyText` does."""
    return str(json.loads(data)["id"]).replace("\x01", "\x011").replace("\x00", "\x010")
