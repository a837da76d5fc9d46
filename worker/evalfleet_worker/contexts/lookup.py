"""Finds an item's contexts among what is already known: its row, the plan, its answer and the sources that have run."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol

from evalfleet_shared.json_values import get_path
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.contexts import ANY_CONTEXT, Contexts, is_empty, retrieved_contexts
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import SourceSpec
from evalfleet_shared.spec.plan import Plan, Step
from evalfleet_worker.case import Case
from evalfleet_worker.contexts.sets import Unordered, with_sets_marked
from evalfleet_worker.contexts.splitting import split
from evalfleet_worker.errors import StepError

_IN_ORDER = {"ranking": "retrieved", "context_precision": "chunks"}  # the context whose order each evaluator scores


class ContextConsumer(Protocol):
    """The part of an evaluator that declares its contexts."""

    def needs(self) -> tuple[str, ...]: ...
    def may_use(self) -> tuple[str, ...]: ...


class SourcePending(Exception):
    """A context's source has to be called first."""

    def __init__(self, source: SourceSpec) -> None:
        self.source = source


def call_key(source: SourceSpec) -> str:
    """Returns a key that is equal for sources which take different parts of one result, so they share a call."""
    return source.http.model_dump_json(exclude={"response"}) if source.http else source.function or ""


def select_part(result: Any, source: SourceSpec) -> Any:
    path = source.response or (source.http.response if source.http else None)
    try:
        return get_path(result, path) if path and result is not None else result
    except LookupError:
        raise StepError(f"its result has no {path!r}") from None


class Lookup:
    """One step's view of an item's contexts. Its methods raise StepError, or SourcePending."""

    def __init__(self, plan: Plan, step: Step, case: Case, results: dict[str, Any]) -> None:
        """`results` holds, by `call_key`, what each source that has run returned, or its StepError."""
        self._step, self._example, self._answer, self._results = step, case.example, case.answer, results
        self._sources = plan.spec.contexts | step.contexts
        self._retrievals = retrieved_contexts([step.evaluator])
        self.warning: str | None = None

    def declared_by(self, evaluator: ContextConsumer) -> Contexts:
        needs = evaluator.needs()
        values = {name: self._value(name, required=name in needs) for name in (*needs, *evaluator.may_use())}
        contexts = _typed(values)
        present = contexts.to_dict() if needs else {}
        for name in needs:
            if name not in present and not (name in self._retrievals and values[name] == []):
                raise StepError(self._absence_message(name, values[name]))
            if isinstance(values[name], Unordered) and _IN_ORDER.get(self._step.evaluator) == name:
                raise StepError(f"the context {name!r} is a set, which has no order. Give a list, with the best first")
        return contexts

    def named(self, names: Iterable[str]) -> Contexts:
        """Returns the named contexts that are present, or all of them if none is named."""
        values = {}
        for name in names or self._all_names():
            try:
                values[name] = self._value(name, required=True)
            except StepError:
                if not self._answer.error:  # else the source most likely failed because there is no answer
                    raise
        return _typed(values)

    def _all_names(self) -> list[str]:
        contexts = self._wildcard(None, required=not self._answer.error)
        names = [*self._example.contexts, *self._sources, *contexts, "grounding", "tools"]
        return [name for name in dict.fromkeys(names) if name != ANY_CONTEXT]

    def _value(self, name: str, required: bool) -> Any:
        if source := self._sources.get(name):
            value = self._from_source(name, source)
        else:
            default = self._example.contexts.get(name, (self._answer.tools or None) if name == "tools" else None)
            has_chunks = "chunks" in self._sources or "chunks" in self._example.contexts
            has_fallback = has_chunks and self._defaults_to_chunks(name)
            fetched = self._wildcard(name, required and default is None and not has_fallback).get(name)
            value = default if fetched is None else fetched
        # The ids of documents count even where their texts are left out.
        has_ids = name == "retrieved" and isinstance(value, list) and any(isinstance(each, dict) for each in value)
        if name in self._retrievals and value is not None and not has_ids and is_empty(value):
            value = []  # a blank cell never gets here, so a blank text is a join of no passages
        if name == "grounding" and (value is None or (value == [] and not source)):
            chunks = self._value("chunks", required and value is None)
            return value if chunks is None else chunks
        if value is None and not source and self._defaults_to_chunks(name):
            return self._value("chunks", required)
        return value

    def _defaults_to_chunks(self, name: str) -> bool:
        return name != "chunks" and name in self._retrievals

    def _from_source(self, name: str, source: SourceSpec) -> Any:
        if source.from_row:
            if name in self._step.contexts:
                return self._example.own_contexts.get(self._step.key, {}).get(name)
            return self._example.contexts.get(name)
        if source.output is not None:
            try:
                return get_path(with_sets_marked(self._answer.outputs, self._answer.sets), source.output)
            except LookupError:
                return None
        try:
            return self._result(source) if source.is_fetched else source.value
        except StepError as error:
            raise StepError(f"the source of the context {name!r} failed: {error}") from error

    def _wildcard(self, name: str | None, required: bool) -> dict[str, Any]:
        """Returns the contexts of the `*` source. If that fails, only a step that requires it fails."""
        if (source := self._sources.get(ANY_CONTEXT)) is None:
            return {}
        try:
            contexts = self._result(source)
            if not isinstance(contexts, dict | None):
                raise StepError(f"it should return a dict of contexts by name, not a {type(contexts).__name__}")
            return contexts or {}
        except StepError as error:
            if required:
                what = f"the context {name!r}" if name else "the contexts"
                raise StepError(f"the source of {what} failed: {error}") from error
            self.warning = f"Scored without the contexts' function, which failed: {error}"
            return {}

    def _result(self, source: SourceSpec) -> Any:
        if (key := call_key(source)) not in self._results:
            raise SourcePending(source)
        if isinstance(result := self._results[key], StepError):
            raise result
        return select_part(result, source)

    def _absence_message(self, name: str, value: object) -> str:
        source = self._sources.get(name) or (self._sources.get("chunks") if self._defaults_to_chunks(name) else None)
        if source is None or source.from_row:
            return f"this row lacks the context {name!r}"
        if source.output is not None and value is None:
            return f"this item lacks the context {name!r}: the target's outputs have no {source.output!r}"
        return f"this item lacks the context {name!r}: its source gave nothing"


def _typed(values: dict[str, Any]) -> Contexts:
    try:
        return Contexts.of(values)
    except ValueError as error:
        raise StepError(str(error)) from None


def known_case(
    plan: Plan, step: Step, evaluator: ContextConsumer, example: Example, repetition: int, answer: Answer
) -> Case | None:
    """Returns the case that a worker would score, or None if it would make a call first or score nothing."""
    if ":" in plan.spec.split or answer.error:
        return None
    try:
        case = split(Case(example, repetition, answer, answer.response), plan.spec.split)
        return replace(case, contexts=Lookup(plan, step, case, {}).declared_by(evaluator))
    except (StepError, SourcePending):
        return None
