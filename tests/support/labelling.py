"""A judged experiment for people to label, and what the store holds of their labels."""

import json
import re

from evalfleet_collector.analysis.labels.samples import labels_of
from evalfleet_collector.analysis.labels.subjects import random_order

RUBRIC = {"rubric": {"key": "kind", "criteria": "Is the answer kind?"}}


def judge_by(passes):
    """Returns a judge that asks `passes` of an answer's number."""

    def reply(request):
        number = int(re.search(r"answer (\d+)", request.text)[1])
        return json.dumps({"reasoning": f"The judge's reason for {number}.", "score": 5 if passes(number) else 1})

    return reply


def run_judged(project, provider, *flags, count=4, passes=lambda number: number % 2 == 0, said="answer", **keys):
    """Runs `trial`, in which item N has the example qN and says "answer N"."""
    provider.reply = judge_by(passes)
    rows = [
        {"id": f"q{n}", "query": f"question {n}", "reference": f"truth {n}", "said": f"{said} {n}"}
        for n in range(count)
    ]
    outcome = project.run(rows, *flags, **{"judge": "grader", "evaluators": [RUBRIC], **keys})
    assert outcome.json["status"] == "completed", outcome.stderr


def order(project, experiment="trial", key="kind"):
    with project.store() as db:
        return random_order(db, project.stored(experiment), key).tolist()


def stored(project, experiment="trial", key="kind"):
    with project.store() as db:
        return labels_of(db, project.stored(experiment), key)


def wait_for_buttons(page):
    """They rest for a moment after each choice."""
    page.locator(".label-choices").evaluate(
        "(choices) => Promise.all(choices.getAnimations().map((each) => each.finished))"
    )


def press(page, key):
    wait_for_buttons(page)
    with page.expect_navigation():
        page.keyboard.press(key)
