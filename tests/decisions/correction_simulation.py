"""Seeded simulations of the corrected pass rate. As a script, it prints the figures of docs/statistics.md."""

import itertools

import numpy as np

from evalfleet_collector.analysis.summary.corrected_rules import (
    MIN_LABELS,
    corrected_verdict,
    labels_needed,
    labels_to_look_again,
)
from evalfleet_collector.stats.correction import Stratum, Tally, tally_of
from evalfleet_collector.stats.intervals import Z, wilson
from evalfleet_collector.stats.units import Units

RATES = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95)
ITEMS = (300, 1000, 10_000)
# Given the true rate, the shares of all items that the judge wrongly passes and wrongly fails.
BIASED = {
    "10 points high, by false passes": lambda rate: (min(0.1, 1 - rate), 0),
    "10 points low, by false fails": lambda rate: (0, 0.1),
    "10 points high, by both": lambda rate: (min(0.15, 1 - rate), max(0, min(0.15, 1 - rate) - 0.1)),
    "10 points low, by both": lambda rate: (0.03, 0.13),
}
OTHERS = {
    "90% right": lambda rate: (0.1 * (1 - rate), 0.1 * rate),
    "99% right": lambda rate: (0.01 * (1 - rate), 0.01 * rate),
    "always right": lambda rate: (0, 0),
    "passes everything": lambda rate: (1 - rate, 0),
    "30% right": lambda rate: (0.7 * (1 - rate), 0.7 * rate),
}
JUDGES = BIASED | OTHERS


def cells(judge, rate):
    """Returns the shares of true passes, false passes, false fails and true fails."""
    false_passes, false_fails = JUDGES[judge](rate)
    return np.array([rate - false_fails, false_passes, false_fails, 1 - rate - false_passes]).clip(0)


def tally(labelled, whole):
    (a, b, c, d), items = map(int, labelled), int(sum(whole))
    passed = int(whole[0] + whole[1])
    return Tally(Stratum(passed, a, b), Stratum(items - passed, c, d), items)


def samples(judge, rate, items, labels, trials):
    """Returns the counts of the four cells among the labelled items and among all, for each trial."""
    generator, shares = np.random.default_rng([items, labels, round(rate * 1000)]), cells(judge, rate)
    labelled = generator.multinomial(labels, shares, trials)
    return labelled, labelled + generator.multinomial(items - labels, shares, trials)


def textbook(labelled, whole):
    """Returns the ends of the PPI++ interval."""
    label, judge = np.array([1, 0, 1, 0]), np.array([1, 1, 0, 0])
    n, items = labelled.sum(axis=-1), whole.sum(axis=-1)
    y, f, g, pooled = (
        labelled @ label / n,
        labelled @ judge / n,
        (whole - labelled) @ judge / (items - n),
        whole @ judge / items,
    )
    covariance, variance = labelled[..., 0] / n - y * f, pooled * (1 - pooled) * items / (items - 1)
    weight = (covariance / (1 + n / (items - n)) / np.maximum(variance, 1e-12)).clip(0, 1)
    residual = (y * (1 - y) - 2 * weight * covariance + weight**2 * f * (1 - f)).clip(0)
    estimate, error = y + weight * (g - f), np.sqrt(residual / n + weight**2 * g * (1 - g) / (items - n))
    return np.stack([estimate - Z * error, estimate + Z * error], axis=-1)


def intervals(labelled, whole):
    return np.array([tally(*each).interval() for each in zip(labelled.tolist(), whole.tolist(), strict=True)])


def covered(ends, truth):
    return float(((ends[:, 0] <= truth) & (truth <= ends[:, 1])).mean())


def coverage(judge, rate, items, labels, trials, method=intervals):
    """Returns how often the interval holds the population's rate, and the dataset's own."""
    labelled, whole = samples(judge, rate, items, labels, trials)
    ends = method(labelled, whole)
    return covered(ends, rate), covered(ends, (whole[:, 0] + whole[:, 2]) / items)


def widths(items, trials, judge="90% right", rate=0.7, labels=200):
    """Returns each trial's width: corrected, and of the labels alone by Wilson's and by Wald's interval."""
    labelled, whole = samples(judge, rate, items, labels, trials)
    passes = labelled[:, 0] + labelled[:, 2]
    alone = np.array([wilson(each, labels) for each in passes.tolist()])
    wald = 2 * Z * np.sqrt(passes * (labels - passes) / labels**3)
    return np.ptp(intervals(labelled, whole), axis=1), np.ptp(alone, axis=1), wald


def clustered_coverage(sizes, rate, labels, trials, spread=0.5, shared_errors=True, ignore=False):
    """Passes in one unit have a correlation of 1 / (1 + spread). The judge is 10 points low, by unit or by item."""
    generator, ends = np.random.default_rng(5), []
    for _ in range(trials):
        codes = np.arange(len(each := sizes(generator))).repeat(each)
        truth = generator.random(len(codes)) < generator.beta(rate * spread, (1 - rate) * spread, len(each))[codes]
        chances = generator.random(len(each))[codes] if shared_errors else generator.random(len(codes))
        judge, drawn = truth & (chances > 0.1 / rate), generator.permutation(len(codes)) < labels
        masks = (judge, np.ones_like(drawn), drawn & truth, drawn & ~truth, np.zeros_like(drawn))
        units = Units(len(codes)) if ignore else Units.of(codes)
        ends.append(tally_of(*(mask[:, None] for mask in masks), units).interval())
    return covered(np.array(ends), rate)


UNITS = {
    "100 examples, 3 repetitions": lambda generator: np.full(100, 3),
    "10 clusters of 30": lambda generator: np.full(10, 30),
    "30 clusters of 10": lambda generator: np.full(30, 10),
    "30 clusters of 100": lambda generator: np.full(30, 100),
    "50 clusters, long-tailed": lambda generator: np.ceil(generator.lognormal(1.5, 1, 50)).astype(int),
}


def _labelling(generator, judge, rate, items):
    """Returns a function that gives the tally after so many labels of one dataset."""
    counts = np.eye(4, dtype=int)[generator.choice(4, items, p=cells(judge, rate))].cumsum(axis=0)
    return lambda labels: tally(counts[min(labels, items) - 1], counts[-1])


def settled_as_advised(judge, rate, bar, items, trials, start=50):
    """Returns how often the advised number of labels settles a verdict, and how often twice the total does."""
    generator, settled = np.random.default_rng(7), []
    for _ in range(trials):
        after = _labelling(generator, judge, rate, items)
        if more := labels_needed(after(start), 0, bar):
            totals = (start + more, 2 * (start + more))
            settled.append([corrected_verdict(after(total), 0, bar) != "inconclusive" for total in totals])
    return np.mean(settled, axis=0)


def false_passes(judge, rate, looks, trials, items=2000):
    """Returns how often a rule whose bar is the true rate passes at any look. With no looks, the advice is followed."""
    generator, passes = np.random.default_rng(9), 0
    for _ in range(trials):
        after = _labelling(generator, judge, rate, items)
        passes += any(corrected_verdict(after(n), 0, rate) == "pass" for n in looks or _advised_looks(after, rate))
    return passes / trials


def _advised_looks(after, bar, most=500):
    labels = MIN_LABELS
    while labels <= most:
        yield labels
        labels += labels_needed(after(labels), 0, bar) or labels_to_look_again(after(labels)) or most


LOOKS = {
    "once, at 100 labels": [100],
    "at 20 labels, and then as advised": None,
    "after every 50": range(50, 501, 50),
    "after every label": range(MIN_LABELS, 501),
}


def _print_row(*row):
    print("|", " | ".join(row), "|", flush=True)


def _span(shares):
    return f"{min(shares):.1%} to {max(shares):.1%}"


if __name__ == "__main__":
    grid = list(itertools.product(RATES, ITEMS))
    for name, method, judges in [*((judge, intervals, [judge]) for judge in JUDGES), ("textbook", textbook, BIASED)]:
        lowest = (
            min(min(coverage(judge, rate, items, labels, 4000, method)) for judge in judges for rate, items in grid)
            for labels in (5, 10, 20, 50, 100, 200)
        )
        _print_row(name, *(f"{share:.1%}" for share in lowest))
    for items in ITEMS:
        _print_row(f"width, {items:,} items", *(f"{each.mean():.3f}" for each in widths(items, 4000)))
    settings = list(itertools.product((0.5, 0.8, 0.95), (50, 200), (True, False)))
    for name, sizes in UNITS.items():
        both = (
            [clustered_coverage(sizes, rate, n, 2000, 0.5, shared, ignore) for rate, n, shared in settings]
            for ignore in (False, True)
        )
        _print_row(name, *map(_span, both))
    cases = list(itertools.product(("90% right", "10 points high, by both"), (0.6, 0.8)))
    advice = [settled_as_advised(judge, rate, rate - gap, 2000, 1000) for judge, rate in cases for gap in (0.05, 0.1)]
    _print_row("settled as advised, and by twice as many", *map(_span, np.transpose(advice)))
    for name, looks in LOOKS.items():
        _print_row(name, _span([false_passes(judge, rate, looks, 2000) for judge, rate in cases]))
