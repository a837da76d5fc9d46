"""Groups the variants of a matrix, marks the experiments that came from an archive, and indexes failed scores."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "matrices",
        sa.Column("pk", sa.Integer(), primary_key=True),
        sa.Column("id", sa.Text(), nullable=False, unique=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("budget", sa.Double(), nullable=True),
        sa.Column("size", sa.Integer(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.add_column("experiments", sa.Column("matrix_pk", sa.Integer(), nullable=True))
    op.add_column("experiments", sa.Column("turn_epoch", sa.Integer(), nullable=True))
    op.add_column("experiments", sa.Column("imported", sa.Text(), nullable=True))
    failed = sa.text("outcome = 'failed'")
    op.create_index("failed_scores", "scores", ["experiment", "item"], sqlite_where=failed, postgresql_where=failed)
