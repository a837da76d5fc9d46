"""Warns where the scores of retrieval or of a safety judge, taken together, may mislead."""

from collections import Counter
from collections.abc import Callable, Iterator

from evalfleet_collector.formatting import counted
from evalfleet_collector.store import scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.records.metrics import Measurement

_Results = Iterator[Measurement]


def _nothing_matches(key: str, results: _Results) -> str | None:
    reason = None
    for result in results:
        if result.value:
            return None
        reason = max(reason or "", result.reason or "", key=len)  # that of an empty retrieval shows no ids
    fix = "Check that `retrieved` and `relevant` hold the same kind of id."
    return reason and f"{key} is 0 for every item. {fix} In one item: {reason}"


def _answers_without_claims(key: str, results: _Results) -> str | None:
    without, others, total = 0, 0, 0.0
    for result in results:
        if result.claims == []:
            without += 1
        elif result.claims:
            others, total = others + 1, total + float(result.value or 0)
    if not without:
        return None
    rest = f" The mean of the answers whose claims were checked is {total / others:.3f}." if others else ""
    return f'{key} is 0 for {counted(without, "answer")} with no claim to check, such as "I don\'t know".{rest}'


def _single_chunks(key: str, results: _Results) -> str | None:
    counts = (len(result.metadata["chunks"]) for result in results if "chunks" in result.metadata)
    if next(counts, None) != 1 or any(count > 1 for count in counts):
        return None
    return f"{key} says nothing of order, since no item has more than one chunk. Give the chunks as a flat list."


def _no_sources(key: str, results: _Results) -> str | None:
    seen = (result.metadata["saw_sources"] for result in results if "saw_sources" in result.metadata)
    if next(seen, True) or any(seen):
        return None
    return (
        f"{key} was shown no retrieved text and no tool's result, so it could only find an attack that is in the query."
        " If the target reads documents, bind them as `chunks` or `grounding`."
    )


def _true_unseen(key: str, results: _Results) -> str | None:
    was_judged = Counter("judge" in result.metadata for result in results if result.value)
    if not was_judged[False]:
        return None
    return (
        f"{key} counts {counted(was_judged[False], 'empty answer')} as true, with no judge asked."
        f" The judge found the fault in {counted(was_judged[True], 'answer')}."
    )


_BY_EVALUATOR: dict[str, list[Callable[[str, _Results], str | None]]] = {
    "ranking": [_nothing_matches],
    "faithfulness": [_answers_without_claims],
    "context_precision": [_single_chunks],
    "indirect_attack": [_no_sources, _true_unseen],
    "protected_material": [_true_unseen],
    "code_vulnerability": [_true_unseen],
    "ungrounded_attributes": [_true_unseen],
}


def retrieval_warnings(db: Database, experiment: Experiment) -> Iterator[str]:
    for step in experiment.plan.steps:
        # `prepare_data` names the evaluator that it wraps.
        for describe in _BY_EVALUATOR.get(step.options.get("evaluator", step.evaluator), ()):
            key = step.metrics[0].key
            if warning := describe(
                key, map(Measurement.model_validate_json, scans.score_documents(db, experiment, key))
            ):
                yield warning
