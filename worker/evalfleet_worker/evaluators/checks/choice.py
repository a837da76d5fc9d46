"""The check of a multiple-choice answer."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Literal

import regex
from pydantic import Field

from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.metrics import Measurement, MetricInfo
from evalfleet_shared.spec.experiment import SourceSpec
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import BuiltIn
from evalfleet_worker.evaluators.checks.choices.mentions import comparable, letters_with_text, mentions_in
from evalfleet_worker.evaluators.checks.choices.options import (
    Options,
    options_in_columns,
    options_in_context,
    options_in_text,
)
from evalfleet_worker.evaluators.checks.choices.reading import chosen_in
from evalfleet_worker.evaluators.normalization import references_of
from evalfleet_worker.llm.client import ModelClient

_INLINE_CHARACTERS = 10_000  # more could hold up the other items
_LETTER = regex.compile(r"(?i)(?:(?:option|choice|answer:?)[ _]?)?[(\[]?([a-z])[)\]]?")
_LETTER_AND_TEXT = regex.compile(r"(?s)\(?([A-Z])[).:] .*")
_INDEX = regex.compile(r"\(?([01]?\d|2[0-6])(?:\.0)?\)?")
_SAY_WHICH = "set `index_base: 0` or `1` if it counts the options, or `text_references: true` if it is an option's text"


class Choice(BuiltIn):
    """The option that the answer settles on is the reference's."""

    name = "choice"
    requires_contexts = ("reference",)

    columns: Annotated[list[str], Field(min_length=2, max_length=26)] | None = None
    """The columns that hold the options, in order, in place of the context `choices`."""
    index_base: Literal[0, 1] | None = None
    """The number of the first option, where references are numbers."""
    text_references: bool | None = None
    """A reference that could be a letter or a number is an option's text. Default: true if most others are texts."""

    def resolve_options(self) -> None:
        if self.columns and "choices" in self.contexts:
            raise ValueError("takes `columns` or the context `choices`, not both")
        if self.text_references and self.index_base is not None:
            raise ValueError("takes `index_base` or `text_references`, not both")
        if self.columns:  # as sources, so that one which the dataset lacks is refused
            self.contexts = {name: SourceSpec(column=name) for name in self.columns} | self.contexts

    def metrics(self) -> list[MetricInfo]:
        return [MetricInfo(key=self.key, kind="boolean", low=0, high=1)]

    def needs(self) -> tuple[str, ...]:
        return ("reference", "choices") if "choices" in self.contexts else ("reference",)

    def may_use(self) -> tuple[str, ...]:
        return () if "choices" in self.contexts else tuple(self.columns or ("choices",))

    def fit(self, references: Iterable[str]) -> None:
        kinds, numbers = Counter[str](), set[int]()
        for text in map(comparable, references):
            if index := _INDEX.fullmatch(text):
                numbers.add(int(index[1]))
            kinds["index" if index else "letter" if _LETTER.fullmatch(text) else "text"] += 1
        if self.index_base == 1 and 0 in numbers:
            raise Refused(Problem("is 1, but a reference is 0.", key=("evaluators", self.key, "index_base")))
        if self.index_base is not None or self.text_references is not None:
            return
        if 2 * kinds["text"] > kinds.total():
            self.text_references = True
        elif set(kinds) == {"index"} and min(numbers) <= 1 and max(numbers) - min(numbers) < len(numbers):
            what = f"the references are numbers from {min(numbers)} to {max(numbers)}, and nothing says what they name."
            fix = "Set `index_base: 0` or `1`. If they are the options' texts, set `text_references: true`."
            raise Refused(Problem(what, fix, key=("evaluators", self.key)))

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        if len(case.response) + len(case.query) > _INLINE_CHARACTERS:
            return [await asyncio.to_thread(self._measurement, case)]
        return [self._measurement(case)]

    def _measurement(self, case: Case) -> Measurement:
        references = references_of(case)
        own = self._own_options(case)
        options = self._options(own, case.query, references)
        expected = sorted({each for text in references for each in self._letters_of(text, options, own.first_number)})
        prefers_text = bool(self.text_references) and not options.are_labelled
        is_cut_off = case.answer.truncated and not (self.extract and self.extract.response)
        chosen = sorted(chosen_in(case.response, options, prefers_text, is_cut_off))
        texts = {options.texts.get(letter, letter) for letter in chosen}  # a dataset may repeat an option
        if len(texts) != 1:
            hedge = f": it names {' and '.join(chosen)} together" if chosen else ""
            reason = f"It chooses no option{hedge}. The reference is {_described(expected, options)}."
            return Measurement(key=self.key, value=False, reason=reason, metadata={"chosen": None})
        is_right = any(options.texts.get(letter, letter) in texts for letter in expected)
        verdict = "which is right" if is_right else f"and the reference is {_described(expected, options)}"
        reason = f"It chooses {_described(chosen[:1], options)}, {verdict}."
        return Measurement(key=self.key, value=is_right, reason=reason, metadata={"chosen": chosen[0]})

    def _own_options(self, case: Case) -> Options:
        """Returns the options as the row gives them. Raises StepError."""
        contexts = case.contexts.to_dict()
        if self.columns:
            return Options.listed([as_text(contexts.get(name)) for name in self.columns])
        if "choices" in contexts:
            return options_in_context(contexts["choices"])
        return options_in_columns(case.example.columns) or Options({})

    def _options(self, options: Options, query: str, references: list[str]) -> Options:
        """Returns the options as the target saw them. Raises StepError."""
        if shown := options_in_text(query):
            options = self._with_shown(options, shown, [*map(comparable, references)])
        has_numbers = any(character.isdigit() for text in options.texts.values() for character in text)
        if options.first_number is None and not options.are_labelled and not has_numbers:
            options = replace(options, first_number=self.index_base)
        return options

    def _with_shown(self, options: Options, shown: Options, references: list[str]) -> Options:
        """Takes the labels that the query shows, unless its list is of something else, such as instructions."""
        letters = {match[1].upper() for match in map(_LETTER.fullmatch, references) if match}
        if not options.texts:
            return shown if self.text_references or letters <= shown.texts.keys() else options
        given, seen = ([*map(comparable, each.texts.values())] for each in (options, shown))
        if sorted(given) != sorted(seen):
            return options
        if given != seen and not self.text_references and (letters or any(map(_INDEX.fullmatch, references))):
            raise StepError("the query has the options in another order than the row; give the reference as a text")
        return shown

    def _letters_of(self, reference: str, options: Options, first_label: int | None) -> frozenset[str]:
        """Returns the options that a reference names, where the row may label them with numbers. Raises StepError."""
        text, texts = comparable(reference), {letter: comparable(own) for letter, own in options.texts.items()}
        exact = frozenset(letter for letter, own in options.texts.items() if own == reference.strip())
        by_text = exact or letters_with_text(text, texts) or letters_with_text(text.removesuffix(".0"), texts)
        if by_text and self.text_references:
            return by_text
        if index := _INDEX.fullmatch(text):
            number = int(index[1])
            if self.index_base is not None:
                if letter := options.letter_at(number, self.index_base):
                    return frozenset(letter)
                raise StepError(f"the reference is the number of no option, with `index_base: {self.index_base}`")
            labelled = None if first_label is None or self.text_references else options.letter_at(number, first_label)
            if labelled and by_text <= {labelled}:  # unless it is also another option's text
                return frozenset(labelled)
            if not by_text or number <= len(texts):
                raise StepError(f"the reference is a number; {_SAY_WHICH}")
        match = _LETTER.fullmatch(text) or (None if by_text else _LETTER_AND_TEXT.fullmatch(text))
        if match and (not texts or match[1].upper() in texts):
            if any(each.has_label and len(each.letters) > 1 for each in mentions_in(text, options, prefers_text=False)):
                raise StepError("the reference has one option's letter and another's text")
            return frozenset(match[1].upper())
        if by_text:
            return by_text
        if texts:
            raise StepError("the reference is neither the letter nor the text of an option")
        raise StepError("the reference is no letter, and the options are not known; bind `choices`, or set `columns`")


def _described(letters: list[str], options: Options) -> str:
    texts = options.texts
    return " or ".join(f"{each} ({shorten(texts[each], 60)})" if each in texts else each for each in letters)
