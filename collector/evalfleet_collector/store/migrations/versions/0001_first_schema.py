"""The schema of release 0.1.0, from which upgrades start. A new store is created at the newest schema directly."""

revision = "0001"
down_revision = None
