"""Finds the examples that have the same id in two experiments, but not the same content."""

import json
from array import array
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
from evalfleet_shared.cells import parse_cell
from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.contexts import retrieved_contexts

_FIRST_IDS = 3
_MAX_NAME_LENGTH = 60


@dataclass
class Edits:
    count: int = 0
    replaced: int = 0  # of those, the ones that are plainly other examples, as when ids are row numbers
    retrievals: int = 0  # and the ones that differ only in what was retrieved for a recorded answer
    passages: int = 0  # or only in the retrieved contexts that the rows hold for a live target
    other_field: str | None = None  # the first input or output to differ, which code or a prompt may read
    has_images: bool = False  # some have other images
    first_ids: list[str] = field(default_factory=list)
    positions: "array[int]" = field(default_factory=lambda: array("q"))  # of all of them, in the candidate
    retrieval_positions: "array[int]" = field(default_factory=lambda: array("q"))

    def __str__(self) -> str:
        ids = ", ".join([*self.first_ids, "..."] if self.count > _FIRST_IDS else self.first_ids)
        what = "the inputs, outputs or contexts" if self.other_field else "the query or contexts"
        what = what.replace("the", "the images,") if self.has_images else what
        such_as = f", such as in {shorten(self.other_field, _MAX_NAME_LENGTH)!r}" if self.other_field else ""
        return f"{what} of {counted(self.count, 'example')} ({ids}){such_as}"


@dataclass
class _Question:
    query: Any = None
    contexts: Any = None
    own_contexts: Any = None
    outputs: Any = None
    scenario: Any = None
    images: Any = None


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
    sides, target = (pairing.base, pairing.candidate), pairing.candidate.plan.spec.target
    # Where answers are recorded, they and their figures may be among the inputs.
    are_live = all(side.plan.spec.target and not side.plan.spec.target.column for side in sides)
    question = TypeAdapter[_Question](_LiveQuestion if are_live else _Question)
    parse_question = question.validator.validate_json  # quicker than reading a whole example
    retrieved = {name for side in sides for name in retrieved_contexts(side.plan.spec.evaluators)}
    outputs = set(retrieved if target is None or target.column else ())
    recorded = {side.plan.spec.target.column or "" for side in sides if side.plan.spec.target} - {""}
    recorded_or_retrieved = recorded.union(*map(_retrieved_columns, sides))
    # Another column, as of smaller copies, is a change to the target.
    have_one_image_column = len({side.plan.spec.target and side.plan.spec.target.images for side in sides}) == 1
    edits, former_queries, reworded = Edits(), set(), []
    for start in range(0, len(pairing.in_base), DOCUMENTS_PAGE):
        page = slice(start, start + DOCUMENTS_PAGE)
        before = example_documents_at(pairing.db, pairing.base, pairing.in_base[page].tolist())
        positions = pairing.in_candidate[page].tolist()
        after = example_documents_at(pairing.db, pairing.candidate, positions)
        for position, old_json, new_json in zip(positions, before, after, strict=True):
            if old_json == new_json or (
                (asked := parse_question(new_json)) == parse_question(old_json) and asked.query
            ):
                continue
            old, new = json.loads(old_json), json.loads(new_json)
            has_other_images = have_one_image_column and _image_urls(old) != _image_urls(new)
            has_other_query, other_contexts = has_other_images or _asked(old) != _asked(new), _other_contexts(old, new)
            ignored = recorded_or_retrieved if other_contexts else recorded
            other_fields = [] if has_other_query else _other_fields(old, new, are_live, ignored)
            if not (has_other_query or other_contexts or other_fields):
                continue
            edits.count += 1
            edits.positions.append(position)
            if len(edits.first_ids) < _FIRST_IDS:
                edits.first_ids.append(new["id"])
            edits.has_images |= has_other_images
            if has_other_query:
                former_queries.add(hash(repr(_asked(old))))
                reworded.append((hash(repr(_asked(new))), has_other_images or bool(other_contexts - outputs)))
            elif other_contexts.issubset(retrieved):
                if other_fields:
                    edits.other_field = edits.other_field or other_fields[0]
                elif other_contexts <= outputs:
                    edits.retrievals += 1
                    edits.retrieval_positions.append(position)
                else:
                    edits.passages += 1
    edits.replaced = sum(has_other_contexts or query in former_queries for query, has_other_contexts in reworded)
    return edits


def _asked(example: dict[str, Any]) -> Any:
    """What a simulated user is told takes the place of a query."""
    scenario = example.get("scenario", {})
    return example.get("query"), scenario.get("instructions"), scenario.get("script")


def _image_urls(example: dict[str, Any]) -> list[str]:
    return [image["url"] for image in example.get("images") or ()]


def _retrieved_columns(experiment: Experiment) -> Iterator[str]:
    """Yields the paths that the retrieved contexts may have been read from."""
    names = retrieved_contexts(experiment.plan.spec.evaluators)
    yield from (spelling for name in names for spelling in (name, name.title(), name.upper()))
    for sources in (experiment.plan.spec.contexts, *(step.contexts for step in experiment.plan.steps)):
        for source in (sources[name] for name in names if name in sources):
            if source.column:
                yield source.column
            elif source.template and not experiment.imported:  # analysing a template evaluates its constants
                path = templates.sole_path(source.template)
                yield from [path] if path else templates.columns(source.template) - {"inputs", "outputs"}


def _without(cell: Any, paths: set[str]) -> Any:
    """Returns an object without what is at the dotted paths. A list that a path leads into goes whole."""
    kept = {}
    for name, value in cell.items():
        if inner := {path.removeprefix(f"{name}.") for path in paths if path.startswith(f"{name}.")}:
            value = _without(parsed, inner) if isinstance(parsed := parse_cell(value), dict) else None
        if name not in paths:
            kept[name] = value
    return kept


def _other_fields(old: dict[str, Any], new: dict[str, Any], with_inputs: bool, ignored: set[str]) -> list[str]:
    """A column that only one side has, such as a first reference, is no edit. Nor is renaming the only output."""
    inputs = old.get("inputs", {}) | new.get("inputs", {})
    paths = {path.removeprefix("inputs.") for path in ignored}
    # As in a source's path, a name that both parts have means the input.
    of_outputs = {
        path.removeprefix("outputs.") for path in paths if inputs.keys().isdisjoint([path, path.split(".")[0]])
    }
    before, after = (_without(side.get("outputs", {}), of_outputs) for side in (old, new))
    is_renamed = len(before) == 1 and [*before.values()] == [*after.values()]
    if before and after and before != after and not is_renamed:
        return [name for name in before | after if before.get(name, ...) != after.get(name, ...)]
    before, after = (_without(side.get("inputs", {}), paths) for side in (old, new))
    return [name for name in before if with_inputs and name in after and before[name] != after[name]]


def _other_contexts(old: dict[str, Any], new: dict[str, Any]) -> set[str]:
    parts = ("contexts", "own_contexts") if new.get("query") else ("contexts", "own_contexts", "inputs")
    sides = [(old.get(part, {}), new.get(part, {})) for part in parts]
    return {name for before, after in sides for name in before.keys() & after.keys() if before[name] != after[name]}
