"""Adds people's labels, and the experiment to which re-judged answers belong."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("experiments", sa.Column("owner_pk", sa.Integer()))
