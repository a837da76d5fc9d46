"""A comparison, as sections of a Markdown report."""

from collections.abc import Iterator
from itertools import zip_longest

from evalfleet_collector.analysis.comparison.models import Comparison, Difference, Regression
from evalfleet_collector.formatting import MISSING, change, counted, figure
from evalfleet_collector.present.markdown_text import Section, code, prose, row, table_head

MAX_REGRESSIONS = 10

_CHANGES = {"better": "🟢 better", "worse": "🔴 worse", "unclear": "unclear"}
_HEADINGS = ("metric", ">base", ">candidate", ">difference", ">95% interval", ">p", "change", ">improved", ">regressed")


def change_sections(comparison: Comparison, title: str) -> Iterator[Section]:
    scope = f"{counted(comparison.examples, 'example')} in both."
    yield Section(
        f"{title}\n", [scope + " The p-values are corrected for the number of metrics." * bool(comparison.metrics)]
    )
    rows = []
    for key, metric in sorted(comparison.metrics.items(), key=lambda entry: entry[1].change != "worse"):
        name = code(key) + " pass rate" * (metric.measure == "pass_rate")
        direction = " (lower is better)" * (not metric.higher_is_better)
        rows.append(row(name + direction, *_figures(metric), f"{metric.improved:,}", f"{metric.regressed:,}"))
        if metric.corpus:
            rows.append(row(f"{name} corpus", *_figures(metric.corpus), MISSING, MISSING))
    yield Section(table_head(*_HEADINGS), rows, "metrics")
    yield Section("", [f"- {note}" for note in _cautions(comparison)], "notes")
    yield _regressions(comparison)


def _figures(difference: Difference) -> list[str]:
    return [*change(difference), _CHANGES[difference.change]]


def _cautions(comparison: Comparison) -> Iterator[str]:
    yield from (f"Note: {prose(note)}" for note in comparison.notes)
    for side, alone in (("base", comparison.only_in_base), ("candidate", comparison.only_in_candidate)):
        if alone.examples:
            yield f"Only in the {side}: {counted(alone.examples, 'example')}."
        if alone.metrics:
            more = f" and {len(alone.metrics) - 10:,} more" * (len(alone.metrics) > 10)
            yield f"Metrics only in the {side}: {', '.join(map(code, alone.metrics[:10]))}{more}."
    for key, metric in comparison.metrics.items():
        if metric.unpaired:
            yield f"{code(key)} leaves out {counted(metric.unpaired, 'example')} not scored in both."
    for setting in comparison.differences:
        sides = " → ".join("none" if side is None else code(side) for side in (setting.base, setting.candidate))
        yield f"Changed: {code(setting.what)}" + f", {sides}" * bool(setting.base or setting.candidate)


def _regressions(comparison: Comparison) -> Section:
    """The worst of each metric in turn, starting with those that got worse. An example is shown once."""
    metrics = sorted(comparison.metrics.items(), key=lambda entry: entry[1].change != "worse")
    ranks = zip_longest(*([(key, each) for each in metric.regressions] for key, metric in metrics))
    entries: dict[str, str] = {}
    for key, regression in (found for rank in ranks for found in rank if found):
        entries.setdefault(regression.example_id, _regression(key, regression))
    shown = list(entries.values())[:MAX_REGRESSIONS]
    # Metrics may have regressed on different examples, so the largest count is only a floor.
    if (more := max((metric.regressed for _, metric in metrics), default=0) - len(shown)) > 0 and shown:
        at_least = "at least " * (sum(bool(metric.regressed) for _, metric in metrics) > 1)
        shown.append(f"\n_Not shown: {at_least}{more:,} more that regressed._")
    return Section("#### Worst regressions\n", shown, "worst regressions")


def _regression(key: str, regression: Regression) -> str:
    texts = {
        "query": regression.query or None,
        "base": regression.base_response,
        "candidate": regression.candidate_response,
        "reason": regression.reason,
    }
    head = f"- {code(regression.example_id)}: {code(key)} {figure(regression.base)} → {figure(regression.candidate)}"
    said = [f"  - {name}: {code(text, 300) if text else '_empty_'}" for name, text in texts.items() if text is not None]
    return "\n".join([head, *said])
