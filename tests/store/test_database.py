from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic import command
from alembic.script import ScriptDirectory
from sqlalchemy import text

from evalfleet_collector.store import experiments
from evalfleet_collector.store.database import REVISION, Database, alembic_config
from evalfleet_collector.store.tables import metadata
from evalfleet_shared.errors import Refused
from support.processes import free_port


def test_the_migrations_make_the_schema_that_a_new_store_has(any_store):
    with Database(any_store) as db, db.writing() as connection:
        metadata.drop_all(connection)
        connection.execute(text("DROP TABLE evalfleet_version"))
        config = alembic_config(connection)
        command.upgrade(config, "head")
        command.check(config)
        assert ScriptDirectory.from_config(config).get_current_head() == REVISION


def test_several_processes_can_open_a_new_store_at_once(any_store):
    def count(_):
        with Database(any_store) as db:
            return len(experiments.where(db))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [0] * 4


def test_a_store_of_a_later_release_is_refused(any_store):
    with Database(any_store) as db, db.writing() as connection:
        connection.execute(text("UPDATE evalfleet_version SET version_num = '9999'"))
    with pytest.raises(Refused, match="newer than this release"):
        Database(any_store)


@pytest.mark.parametrize(
    "url", ["results.db", "mysql://127.0.0.1/x", "sqlite://", "sqlite:///notes.txt", "sqlite:///notes.txt/x.db"]
)
def test_an_unusable_store_is_refused(project, url):
    project.write("notes.txt", "This is not a database. " * 20)
    outcome = project.cli("list", "--db", url)
    assert outcome.code == 2
    assert outcome.stderr.count("\n") == 1


def test_the_database_password_is_in_no_message(project):
    outcome = project.cli("list", "--db", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/evals")
    assert outcome.code == 2
    assert "127.0.0.1" in outcome.stderr
    assert "hunter2" not in outcome.stderr
