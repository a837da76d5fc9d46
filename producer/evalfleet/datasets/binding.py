"""Makes examples of rows: which columns are the inputs, the query, the contexts and the id."""

from collections.abc import Iterable
from typing import Any

from evalfleet.datasets.readers import Row
from evalfleet.planning import Draft
from evalfleet_shared import templates
from evalfleet_shared.contexts import BUILT_IN_CONTEXTS, HIDDEN_FROM_TARGET, Contexts
from evalfleet_shared.conversation import is_conversation
from evalfleet_shared.errors import KeyPath, Problem, Refused, suggest
from evalfleet_shared.examples import Example
from evalfleet_shared.plain import as_text, dig, digest
from evalfleet_shared.spec import SourceSpec

MAX_ID_LENGTH = 500
ANY_CONTEXT = "*"  # under `contexts`: a function that returns several, by name

_ABSENT = object()


def _columns_of(source: SourceSpec) -> set[str]:
    if source.column is not None:
        return {source.column, source.column.partition(".")[0]}
    return templates.variables(source.template) if source.template else set()


class Binder:
    """Call `example` for each row, and then `problems` for what no row supplied."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._spec = draft, draft.spec
        spec = self._spec
        used = [name for evaluator in draft.evaluators for name in (*evaluator.needs(), *evaluator.may_use())]
        unasked = {name: SourceSpec(column=name) for name in (*BUILT_IN_CONTEXTS, *used)}
        self._sources = {name: source for name, source in (unasked | spec.contexts).items() if source.from_row}
        self._own_sources = {
            evaluator.key: own
            for evaluator in draft.evaluators
            if (own := {name: source for name, source in evaluator.contexts.items() if source.from_row})
        }
        bound = [pair for sources in (self._sources, *self._own_sources.values()) for pair in sources.items()]
        self._hidden = {
            column for name, source in bound if name in HIDDEN_FROM_TARGET for column in _columns_of(source)
        }
        self._hidden -= _columns_of(spec.query) if spec.query else set()
        self._context_columns = {column for _, source in bound for column in _columns_of(source)}
        self._id_column = spec.dataset.id or "id"
        recorded = _columns_of(SourceSpec(column=spec.target.column)) if spec.target.column else set()
        self._not_inputs = {self._id_column} | recorded
        self._columns: dict[str, None] = {}
        self._supplied: set[tuple[str | None, str]] = set()  # the step (None for all), and the context
        self._found_columns: set[str | None] = set()

    def example(self, row: Row) -> tuple[Example, bool]:
        """The example, and whether its id was given in the row. Raises Refused."""
        try:
            example = self._sorted(row.values)
            if len(self._columns) < 200:
                self._columns.update(dict.fromkeys(example.columns))
            values = example.row_values()
            self._bind_query(example, values)
            self._bind_target(example, values)
            example.contexts = self._contexts(None, self._sources, values)
            if (
                "reference" not in self._spec.contexts
                and "reference" not in example.contexts
                and self._lone_output(row)
            ):
                example.contexts |= Contexts.of({"reference": next(iter(example.outputs.values()))}).plain()
                self._supplied.add((None, "reference"))
            example.own_contexts = {key: self._contexts(key, own, values) for key, own in self._own_sources.items()}
            return example, self._bind_id(example, row.values, values)
        except Refused as refusal:
            raise Refused(*(Problem(p.what, p.fix, row.where) for p in refusal.problems)) from None
        except ValueError as error:
            raise Refused(Problem(f"{error}.", where=row.where)) from None

    def problems(self) -> Iterable[Problem]:
        spec = self._spec
        named: list[tuple[KeyPath, str | None]] = [(("contexts", name), s.column) for name, s in spec.contexts.items()]
        for evaluator in self._draft.evaluators:
            place = self._draft.places[evaluator.key]
            named += [((*place, "contexts", name), source.column) for name, source in evaluator.contexts.items()]
        named += [(("target", "column"), spec.target.column)]
        absent = [(key, column) for key, column in named if column and column not in self._found_columns]
        absent += [(("dataset", "lists"), column) for column in spec.dataset.lists if column not in self._columns]
        absent += [
            (("dataset", "inputs"), column) for column in spec.dataset.inputs or () if column not in self._columns
        ]
        if absent:
            return [Problem(f"no row has the column {c!r}.", suggest(c, self._columns), key=key) for key, c in absent]
        fix = (
            "Bind it under `contexts`, as in `{}: COLUMN`. The columns are: "
            + ", ".join(list(self._columns)[:40]).replace("{", "{{").replace("}", "}}")
            + "."
        )
        return [
            Problem(
                f"needs the context {name!r}, and no row has it.",
                fix.format(name),
                key=self._draft.places[evaluator.key],
            )
            for evaluator in self._draft.evaluators
            for name in evaluator.needs()
            if not self._can_have(evaluator.key, evaluator.contexts, name)
        ]

    def _can_have(self, step: str, own: dict[str, SourceSpec], name: str) -> bool:
        if name in own:
            return not own[name].from_row or (step, name) in self._supplied
        shared = self._spec.contexts
        return (
            (None, name) in self._supplied
            or (name in shared and not shared[name].from_row)
            or ANY_CONTEXT in shared
            or (name == "tools" and bool(self._spec.target.tools))
            or (name == "grounding" and self._can_have(step, own, "chunks"))
        )

    @staticmethod
    def _lone_output(row: Row) -> bool:
        outputs = row.values.get("outputs")
        return isinstance(row.values.get("inputs"), dict) and isinstance(outputs, dict) and len(outputs) == 1

    def _sorted(self, values: dict[str, Any]) -> Example:
        if isinstance(values.get("inputs"), dict):
            parts = {name: values.get(name) or {} for name in ("inputs", "outputs", "metadata")}
            if wrong := [name for name, part in parts.items() if not isinstance(part, dict)]:
                raise ValueError(f"{wrong[0]!r} should be an object, as 'inputs' is")
            others = {name: value for name, value in values.items() if name not in parts}
            parts["metadata"] = others | parts["metadata"]
            return Example(id="", **{name: self._with_lists(part) for name, part in parts.items()})
        example, chosen = Example(id="", inputs={}, outputs={}, metadata={}), self._spec.dataset.inputs
        for name, value in self._with_lists(values).items():
            if name in chosen if chosen is not None else name not in self._hidden and name not in self._not_inputs:
                example.inputs[name] = value
            else:
                (example.outputs if name in self._hidden else example.metadata)[name] = value
        return example

    def _with_lists(self, values: dict[str, Any]) -> dict[str, Any]:
        return values | {
            name: [part.strip() for part in cell.split(separator) if part.strip()]
            for name, separator in self._spec.dataset.lists.items()
            if isinstance(cell := values.get(name), str)
        }

    def _from_row(self, source: SourceSpec, values: dict[str, Any]) -> Any:
        if source.template is not None:
            return templates.render(source.template, values)
        try:
            value = dig(values, source.column or "")
        except LookupError:
            return _ABSENT
        self._found_columns.add(source.column)
        return value

    def _bind_query(self, example: Example, values: dict[str, Any]) -> None:
        source = self._spec.query
        if source is None:
            free = [name for name in example.inputs if name not in self._context_columns] or list(example.inputs)
            query = values.get("query", example.inputs[free[0]] if len(free) == 1 else None)
        elif not source.from_row:
            query = source.value
        elif (query := self._from_row(source, values)) is _ABSENT:
            column = source.column or ""
            raise Refused(Problem(f"this row has no column {column!r}, the query.", suggest(column, example.columns)))
        example.query = query if query is None or is_conversation(query) else as_text(query)

    def _bind_target(self, example: Example, values: dict[str, Any]) -> None:
        target, source = self._spec.target, self._spec.query
        if target.column is not None:
            recorded = self._from_row(SourceSpec.model_construct(column=target.column), values)
            example.recorded = None if recorded is _ABSENT else recorded
        http = (
            [target.http.url, *target.http.headers.values(), *templates.strings_in(target.http.body)]
            if target.http
            else []
        )
        for template in filter(None, [target.system, target.prompt, *http]):
            try:
                templates.render(template, example.target_values())
            except templates.TemplateFault as fault:
                raise Refused(
                    Problem(f"for the target, {fault}.", f"It sees only: {', '.join(example.inputs)}.")
                ) from None
        on_worker = source is not None and (source.function or source.http)
        if target.model and not (target.prompt or example.query or on_worker):
            fix = f"Name its column with `query:`. The columns are: {', '.join(example.columns)}."
            raise Refused(
                Problem("this row has no query.", fix if example.query is None else "Fill it in, or remove the row.")
            )

    def _contexts(self, step: str | None, sources: dict[str, SourceSpec], values: dict[str, Any]) -> dict[str, Any]:
        found = {}
        for name, source in sources.items():
            try:
                value = self._from_row(source, values)
            except templates.TemplateFault:
                continue  # this row lacks it
            if value is not _ABSENT:
                found[name] = value
        contexts = Contexts.of(found).plain() if found else {}
        self._supplied.update((step, name) for name in contexts)
        return contexts

    def _bind_id(self, example: Example, row: dict[str, Any], values: dict[str, Any]) -> bool:
        given = row.get(self._id_column, self._from_row(SourceSpec.model_construct(column=self._id_column), values))
        if given is _ABSENT and self._spec.dataset.id is None:
            by_inputs = self._spec.dataset.inputs is not None or example.query is None
            example.id = digest(example.inputs if by_inputs else example.query)[:16]
            return False
        example.id = "" if given is _ABSENT else as_text(given).strip()
        if not 0 < len(example.id) <= MAX_ID_LENGTH:
            fix = suggest(self._id_column, example.columns) if given is _ABSENT else ""
            raise Refused(
                Problem(f"this row needs an id of 1 to {MAX_ID_LENGTH} characters in {self._id_column!r}.", fix)
            )
        return True
