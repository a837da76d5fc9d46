"""What is said about pairwise judgements."""

from collections.abc import Iterator

from evalfleet_collector.analysis.summary.models import PairwiseSummary, Preference
from evalfleet_collector.formatting import MISSING, percent
from evalfleet_collector.present import links
from evalfleet_collector.present.model import Block, Cell, Note, Number, Section, Table, Tone, Verdict
from evalfleet_collector.present.text import Quoted, Text, join
from evalfleet_shared.records.pairwise import DEFAULT_CRITERIA, TIE
from evalfleet_shared.spec.plan import Plan

_TONES: dict[str | None, Tone] = {"candidate": "good", "base": "bad", None: "strong"}


def pairwise_section(summary: PairwiseSummary) -> Section:
    preferences = summary.preferences
    candidates = ", ".join(dict.fromkeys(preference.candidate for preference in preferences.values()))
    scope = f"{candidates} against {summary.base}, pair by pair in both orders. A tie counts as half a win."
    if summary.left_out:
        scope += f" Examples left out, because they lack answers to the same query: {summary.left_out:,}."
    rows = [_row(summary.id, *entry) for entry in preferences.items()]
    blocks: list[Block] = [Table(rows, split_at="wins"), Note(scope, "soft")]
    for key, preference in preferences.items():
        blocks.append(Note((Quoted(key), ": ", _conclusion(summary, preference)), _TONES[preference.preferred]))
        first, second = preference.favoured_first, preference.favoured_second
        if first or second:
            leaning = f"{first:,} leaned to the answer shown first, {second:,} to the second"
            blocks.append(Note(f"Ties because the orders disagreed: {first + second:,} ({leaning}).", "soft"))
        if preference.unasked:
            blocks.append(Note(f"Settled without the judge, as the same or blank: {preference.unasked:,}.", "soft"))
    return Section("metrics", "Pairwise judging", blocks)


def pairwise_verdict(summary: PairwiseSummary) -> Verdict:
    """Says who won, and how surely."""
    preferences = summary.preferences
    findings: list[Text] = [
        ((Quoted(key), ": ") if len(preferences) > 1 else "", _evidence(summary, preference))
        for key, preference in preferences.items()
    ]
    return Verdict(*_headline(summary), lead=join(findings, " "))


def _headline(summary: PairwiseSummary) -> tuple[str, Tone]:
    preferences = list(summary.preferences.values())
    outcomes = {(preference.candidate, preference.preferred) for preference in preferences}
    if len(outcomes) > 1:  # of several candidates, or of judges that differ
        winners = [
            each.candidate if each.preferred == "candidate" else summary.base for each in preferences if each.preferred
        ]
        if len(set(winners)) != 1:
            return "No single winner", ""
        return f"{winners[0]} wins {len(winners)} of {len(preferences)} comparisons", ""
    [(candidate, side)] = outcomes
    rate = f": {_win_rate(preferences[0])}" if len(preferences) == 1 else ""
    if side is None:
        return f"No clear winner{rate}", ""
    winner, loser = (candidate, summary.base) if side == "candidate" else (summary.base, candidate)
    return f"{winner} beats {loser}{rate}", _TONES[side]


def criteria_of(plan: Plan) -> Iterator[Text]:
    """Yields a sentence on what each judge of pairs went by."""
    for step in plan.steps:
        if step.evaluator == "pairwise_judge":
            yield "Criteria: ", Quoted(step.options.get("criteria", DEFAULT_CRITERIA))
        elif step.evaluator == "pairwise_function":
            yield "Judged by the function ", Quoted(step.options.get("path", step.key)), "."


def _win_rate(preference: Preference) -> str:
    """It is the base's where the base won, and otherwise the candidate's."""
    if preference.win_rate is None:
        return "no pair has been judged"
    shares = [preference.win_rate, *(preference.ci95 or ())]
    rate, *ends = (1 - share for share in shares) if preference.preferred == "base" else shares
    interval = f" (95% interval {' to '.join(percent(end, TIE) for end in sorted(ends))})" if ends else ""
    return f"{'' if preference.preferred else preference.candidate + ' has '}a win rate of {percent(rate)}{interval}"


def _evidence(summary: PairwiseSummary, preference: Preference) -> Text:
    counts = f", won {preference.wins:,}, lost {preference.losses:,} and tied {preference.ties:,} against the base, "
    errored = f" Errored: {preference.errored:,}." if preference.errored else ""
    doubt = "" if preference.preferred else f" {_conclusion(summary, preference)}"
    return "The candidate, ", Quoted(preference.candidate), counts, Quoted(summary.base), ".", errored, doubt


def _row(experiment_id: str, key: str, preference: Preference) -> dict[str, Cell]:
    def count(outcome: str, number: int) -> Number:
        return Number(f"{number:,}", link=links.rows(experiment_id, metric=key, outcome=outcome) if number else "")

    return {
        "metric": Cell(Quoted(key)),
        "candidate's win rate": Number(percent(preference.win_rate), "strong"),
        "95% interval": Number(" to ".join(percent(end, TIE) for end in preference.ci95 or ()) or MISSING),
        "wins": count("win", preference.wins),
        "ties": count("tie", preference.ties),
        "losses": count("loss", preference.losses),
        "errored": count("errored", preference.errored),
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
