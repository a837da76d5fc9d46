"""An experiment as a comment for a pull request."""

from collections.abc import Iterator
from typing import TextIO

from evalfleet_collector.analysis.baselines import baseline_of
from evalfleet_collector.analysis.comparison.compare import compare
from evalfleet_collector.analysis.comparison.models import Comparison, Comparisons
from evalfleet_collector.analysis.pairwise import PairwiseSummary
from evalfleet_collector.analysis.summary.models import GateResult, MetricSummary, Summary
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.formatting import MISSING, counted, figure, interval, percent
from evalfleet_collector.present import pairwise as pairwise_words
from evalfleet_collector.present.markdown_changes import change_sections
from evalfleet_collector.present.markdown_text import Section, code, fitted, prose, row, table_head
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment

_RULE_VERDICTS = {"fail": "❌ fail", "inconclusive": "⚠️ inconclusive", "pass": "✅ pass", "skipped": "skipped"}


def write_markdown(db: Database, experiment: Experiment, out: TextIO, baseline: Experiment | None = None) -> None:
    """By default it is compared with the baseline that its run recorded."""
    summary = summary_of(db, experiment)
    sections = [Section(f"## {_verdict(summary)}: {code(summary.name)}\n", _overview(summary))]
    sections += _gate(summary.gate) if summary.gate else []
    if summary.pairwise:
        sections += _pairwise(summary.pairwise)
    else:
        sections += _metrics(summary)
        if baseline := baseline or baseline_of(db, experiment):
            [comparison] = compare(db, baseline, [experiment]).comparisons
            sections += change_sections(comparison, f"### Against {code(baseline.id)}")
        else:
            sections.append(Section("", ["_There is no baseline to compare with._"]))
    errors = [row(f"{error.count:,}", code(error.step), code(error.cause, 300)) for error in summary.errors]
    sections.append(Section("### Commonest errors\n\n" + table_head(">items", "step", "cause"), errors, "causes"))
    footer = f"Single items are left out. For all of them: {code(f'evalfleet report {summary.id} -o report.html', 400)}"
    out.write(fitted([*sections, Section("", [footer])]))


def write_comparison_markdown(comparisons: Comparisons, out: TextIO) -> None:
    out.write(fitted(section for comparison in comparisons.comparisons for section in _compared(comparison)))


def _compared(comparison: Comparison) -> Iterator[Section]:
    yield from change_sections(comparison, f"## {code(comparison.candidate)} against {code(comparison.base)}")
    yield from _pairwise(comparison.pairwise) if comparison.pairwise else ()


def _verdict(summary: Summary) -> str:
    if summary.exit_code:
        return "❌ Failed" if summary.exit_code == 1 else "⚠️ No verdict"
    return "✅ Passed" if summary.gate else "Finished, with no gate"


def _overview(summary: Summary) -> list[str]:
    items, usage = summary.items, summary.usage
    cost = "cost unknown" if usage.cost is None else f"{figure(usage.cost)} USD" if usage.cost else "no cost"
    facts = [f"{items.done:,}/{items.total:,} items done", f"{items.errored:,} errored"]
    facts += [f"{count:,} {oddity}" for oddity, count in summary.answers if count]
    lines = [" · ".join([code(summary.id, 250), *facts, counted(usage.calls, "call"), cost])]
    if summary.status != "completed":
        lines.append(f"\n**It is {summary.status}, so these figures are partial.** {prose(summary.reason or '')}")
    elif summary.too_many_errors:
        share = percent(items.errored / items.total)
        lines.append(f"\n**{share} of the items errored**, above `max_errors` ({percent(summary.max_errors)}).")
    elif summary.gate and summary.gate.reason:
        lines.append(f"\n{prose(summary.gate.reason)}")
    return lines


def _gate(gate: GateResult) -> Iterator[Section]:
    """The worst rules come first, so that they are the last to be left out."""
    rules = sorted(gate.rules, key=lambda rule: list(_RULE_VERDICTS).index(rule.verdict))
    titles = [f"{code(rule.metric)}: {prose(rule.title.removeprefix(f'{rule.metric}:'))}" for rule in rules]
    rows = [row(_RULE_VERDICTS[r.verdict], title, prose(r.message)) for r, title in zip(rules, titles, strict=True)]
    yield Section("### Gate\n\n" + table_head("verdict", "rule", "figures"), rows, "rules")
    offenders = [
        "\n".join([f"- {title}", *(f"  - {code(offender, 200)}" for offender in rule.offenders)])
        for rule, title in zip(rules, titles, strict=True)
        if rule.offenders
    ]
    yield Section("The first items that count against each rule:\n", offenders, "rules")


def _metrics(summary: Summary) -> Iterator[Section]:
    rows = []
    for key, metric in summary.metrics.items():
        name, scored = code(key) + " (lower is better)" * (not metric.higher_is_better), f"{metric.scored:,}"
        scored += f"/{summary.items.total:,}"
        rows.append(row(name, _mean(metric), interval(metric.ci95, metric.mean), _passing(metric), scored))
        if metric.corpus:
            rows.append(row(f"{code(key)} corpus", figure(metric.corpus.score), MISSING, MISSING, scored))
    for key, whole in summary.summary_metrics.items():
        value = figure(whole.value) if isinstance(whole.value, float) else code(whole.value)
        rows.append(row(f"{code(key)} (summary)", "errored" if whole.error else value, MISSING, MISSING, MISSING))
    head = table_head("metric", ">mean", ">95% interval", ">pass rate", ">scored")
    yield Section(f"### Metrics\n\n{head}", rows, "metrics")


def _mean(metric: MetricSummary) -> str:
    if metric.mean is not None or not metric.labels:
        return figure(metric.mean)
    shown = [f"{code(label, 30)} {count:,}" for label, count in list(metric.labels.items())[:4]]
    return ", ".join(shown + ["…"] * (len(metric.labels) > len(shown)))


def _passing(metric: MetricSummary) -> str:
    repeated = f" (at least once {percent(metric.pass_at_k)}, every time {percent(metric.pass_all_k)})"
    return percent(metric.pass_rate) + repeated * (metric.pass_at_k is not None)


def _pairwise(found: PairwiseSummary) -> Iterator[Section]:
    head = f"### Pairwise judging\n\n{prose(pairwise_words.scope(found))}\n\n{table_head(*pairwise_words.HEADINGS)}"
    rows = [row(code(key), *pairwise_words.cells(each)) for key, each in found.preferences.items()]
    yield Section(head, rows, "judges")
    notes = [
        f"- {code(key)}: {prose(pairwise_words.conclusion(found, each))} {pairwise_words.consistency(each)}".rstrip()
        for key, each in found.preferences.items()
    ]
    yield Section("", notes, "conclusions")
