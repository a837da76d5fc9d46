"""Experiments whose answers say how good they are, and a judge that can be made stricter."""

import json
import re

from evalfleet_collector.analysis.explanation.explain import explain
from evalfleet_collector.store import experiments

RUBRIC = {"key": "helpful", "criteria": "It helps.", "scale": "boolean"}


class Judge:
    """It passes an answer whose quality reaches its bar or, on a scale, gives the quality less its harshness."""

    def __init__(self, provider):
        self.bar, self.harshness, self.on_a_scale = 3, 0, False
        provider.reply = self._reply

    def _reply(self, request):
        quality = int(re.search(r"quality-(\d)", request.text)[1])
        score = max(1, quality - self.harshness) if self.on_a_scale else quality >= self.bar
        return json.dumps({"reasoning": "So it is.", "score": score})


def answers(qualities, wording="", first=0, **columns):
    """A quality of None is a row with no answer, which errors."""
    return [
        {"id": f"e{n}", "query": f"q{n}"}
        | ({} if quality is None else {"said": f"quality-{quality} {wording}"})
        | {name: values[n - first] for name, values in columns.items()}
        for n, quality in enumerate(qualities, first)
    ]


def run_judged(project, name, rows, *flags, rubric=None, **keys):
    keys = {"judge": "judge", "evaluators": [{"rubric": RUBRIC | (rubric or {})}], "max_errors": 1, **keys}
    outcome = project.run(rows, "--id", name, *flags, **keys)
    assert outcome.stdout, outcome.stderr
    return outcome.json


def rejudge(project, base="old"):
    """Scores all the baseline's answers afresh, with the evaluators of the latest run."""
    outcome = project.cli("rescore", base, "trial.yaml", "--id", "again", "--no-reuse", "--json")
    assert outcome.stdout, outcome.stderr
    return "again"


def explained(project, base="old", candidate="new", rejudged=None):
    with project.store() as db:
        sides = [name and experiments.lookup(db, name) for name in (base, candidate, rejudged)]
        return explain(db, *sides)
