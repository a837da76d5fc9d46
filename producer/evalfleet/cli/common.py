"""The steps that most commands share. Each imports what it needs when it runs, so that `--help` is quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evalfleet_collector.present.model import Document
    from evalfleet_collector.store.database import Database
    from evalfleet_collector.store.experiments import Experiment


def open_store(url: str | None) -> "Database":
    from evalfleet_collector.store.database import Database
    from evalfleet_shared.settings import db_url

    return Database(db_url(url))


@contextmanager
def open_experiment(url: str | None, id_or_name: str) -> Iterator[tuple["Database", "Experiment"]]:
    from evalfleet_collector.store import experiments

    with open_store(url) as store:
        yield store, experiments.find(store, id_or_name)


def say(message: str, label: str | None = None) -> None:
    from evalfleet_collector.present import console

    console.say(message, label)


def print_result(as_json: bool, result: object, readable: "Document | str | None" = None) -> None:
    """Prints the result as JSON, or else its readable form: a document, or a message on standard error."""
    from evalfleet_collector.present import console, terminal

    if as_json:
        console.print_json(result)
    elif isinstance(readable, str):
        console.say(readable)
    elif readable:
        terminal.print_document(readable)
