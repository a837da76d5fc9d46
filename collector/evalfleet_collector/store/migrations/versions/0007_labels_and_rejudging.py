"""Adds people's labels, and the experiment to which re-judged answers belong."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("experiments", sa.Column("owner_pk", sa.Integer()))
    op.create_table(
        "labels",
        sa.Column("metric", sa.Text(), primary_key=True),
        sa.Column("subject", sa.Text(), primary_key=True),
        sa.Column("example_id", sa.Text(), nullable=False),
        sa.Column("repetition", sa.Integer(), nullable=False),
        sa.Column("answer_id", sa.Text(), nullable=False),
        sa.Column("choice", sa.Text(), nullable=True),
        sa.Column("drawn", sa.Boolean(), nullable=False),
        sa.Column("drawn_for", sa.Text(), nullable=True),
        sa.Column("first_label", sa.Text(), nullable=True),
        sa.Column("question", sa.Text(), nullable=True),
        sa.Column("chosen_at", sa.Double(), nullable=True),
        sa.Column("version", sa.Integer(), nullable=False),
    )
