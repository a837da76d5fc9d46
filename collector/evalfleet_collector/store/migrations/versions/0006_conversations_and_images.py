"""Adds unfinished conversations with a simulated user."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "conversations",
        sa.Column("experiment", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("item", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("steps", sa.Integer(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
    )
