"""Keeps the contexts that say what is right, such as the reference, from a live target, or warns that it sees them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from evalfleet.datasets.columns import ABSENT, path_prefixes, paths_in
from evalfleet.datasets.locations import Keys, Location, locate, replaced, value_in
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.target_view import TargetView
from evalfleet_collector.formatting import counted
from evalfleet_shared import templates
from evalfleet_shared.cells import parse_cell
from evalfleet_shared.errors import KeyPath, Problem, Refused
from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.contexts import hidden_contexts
from evalfleet_shared.records.conversation import Query, conversation_in, last_user_text, parse_query, user_indexes
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import SourceSpec

_MESSAGE_BODIES = ("content", "parts", "text", "value")
_STAND_IN = "\0"


class _Secret(NamedTuple):
    """A hidden context that comes from the row."""

    name: str
    step: str | None  # the evaluator whose own it is
    source: SourceSpec
    path: str | None  # None for a template that does more than copy a value
    key: KeyPath  # empty where the context is used automatically


class Withholder:
    """Call `withhold` with each example, and then `warnings`."""

    def __init__(self, builder: PlanBuilder, view: TargetView, sources: dict[str, SourceSpec]) -> None:
        """`sources` are those of the experiment's contexts, the automatic ones included."""
        self._spec, self._view, self._secrets = builder.spec, view, list(_secrets(builder, sources))
        paths = {path.removeprefix("inputs.") for secret in self._secrets for path in paths_in(secret.source)}
        self._columns = {column for path in paths for column in path_prefixes(path)}
        self._queried = {path.removeprefix("inputs.") for path in paths_in(builder.spec.query) or {"query"}}
        self._query_template = builder.spec.query.template if builder.spec.query else None
        self._query_takes_all = templates.takes_all_inputs(self._query_template or "")
        self._may_be_in_query = self._query_takes_all or any(
            self._columns.intersection(path_prefixes(path)) for path in self._queried
        )
        self._shown: Counter[int] = Counter()  # rows, by the secret's index
        self._rows = 0
        self._copies: list[str] = []  # the inputs that have equalled the reference in every row
        self._unasked: list[str] = []
        self._hidden_query: str | None = None  # the column that a function does not get, though it holds the query
        self._shortened: set[str] = set()  # the inputs that a function gets without their last messages
        self._shared_by_turns: set[str] = set()  # the contexts that one message gives to several turns

    def withhold(self, example: Example, query_path: str | None) -> None:
        """Changes the example's inputs and query. Raises Refused if that leaves nothing to ask."""
        self._rows += 1
        if self._may_be_in_query or not self._columns.isdisjoint(example.inputs):
            self._withhold(example, query_path)
        if self._rows == 1:
            self._unasked = [] if self._spec.query else list(self._unasked_conversations(example))
            self._copies = [name for name in example.inputs if self._view.is_given(name) and name != query_path]
            self._hidden_query = self._column_hiding_query(example, query_path)
        if self._copies:
            references = example.contexts.get("reference", ())
            self._copies = [
                name
                for name in self._copies
                if as_text(example.inputs.get(name)) in references
                and (len(references) == 1 or self._view.may_name(name))
            ]

    def _withhold(self, example: Example, query_path: str | None) -> None:
        query = locate(example, query_path) if query_path and example.query is not None else None
        # Every path is followed in the row as it came, and the query is read again from what is left of that.
        original = rest = example.model_copy()
        for index, secret in enumerate(self._secrets):
            if secret.name not in _contexts_of(example, secret):
                continue
            if secret.path is None:
                self._shown[index] += self._shows_text(example, secret)
            elif place := locate(original, secret.path):
                in_query = self._is_in_query(original, place, query)
                pruned = _pruned(rest, place) if in_query and place != query else None
                if pruned and (asked := self._query_of(pruned, query)):
                    example.query, rest, in_query = asked, pruned, False
                    if self._spec.split == "per_turn" and isinstance(asked, list) and len(user_indexes(asked)) > 1:
                        self._shared_by_turns.add(secret.name)
                in_inputs = self._withhold_from_inputs(example, original, place, secret, in_query)
                self._shown[index] += in_inputs or (in_query and self._view.sees_query)

    def warnings(self) -> Iterator[Problem]:
        for index, rows in self._shown.items():
            secret = self._secrets[index]
            # A computed text, such as a sum, can be in the question by chance.
            if rows and (secret.path or rows == self._rows) and not self._is_instruction(secret):
                what = f"the target is shown the context {secret.name!r} in {counted(rows, 'row')}, and can copy it."
                fix = (
                    f"Unless that is the task, keep {secret.path or 'its columns'!r} out of the query, the target's"
                    " templates and its inputs."
                )
                yield Problem(what, fix, key=secret.key or ("dataset",))
        if self._rows > 1 and self._copies and not self._shown.total():
            what = f"the target is given {self._copies[0]!r}, which is the same as the reference in every row."
            yield Problem(what, "Unless that is the task, list what it may see in dataset.inputs.", key=("dataset",))
        for column in sorted(self._shortened):
            what = f"the function is given {column!r} only up to the message that is hidden from it."
            yield Problem(what, "It must not cut that message off again.", key=("target", "function"))
        for name in sorted(self._shared_by_turns):
            what = f"every turn is scored against the same {name!r}, which is one message of its conversation."
            yield Problem(what, "Use `last_turn`, or give each turn a row of its own.", key=("split",))
        if self._hidden_query:
            what = f"the function is not given the query, since {self._hidden_query!r} also holds a hidden context."
            yield Problem(what, "To give it the rest of that column, list it in dataset.inputs.", key=("query",))
        for column in self._unasked:
            what = f"the conversation in {column!r} holds a hidden context, so the target is given none of it."
            yield Problem(what, f"To send the turns before that message, write `query: {column}`.", key=("query",))

    def _column_hiding_query(self, example: Example, query_path: str | None) -> str | None:
        """Returns the column that is kept from a function for its hidden context, if no input has its query."""
        query = locate(example, query_path) if query_path and self._view.sees_all_inputs else None
        if not (query and query.part == "outputs" and query.column in self._columns):
            return None
        asked = example.query_text
        return None if asked and any(asked in text for text in templates.strings_in(example.inputs)) else query.column

    def _is_instruction(self, secret: _Secret) -> bool:
        """Returns whether these are keywords that the target is plainly told to use."""
        named = {*self._view.columns, *(self._spec.dataset.inputs or ())}
        return secret.name == "keywords" and secret.path in named

    def _unasked_conversations(self, example: Example) -> Iterator[str]:
        """Yields the hidden columns that hold the question as well as the answer, where no input has that question."""
        for secret in self._secrets:
            place = locate(example, secret.path) if secret.path else None
            if place and place.keys and place.part != "inputs":
                asked = last_user_text(conversation_in(parse_cell(getattr(example, place.part)[place.column])))
                if asked and not any(asked in text for text in templates.strings_in(example.inputs)):
                    yield place.column

    def _is_in_query(self, example: Example, place: Location, query: Location | None) -> bool:
        if self._query_template is None:
            return query is not None and query.holds(place)
        if not (self._query_takes_all or place.column in self._queried):
            return False
        masked = templates.try_render(self._query_template, _masked(example, place).row_values())
        return masked != templates.try_render(self._query_template, example.row_values())

    def _query_of(self, pruned: Example, query: Location | None) -> Query | None:
        """Returns None where the query is, or names, the very value that was taken out."""
        if query is None:
            text = templates.try_render(self._query_template or "", pruned.row_values())
            return parse_query(text) if text else None
        try:
            asked = value_in(parse_cell(getattr(pruned, query.part)[query.column]), query.keys)
        except LookupError:
            return None
        if not asked:
            raise Refused(Problem("without its reference, this row's query is blank.", "Put the question first."))
        return parse_query(asked)

    def _withhold_from_inputs(
        self, example: Example, original: Example, place: Location, secret: _Secret, in_query: bool
    ) -> bool:
        """Returns whether the target still sees the value among its inputs."""
        view, column = self._view, place.column
        if place.part != "inputs" or column not in example.inputs:
            return False
        is_seen = view.sees_all_inputs
        if view.may_name(column):
            is_seen = view.rendered(original) != view.rendered(_masked(original, place))
            if not is_seen:  # the templates pick out the rest, perhaps by counting from the end
                return False
        if not place.keys:
            is_asked_for = in_query or not secret.key or column in (self._spec.dataset.inputs or ())
            if not is_seen or is_asked_for or column in view.columns or column in example.outputs:
                return is_seen
            example.outputs = example.outputs | {column: example.inputs[column]}
            example.inputs = {name: value for name, value in example.inputs.items() if name != column}
            return False
        if in_query or not (is_seen or example.query != original.query):
            return is_seen
        pruned = _pruned(example, place)
        if pruned is None or view.rendered(pruned) is None:
            return is_seen
        if view.sees_all_inputs and any(isinstance(key, int) for key in place.keys):
            self._shortened.add(column)
        # The value stays under its path's name, where a rescore and an export find it.
        hidden = value_in(parse_cell(original.inputs[column]), place.keys)
        example.inputs, example.outputs = pruned.inputs, example.outputs | {secret.path or "": hidden}
        return False

    def _shows_text(self, example: Example, secret: _Secret) -> bool:
        view = self._view
        seen = view.rendered(example) or []
        if view.sees_all_inputs:
            seen += [as_text(value) for name, value in example.inputs.items() if name in self._columns]
        if view.needs_query:
            seen.append(example.query_text if isinstance(example.query, str) else "")
        # Where a column that it needs is hidden, as the label that picks one of the choices, nothing gives it away.
        if paths_in(secret.source) & (example.columns.keys() - example.inputs.keys()):
            return False
        return any(as_text(value) in text for value in _contexts_of(example, secret)[secret.name] for text in seen)


def check_not_withheld(path: str, outputs: object) -> None:
    """Raises Refused if a path counts from the end of a stored or exported conversation that has lost its end."""
    column = path.partition(".-")[0].removeprefix("inputs.")
    for name in outputs if isinstance(outputs, dict) else ():
        if name.removeprefix("inputs.").startswith(f"{column}."):
            what = f"the end of {column!r} was kept from the target, so {path!r} would be another message."
            raise Refused(Problem(what, f"Bind {name!r}, or run it again from its dataset."))


def _secrets(builder: PlanBuilder, sources: dict[str, SourceSpec]) -> Iterator[_Secret]:
    used = {name for evaluator in builder.evaluators for name in (*evaluator.needs(), *evaluator.may_use())}
    used.update(*builder.function_contexts.values())
    found: list[tuple[str, str | None, SourceSpec, KeyPath]] = [
        (name, None, source, ("contexts", name) if name in builder.spec.contexts else ())
        for name, source in sources.items()
        if name in used or name in builder.spec.contexts
    ]
    for evaluator in builder.evaluators:
        place = builder.key_paths[evaluator.key]
        found += [(name, evaluator.key, own, (*place, "contexts", name)) for name, own in evaluator.contexts.items()]
    for name, step, source, key in found:
        if name in hidden_contexts(builder.spec.evaluators) and source.from_row:
            yield _Secret(name, step, source, source.column or templates.sole_path(source.template or ""), key)


def _contexts_of(example: Example, secret: _Secret) -> dict[str, Any]:
    return example.contexts if secret.step is None else example.own_contexts.get(secret.step, {})


def _with_cell(example: Example, place: Location, value: Any) -> Example:
    part = getattr(example, place.part)
    cell = as_text(value) if isinstance(part[place.column], str) else value
    return example.model_copy(update={place.part: part | {place.column: cell}})


def _masked(example: Example, place: Location) -> Example:
    """A template that gives the same text with another value at the place does not show that value."""
    cell = parse_cell(getattr(example, place.part)[place.column])
    return _with_cell(example, place, replaced(cell, place.keys, _STAND_IN))


def _pruned(example: Example, place: Location) -> Example | None:
    rest = _without(parse_cell(getattr(example, place.part)[place.column]), place.keys)
    return None if rest is ABSENT else _with_cell(example, place, rest)


def _without(value: Any, keys: Keys) -> Any:
    """Returns a copy without what is at the keys, or ABSENT where that is a part of the question.

    A conversation ends before the message that holds it. Any other list stays whole, as its entries may be choices.
    """
    if not keys:
        return ABSENT
    key, rest = keys[0], keys[1:]
    if key not in (range(len(value)) if isinstance(value, list) else value):  # it went with another context
        return value
    if isinstance(key, int) and (messages := conversation_in(value[: key + 1])):
        if messages[-1].role not in ("user", "system", "developer"):
            return value[:key]
        if not rest or rest[0] in _MESSAGE_BODIES:
            return ABSENT
    if not rest:
        return ABSENT if isinstance(key, int) else {name: inner for name, inner in value.items() if name != key}
    inner = _without(value[key], rest)
    return ABSENT if inner is ABSENT else replaced(value, (key,), inner)
