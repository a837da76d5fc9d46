"""Finds contexts and columns that were probably meant to be a built-in context, and references that are the answer."""

import re
from collections.abc import Iterator

from evalfleet.datasets.columns import path_prefixes, paths_in
from evalfleet.datasets.locations import Location, locate
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.context_names import context_like
from evalfleet.plans.coverage import Coverage
from evalfleet.plans.target_view import TargetView
from evalfleet_shared import templates
from evalfleet_shared.cells import parse_cell
from evalfleet_shared.errors import KeyPath, Problem, suggest
from evalfleet_shared.records.contexts import ANY_CONTEXT, BUILT_IN_CONTEXTS, HIDDEN_FROM_TARGET, has_ranking
from evalfleet_shared.records.conversation import conversation_in
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import SourceSpec
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.functions.function import Function
from evalfleet_worker.evaluators.judges.base import Judge
from evalfleet_worker.user_code import UserCode

# As keys under `contexts` these mean the reference, but a column of such a name is as often an input.
_ALSO_INPUTS = ("answer", "answers", "label", "target", "solution", "keyword", "ref", "tool", "chunk")
_ANSWER_KEY = re.compile(
    r"(?i)(reference|expected|gold(en)?|ground.?truth)s?"
    r"($|.?(answer|output|response|result|label|solution|text|context|passage|doc|chunk|fact|tool))"
)


def misnamed_contexts(builder: PlanBuilder, view: TargetView, coverage: Coverage) -> Iterator[Problem]:
    """Yields warnings of a context's name that nothing uses, of a context that is missed, and of an exposed answer."""
    spec = builder.spec
    sees_all = view.sees_all_inputs or view.prints_all_inputs
    exposed = set(coverage.inputs) - view.columns - set(spec.dataset.inputs or ()) if sees_all else set()
    bound: set[str] = set()
    for key, source in builder.sources():
        columns = {column for path in paths_in(source) for column in path_prefixes(path.removeprefix("inputs."))}
        bound |= columns
        name = str(key[-1])
        if key == ("query",) or not (meant := context_like(name)):
            continue
        fix = f"Did you mean {meant!r}?"
        if not any(_uses(builder, evaluator, name) for evaluator in _users(builder, key)):
            yield Problem("no evaluator uses a context of this name.", fix, key=key)
        elif meant in HIDDEN_FROM_TARGET and columns & exposed:
            what = f"the target is given this column, since only {', '.join(HIDDEN_FROM_TARGET)} are hidden from it."
            yield Problem(what, f"{fix} Or list what it may see in dataset.inputs.", key=key)

    named = bound | view.columns | {builder.target.column, *(name for e in builder.evaluators for name in _named_by(e))}
    named.update(spec.dataset.inputs or ())
    for column, first_value in coverage.columns.items():
        if column in named or column.lower() in _ALSO_INPUTS or not (meant := context_like(column)):
            continue
        fix = f"If it is that, bind it with `contexts: {{{meant}: {column}}}`."
        missing = [
            e.key for e in builder.evaluators if meant in _optional(builder, e) and not coverage.can_have(e, meant)
        ]
        # A function reads the inputs that it chooses, so only an answer that is bound nowhere is a likely mistake.
        is_bound = (None, meant) in coverage.contexts and view.sees_all_inputs
        if meant in HIDDEN_FROM_TARGET and column in exposed and not is_bound:
            what = f"the target is given the column {column!r}, which looks like the context {meant!r}."
            yield Problem(what, f"{fix} Or list what the target may see in dataset.inputs.", key=("dataset",))
        elif missing and column not in coverage.inferred and first_value not in (None, "", []):
            what = f"is given no {meant!r}, though the column {column!r} looks like that context."
            yield Problem(what, fix, key=builder.key_paths[missing[0]])
        elif meant == "reference" and coverage.inferred and column not in coverage.inferred:
            what = (
                f"the output {min(coverage.inferred)!r} is the reference, though the column {column!r} looks like it."
            )
            yield Problem(what, "Name the right one, as in `contexts: {reference: COLUMN}`.", key=("dataset",))

    for evaluator in builder.evaluators:
        for name in evaluator.model_dump().get("uses") or ():
            if name not in BUILT_IN_CONTEXTS and not coverage.can_have(evaluator, name):
                fix = suggest(name, [*BUILT_IN_CONTEXTS, *coverage.columns])
                yield Problem(f"no row has the context {name!r}.", fix, key=(*builder.key_paths[evaluator.key], "uses"))


def fixed_rankings(builder: PlanBuilder, view: TargetView, coverage: Coverage) -> Iterator[Problem]:
    """Yields a warning where `ranking` scores a column, though a live target may do the retrieving."""
    shared = builder.spec.contexts
    for evaluator in builder.evaluators if view.is_live and ANY_CONTEXT not in shared else ():
        source = evaluator.contexts.get("retrieved") or shared.get("retrieved")
        is_fixed = source.from_row if source else bool(coverage.contexts & {(None, "retrieved"), (None, "chunks")})
        if is_fixed and has_ranking([evaluator.name]):
            what = "scores what the dataset says was retrieved, so nothing that the target does can change it."
            fix = "To score the target's own results, write `contexts: {retrieved: {output: PATH}}`."
            yield Problem(what, fix, key=builder.key_paths[evaluator.key])


def answers_in_query(builder: PlanBuilder, coverage: Coverage) -> Iterator[Problem]:
    """Yields a warning where no query is named, so that judges take a column of right answers for a part of it."""
    target, inputs = builder.spec.target, coverage.inputs_as_query
    if builder.spec.query or (target and target.model) or len(inputs) < 2:  # a model's prompt is the query
        return
    if (keys := sorted(filter(_ANSWER_KEY.match, inputs))) and any(map(_sees_query, builder.evaluators)):
        what = f"no query is named, so judges are shown all the inputs as the query, with the column {keys[0]!r}."
        yield Problem(what, "Name the question's column with `query:`.", key=("dataset",))


def _sees_query(evaluator: Evaluator) -> bool:
    shown = getattr(evaluator, "shows", ["conversation"])  # one that gathers its own material takes that
    return isinstance(evaluator, Judge) and ("query" in shown or "conversation" in shown)


def function_contexts(builder: PlanBuilder, code: UserCode, may_import: bool) -> dict[str, list[str]]:
    functions = [evaluator for evaluator in builder.evaluators if isinstance(evaluator, Function)]
    return {function.key: function.contexts_taken(code, may_import) for function in functions}


def _users(builder: PlanBuilder, key: KeyPath) -> list[Evaluator]:
    """Returns the evaluators that can be given the source at this key."""
    return [each for each in builder.evaluators if key[:-2] in ((), builder.key_paths[each.key])]


def _optional(builder: PlanBuilder, evaluator: Evaluator) -> tuple[str, ...]:
    return (*evaluator.may_use(), *builder.function_contexts.get(evaluator.key, ()))


def _uses(builder: PlanBuilder, evaluator: Evaluator, name: str) -> bool:
    return not {name, ANY_CONTEXT}.isdisjoint((*evaluator.needs(), *_optional(builder, evaluator)))


def _named_by(evaluator: Evaluator) -> set[str]:
    criteria = evaluator.model_dump()["criteria"] if evaluator.name == "rubric" else ""
    return {*evaluator.needs(), *evaluator.may_use(), *templates.columns(criteria)}


class OwnReferenceCheck:
    """Finds a recorded answer that is its own reference. Call `note` with each example, and then `warnings`."""

    def __init__(self, builder: PlanBuilder, shared: SourceSpec | None) -> None:
        """`shared` is the source of the experiment's reference, if that comes from the row."""
        column = builder.target.column
        response = builder.spec.target.response if builder.spec.target else None
        self._answer_path = f"{column}.{response}" if response else column
        # Each evaluator stays here for as long as its reference has been the answer in every row that has both.
        self._suspects = {
            evaluator.key: path
            for evaluator in builder.evaluators
            if column and "reference" in (*evaluator.needs(), *_optional(builder, evaluator))
            if (source := evaluator.contexts.get("reference", shared)) and source.from_row
            if (path := source.column or templates.sole_path(source.template or ""))
        }
        self._found: set[str] = set()

    def note(self, example: Example) -> None:
        if not self._suspects or (answer := locate(example, self._answer_path or "")) is None:
            return
        for key, path in list(self._suspects.items()):
            reference = locate(example, path)
            if reference and (reference.holds(answer) or _is_last_turn(example, answer, reference)):
                self._found.add(key)
            elif reference or "reference" in example.contexts:
                del self._suspects[key]

    def warnings(self) -> Iterator[Problem]:
        for path in (path for key, path in self._suspects.items() if key in self._found):
            what = f"the recorded answer is its own reference, {path!r}, so it cannot be found wrong."
            fix = "Unless this is a test of the evaluators, name another column for one of them."
            yield Problem(what, fix, key=("target", "column"))


def _is_last_turn(example: Example, answer: Location, reference: Location) -> bool:
    """Returns whether the reference is the text of the last message of the recorded conversation."""
    if not answer.holds(reference):
        return False
    inside = reference.keys[len(answer.keys) :]
    recorded = parse_cell(example.recorded)
    if inside[:1] == ("messages",) and isinstance(recorded, dict):
        recorded, inside = recorded["messages"], inside[1:]
    is_last = isinstance(recorded, list) and inside[:1] == (len(recorded) - 1,)
    return is_last and inside[1:2] in ((), ("content",), ("value",), ("parts",)) and bool(conversation_in(recorded))
