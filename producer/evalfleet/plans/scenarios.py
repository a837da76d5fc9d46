"""Gives each row's simulated user their instructions and script, and says which columns are theirs alone."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from evalfleet.datasets.columns import ABSENT, column_of, paths_in, value_at
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.target_view import TargetView
from evalfleet_shared import templates
from evalfleet_shared.cells import parse_cell
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.conversation import conversation_in
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.simulation import Scenario
from evalfleet_shared.spec.experiment import MAX_USER_TURNS, UserSpec

_PARTS = {"inputs", "outputs", "metadata"}
_PART = re.compile(r"^(inputs|outputs|metadata)\.")
_NAMES_A_MESSAGE = re.compile(r"(user.?)?(question|input|prompt|message|utterance)s?", re.IGNORECASE)


class ScenarioBinder:
    """Call `bind` with each example, and then `warnings`."""

    def __init__(self, user: UserSpec, builder: PlanBuilder, view: TargetView) -> None:
        self._user, self._spec, self._view = user, builder.spec, view
        self._named = templates.columns(user.instructions or "") - _PARTS
        sources = (self._spec.contexts, *(evaluator.contexts for evaluator in builder.evaluators))
        goals = [each.get("goal") for each in sources]
        self.paths = {*self._named, *filter(None, [user.script]), "goal", *(p for s in goals for p in paths_in(s))}
        self._from_outputs = [name for each in sources for name, source in each.items() if source.output is not None]
        self._rows = self._shown = self._longest_script = self._opened = 0
        self._blank: Counter[str] = Counter()  # rows, by the column of the instructions
        self._unchanging: set[str] = set()

    def bind(self, example: Example, query_path: str | None, text_only: bool) -> None:
        """Moves the user's columns from the inputs to the metadata. Raises Refused."""
        query_column = query_path and _PART.sub("", query_path)
        if query_column and query_column == _PART.sub("", self._user.script or ""):
            what = f"{query_column!r} is both the query and the script, so each message would be sent twice."
            raise Refused(Problem(what, "Remove any `query`, and call the column `turns`."))
        values, own = example.row_values(), self._own_columns(example, query_column)
        instructions, script = self._instructions(values), self._script(values, text_only)
        example.metadata = example.metadata | {name: example.inputs[name] for name in own if name in example.inputs}
        example.inputs = {name: value for name, value in example.inputs.items() if name not in own}
        example.scenario = Scenario(instructions=instructions, script=script, columns=own, query_column=query_column)
        self._rows += 1
        self._opened += bool(example.query)
        self._longest_script = max(self._longest_script, len(script))
        self._blank.update(name for name in self._named & values.keys() if not as_text(values[name]).strip())
        if self._view.sees_all_inputs:
            self._unchanging.update(filter(_NAMES_A_MESSAGE.fullmatch, example.inputs.keys() - {query_column}))
        told = {*self._named, *filter(None, [self._user.script])} - {query_column}
        self._shown += bool(told) and all(name in example.inputs and self._view.is_given(name) for name in told)

    def warnings(self) -> Iterator[Problem]:
        user = self._user
        if self._shown:
            what = "the target is given every column that the user is, so it knows what they will ask for."
            yield Problem(what, "Keep those out of its templates and of dataset.inputs.", key=("user",))
        if self._longest_script == 1 and not self._opened:
            fix = f"Write each as a JSON list, or give its separator, as in `dataset.lists: {{{user.script}: '|'}}`."
            yield Problem("every script is one message.", fix, key=("user", "script"))
        if user.model and self._rows > 1 and not (self._named or self._opened):
            fix = "Name a column in it, as in {{ goal }}."
            yield Problem("is the same for every row.", fix, key=("user", "instructions"))
        for name, rows in sorted(self._blank.items()):
            if not re.search(rf"\bif .*\b{re.escape(name)}\b|\b{re.escape(name)} *(\||or )", user.instructions or ""):
                what = f"{name!r} is blank in {rows:,} of {self._rows:,} rows, so the user is not told it."
                fix = f"Fill it in, or if it is optional, put it after {{% if {name} %}}."
                yield Problem(what, fix, key=("user", "instructions"))
        for name in sorted(self._unchanging):
            what = f"the function's input {name!r} is the same at every turn, and is not what the user says."
            yield Problem(what, f"Read `query`, or write `query: {name}`.", key=("target", "function"))
        if self._from_outputs and self._spec.split == "full":
            what = f"every reply is scored, but the context {self._from_outputs[0]!r} is the last turn's output alone."
            yield Problem(what, "Use `last_turn`, unless the target returns it for all the turns.", key=("split",))

    def _own_columns(self, example: Example, query_column: str | None) -> list[str]:
        """A column is shared if the target's templates name it, if dataset.inputs lists it, or if it is the query."""
        shared = {*self._view.columns, *(self._spec.dataset.inputs or ()), query_column}
        found = (
            column_of(path, example.columns) or column_of(_PART.sub("", path), example.columns) for path in self.paths
        )
        return sorted({column for column in found if column and column not in shared})

    def _instructions(self, values: dict[str, Any]) -> str | None:
        if not self._user.instructions:
            return None
        try:
            text = templates.render(self._user.instructions, values)
        except templates.TemplateError as error:
            missing = min(self._named - values.keys(), default=None)
            fix = suggest(missing, values["inputs"]) if missing else ""
            raise Refused(Problem(f"for the user's instructions, {error}.", fix)) from None
        if not text.strip() or (self._named and not any(as_text(values.get(name)).strip() for name in self._named)):
            raise Refused(Problem("this row gives the user no instructions.", "Fill them in, or remove the row."))
        return text

    def _script(self, values: dict[str, Any], text_only: bool) -> list[str]:
        if not (column := self._user.script):
            return []
        if (cell := value_at(values, column, text_only)) is ABSENT:
            raise Refused(Problem(f"this row has no column {column!r}, the script.", suggest(column, values["inputs"])))
        if not (script := [text for text in _messages_in(cell) if text.strip()]):
            raise Refused(Problem("this row's script is blank.", "Fill it in, or remove the row."))
        if len(script) > MAX_USER_TURNS:
            raise Refused(Problem(f"this row's script has more than {MAX_USER_TURNS} messages.", "Shorten it."))
        return script


def _messages_in(cell: Any) -> list[str]:
    """Of a recorded conversation, these are the user's messages. Raises Refused."""
    entries = parse_cell(cell) if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")) else cell
    if isinstance(entries, str) and entries.lstrip().startswith(('["', "['", "[{", "[“")):
        raise Refused(Problem("this row's script is a list that cannot be read.", "Check its quotes and commas."))
    if messages := conversation_in(entries, "user") if isinstance(entries, list | dict) else None:
        if any(message.media or message.unknown for message in messages if message.role == "user"):
            raise Refused(Problem("this row's script holds more than text.", "Give the user's messages as texts."))
        return [message.text for message in messages if message.role == "user"]
    entries = entries if isinstance(entries, list) else [entries]
    if any(isinstance(entry, dict | list) for entry in entries):
        raise Refused(Problem("this row's script is not a list of messages.", 'Write it as ["Hello", "Thanks"].'))
    return list(map(as_text, entries))
