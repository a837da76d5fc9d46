"""Adds unfinished conversations with a simulated user, and images."""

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
    op.create_table(
        "images",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "image_uses",
        sa.Column("experiment", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("digest", sa.Text(), primary_key=True),
    )
    op.create_index("uses_by_image", "image_uses", ["digest"])
