"""A user's folder: files in it, and evalfleet run on them."""

import io
import json
import sys
import textwrap
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

import yaml

from evalfleet.cli.app import main
from evalfleet_collector.store import experiments
from evalfleet_collector.store.database import Database
from evalfleet_shared.settings import db_url
from support.processes import EVALFLEET


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)


class Project:
    def __init__(self, folder, spawn):
        self.folder, self._spawn = folder, spawn

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def experiment(self, rows, name="trial", **keys):
        """Writes NAME.jsonl and NAME.yaml, and returns the latter's name. The default target is the column `said`."""
        self.write(f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        keys = {"name": name, "dataset": f"{name}.jsonl", "target": {"column": "said"}, **keys}
        return self.write(f"{name}.yaml", yaml.safe_dump(keys, sort_keys=False)).name

    def cli(self, *arguments):
        """Runs a command in this process, which spares the second that a start takes."""
        out, err, code = io.TextIOWrapper(io.BytesIO(), newline=""), io.StringIO(), 0
        with (
            mock.patch.object(sys, "argv", ["evalfleet", *map(str, arguments)]),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            try:
                main()
            except SystemExit as ending:
                code = ending.code
        out.seek(0)
        return Outcome(code, out.read(), err.getvalue())

    def run(self, rows, *flags, **keys):
        """Writes an experiment, and runs it with --json."""
        return self.cli("run", self.experiment(rows, **keys), "--json", *flags)

    def export(self, experiment="trial"):
        outcome = self.cli("export", experiment)
        assert outcome.code == 0, outcome.stderr
        return [json.loads(line) for line in outcome.stdout.splitlines()]

    def start(self, *arguments, env=None):
        """Starts a command as a process of its own."""
        return self._spawn([*EVALFLEET, *arguments], cwd=self.folder, env=env)

    def workers(self, redis, *flags, count=1, env=None):
        started = [self.start("worker", "--redis", redis.url, *flags, env=env) for _ in range(count)]
        return [worker.wait_for_text('"ready"') for worker in started]

    def store(self):
        return Database(db_url())

    def stored(self, experiment="trial"):
        with self.store() as db:
            return experiments.lookup(db, experiment)

    def done(self, experiment="trial"):
        found = self.stored(experiment)
        return found.done if found else 0
