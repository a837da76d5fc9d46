"""The document model. `documents/` decides what is said, and each renderer only escapes it and lays it out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from evalfleet_collector.present.text import Quoted, Text, join, plain

if TYPE_CHECKING:  # it loads NumPy
    from evalfleet_collector.analysis.distributions import Histogram

Tone = Literal["", "good", "bad", "unsure", "busy", "soft", "strong"]

TONES: dict[str, Tone] = {
    **dict.fromkeys(("pass", "passed", "better", "improved"), "good"),
    **dict.fromkeys(("fail", "failed", "worse", "regressed"), "bad"),
    **dict.fromkeys(("inconclusive", "errored", "paused", "stopping", "skipped", "unchecked"), "unsure"),
    **dict.fromkeys(("running", "queued"), "busy"),
}


@dataclass
class Progress:
    value: float
    total: float


@dataclass
class Whisker:
    """A difference and its interval, drawn around zero."""

    value: float | None
    interval: tuple[float, float] | None


@dataclass
class Cell:
    text: Text = ""
    tone: Tone = ""
    note: Text = ""
    link: str = ""  # a path, which only a served page follows, or an anchor (`#…`), which a report follows too
    chart: "Progress | Whisker | Histogram | None" = None

    @property
    def is_blank(self) -> bool:
        return not (self.text or self.note or self.chart)


class Number(Cell):
    """A figure, which is aligned to the right."""


class Badge(Cell):
    """A state, such as a verdict."""

    @classmethod
    def of(cls, state: str) -> "Badge":
        return cls(state, TONES.get(state, ""))


@dataclass
class Badges(Cell):
    """Several badges, which a layout with no room for them lists as text."""

    parts: Sequence[Badge] = ()

    @classmethod
    def of(cls, parts: Sequence[Badge]) -> "Badges":
        return cls(join(part.text for part in parts), parts=parts)


@dataclass
class Table:
    """Each row maps the same headings to cells, and its first cell names it."""

    rows: list[dict[str, Cell]]
    title: Text = ""
    split_at: str = ""  # the column from which a narrow layout may continue in a second table
    optional: Sequence[str] = ()  # the columns that a narrow layout may drop, in that order
    brief: int | None = None  # how many rows a brief layout needs
    keep_empty: bool = False  # the columns that have nothing under them
    is_grid: bool = False  # it is read down as well as across, so a narrow layout keeps its shape
    narrower: "Table | None" = None  # what a layout that cannot scroll shows instead, where this one does not fit

    def columns(self, charts: bool = False) -> dict[str, bool]:
        """Returns each heading that has something under it, and whether its column holds numbers."""
        columns = {heading: [row[heading] for row in self.rows] for heading in (self.rows[0] if self.rows else ())}
        return {
            heading: any(isinstance(cell, Number) for cell in cells)
            for heading, cells in columns.items()
            if self.keep_empty or any(cell.text or (charts and not cell.is_blank) for cell in cells)
        }

    def footnotes(self) -> list[Text]:
        """Returns the cells' notes with their rows' names, for layouts that have no room for them in a cell."""
        names: dict[Text, list[Text]] = {}
        for cells in (list(row.values()) for row in self.rows):
            for cell in cells:
                names.setdefault(cell.note, []).append(cells[0].text)
        return [
            ("each" if len(rows) == len(self.rows) > 1 else join(rows), ": ", note)
            for note, rows in names.items()
            if note
        ]


@dataclass
class Matrix:
    """Titled tables that have the same rows, so that a wide layout can set them side by side."""

    tables: list[Table]
    by: Text  # what their rows are values of


@dataclass
class Line:
    label: Text
    text: Text
    detail: Text = ""
    tone: Tone = ""


@dataclass
class Lines:
    """Labelled lines. With a title, they describe one example."""

    lines: list[Line]
    title: Text = ""


@dataclass
class Note:
    text: Text
    tone: Tone = ""
    title: str = ""  # only of a note that says why its section is empty


Block = Table | Matrix | Lines | Note


@dataclass
class Section:
    id: str
    title: Text
    blocks: list[Block] = field(default_factory=list)


@dataclass
class Rule:
    verdict: str
    title: Text
    message: str
    offenders: list[Quoted]
    offender_links: list[str]  # one to each
    link: str  # to the metric's rows

    @property
    def badge(self) -> Badge:
        return Badge.of(self.verdict)

    @property
    def sentence(self) -> str:
        return f"{self.verdict.capitalize()}: {plain(self.title)}. {self.message}"


@dataclass
class Verdict:
    headline: str
    tone: Tone = ""
    problems: list[Text] = field(default_factory=list)  # what prevents a verdict, besides the rules
    causes: list[Text] = field(default_factory=list)  # of too many errors, for layouts that have no table of errors
    rules: list[Rule] = field(default_factory=list)
    note: Text = ""
    warnings: list[str] = field(default_factory=list)  # reasons to doubt it, or the scores
    progress: Progress | None = None
    lead: Text = ""  # why the scores moved from the baseline's

    def worst_first(self) -> list[Rule]:
        return sorted(self.rules, key=lambda rule: ["fail", "inconclusive", "skipped", "pass"].index(rule.verdict))


@dataclass
class Document:
    title: Text = ""
    details: Sequence[Text] = ()
    badges: Sequence[Badge] = ()
    sections: list[Section] = field(default_factory=list)
    totals: Sequence[Line] = ()
    verdict: Verdict | None = None
