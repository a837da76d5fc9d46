"""Finds the examples that have the same id in two experiments, but not the same content."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from evalfleet_collector.analysis.comparison.pairing import Pairing
from evalfleet_collector.analysis.summary.values import cached
from evalfleet_collector.formatting import counted
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.scans import DOCUMENTS_PAGE, example_documents_at
from evalfleet_shared import templates
from evalfleet_shared.records.contexts import RETRIEVED

_FIRST_IDS = 3


@dataclass
class Edits:
    count: int = 0
    replaced: int = 0  # of those, the ones that are plainly other examples, as when ids are row numbers
    retrievals: int = 0  # and the ones that differ only in what was retrieved for a recorded answer
    passages: int = 0  # or only in the retrieved contexts that the rows hold for a live target
    other_fields: int = 0  # and the ones that differ in inputs or outputs that code or a prompt may read
    first_ids: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        ids = ", ".join([*self.first_ids, "..."] if self.count > _FIRST_IDS else self.first_ids)
        what = "the inputs, outputs or contexts" if self.other_fields else "the query or contexts"
        return f"{what} of {counted(self.count, 'example')} ({ids})"


@dataclass
class _Question:
    query: Any = None
    contexts: Any = None
    own_contexts: Any = None
    outputs: Any = None


@dataclass
class _LiveQuestion(_Question):
    inputs: Any = None


def edits_of(pairing: Pairing) -> Edits:
    base, candidate = pairing.base, pairing.candidate
    if base.dataset_digest and base.dataset_digest == candidate.dataset_digest:
        return Edits()
    return cached(candidate, ("edits", base.key), lambda: _read(pairing))


def _read(pairing: Pairing) -> Edits:
    """Recorded answers are meant to differ, and a query alone may be reworded on purpose."""
    target = pairing.candidate.plan.spec.target
    # Where answers are recorded, they and their figures may be among the inputs.
    are_live = all(
        side.plan.spec.target and not side.plan.spec.target.column for side in (pairing.base, pairing.candidate)
    )
    question = TypeAdapter[_Question](_LiveQuestion if are_live else _Question)
    parse_question = question.validator.validate_json  # quicker than reading a whole example
    outputs = set(RETRIEVED if target is None or target.column else ())
    retrieved = {name.casefold() for side in (pairing.base, pairing.candidate) for name in _retrieved_columns(side)}
    edits, former_queries, reworded = Edits(), set(), []
    for start in range(0, len(pairing.in_base), DOCUMENTS_PAGE):
        page = slice(start, start + DOCUMENTS_PAGE)
        before = example_documents_at(pairing.db, pairing.base, pairing.in_base[page].tolist())
        after = example_documents_at(pairing.db, pairing.candidate, pairing.in_candidate[page].tolist())
        for old_json, new_json in zip(before, after, strict=True):
            if old_json == new_json or (
                (asked := parse_question(new_json)) == parse_question(old_json) and asked.query
            ):
                continue
            old, new = json.loads(old_json), json.loads(new_json)
            has_other_query, other_contexts = old.get("query") != new.get("query"), _other_contexts(old, new)
            if not (has_other_query or other_contexts or _has_other_fields(old, new, are_live)):
                continue
            edits.count += 1
            if len(edits.first_ids) < _FIRST_IDS:
                edits.first_ids.append(new["id"])
            if has_other_query:
                former_queries.add(hash(repr(old.get("query"))))
                reworded.append((hash(repr(new.get("query"))), bool(other_contexts - outputs)))
            elif not other_contexts:
                edits.other_fields += 1
            elif other_contexts.issubset(RETRIEVED):
                if _has_other_fields(_without(old, retrieved), _without(new, retrieved), are_live):
                    edits.other_fields += 1
                elif other_contexts <= outputs:
                    edits.retrievals += 1
                else:
                    edits.passages += 1
    edits.replaced = sum(has_other_contexts or query in former_queries for query, has_other_contexts in reworded)
    return edits


def _retrieved_columns(experiment: Experiment) -> Iterator[str]:
    """Yields the columns that the retrieved contexts may have been read from."""
    yield from RETRIEVED
    for sources in (experiment.plan.spec.contexts, *(step.contexts for step in experiment.plan.steps)):
        for source in (sources[name] for name in RETRIEVED if name in sources):
            if source.column:
                yield from (source.column, *source.column.split("."))
            elif source.template and not experiment.imported:  # analysing a template evaluates its constants
                yield from templates.columns(source.template)


def _without(example: dict[str, Any], columns: set[str]) -> dict[str, Any]:
    return {
        part: {name: value for name, value in example.get(part, {}).items() if name.casefold() not in columns}
        for part in ("inputs", "outputs")
    }


def _has_other_fields(old: dict[str, Any], new: dict[str, Any], with_inputs: bool) -> bool:
    """A column that only one side has, such as a first reference, is no edit. Nor is renaming the only output."""
    before, after = old.get("outputs"), new.get("outputs")
    if before and after and before != after and (len(before) > 1 or [*before.values()] != [*after.values()]):
        return True
    before, after = old.get("inputs", {}), new.get("inputs", {})
    return with_inputs and any(before[name] != after[name] for name in before.keys() & after.keys())


def _other_contexts(old: dict[str, Any], new: dict[str, Any]) -> set[str]:
    parts = ("contexts", "own_contexts") if new.get("query") else ("contexts", "own_contexts", "inputs")
    sides = [(old.get(part, {}), new.get(part, {})) for part in parts]
    return {name for before, after in sides for name in before.keys() & after.keys() if before[name] != after[name]}
