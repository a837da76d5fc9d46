"""Finds templates that would be sent as they are written, and requests that are the same for every row."""

import difflib
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from evalfleet.datasets.columns import path_prefixes, paths_in, spelling_of
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.target_view import TargetView
from evalfleet_collector.formatting import counted
from evalfleet_shared import templates
from evalfleet_shared.errors import KeyPath, Problem, Refused
from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.contexts import BUILT_IN_CONTEXTS
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import HttpSpec
from evalfleet_worker.targets.function import OF_A_TURN

# The first group is a LaTeX command, as in \boxed{answer}.
_SINGLE_BRACES = re.compile(r"(\\[A-Za-z]{2,20})?\{([^{}\n\"':!]{1,100})(?:![rs])?\}")
_FILE_NAME = re.compile(r"\S{1,200}\.(?:txt|md|j2|jinja2?|tmpl|tpl|prompty?|ya?ml|json)", re.IGNORECASE)
_PASTE = "Paste the file's text here, as a YAML block after `|`. From Python, pass `Path(...).read_text()`."
_PASS_TEXT = 'Give the text itself, as in --criteria "$(cat criteria.txt)".'
_USE_FILE = "Write `{file: PATH}` for a file's text."


class _Written(NamedTuple):
    """The templates of one message, request or source."""

    key: KeyPath
    texts: list[str]
    must_vary: bool  # else a text with no fields is usual, and braces in it may describe the reply's format
    file_fix: str | None  # None where a file's name is an ordinary value
    names: tuple[str, ...] = ("query",)  # what it can name besides the columns


class TemplateChecks:
    """Call `check` with each row's example, `note` with each that is kept, and then `problems`."""

    def __init__(self, builder: PlanBuilder, view: TargetView) -> None:
        self._builder, self._view, spec = builder, view, builder.spec
        self._target = spec.target if view.is_live else None
        self._prompt = self._target.prompt if self._target else None
        rewords_query = self._prompt is not None and "query" in templates.variables(self._prompt)
        self._sends_messages = view.needs_query or rewords_query
        is_fetched = bool(spec.query and spec.query.is_fetched)
        watches = view.is_live and not (view.sees_all_inputs or view.has_user or (is_fetched and view.sees_query))
        self._same = {"request", "prompt", "query"} if watches else set()  # what has not varied so far
        self._first: dict[str, object] = {}
        self._rows = self._answered = 0
        self._omits_query = False
        self._query_columns = {"query", *(paths_in(spec.query) or ["question"])}

    def check(self, example: Example) -> None:
        """Raises Refused if the target's templates cannot be filled in."""
        if self._view.templates:
            values = self._builder.target.template_values(example)
            try:
                for template in self._view.templates:
                    templates.render(template, values)
            except templates.TemplateError as error:
                fix = f"The target sees only the inputs: {', '.join(example.inputs)}."
                if self._view.has_user:
                    fix = f"The target sees only: {', '.join(dict.fromkeys([*OF_A_TURN, *example.inputs]))}."
                raise Refused(Problem(f"for the target, {error}.", fix)) from None
        if (warning := self._builder.target.warning_for(example)) and warning not in self._builder.warnings:
            self._builder.warnings.append(warning)

    def note(self, example: Example) -> None:
        self._rows += 1
        if self._sends_messages and isinstance(example.query, list) and example.query and not self._view.has_user:
            self._answered += example.query[-1].role == "assistant"
        if self._rows == 1:
            self._query_columns.update(name for name, value in example.inputs.items() if value == example.query)
            self._omits_query = self._prompt_omits_query(example)
        if "request" not in self._same and "prompt" not in self._same:
            return
        texts = dict(zip(self._view.templates, self._view.rendered(example) or (), strict=False))
        messages = example.query if self._sends_messages else None
        tools = example.contexts.get("tools") if self._builder.target.model else None
        found = {
            "request": (texts, messages, tools, example.images),
            "prompt": (texts.get(self._prompt or ""), messages, example.images) if self._prompt else self._rows,
            "query": example.query,
        }
        self._same -= {name for name, value in found.items() if self._first.setdefault(name, value) != value}

    def _prompt_omits_query(self, example: Example) -> bool:
        """Returns whether the user named a query, and nothing that the model is sent has it."""
        view, query = self._view, self._builder.spec.query
        if not (self._prompt and query and query.column and isinstance(example.query, str)):
            return False
        is_named = view.prints_all_inputs or view.columns & {
            *self._query_columns,
            *path_prefixes(query.column),
            "conversation",
        }
        return not is_named and not any(example.query in text for text in view.rendered(example) or ())

    def problems(self, columns: Collection[str], inputs: Collection[str]) -> list[Problem]:
        """Returns what is certainly a mistake, and adds the rest to the plan's warnings."""
        problems: list[Problem] = []
        for written in self._written():
            for problem, is_certain in (*_file_names(written), *self._single_braces(written, columns, inputs)):
                (problems if is_certain else self._builder.warnings).append(problem)
        self._builder.warnings += [*self._sameness(), *self._answered_queries(), *self._literal_values()]
        return problems

    def _written(self) -> Iterator[_Written]:
        if target := self._target:
            if target.prompt:
                yield _Written(("target", "prompt"), [target.prompt], True, _PASTE)
            if target.system:
                yield _Written(("target", "system"), [target.system], False, _PASTE)
            if target.http:
                yield _Written(("target", "http"), _texts_of(target.http), True, None)
            if (user := self._builder.spec.user) and user.instructions:
                yield _Written(("user", "instructions"), [user.instructions], True, _USE_FILE, ())
        for key, source in self._builder.sources():
            if source.template is not None:
                yield _Written(key, [source.template], True, _USE_FILE, ())
            elif source.http:
                yield _Written((*key, "http"), _texts_of(source.http), True, None, ("query", "response"))
        for evaluator in self._builder.evaluators:
            if evaluator.name == "rubric":
                key = (*self._builder.key_paths[evaluator.key], "criteria")
                names = ("query", *BUILT_IN_CONTEXTS, *self._builder.spec.contexts, *evaluator.contexts)
                yield _Written(key, [evaluator.model_dump()["criteria"]], False, _PASTE, names)

    def _single_braces(
        self, written: _Written, columns: Collection[str], inputs: Collection[str]
    ) -> Iterator[tuple[Problem, bool]]:
        """Yields each `{column}`, with whether it is certainly a mistake."""
        fields: set[str] = set().union(*map(templates.columns, written.texts))
        is_bare, is_target = written.must_vary and not fields, written.key[0] == "target"
        # Beside real fields, or in a system message, a hidden column's name most likely shows the reply's format.
        known = [*(inputs if is_target and not is_bare else columns), *written.names]
        shows_query = self._view.prints_all_inputs or self._view.columns & {*self._query_columns, "conversation"}
        literal = "\n".join(part for text in written.texts for part in templates.literals(text))
        for command, inside in dict.fromkeys(_SINGLE_BRACES.findall(literal)):
            name = inside.strip().removeprefix("inputs.")
            if command or (inside != inside.strip() and not is_bare):  # LaTeX, or code such as GraphQL
                continue
            column = spelling_of(name, known)
            if column not in known and is_bare:
                column = next(iter(difflib.get_close_matches(name, known, n=1, cutoff=0.8)), name)
            if column in known and column not in fields:
                field = column if column.isidentifier() else f'inputs["{column}"]'
                what = f"{{{inside}}} is not filled in: a field takes two braces."
                fix = f'Write {{{{ {field} }}}}, or {{{{ "{{{inside}}}" }}}} for that very text.'
                loses_query = written.must_vary and is_target and column in self._query_columns and not shows_query
                yield Problem(what, fix, key=written.key), is_bare or loses_query

    def _sameness(self) -> Iterator[Problem]:
        if self._rows < 2:
            return
        query, same = self._builder.spec.query, self._same
        system = templates.columns(self._target.system or "") if self._target else set()
        loses_query = "query" not in same and not system & {*self._query_columns, "conversation", "inputs"}
        if "request" in same and self._view.needs_query:
            what = "the query is the same for every row, so the target is always asked the same."
            yield Problem(what, "Name the column of questions with `query:`.", key=("query",))
        elif "request" in same or ("prompt" in same and loses_query):
            key, sent = ("prompt", "prompt") if self._prompt else ("http", "request")
            fix = "Name a column that varies in it, as in {{ COLUMN }}, or the query, as {{ query }}."
            yield Problem(f"the {sent} is the same for every row.", fix, key=("target", key))
        elif self._omits_query:
            yield Problem("the model is never sent the query.", "Write {{ query }} in it.", key=("target", "prompt"))
        elif query and query.template and not templates.variables(query.template):
            yield Problem("is the same for every row.", "Name a column in it, as in {{ COLUMN }}.", key=("query",))

    def _answered_queries(self) -> Iterator[Problem]:
        if self._answered:
            rows = counted(self._answered, "row")
            what = f"the model is sent a conversation that ends with the assistant's turn in {rows}."
            fix = "If that turn is the right answer, bind it as the reference, as in `reference: messages.-1.content`."
            yield Problem(what, fix, key=("query",))

    def _literal_values(self) -> Iterator[Problem]:
        for key, source in self._builder.sources():
            if isinstance(text := source.value, str) and key not in self._builder.read_from_files:
                if text.startswith("file://"):
                    yield Problem("is this very text, and no file is read.", _USE_FILE, key=key)
                elif "{{" in text and templates.is_well_formed(text) and templates.variables(text):
                    yield Problem("a value is not filled in from the row.", "Write `{template: ...}`.", key=key)


def criteria_file_problems(builder: PlanBuilder) -> list[Problem]:
    """Returns a refusal for a pairwise judge's criteria, which are no template, if they only name a file."""
    texts = [each.model_dump()["criteria"] for each in builder.evaluators if each.name == "pairwise_judge"]
    found = (pair for text in texts for pair in _file_names(_Written(("criteria",), [text], False, _PASS_TEXT)))
    return [problem for problem, is_certain in found if is_certain]


def _file_names(written: _Written) -> Iterator[tuple[Problem, bool]]:
    """Yields a text that only names a file, with whether that is certainly a mistake."""
    text = written.texts[0].strip()
    is_url = text.lower().startswith("file://") and "\n" not in text
    if written.file_fix and (is_url or _FILE_NAME.fullmatch(text)) and "{{" not in text:
        what = f"{shorten(text)!r} would be used as it is written: no file is read."
        yield Problem(what, written.file_fix, key=written.key), is_url


def _texts_of(http: HttpSpec) -> list[str]:
    texts = [http.url, *http.headers.values(), *templates.strings_in(http.body)]
    return list(filter(templates.is_well_formed, texts))  # any other is refused where the request is checked
