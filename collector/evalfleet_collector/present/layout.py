"""The parts that the summary, gate and comparison views share. They are laid out for 80 columns."""

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from evalfleet_collector.present.console import console, table, text
from evalfleet_shared.json_values import shorten

LOWER_IS_BETTER = "↓ lower is better"


def show(*parts: RenderableType) -> None:
    """Each on its own lines, without the spaces that Rich pads them with. Nothing gives a blank line."""
    out = console()
    for part in parts or [""]:
        for segments in out.render_lines(part, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            out.print(line, soft_wrap=True)


def tight_table(*headings: str) -> Table:
    made = table(*headings)
    made.collapse_padding = True
    return made


def labelled() -> Table:
    """Rows of a short label and text that wraps beside it."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    return grid


def add_lines(grid: Table, label: str, lines: list[str], style: str = "") -> None:
    for place, line in enumerate(lines):
        grid.add_row("" if place else label, text(line, style))


def metric_name(key: str, higher_is_better: bool) -> Text:
    return text(one_line(key) + ("" if higher_is_better else " ↓"))


def one_line(words: str, limit: int = 200) -> str:
    return shorten(" ".join(words.split()), limit)
