"""What the commands share. Each step imports what it needs when it runs, so that `--help` is quick."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import wraps
from inspect import Signature, signature
from typing import TYPE_CHECKING, Any

import typer

from evalfleet.cli import options
from evalfleet_shared.secrets import redact

if TYPE_CHECKING:
    from evalfleet.runs.runner import Runner
    from evalfleet_collector.present.model import Document
    from evalfleet_collector.store.database import Database
    from evalfleet_collector.store.experiments import Experiment


@dataclass
class Invocation:
    """The options that every command takes, as the user gave them, and the steps that depend on them."""

    db: options.Db = None
    redis: options.Redis = None
    as_json: options.Json = False

    @property
    def redis_url(self) -> str | None:
        from evalfleet_shared.settings import redis_url

        return redis_url(self.redis)

    def store(self) -> "Database":
        from evalfleet_collector.store.database import Database
        from evalfleet_shared.settings import db_url

        return Database(db_url(self.db))

    @contextmanager
    def experiment(self, id_or_name: str) -> Iterator[tuple["Database", "Experiment"]]:
        from evalfleet_collector.store import experiments

        with self.store() as store:
            yield store, experiments.find(store, id_or_name)

    @contextmanager
    def runner(self) -> Iterator["Runner"]:
        """What users' code prints meanwhile goes to standard error, so that it cannot land in our JSON."""
        from evalfleet.runs.runner import Runner

        with self.store() as store, redirect_stdout(sys.stderr):
            yield Runner(store, self.redis_url)

    def command(self, *words: str) -> str:
        """Returns a command to suggest, with the same store and Redis."""
        for flag, url in (("--db", self.db), ("--redis", self.redis)):
            if url:
                words += (flag, redact(url))
        return shlex.join(["evalfleet", *words])

    def print(self, result: object, readable: "Document | str | None" = None) -> None:
        """Prints the result as JSON, or else its readable form: a document, or a message on standard error."""
        from evalfleet_collector.present import console, terminal

        if self.as_json:
            console.print_json(result)
        elif isinstance(readable, str):
            console.say(readable)
        elif readable:
            terminal.print_document(readable)


class Commands(typer.Typer):
    def add(self, name: str | None = None, json: bool = True) -> Callable[[Callable[..., None]], Any]:
        """Registers a command whose first parameter is an Invocation. Typer sees the Invocation's options instead."""
        shared = [option for option in signature(Invocation).parameters.values() if json or option.name != "as_json"]

        def register(function: Callable[..., None]) -> Any:
            @wraps(function)
            def invoke(**arguments: Any) -> None:
                invocation = Invocation(**{option.name: arguments.pop(option.name) for option in shared})
                function(invocation, **arguments)

            _, *parameters = signature(function).parameters.values()
            invoke.__signature__ = Signature([*parameters, *shared])  # type: ignore[attr-defined]
            return self.command(name)(invoke)

        return register


def say(message: str, label: str | None = None) -> None:
    from evalfleet_collector.present import console

    console.say(message, label)
