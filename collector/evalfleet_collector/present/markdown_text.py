"""Markdown in which others' text stays text, and which fits in a comment."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from evalfleet_shared.json_values import shorten

MAX_BYTES = 60_000  # GitHub takes 65,536 characters; the rest is room for what a workflow adds

_RESERVE = 3000  # for each later section, so that none is crowded out
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PLAIN_WORD = re.compile(r"[(\[]?([A-Za-z]+([-'][a-z]+)*|[-+]?[0-9][0-9.,/]*%?)[)\]]?[.,:;]?")


def code(value: object, limit: int = 120) -> str:
    """A code span. Backslashes would not do: GitHub still finds mentions, issues and links in escaped text."""
    line = shorten(_UNPRINTABLE.sub("\ufffd", " ".join(str(value).split())), limit)
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line or line.endswith("\\") else f"`{line or ' '}`"


def prose(sentences: str) -> str:
    """Our sentences with others' names in them: all but plain words and figures become code."""
    words = []
    for word in shorten(sentences, 600).split():
        bare = word.rstrip(".,:;") or word
        words.append(word.replace("[", "\\[") if _PLAIN_WORD.fullmatch(word) else code(bare) + word[len(bare) :])
    return " ".join(words)


def row(*cells: str) -> str:
    """Renderers differ on a backslash before an escaped pipe, so a space parts the two."""
    return "| " + " | ".join(cell.replace("\\|", "\\ |").replace("|", "\\|") for cell in cells) + " |"


def table_head(*headings: str) -> str:
    """A heading that starts with > is that of a column of figures."""
    names = (heading.removeprefix(">") for heading in headings)
    return row(*names) + "\n" + row(*("--:" if heading.startswith(">") else "---" for heading in headings))


@dataclass
class Section:
    """Left out whole if it has no entries. Otherwise its last entries give way to the size limit."""

    head: str
    entries: Sequence[str]
    noun: str = "lines"


def fitted(sections: Iterable[Section]) -> str:
    blocks, room = [], MAX_BYTES
    wanted = [section for section in sections if section.entries]
    reserve = min(_RESERVE, MAX_BYTES // (len(wanted) + 1))
    for later, section in zip(range(len(wanted) - 1, -1, -1), wanted, strict=True):
        lines = [section.head] if section.head else []
        left, shown = room - later * reserve - _size(section.head) - 100, 0
        for entry in section.entries:
            if (left := left - _size(entry) - 1) < 0:
                break
            lines.append(entry)
            shown += 1
        if shown < (total := len(section.entries)):
            lines.append(f"\n_Not shown: {total - shown:,} of the {total:,} {section.noun}._")
        blocks.append("\n".join(lines))
        room -= _size(blocks[-1]) + 2
    return "\n\n".join(blocks) + "\n"


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
