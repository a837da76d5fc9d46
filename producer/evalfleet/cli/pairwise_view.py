"""Pairwise judgements in the terminal."""

from evalfleet.cli.terminal import console, table, text
from evalfleet_collector.pairwise_summary import PairwiseSummary
from evalfleet_collector.pairwise_words import HEADINGS, cells, conclusion, consistency, scope

_STYLES = {"candidate": "bold green", "base": "bold red", None: "bold"}


def print_pairwise(found: PairwiseSummary | None) -> None:
    if found is None:
        return
    out, figures = console(), table(*HEADINGS)
    out.print(text(scope(found)))
    for key, preference in found.preferences.items():
        figures.add_row(*map(text, cells(key, preference)))
    out.print(figures)
    for key, preference in found.preferences.items():
        prefix = f"{key}: " * (len(found.preferences) > 1)
        out.print(text(prefix + conclusion(found, preference), _STYLES[preference.preferred]))
        if note := consistency(preference):
            out.print(text(note, "dim"))
