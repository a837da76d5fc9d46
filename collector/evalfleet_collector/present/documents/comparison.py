"""What is said about how a candidate differs from its base."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from evalfleet_collector.analysis.comparison.compare import BothSides, Comparison, Difference, MetricComparison
from evalfleet_collector.analysis.comparison.moves import DIRECTIONS
from evalfleet_collector.analysis.summary.models import Summary, SummaryMetric
from evalfleet_collector.formatting import (
    MISSING,
    counted,
    figure,
    interval,
    money,
    p_value,
    per_thousand,
    percent,
    score,
    seconds,
    signed,
)
from evalfleet_collector.present import links
from evalfleet_collector.present.documents.cells import metric_name
from evalfleet_collector.present.documents.changes import label_name
from evalfleet_collector.present.documents.pairwise import pairwise_section
from evalfleet_collector.present.model import (
    TONES,
    Badge,
    Cell,
    Document,
    Note,
    Number,
    Section,
    Table,
    Whisker,
)
from evalfleet_collector.present.text import Quoted, Text, join
from evalfleet_shared.json_values import shorten

_CHANGES = {"worse": "Worse", "better": "Better", "unclear": "No significant difference"}  # the most important first


def comparison_document(comparison: Comparison, regressions: Section) -> Document:
    sections = [*comparison_sections(comparison), regressions]
    if comparison.pairwise:
        sections.append(pairwise_section(comparison.pairwise))
    sections.append(Section("conclusion", "", list(conclusions(comparison))))
    title = (Quoted(comparison.candidate), " against ", Quoted(comparison.base))
    return Document(title, [f"{counted(comparison.examples, 'example')} in both"], sections=sections)


def comparison_sections(comparison: Comparison) -> list[Section]:
    section = Section("comparison", ("Compared with ", Quoted(comparison.base)))
    section.blocks += [Note(note, "unsure") for note in comparison.notes]
    # The worse come first, so that they are the last to be left out.
    metrics = sorted(comparison.metrics.items(), key=lambda entry: entry[1].change != "worse")
    if metrics and comparison.examples:
        rows = [row for key, metric in metrics for row in _metric_rows(comparison, key, metric)]
        legend = "Delta is candidate minus base, over the examples scored in both."
        if tested := sum(metric.p_value is not None for _, metric in metrics):
            legend += f" A change is unclear unless p, corrected for {counted(tested, 'metric')}, is under 0.05."
        section.blocks += [Table(rows, split_at="improved"), Note(legend, "soft")]
    elif not (metrics or comparison.summary_metrics or comparison.label_changes):
        section.blocks.append(Note("The two experiments share no metric.", title="Nothing to compare"))
    section.blocks += [Note(caution, "unsure") for caution in _unshared(comparison)]
    sections = [section]
    if rows := list(_label_rows(comparison)):
        sections.append(Section("transitions", "Changed labels", [Table(rows, brief=12)]))
    if overall := list(_overall_rows(comparison)):
        legend = "Each is one value over all of a run's items, errored or not, so no difference is tested."
        sections.append(Section("overall", "Summary metrics", [Table(overall), Note(legend, "soft")]))
    if costs := list(_costs(comparison)):
        legend = "These are of each whole run, and are not tested."
        if any(cost is not None for _, cost in comparison.cost_per_answer):
            legend += " The cost of answers leaves out judges, and counts reused answers in full."
        sections.append(Section("cost", "Cost and latency", [Table(costs), Note(legend, "soft")]))
    if settings := [setting_row(change.what, change.base, change.candidate) for change in comparison.differences]:
        sections.append(Section("setup", "What else differs", [Table(settings, brief=12)]))
    return sections


def _overall_rows(comparison: Comparison) -> Iterator[dict[str, Cell]]:
    for key, sides in comparison.summary_metrics.items():
        known = [side for side in (sides.candidate, sides.base) if side and not side.error]
        yield {
            "metric": metric_name(key, not known or known[0].higher_is_better),
            "base": _overall_value(sides.base),
            "candidate": _overall_value(sides.candidate),
            "delta": Number(signed(sides.delta)),
        }


def _overall_value(metric: SummaryMetric | None) -> Cell:
    if metric and metric.error:
        return Number("errored", "unsure")
    return Number(Quoted(score(metric.value)) if metric else MISSING)


def _costs(comparison: Comparison) -> Iterator[dict[str, Cell]]:
    """What was spent has no change, since it moves with reuse and with the number of examples."""
    if (spent := comparison.cost).base != 0 or spent.candidate != 0:
        yield _both_sides("spent", spent, money) | {"change": Number()}
    for name, sides, written in (
        ("cost per 1,000 answers", comparison.cost_per_answer, per_thousand),
        ("median latency", comparison.latency_p50, _latency),
        ("p95 latency", comparison.latency_p95, _latency),
    ):
        if sides.base or sides.candidate:
            yield _both_sides(name, sides, written) | {"change": Number(_change(sides, written))}


def _change(sides: BothSides, written: Callable[[float | None], str]) -> str:
    """Figures that are written alike, or as zero, differ by less than can be read, so their ratio would mislead."""
    if not sides.base or sides.candidate is None:
        return MISSING
    is_readable = len({written(sides.base), written(sides.candidate), written(0)}) == 3
    return f"{sides.candidate / sides.base - 1:+z,.0%}" if is_readable else ""


def _both_sides(name: str, sides: BothSides, written: Callable[[float | None], str]) -> dict[str, Cell]:
    return {"figure": Cell(name), "base": Number(written(sides.base)), "candidate": Number(written(sides.candidate))}


def _latency(value: float | None) -> str:
    return MISSING if value is None else seconds(value)


def _metric_rows(comparison: Comparison, key: str, metric: MetricComparison) -> Iterator[dict[str, Cell]]:
    name, counts = metric_name(key, metric.higher_is_better), dict[str, Cell]()
    if metric.measure == "pass_rate":
        name.text = (name.text, " (pass rate)")
    counts["improved"] = _examples(comparison, key, "improved", metric.improved)
    counts["regressed"] = _examples(comparison, key, "regressed", metric.regressed)
    counts["same"] = Number(f"{metric.pairs - metric.improved - metric.regressed:,}")
    counts["errored"] = (
        _examples(comparison, key, "errored", metric.more_errors) if comparison.more_errors else Number()
    )
    counts["clusters"] = Number(f"{metric.clusters:,}" if metric.clusters else "")
    counts["scored in both"] = Number(f"{metric.pairs:,}/{comparison.examples:,}", "unsure" if metric.unpaired else "")
    yield _difference(name, metric) | counts
    if metric.corpus:
        name = Cell((Quoted(key), f" {metric.corpus_name}"))
        yield _difference(name, metric.corpus) | dict.fromkeys(counts, Cell())


def _examples(comparison: Comparison, key: str, direction: str, count: int) -> Number:
    """Returns a count that leads to its examples."""
    link = links.comparison(comparison.base, comparison.candidate, metric=key, outcome=direction) + "#changes"
    return Number(f"{count:,}", TONES.get(direction, ""), link=link) if count else Number("0", "soft")


def _label_rows(comparison: Comparison) -> Iterator[dict[str, Cell]]:
    changes = [(key, change) for key, of_metric in comparison.label_changes.items() for change in of_metric]
    for key, change in sorted(changes, key=lambda entry: DIRECTIONS.index(entry[1].direction)):
        yield {
            "labels": Cell((label_name(change.base), " → ", label_name(change.candidate))),
            "metric": Cell(Quoted(key)),
            "change": Badge.of(change.direction),
            "examples": Number(f"{change.examples:,}"),
        }


def _difference(name: Cell, difference: Difference) -> dict[str, Cell]:
    """The delta has the decimals of the two sides, unless it is too small to show in them."""
    level = max(abs(difference.base or 0), abs(difference.candidate or 0)) or None
    reach = max(map(abs, difference.ci95 or [0]))
    like = level if level and reach >= level / 100 else reach or None
    tone = TONES.get(difference.change, "")
    return {
        "metric": replace(name, tone="bad") if tone == "bad" else name,
        "change": Cell(MISSING) if difference.delta is None else Badge.of(difference.change),
        "base": Number(figure(difference.base, level)),
        "candidate": Number(figure(difference.candidate, level)),
        "delta": Number(signed(difference.delta, like), tone),
        "95% interval": Number(interval(difference.ci95, like), tone, chart=Whisker(difference.delta, difference.ci95)),
        "p": Number(p_value(difference.p_value)),
    }


def _unshared(comparison: Comparison) -> Iterator[Text]:
    for key, metric in comparison.metrics.items():
        if metric.newly_errored:
            errored = f" errored on {counted(metric.newly_errored, 'example')} that the base scored."
            yield Quoted(key), errored, " They are left out, and could hide a drop."
        if partly := metric.more_errors - metric.newly_errored:
            errored = f" errored on more repetitions of {counted(partly, 'example')} than in the base."
            yield Quoted(key), errored, " Only the scored repetitions are compared."
    for side, only in (("base", comparison.only_in_base), ("candidate", comparison.only_in_candidate)):
        for noun, count, names in (
            ("example", only.examples, only.example_ids),
            ("metric", len(only.metrics), only.metrics),
        ):
            if count:
                shown = [Quoted(shorten(name, 60)) for name in names[:10]]
                yield f"Only the {side} has {counted(count, noun)}: ", join(shown), ", …" if count > len(shown) else "."


def setting_row(what: str, base: str | None, candidate: str | None) -> dict[str, Cell]:
    unset = Cell(MISSING if base is None and candidate is None else "(not set)", "soft")
    return {
        "setting": Cell(Quoted(what)),
        "base": Cell(Quoted(base, candidate or "")) if base else unset,
        "candidate": Cell(Quoted(candidate, base or "")) if candidate else unset,
    }


def conclusions(comparison: Comparison) -> Iterator[Note]:
    """Yields what the comparison comes to, the worst first."""
    if not comparison.examples:
        yield Note("No examples in common, so no score is compared", "unsure")
    tested: list[tuple[Text, Difference]] = []
    for key, metric in comparison.metrics.items():
        tested.append((Quoted(key), metric))
        if metric.corpus:
            tested.append(((Quoted(key), f" {metric.corpus_name}"), metric.corpus))
    for change, label in _CHANGES.items():
        if names := [name for name, each in tested if each.change == change and each.p_value is not None]:
            scope = " where both are scored" if change != "worse" and comparison.more_errors else ""
            yield Note((f"{label}{scope}: ", join(names)), TONES.get(change, ""))
        if change == "worse" and comparison.more_errors:
            yield Note(
                f"Newly errored: {comparison.more_errors:,} of {counted(comparison.examples, 'example')}", "unsure"
            )


def metric_digest(summary: Summary, comparison: Comparison | None) -> list[str]:
    """Returns a line for each metric. The significant changes come first, and the worse before the better."""
    ranked = []
    for key, metric in summary.metrics.items():
        level = figure(metric.mean)
        if metric.mean is None and metric.scored:
            level = "labels" if metric.pass_rate is None else f"{percent(metric.pass_rate)} passed"
        line, rank = f"{key} {level} ({metric.scored:,}/{summary.items.total:,} scored)", len(_CHANGES)
        if comparison and (moved := comparison.metrics.get(key)) and moved.delta is not None:
            line += f": {_CHANGES[moved.change].lower()}, {signed(moved.delta)} {interval(moved.ci95)}"
            line += f"; {moved.regressed:,} regressed, {moved.improved:,} improved"
            rank = list(_CHANGES).index(moved.change)
        ranked.append((rank, line))
    return [line for _, line in sorted(ranked, key=lambda entry: entry[0])]
