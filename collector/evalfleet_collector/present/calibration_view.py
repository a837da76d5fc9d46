"""A calibration in the terminal."""

from rich.table import Table
from rich.text import Text

from evalfleet_collector.analysis.calibration.models import Calibration, Confusion
from evalfleet_collector.formatting import percent
from evalfleet_collector.present.console import table, text
from evalfleet_collector.present.layout import labelled, one_line, show
from evalfleet_shared.json_values import as_text, shorten

_MAX_COLUMNS = 11
_SHOWN_DISAGREEMENTS = 5


def print_calibration(found: Calibration) -> None:
    items = found.items
    show(Text.assemble(text(found.id, "bold"), text(f"  {found.metric} against the labels in {found.labels}")))
    apart = {"errored": items.errored, "unlabelled": items.unlabelled, "not scored": items.unscored}
    left_out = ", ".join(f"{count:,} {why}" for why, count in apart.items() if count)
    counts = f"{items.compared:,}/{items.total:,} items compared"
    show(text(f"{counts}; left out: {left_out}", "yellow") if left_out else counts)
    if found.positive:
        bar = "" if found.threshold is None else f" ({_bar(found, found.threshold)})"
        show(text(f"Should pass{bar}: {_listed(found.positive)}. Should fail: {_listed(found.negative)}."))
    show("", _figures(found))
    if found.confusion:
        show("", _confusion(found.confusion))
    if advice := _advice(found):
        show("", text(advice))
    _print_disagreements(found)


def _figures(found: Calibration) -> Table:
    grid = Table.grid(padding=(0, 2))
    for justify in ("left", "right", "left"):
        grid.add_column(justify=justify)

    def add(name: str, value: str, note: str = "") -> None:
        grid.add_row(name, text(value, "bold"), text(note, "dim"))

    if found.accuracy_ci95:
        low, high = found.accuracy_ci95
        add("accuracy", percent(found.accuracy), f"95% interval {percent(low)} to {percent(high)}")
        add("balanced accuracy", percent(found.balanced_accuracy), "each label counts equally")
        add("Cohen's kappa", "-" if found.kappa is None else f"{found.kappa:.3f}", "0 is chance, 1 is full agreement")
        add("commonest label", percent(found.majority_accuracy), "the accuracy of always giving it")
    if ranks := found.rank_correlation:
        add("Spearman's rho", f"{ranks.spearman:.3f}")
        add("Kendall's tau-b", f"{ranks.kendall:.3f}")
    return grid


def _confusion(confusion: Confusion) -> Table:
    """A list of the commonest cells where a grid would not fit."""
    verdicts = list(next(iter(confusion.values())))
    if len(verdicts) > _MAX_COLUMNS:
        cells = [(count, label, verdict) for label, row in confusion.items() for verdict, count in row.items() if count]
        made = table("people", "judge", ">items (the commonest pairs)")
        for count, label, verdict in sorted(cells, reverse=True)[:20]:
            made.add_row(text(label), text(verdict), text(f"{count:,}", "green" * (label == verdict)))
        return made
    made = table("people \\ judge", *(f">{shorten(verdict, 24)}" for verdict in verdicts))
    for label, row in confusion.items():
        counts = (text(f"{n:,}", "dim" if not n else "green" if said == label else "red") for said, n in row.items())
        made.add_row(text(label), *counts)
    return made


def _advice(found: Calibration) -> str:
    best = found.best_threshold
    if best is None:
        has_figures = found.accuracy is not None or found.rank_correlation
        return "" if has_figures else "Agreement cannot be measured: the verdicts, or the labels, never vary."
    if (best.kappa or 0) <= 1e-9:
        return "No threshold agrees with these labels better than chance."
    figures = f"accuracy {percent(best.accuracy)}, kappa {best.kappa:.3f}"
    if best.threshold == found.threshold:
        return f"The present threshold ({_bar(found, best.threshold)}) agrees best on pass or fail: {figures}."
    return (
        f"Passing {_bar(found, best.threshold)} agrees best: {figures}. "
        "It is fitted to these items, so expect a little less on others."
    )


def _print_disagreements(found: Calibration) -> None:
    if found.disagreements:
        show("", text("Where they differ most", "bold"))
    for row in found.disagreements[:_SHOWN_DISAGREEMENTS]:
        verdict = f"{row.value:.4g}" if isinstance(row.value, float) else as_text(row.value)
        if row.verdict and row.verdict.casefold() != verdict.casefold():
            verdict = row.verdict if row.base_response is not None else f"{row.verdict} ({verdict})"
        show(Text.assemble(text(row.example_id, "cyan"), text(f"  people: {row.label}  judge: {verdict}")))
        grid = labelled()
        answers = {"base": row.base_response, "answer" if row.base_response is None else "candidate": row.response}
        for name, said in {"query": row.query, **answers, "reason": row.reason}.items():
            if said or (said == "" and name in answers):
                grid.add_row(f"  {name}", text(one_line(said) or "(empty)"))
        show(grid)


def _bar(found: Calibration, threshold: float) -> str:
    return f"at {threshold:.15g} or {'above' if found.higher_is_better else 'below'}"


def _listed(labels: list[str]) -> str:
    return ", ".join(shorten(label, 40) for label in labels[:8]) + ", …" * (len(labels) > 8) or "none"
