"""What is said about why an experiment's metrics moved."""

from collections.abc import Container, Iterator
from dataclasses import replace

from evalfleet_collector.analysis.explanation.headline import how_to_rejudge, slice_name, step_name
from evalfleet_collector.analysis.summary.explanation import (
    Change,
    Explanation,
    JudgeEvidence,
    MetricExplanation,
    Part,
    SliceChange,
)
from evalfleet_collector.formatting import counted, figure, interval, money, p_value, signed
from evalfleet_collector.present import links
from evalfleet_collector.present.documents.cells import metric_name
from evalfleet_collector.present.documents.comparison import setting_row
from evalfleet_collector.present.model import (
    Badge,
    Block,
    Cell,
    Document,
    Line,
    Lines,
    Note,
    Number,
    Section,
    Table,
    Tone,
)
from evalfleet_collector.present.text import Quoted, Text
from evalfleet_collector.store.slice_filter import slice_key

_PART_HEADINGS: dict[Part, str] = {
    "data": "data",
    "errors": "errors",
    "judge": "judge",
    "target": "target",
    "target_or_judge": "target or judge",
}
_FINDINGS: dict[str, tuple[str, Tone]] = {
    "stable": ("scores as before", "good"),
    "drifted": ("scores differently", "bad"),
    "uncertain": ("drift not ruled out", "unsure"),
    "unchecked": ("not checked", "unsure"),
}


def lead_of(explanation: Explanation) -> Text:
    """Returns the headline, with what stands in backticks as quoted text."""
    return tuple(Quoted(piece) if index % 2 else piece for index, piece in enumerate(explanation.headline.split("`")))


def explanation_document(explanation: Explanation) -> Document:
    title = (Quoted(explanation.id), " against ", Quoted(explanation.baseline))
    counts = explanation.examples
    others = (f"{count:,} {how}" for how, count in counts if count and how != "shared")
    details = [f"{counted(counts.shared, 'example')} in both", *others]
    return Document(title, details, sections=explanation_sections(explanation))


def explanation_sections(explanation: Explanation, in_report: Container[str] = ()) -> list[Section]:
    """The first opens with the headline. `in_report` is the keys of the slices by which a report filters its rows."""
    scorer = "judge" if any(metric.judge.calls_a_model for metric in explanation.metrics.values()) else "evaluator"
    sections = [
        Section("explanation", "Why the scores moved", [Note(lead_of(explanation), "strong"), *_metrics(explanation)]),
        Section("explanation-slices", "Where the change is concentrated", list(_slices(explanation, in_report))),
        Section("explanation-judges", f"The {scorer} on the same answers", list(_judges(explanation))),
        Section("explanation-changes", "What changed", list(_changes(explanation.changes))),
    ]
    return [section for section in sections if section.blocks]


def beside_comparison(
    explanation: Explanation, comparison: list[Section], in_report: Container[str] = ()
) -> list[Section]:
    """Returns a comparison's sections with the explanation's, for a page that has the headline elsewhere.

    Where nothing moved, the headline says all that there is. The two lists of what changed become one.
    """
    first, *others = explanation_sections(explanation, in_report)
    changes = [section for section in others if section.id == "explanation-changes"]
    causes = [replace(first, blocks=first.blocks[1:]), *(section for section in others if section not in changes)]
    has_moved = any(metric.cause != "noise" or metric.slices for metric in explanation.metrics.values())
    compared = [section for section in comparison if section.id != "setup" or not changes]
    setup = [replace(section, id="setup") for section in changes]
    return [*(causes if has_moved else ()), *compared, *setup]


def _name(key: str, metric: MetricExplanation) -> Cell:
    if metric.measure == "pass_rate":
        return Cell((Quoted(key), " (pass rate)"))
    return metric_name(key, metric.higher_is_better)


def _tone(metric: MetricExplanation, delta: float | None) -> Tone:
    return "" if not delta else "good" if (delta > 0) == metric.higher_is_better else "bad"


def _like(metric: MetricExplanation) -> float | None:
    """A metric's figures all have the decimals of its two sides, unless its change is too small to show in them."""
    level, reach = max(abs(metric.base or 0), abs(metric.candidate or 0)), max(map(abs, metric.ci95 or [0]))
    return (level if reach >= level / 100 else reach or level) or None


def _metrics(explanation: Explanation) -> Iterator[Block]:
    metrics = explanation.metrics
    if metrics:
        parts = [part for part in _PART_HEADINGS if any(part in metric.parts_ci95 for metric in metrics.values())]
        rows = [_metric_row(key, metric, parts) for key, metric in metrics.items()]
        yield Table(rows, split_at=_PART_HEADINGS[parts[0]] if parts else "")
        if parts:
            is_marked = any(metric.supported for metric in metrics.values())
            marks = " One that is marked * is more than chance would explain." if is_marked else ""
            yield Note(f"The parts add up to the delta.{marks}", "soft")
    for key, metric in metrics.items():
        if sum(map(bool, metric.data.values())) > 1:
            split = ", ".join(f"{how} {signed(value, _like(metric))}" for how, value in metric.data.items() if value)
            yield Note(("The data's part in ", Quoted(key), f", by examples: {split}."), "soft")
    errors = (each.error for each in metrics.values() if each.cause == "errors" or "errors" in each.supported)
    for step, message in dict.fromkeys((error.step, error.message) for error in errors if error):
        yield Note((f"The commonest error of {step_name(step)}: ", Quoted(message)))
    yield from (Note((Quoted(key), f" is left out: {why}."), "unsure") for key, why in explanation.unexplained.items())
    yield from (Note(warning, "unsure") for warning in explanation.warnings)


def _metric_row(key: str, metric: MetricExplanation, parts: list[Part]) -> dict[str, Cell]:
    like, tone = _like(metric), "" if metric.cause == "noise" else _tone(metric, metric.delta)
    level = max(abs(metric.base or 0), abs(metric.candidate or 0)) or None
    row = {
        "metric": _name(key, metric),
        "cause": Badge(metric.cause, "unsure" if metric.cause == "unclear" else tone),
        "base": Number(figure(metric.base, level)),
        "candidate": Number(figure(metric.candidate, level)),
        "delta": Number(signed(metric.delta, like), tone),
        "95% interval": Number(interval(metric.ci95, like)),
    }
    for part in parts:
        value = metric.parts[part] if part in metric.parts_ci95 else None
        is_supported = part in metric.supported
        text = signed(value, like) + ("*" if is_supported else "")
        row[_PART_HEADINGS[part]] = Number(text, _tone(metric, value) if is_supported else "soft")
    return row


def _slices(explanation: Explanation, in_report: Container[str]) -> Iterator[Block]:
    rows = [
        {
            "slice": _slice(explanation, each, in_report),
            "metric": _name(key, metric),
            "examples": Number(f"{each.examples:,}"),
            "delta": Number(signed(each.delta, _like(metric)), _tone(metric, each.delta)),
            "elsewhere": Number(signed(each.rest, _like(metric))),
            "p": Number(p_value(each.p_value)),
        }
        for key, metric in explanation.metrics.items()
        for each in metric.slices
    ]
    if rows:
        yield Table(rows, brief=10)
        yield Note("Each is tested against the other examples, and p is corrected for all that were searched.", "soft")


def _slice(explanation: Explanation, each: SliceChange, in_report: Container[str]) -> Cell:
    key = slice_key(each.column, each.value)
    link = links.slice_in_report(key) if key in in_report else links.rows(explanation.id, slice=key)
    return Cell(Quoted(slice_name(each)), link=link)


def _judges(explanation: Explanation) -> Iterator[Block]:
    judged = {key: metric for key, metric in explanation.metrics.items() if metric.judge.finding != "fixed"}
    if judged:
        yield Table([_judge_row(key, metric, metric.judge) for key, metric in judged.items()], split_at="judged again")
    if any(metric.judge.reused for metric in judged.values()):
        yield Note("A reused verdict was copied from an earlier run, so it shows nothing about the judge.", "soft")
    if rejudged := explanation.rejudged:
        answers = f"{rejudged.scored:,} of the baseline's answers"
        cost = "an unknown cost" if rejudged.cost is None else f"a cost of {money(rejudged.cost)}"
        yield Note(f"Re-judging scored {answers}, at {cost}.", "soft")
    elif explanation.examples.edited < explanation.examples.shared and any(
        metric.judge.finding == "unchecked" and metric.delta is not None for metric in judged.values()
    ):
        verb, text = how_to_rejudge(explanation)
        yield Note((f"To score some of the baseline's answers again, {verb} ", Quoted(text)), "soft")


def _judge_row(key: str, metric: MetricExplanation, judge: JudgeEvidence) -> dict[str, Cell]:
    counts = {"judged again": judge.rejudged, "identical": judge.identical, "reused": judge.reused}
    return {
        "metric": _name(key, metric),
        "judge": Cell(*_FINDINGS[judge.finding]),
        "drift": Number("" if judge.drift is None else signed(judge.drift, _like(metric))),
        "95% interval": Number(interval(judge.ci95, _like(metric)) if judge.ci95 else ""),
        **{heading: Number(f"{count:,}" if count else "") for heading, count in counts.items()},
    }


def _changes(changes: list[Change]) -> Iterator[Block]:
    edits = [each for each in changes if each.base is None and each.candidate is None]
    if settings := [each for each in changes if not each.diff and each not in edits]:
        yield Table([setting_row(each.what, each.base, each.candidate) for each in settings], brief=12)
    yield from (Note(("Edited: ", Quoted(each.what), ".")) for each in edits)
    for change in (change for change in changes if change.diff):
        yield Lines(list(map(_diff_line, change.diff)), Quoted(change.what))


def _diff_line(line: str) -> Line:
    text = Quoted(line[1:]) if line[1:].strip() else "(a blank line)"
    match line[0]:
        case "-":
            return Line("removed", text, tone="bad")
        case "+":
            return Line("added", text, tone="good")
    return Line("and", "more lines differ", tone="soft")
