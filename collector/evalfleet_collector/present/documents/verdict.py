"""What is said about an experiment's verdict."""

from collections.abc import Iterator, Mapping

from evalfleet_collector.analysis.summary.explanation import Explanation
from evalfleet_collector.analysis.summary.models import ErrorCount, GateResult, RuleResult, Summary
from evalfleet_collector.formatting import counted, money, percent
from evalfleet_collector.present import links
from evalfleet_collector.present.documents.explanation import lead_of
from evalfleet_collector.present.documents.pairwise import criteria_of, pairwise_verdict
from evalfleet_collector.present.model import TONES, Document, Progress, Rule, Tone, Verdict
from evalfleet_collector.present.text import Quoted, Text, join
from evalfleet_collector.store.experiments import Experiment

_UNSCORED = "A pass rate counts the items that are not scored yet as not passed."
_NOTHING_CHECKED = "Every rule was skipped, so nothing was checked. It exits 0, unless `require_baseline` is true."


def gate_document(experiment: Experiment, summary: Summary, gate: GateResult) -> Document:
    return Document(Quoted(experiment.id), verdict=_qualified(_gate_verdict(gate, summary), summary))


def verdict_of(experiment: Experiment, summary: Summary) -> Verdict:
    verdict = _verdict(experiment, summary)
    verdict.note = join(filter(None, [verdict.note, *criteria_of(experiment.plan)]), " ")
    return _qualified(verdict, summary)


def _qualified(verdict: Verdict, summary: Summary) -> Verdict:
    """Adds what the verdict covers, and the reasons to doubt it."""
    items = summary.items
    if summary.status == "completed" and 0 < items.errored == items.total:
        verdict.tone = "unsure" if verdict.tone == "good" else "bad"
        if not summary.too_many_errors:
            verdict.warnings.append("Every item has an error, which only `max_errors` of 100% allows.")
    if summary.partial and verdict.rules:
        verdict.headline += ", on part of the dataset"
        verdict.tone = "unsure" if verdict.tone == "good" else verdict.tone
    verdict.note = join([sentence for sentence in (*scope_of(summary), verdict.note) if sentence], " ")
    if summary.explanation and any(rule.verdict in ("fail", "inconclusive") for rule in verdict.rules):
        verdict.lead = lead_of(summary.explanation)
        verdict.note = join(filter(None, [verdict.note, *_basis(summary.explanation, summary.gate)]), " ")
    verdict.warnings += summary.warnings
    return verdict


def _basis(explanation: Explanation, gate: GateResult | None) -> Iterator[Text]:
    """Yields what the lead is measured against, unless the rules say so, and what it cost."""
    if gate is None or gate.baseline != explanation.baseline:
        yield "The change is measured against ", Quoted(explanation.baseline), "."
    if rejudged := explanation.rejudged:
        cost = "an unknown cost" if rejudged.cost is None else f"a further cost of {money(rejudged.cost)}"
        yield f"{rejudged.scored:,} of its answers were judged again, at {cost}."


def scope_of(summary: Summary) -> Iterator[Text]:
    """Yields a sentence each for a variant of a matrix, and for a run of only some examples."""
    if summary.variant:
        yield "This is the variant ", variant_name(summary.variant), "."
    if summary.partial:
        examples = counted(summary.items.total // summary.repetitions, "example")
        chosen = (", chosen by ", Quoted(summary.selection)) if summary.selection else ""
        yield f"It covers only {examples} of the dataset", chosen, "."


def variant_name(variant: Mapping[str, str]) -> Quoted:
    return Quoted(", ".join(f"{key}={label}" for key, label in variant.items()))


def _verdict(experiment: Experiment, summary: Summary) -> Verdict:
    items = summary.items
    if summary.status != "completed":
        verdict = unfinished_verdict(experiment, summary.status, summary.reason)
        if items.done != experiment.done:
            verdict.note = f"The figures cover {counted(items.done, 'item')}."
        if any(metric.pass_rate is not None and metric.scored for metric in summary.metrics.values()):
            verdict.note = join(filter(None, [verdict.note, _UNSCORED]), " ")
        return verdict
    if summary.gate:
        verdict = _gate_verdict(summary.gate, summary)
    elif summary.too_many_errors:
        verdict = Verdict("No verdict: too many errors", "unsure")
    elif 0 < items.errored == items.total:
        verdict = Verdict("Completed, but every item errored")
    elif summary.pairwise:
        verdict = pairwise_verdict(summary.pairwise)
    else:
        verdict = Verdict("Completed, with no gate", note="There are scores, but no verdict.")
    if summary.too_many_errors:
        verdict.problems = [too_many_errors(summary)]
        verdict.causes = list(map(_cause, summary.errors))
    return verdict


def _cause(error: ErrorCount) -> Text:
    place = (", at ", Quoted(str(error.frame))) if error.frame else ""
    hint = f". {error.hint}" if error.hint else ""
    return f"{counted(error.count, 'error')} in {error.step}: ", Quoted(error.cause), place, hint


def unfinished_verdict(experiment: Experiment, status: str, reason: str | None) -> Verdict:
    headline = f"{status.capitalize()}: no verdict" + ("" if status == "cancelled" else " yet")
    verdict = Verdict(headline, TONES.get(status, "unsure"), progress=Progress(experiment.done, experiment.total))
    verdict.problems = [f"It is {status}, with {experiment.done:,}/{experiment.total:,} items done."]
    if cause := reason or (experiment.note if status == "running" else None):
        verdict.problems.append(cause)
    return verdict


def gate_headline(gate: GateResult) -> tuple[str, Tone]:
    """People search their CI logs for how this begins."""
    if gate.skipped:
        return "Gate: nothing was checked", "unsure"
    if gate.verdict == "pass" and (skipped := sum(rule.verdict == "skipped" for rule in gate.rules)):
        return f"Gate: pass, with {counted(skipped, 'rule')} skipped", "unsure"
    return f"Gate: {gate.verdict}", TONES[gate.verdict]


def _gate_verdict(gate: GateResult, summary: Summary) -> Verdict:
    return Verdict(
        *gate_headline(gate),
        warnings=[_NOTHING_CHECKED, *gate.warnings] if gate.skipped else [*gate.warnings],
        problems=[gate.reason] if gate.reason else [],
        rules=[_rule(result, summary) for result in gate.rules],
        note=join(_gate_notes(gate), " ") or "",
    )


def _gate_notes(gate: GateResult) -> Iterator[Text]:
    keys = dict.fromkeys(rule.metric for rule in gate.rules if rule.labels_needed)
    if keys and gate.verdict == "inconclusive":
        yield "It waits for people's labels of ", Quoted(", ".join(keys)), "."
    if gate.baseline:
        yield "Drops are measured against ", Quoted(gate.baseline), "."


def too_many_errors(summary: Summary) -> str:
    errored, total = summary.items.errored, summary.items.total
    share = f"{percent(errored / total, summary.max_errors)} of the items errored ({errored:,}/{total:,})"
    return f"{share}, which is above max_errors ({percent(summary.max_errors, summary.max_errors)})."


def _rule(result: RuleResult, summary: Summary) -> Rule:
    title = (Quoted(result.metric), result.title.removeprefix(result.metric))
    threshold = metric.threshold if (metric := summary.metrics.get(result.metric)) else None
    offenders = list(map(Quoted, result.described_offenders(threshold)))
    to_offenders = [links.row(summary.id, each.item) for each in result.offenders]
    return Rule(
        result.verdict, title, result.message, offenders, to_offenders, links.rows(summary.id, metric=result.metric)
    )
