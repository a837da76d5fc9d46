"""Records which worker did each step, and the workers that were taken out of an experiment."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("experiments", sa.Column("sick_workers", sa.Text(), nullable=True))
    op.add_column("items", sa.Column("worker", sa.Text(), nullable=True))
    op.add_column("scores", sa.Column("worker", sa.Text(), nullable=True))
