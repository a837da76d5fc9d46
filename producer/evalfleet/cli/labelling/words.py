"""Reads a person's choice, as it is typed in a terminal or a sheet."""

import re

from evalfleet_collector.analysis.labels.questions import Question
from evalfleet_collector.store.labels import Choice
from evalfleet_shared.json_values import shorten

_CHOICES: dict[str, Choice] = {
    **dict.fromkeys(("p", "pass", "passed"), "pass"),
    **dict.fromkeys(("f", "fail", "failed"), "fail"),
    **dict.fromkeys(("s", "skip", "skipped"), "skip"),
}
_YES_OR_NO: dict[str, Choice] = {
    **dict.fromkeys(("y", "yes", "true", "1"), "pass"),
    **dict.fromkeys(("n", "no", "false", "0"), "fail"),
}


def choice_in(text: str, question: Question) -> Choice:
    """Raises ValueError, whose message says what to write."""
    word, info = re.sub(r"(?<=^[01])[.,]0+$", "", text.strip().casefold()), question.info
    if word in _CHOICES:
        return _CHOICES[word]
    quoted = repr(shorten(text.strip(), 40))
    if word not in _YES_OR_NO:
        raise ValueError(f"{quoted} is not a label. Write pass, fail or skip.")
    if not info.higher_is_better:
        raise ValueError(f"{quoted} could mean either, since {info.key} looks for a fault. Write pass or fail.")
    return _YES_OR_NO[word]
