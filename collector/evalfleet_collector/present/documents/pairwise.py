"""What is said about pairwise judgements."""

from evalfleet_collector.analysis.summary.models import PairwiseSummary, Preference
from evalfleet_collector.formatting import MISSING, percent
from evalfleet_collector.present.model import Block, Cell, Note, Number, Section, Table, Tone
from evalfleet_collector.present.text import Quoted
from evalfleet_shared.records.pairwise import TIE

_TONES: dict[str | None, Tone] = {"candidate": "good", "base": "bad", None: "strong"}


def pairwise_section(summary: PairwiseSummary) -> Section:
    preferences = summary.preferences
    candidates = ", ".join(dict.fromkeys(preference.candidate for preference in preferences.values()))
    scope = f"{candidates} against {summary.base}, pair by pair in both orders. A tie counts as half a win."
    if summary.left_out:
        scope += f" Examples left out, because they lack answers to the same query: {summary.left_out:,}."
    blocks: list[Block] = [Table([_row(*entry) for entry in preferences.items()], split_at="wins"), Note(scope, "soft")]
    for key, preference in preferences.items():
        blocks.append(Note((Quoted(key), ": ", _conclusion(summary, preference)), _TONES[preference.preferred]))
        first, second = preference.favoured_first, preference.favoured_second
        if first or second:
            leaning = f"{first:,} leaned to the answer shown first, {second:,} to the second"
            blocks.append(Note(f"Ties because the orders disagreed: {first + second:,} ({leaning}).", "soft"))
        if preference.unasked:
            blocks.append(Note(f"Settled without the judge, as the same or blank: {preference.unasked:,}.", "soft"))
    return Section("metrics", "Pairwise judging", blocks)


def _row(key: str, preference: Preference) -> dict[str, Cell]:
    return {
        "judged by": Cell(Quoted(key)),
        "win rate": Number(percent(preference.win_rate), "strong"),
        "95% interval": Number(" to ".join(map(percent, preference.ci95)) if preference.ci95 else MISSING),
        **{name: Number(f"{getattr(preference, name):,}") for name in ("wins", "ties", "losses", "errored")},
        "clusters": Number(f"{preference.clusters:,}" if preference.clusters else ""),
        "consistent": Number(percent(preference.consistency)),
    }


def _conclusion(summary: PairwiseSummary, preference: Preference) -> str:
    if preference.preferred:
        return f"{preference.candidate if preference.preferred == 'candidate' else summary.base} is preferred."
    if not preference.judged:
        return "No pair has been judged."
    if preference.ci95 and not preference.ci95[0] <= TIE <= preference.ci95[1]:
        return f"No conclusion: the {summary.pairs - preference.judged:,} pairs without a judgement could turn it."
    if waiting := summary.pairs - preference.judged - preference.errored:
        return f"No conclusion yet: {waiting:,} of the {summary.pairs:,} pairs are still to be judged."
    return "Neither is clearly preferred."
