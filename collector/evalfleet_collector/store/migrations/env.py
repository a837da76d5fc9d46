from alembic import context

from evalfleet_collector.store.tables import metadata

context.configure(context.config.attributes["connection"], target_metadata=metadata, version_table="evalfleet_version")
with context.begin_transaction():
    context.run_migrations()
