"""Pairwise figures in words, for the terminal and for reports."""

from evalfleet_collector.analysis.pairwise import PairwiseSummary, Preference
from evalfleet_collector.formatting import percent
from evalfleet_shared.records.pairwise import TIE

HEADINGS = ("judged by", ">win rate", ">95% interval", ">wins", ">ties", ">losses", ">errored", ">consistent")


def cells(preference: Preference) -> list[str]:
    """Those under the headings of figures."""
    interval = " to ".join(map(percent, preference.ci95)) if preference.ci95 else "-"
    counts = (f"{count:,}" for count in (preference.wins, preference.ties, preference.losses, preference.errored))
    return [percent(preference.win_rate), interval, *counts, percent(preference.consistency)]


def scope(found: PairwiseSummary) -> str:
    candidates = ", ".join(dict.fromkeys(preference.candidate for preference in found.preferences.values()))
    left_out = f" Examples left out, for want of answers to the same query: {found.left_out:,}." * bool(found.left_out)
    return f"{candidates} against {found.base}, pair by pair in both orders. A tie counts as half a win.{left_out}"


def conclusion(found: PairwiseSummary, preference: Preference) -> str:
    if preference.preferred:
        return f"{preference.candidate if preference.preferred == 'candidate' else found.base} is preferred."
    if not preference.judged:
        return "No pair has been judged."
    if preference.ci95 and not preference.ci95[0] <= TIE <= preference.ci95[1]:
        return f"No conclusion: the {found.pairs - preference.judged:,} pairs without a judgement could turn it."
    waiting = found.pairs - preference.judged - preference.errored
    if waiting:
        return f"No conclusion yet: {waiting:,} of the {found.pairs:,} pairs are still to be judged."
    return "Neither is clearly preferred."


def consistency(preference: Preference) -> str:
    first, second, sentences = preference.favoured_first, preference.favoured_second, []
    if first or second:
        sentences.append(
            f"Ties because the orders disagreed: {first + second:,} "
            f"({first:,} leaned to the answer shown first, {second:,} to the second)."
        )
    if preference.unasked:
        sentences.append(f"Settled without the judge, as the same or blank: {preference.unasked:,}.")
    return " ".join(sentences)
