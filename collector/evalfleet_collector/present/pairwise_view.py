"""Pairwise judgements in the terminal."""

from evalfleet_collector.analysis.pairwise import PairwiseSummary
from evalfleet_collector.present.console import text
from evalfleet_collector.present.layout import show, tight_table
from evalfleet_collector.present.pairwise import HEADINGS, cells, conclusion, consistency, scope

_STYLES = {"candidate": "bold green", "base": "bold red", None: "bold"}


def print_pairwise(found: PairwiseSummary | None) -> None:
    if found is None:
        return
    show(text(scope(found)))
    for key, preference in found.preferences.items():
        figures = tight_table(*HEADINGS[1:])  # a key can hold an id, so it gets a line of its own
        figures.add_row(*cells(preference))
        show(
            "",
            text(f"{HEADINGS[0]} {key}"),
            figures,
            text(conclusion(found, preference), _STYLES[preference.preferred]),
        )
        if note := consistency(preference):
            show(text(note, "dim"))
