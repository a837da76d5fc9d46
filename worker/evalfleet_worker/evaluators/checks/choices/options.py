"""A question's options, from the forms that datasets and prompts give them in."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any

import regex

from evalfleet_shared.cells import parse_cell
from evalfleet_shared.json_values import as_text
from evalfleet_worker.errors import StepError

_LABEL = regex.compile(
    r"(?<![^\s:：?？。])[*_]{0,2}(?:[(\[（](\w\d?)[)\]）][.:]?|(\w\d?)(?:[)）、．：]|[.:](?!\w)))[*_]{0,2}"
)
_BARE_LABEL = regex.compile(r"(?i)(?:(?:option|choice)[ _]?)?[(\[]?([a-z]|\d\d?)[)\].:]?")
_BULLETS = regex.compile(r"(?im)^(?:options|choices):\s++((?:[-*•] .*+\n?){2,26})")
_NO_TEXT = regex.compile(r"(?i)[\s,;/]*+(?:or|and)?[\s,.]*")
_MALFORMED = "the context 'choices' should be a list of 2 to 26 options, or a mapping of their letters to their texts"


@dataclass(frozen=True)
class Options:
    """Each option is known by a capital letter. No texts means that the options are not known."""

    texts: Mapping[str, str]
    first_number: int | None = None  # of the first option, where they are numbered
    are_labelled: bool = False  # the query or the dataset gives them labels, so the target has seen those

    @classmethod
    def listed(cls, texts: Sequence[str]) -> "Options":
        """A blank option keeps its letter, so that the others keep theirs."""
        if not 2 <= len(texts) <= len(LETTERS):
            raise StepError(_MALFORMED)
        return cls({letter: text.strip() for letter, text in zip(LETTERS, texts, strict=False) if text.strip()})

    @classmethod
    def labelled(cls, labels: Sequence[str], texts: Sequence[str]) -> "Options":
        names = [match[1].upper() for label in labels if (match := _BARE_LABEL.fullmatch(label.strip()))]
        if len(set(names)) != len(texts) or len(texts) < 2:
            raise StepError(_MALFORMED)
        if all(name.isalpha() for name in names):
            return cls(
                {name: text.strip() for name, text in zip(names, texts, strict=True) if text.strip()}, None, True
            )
        by_name, first = dict(zip(names, texts, strict=True)), 0 if "0" in names else 1
        if set(names) != set(numbers := [str(first + index) for index in range(len(names))]):
            raise StepError(_MALFORMED)
        return cls(cls.listed([by_name[number] for number in numbers]).texts, first, True)

    def letter_at(self, number: int, first: int) -> str | None:
        letters = LETTERS if not self.texts or "A" in self.texts else sorted(self.texts)
        letter = letters[number - first] if 0 <= number - first < len(letters) else None
        return letter if letter in (self.texts or letters if letter else ()) else None


def options_in_context(value: Any) -> Options:
    """Raises StepError."""
    value = parse_cell(value)
    if isinstance(value, str):
        if options := options_in_text(value):
            return options
        raise StepError(f"{_MALFORMED}; for texts with a separator, name its column under dataset.lists")
    if isinstance(value, list) and value and all(isinstance(each, dict) and "text" in each for each in value):
        value = {name: [each.get(name) for each in value] for name in ("label", "text")}
    if isinstance(value, dict):
        is_columnar = isinstance(value.get("text"), list) and isinstance(value.get("label"), list)
        labels, texts = (value["label"], value["text"]) if is_columnar else (value.keys(), value.values())
        return Options.labelled([*map(as_text, labels)], [*map(as_text, texts)])
    if not isinstance(value, list):
        raise StepError(_MALFORMED)
    options = Options.listed(texts := [as_text(each).strip() for each in value])
    own = [_LABEL.match(text) or regex.match(r"([A-Z])()\.", text) for text in texts]
    if "".join(match[1] or match[2] for match in own if match).upper() == LETTERS[: len(texts)]:  # as in "A) Paris"
        return Options.labelled(LETTERS[: len(texts)], [match.string[match.end() :] for match in own if match])
    return options


def options_in_text(text: str) -> Options | None:
    """Returns the last list of options, since examples come before the question. Letters win over numbers."""
    labels = [match for match in _LABEL.finditer(text) if (match[1] or match[2]).isascii()]
    at_line_start = [m for m in labels if text[max(m.start() - 8, 0) : m.start()].rstrip(" \t-*•")[-1:] in ("", "\n")]
    numbers = [*map(str, range(1, len(LETTERS) + 1))]
    for names, candidates in (
        (LETTERS, at_line_start),
        (LETTERS, labels),
        (LETTERS.lower(), labels),
        (["0", *numbers[:-1]], at_line_start),
        (numbers, at_line_start),
    ):
        if texts := _last_run(text, candidates, names):
            return Options.labelled(names[: len(texts)], texts)
    if bullets := _BULLETS.findall(text):
        return Options.listed([line[2:] for line in bullets[-1].rstrip("\n").split("\n")])
    return None


def _last_run(text: str, labels: list[regex.Match[str]], names: Sequence[str]) -> list[str] | None:
    runs: list[list[regex.Match[str]]] = []
    for label in labels:
        if (name := label[1] or label[2]) == names[0]:
            runs.append([label])
        elif runs and len(runs[-1]) < len(names) and name == names[len(runs[-1])]:
            runs[-1].append(label)
    for run in (run for run in reversed(runs) if len(run) > 1):
        ends = [*(label.start() for label in run[1:]), run[-1].end() + 2000]
        texts = [text[label.end() : end].lstrip().partition("\n")[0] for label, end in zip(run, ends, strict=True)]
        if not any(map(_NO_TEXT.fullmatch, texts)):  # as in "Reply with (A), (B) or (C)."
            if "\n" not in text[run[0].end() : run[-1].start()] and not any(
                ". " in each.strip() for each in texts[:-1]
            ):
                texts[-1] = regex.split(r"[.?] ", texts[-1])[0]  # the line may go on with an instruction
            return [regex.sub(r"(?:[,;]| or)$", "", each.strip().removesuffix(", or")) for each in texts]
    return None


def options_in_columns(columns: Mapping[str, Any]) -> Options | None:
    """Returns the options in a column `options`, or in columns that are named a, b, c and so on, or like `option_a`."""
    if isinstance(listed := parse_cell(columns.get("options")), list | dict):
        with suppress(StepError):  # it may hold something else, such as settings
            return options_in_context(listed)
    named = {match[1].upper(): value for name, value in columns.items() if (match := _BARE_LABEL.fullmatch(name))}
    count = next((index for index, letter in enumerate(LETTERS) if letter not in named), len(LETTERS))
    return Options.listed([as_text(named[letter]) for letter in LETTERS[:count]]) if count > 2 else None
