"""Warns where conversations with a simulated user did not run their course, or may be misread."""

from collections import Counter
from collections.abc import Iterator

from evalfleet_collector.store import scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.records.answers import Answer


def conversation_warnings(db: Database, experiment: Experiment) -> Iterator[str]:
    spec, endings, resumed, repeating = experiment.plan.spec, Counter[str | None](), 0, 0
    for document in scans.answer_documents(db, experiment) if spec.user else ():
        if simulation := Answer.model_validate_json(document).simulation:
            endings[simulation.ended] += 1
            resumed += simulation.resumed
            repeating += simulation.repeats_calls

    def share(count: int) -> str:
        return f"In {count:,} of {endings.total():,} conversations"

    if count := endings["max_turns"]:
        yield f"{share(count)}, `user.max_turns` ran out before the user was done. They are scored as they stand."
    if count := endings["tool_call"]:
        yield (
            f"{share(count)}, the target ended on a tool call that has no result. They are scored as they stand."
            " Give it tools that run, or raise `target.max_turns`."
        )
    if repeating:
        yield (
            f"{share(repeating)}, each turn's tool calls begin with all those of the turn before, and are scored as"
            " made again. If the target reports every call of its session, have it report only the latest turn's."
        )
    if resumed and spec.target and (spec.target.tools or not spec.target.model):
        yield (
            f"{share(resumed)}, the run was interrupted, and went on from the stored turns. If the target or its"
            " tools remember anything between turns, set `target.stateful: true`, so that such a one starts again."
        )
