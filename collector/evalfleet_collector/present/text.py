"""The text in a document. A plain string is our wording, though it may contain a name that a user chose."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from operator import eq

from evalfleet_shared.json_values import shorten


@dataclass(frozen=True)
class Quoted:
    """Untrusted text from a user or a model, which is shown as it is and never read as markup."""

    text: str
    compared_with: str = ""

    def __str__(self) -> str:
        return self.text

    def one_line(self, limit: int) -> str:
        """Skips a long start that it shares with `compared_with`, since the two would look the same when cut."""
        text, other = " ".join(self.text.split()), " ".join(self.compared_with.split())
        shared = sum(takewhile(bool, map(eq, text, other)))
        if max(len(text), len(other)) > limit and shared > limit // 2 and text != other:
            text = f"…{text[shared - limit // 4 :]}"
        return shorten(text, limit)


Span = str | Quoted | datetime
Text = Span | tuple["Text", ...]


def spans(text: Text) -> list[Span]:
    return [span for part in text for span in spans(part)] if isinstance(text, tuple) else [text]


def plain(text: Text) -> str:
    return "".join(map(str, spans(text)))


def join(texts: Iterable[Text], separator: str = ", ") -> Text:
    return tuple(part for text in texts for part in (separator, text))[1:]
