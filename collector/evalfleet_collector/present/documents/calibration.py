"""What is said about how well a judge agrees with people's labels."""

from collections.abc import Iterator

from evalfleet_collector.analysis.calibration.agreement import Confusion
from evalfleet_collector.analysis.calibration.calibrate import Calibration, Disagreement, StoredCalibration
from evalfleet_collector.formatting import MISSING, counted, percent
from evalfleet_collector.present.model import Block, Cell, Document, Line, Lines, Note, Number, Section, Table
from evalfleet_collector.present.text import Quoted
from evalfleet_shared.json_values import as_text, shorten

_MAX_COLUMNS = 11
_MAX_DISAGREEMENTS = 5


def calibration_document(result: Calibration) -> Document:
    items = result.items
    excluded = {"errored": items.errored, "unlabelled": items.unlabelled, "not scored": items.unscored}
    left_out = ", ".join(f"{count:,} {why}" for why, count in excluded.items() if count)
    compared = f"{items.compared:,}/{items.total:,} items compared"
    blocks: list[Block] = [Note(f"{compared}; left out: {left_out}", "unsure") if left_out else Note(compared)]
    if isinstance(result, StoredCalibration):
        blocks += [Note(caution, "unsure") for caution in _cautions(result)]
    elif result.positive:
        bar = "" if result.threshold is None else f" ({_bar(result, result.threshold)})"
        blocks.append(Note(f"Should pass{bar}: {_listed(result.positive)}. Should fail: {_listed(result.negative)}."))
    if figures := list(_figures(result)):
        blocks.append(Lines(figures))
    if result.confusion:
        blocks.append(_confusion(result.confusion))
    examples: list[Block] = [_disagreement(row) for row in result.disagreements[:_MAX_DISAGREEMENTS]]
    sections = [
        Section("agreement", "", blocks),
        Section("advice", "", [Note(advice)] if (advice := _advice(result)) else []),
        Section("disagreements", "Where they differ most", examples),
    ]
    source = "the stored labels" if result.labels is None else ("the labels in ", Quoted(result.labels))
    return Document(Quoted(result.id), [(Quoted(result.metric), " against ", source)], sections=sections)


def _cautions(result: StoredCalibration) -> Iterator[str]:
    if result.not_random:
        yield (
            f"Not drawn at random from this experiment: {counted(result.not_random, 'label')}. The figures describe"
            " the labelled items, and may not hold for the rest."
        )
    if result.skipped:
        yield f"Skipped: {counted(result.skipped, 'item')}. If those were the hard ones, the figures flatter the judge."
    if result.outdated:
        yield f"Given under other criteria: {counted(result.outdated, 'label')}."


def _figures(result: Calibration) -> Iterator[Line]:
    if result.accuracy_ci95:
        low, high = map(percent, result.accuracy_ci95)
        kappa = MISSING if result.kappa is None else f"{result.kappa:.3f}"
        basis = f", over {counted(result.clusters, 'cluster')}" if result.clusters else ""
        yield Line("accuracy", percent(result.accuracy), f"95% interval {low} to {high}{basis}", "strong")
        yield Line("balanced accuracy", percent(result.balanced_accuracy), "each label counts equally", "strong")
        yield Line("Cohen's kappa", kappa, "0 is chance, 1 is full agreement", "strong")
        yield Line("commonest label", percent(result.majority_accuracy), "the accuracy of always giving it", "strong")
    if ranks := result.rank_correlation:
        yield Line("Spearman's rho", f"{ranks.spearman:.3f}", tone="strong")
        yield Line("Kendall's tau-b", f"{ranks.kendall:.3f}", tone="strong")


def _confusion(confusion: Confusion) -> Table:
    """Returns a grid, or a list of the commonest cells where a grid would not fit."""

    def cell(label: str, verdict: str) -> Cell:
        count = confusion[label][verdict]
        return Number(f"{count:,}", "soft" if not count else "good" if label == verdict else "bad")

    verdicts = list(next(iter(confusion.values())))
    if len(verdicts) <= _MAX_COLUMNS:
        return Table(
            [
                {"people \\ judge": Cell(Quoted(label))} | {verdict: cell(label, verdict) for verdict in verdicts}
                for label in confusion
            ]
        )
    pairs = [(count, label, verdict) for label, row in confusion.items() for verdict, count in row.items() if count]
    rows = [
        {"people": Cell(Quoted(label)), "judge": Cell(Quoted(verdict)), "items (commonest pairs)": cell(label, verdict)}
        for _, label, verdict in sorted(pairs, reverse=True)[:20]
    ]
    return Table(rows)


def _advice(result: Calibration) -> str:
    best = result.best_threshold
    if best is None:
        has_figures = result.accuracy is not None or result.rank_correlation
        return "" if has_figures else "Agreement cannot be measured: the verdicts, or the labels, never vary."
    if (best.kappa or 0) <= 1e-9:
        return "No threshold agrees with these labels better than chance."
    bar, figures = _bar(result, best.threshold), f"accuracy {percent(best.accuracy)}, kappa {best.kappa:.3f}"
    if best.threshold == result.threshold:
        return f"The present threshold ({bar}) agrees best on pass or fail: {figures}."
    return f"Passing {bar} agrees best: {figures}. It is fitted to these items, so expect a little less on others."


def _disagreement(row: Disagreement) -> Lines:
    verdict = f"{row.value:.4g}" if isinstance(row.value, float) else as_text(row.value)
    if row.verdict and row.verdict.casefold() != verdict.casefold():
        verdict = row.verdict if row.base_response is not None else f"{row.verdict} ({verdict})"
    answers = {"base": row.base_response, "answer" if row.base_response is None else "candidate": row.response}
    texts = {"query": row.query or None, **answers, "reason": row.reason or None}
    lines = [
        Line(label, Quoted(text) if text.strip() else "(empty)") for label, text in texts.items() if text is not None
    ]
    return Lines(lines, (Quoted(row.example_id), "  people: ", Quoted(row.label), "  judge: ", Quoted(verdict)))


def _bar(result: Calibration, threshold: float) -> str:
    return f"at {threshold:.15g} or {'above' if result.higher_is_better else 'below'}"


def _listed(labels: list[str]) -> str:
    return ", ".join(shorten(label, 40) for label in labels[:8]) + (", …" if len(labels) > 8 else "") or "none"
