"""Warns where many answers choose no option, since their fails may say more of their form than of what is known."""

from collections.abc import Iterator

from evalfleet_collector.formatting import counted
from evalfleet_collector.store import scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment

_SHARE = 0.05
_NO_CHOICE = '"metadata":{"chosen":null'  # in a result's JSON, which is much quicker to search than to parse


def choice_warnings(db: Database, experiment: Experiment) -> Iterator[str]:
    steps = experiment.plan.steps
    for key in (step.key for step in steps if "choice" in (step.evaluator, step.options.get("evaluator"))):
        undecided = [_NO_CHOICE in document for document in scans.score_documents(db, experiment, key)]
        if (count := sum(undecided)) and count >= _SHARE * len(undecided):
            yield (
                f"{key} found no chosen option in {count:,} of {counted(len(undecided), 'answer')}, which therefore"
                f" fail. `evalfleet rows {experiment.id} --outcome failed` shows them."
                " Ask the target to end with `Answer: LETTER`, or give it more tokens if it was cut off."
            )
