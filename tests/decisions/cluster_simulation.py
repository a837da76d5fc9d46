"""Seeded simulations of intervals over clusters. As a script, it prints the table of docs/statistics.md."""

import numpy as np

from decisions.simulation import scores, verdict
from evalfleet_collector.stats.bootstrap import Corpus, paired_bootstrap
from evalfleet_collector.stats.paired import paired_mean
from evalfleet_collector.stats.units import Units

KINDS = ("pass or fail", "continuous")
SIZES = {
    "8 each": lambda generator, clusters: np.full(clusters, 8),
    "1 to 15": lambda generator, clusters: generator.integers(1, 16, clusters),
    "long-tailed": lambda generator, clusters: np.ceil(generator.lognormal(1.5, 1, clusters)).astype(int),
}
LOSS = 0.1


def _sample(generator, sizes, clusters, mean):
    """Returns the units, and each cluster's expected score. Passes in one cluster have a correlation of 2/3."""
    units = Units.of(np.arange(clusters).repeat(SIZES[sizes](generator, clusters)))
    return units, generator.beta(mean / 2, (1 - mean) / 2, clusters)


def _covered(intervals, truth):
    """Each trial gives an interval with its clusters, and one that ignores them."""
    ends = np.array(intervals)
    return ((ends[..., 0] <= truth) & (truth <= ends[..., 1])).mean(axis=0)


def coverage(kind, sizes, clusters, mean, trials):
    generator, intervals = np.random.default_rng(3), []
    for _ in range(trials):
        units, expected = _sample(generator, sizes, clusters, mean)
        values = scores(generator, kind, units.for_each_example(expected), 1)
        intervals.append([each.interval(values, np.ones(len(values)), 0, 1) for each in (units, Units(len(values)))])
    return _covered(intervals, mean)


def _comparisons(kind, sizes, clusters, mean, trials, loss, estimate=paired_mean):
    """The candidate solves half of the clusters its own way, so that a cluster's differences are alike too."""
    generator = np.random.default_rng(4)
    for _ in range(trials):
        units, before = _sample(generator, sizes, clusters, mean)
        after = np.where(generator.random(clusters) < 0.5, before, generator.beta(mean / 2, (1 - mean) / 2, clusters))
        base, candidate = (scores(generator, kind, units.for_each_example(p), 1) for p in (before, after * (1 - loss)))
        yield [estimate(base, candidate, 1, each) for each in (units, Units(units.examples))]


def bootstrapped(base, candidate, span, units):
    """Treats the mean as a corpus score: a ratio of two sums."""
    sums = (np.stack([units.totals(side), units.sizes], axis=1) for side in (base, candidate))
    return paired_bootstrap(*(Corpus(each, lambda s: s[0] / s[1], units.examples, units, span) for each in sums))


def paired_coverage(kind, sizes, clusters, mean, trials, estimate=paired_mean):
    estimates = _comparisons(kind, sizes, clusters, mean, trials, LOSS, estimate)
    return _covered([[each.interval() for each in both] for both in estimates], -LOSS * mean)


def alarms(kind, sizes, clusters, mean, trials):
    estimates = _comparisons(kind, sizes, clusters, mean, trials, loss=0)
    return np.mean([[verdict(each).verdict == "fail" for each in both] for both in estimates], axis=0)


def _range(figures):
    return f"{min(figures):.1%} to {max(figures):.1%}"


if __name__ == "__main__":
    for measure in (coverage, paired_coverage):
        for kind in KINDS:
            for sizes in SIZES:
                found = {
                    clusters: np.array([measure(kind, sizes, clusters, mean, 4000) for mean in (0.2, 0.5, 0.8)])
                    for clusters in (10, 30, 50, 200)
                }
                cells = [*(_range(each[:, 0]) for each in found.values()), _range(found[50][:, 1])]
                what = "mean" if measure is coverage else "`delta`"
                print("|", " | ".join([what, kind, sizes, *cells]), "|", flush=True)
    found = np.array([paired_coverage("pass or fail", sizes, 50, 0.5, 1000, bootstrapped) for sizes in SIZES])
    print(f"The bootstrap: {_range(found[:, 0])}; ignoring the clusters, {_range(found[:, 1])}")
    rates = np.array([alarms(kind, sizes, n, 0.8, 2000) for kind in KINDS for sizes in SIZES for n in (10, 50, 200)])
    print(f"False alarms of max_drop: 0: {_range(rates[:, 0])}; ignoring the clusters, {_range(rates[:, 1])}")
