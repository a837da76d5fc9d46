"""Seeded simulations of a leaderboard of six. As a script, it prints the table of docs/statistics.md."""

import math
import sys

import numpy as np

from decisions.simulation import SCALES, difficulties, scores
from evalfleet_collector.stats.bootstrap import Corpus, paired_bootstrap
from evalfleet_collector.stats.paired import paired_mean
from evalfleet_collector.stats.ranking import places_of

VARIANTS = 6


def bleu(sums):
    """It is written out here, since sacrebleu is slow over millions of resamples. A test compares the two."""
    given, wanted, m1, m2, m3, m4, t1, t2, t3, t4, _ = sums
    return 100 * math.exp(min(0, 1 - wanted / given)) * (m1 * m2 * m3 * m4 / (t1 * t2 * t3 * t4)) ** 0.25


def _bleu_statistics(generator, expected, lengths, repetitions):
    """Each example's mean statistics. Every word is right with a chance that is drawn around the expected score."""
    expected = np.repeat(expected[:, None], repetitions, axis=1).clip(1e-9, 1 - 1e-9)
    chance, wanted = generator.beta(8 * expected, 8 * (1 - expected)), np.repeat(lengths[:, None], repetitions, axis=1)
    given = 4 + generator.poisson(wanted - 4)
    totals = [given - order for order in range(4)]
    matches = [generator.binomial(total, chance ** (order + 1)) for order, total in enumerate(totals)]
    return np.stack([given, wanted, *matches, *totals, np.ones_like(given)], axis=-1).mean(axis=1)


def _places(generator, kind, expected, repetitions):
    if kind == "corpus BLEU":
        lengths = 5 + generator.geometric(1 / 20, expected.shape[1])
        sides = [Corpus(_bleu_statistics(generator, row, lengths, repetitions), bleu, len(row)) for row in expected]
        return places_of([side.score for side in sides], 1, lambda a, b: paired_bootstrap(sides[a], sides[b]))
    (low, high), means = SCALES[kind], scores(generator, kind, expected, repetitions)
    return places_of(means.mean(axis=1).tolist(), 1, lambda a, b: paired_mean(means[a], means[b], high - low))


def called_worse(kind, examples, mean, repetitions, trials, loss=0.0):
    """Returns, by trial, whether each variant is. The last loses this share of its expected score on every example."""
    generator, kept = np.random.default_rng(3), np.array([1] * (VARIANTS - 1) + [1 - loss])
    boards = (
        _places(generator, kind, np.outer(kept, difficulties(generator, mean, examples)), repetitions)
        for _ in range(trials)
    )
    return np.array([[not place.tied_with_best for place in places] for places in boards])


def false_alarms(*settings, **keys):
    return called_worse(*settings, **keys).any(axis=1).mean()


def power(*settings, **keys):
    return called_worse(*settings, **keys)[:, -1].mean()


if __name__ == "__main__":
    for kind in sys.argv[1:] or [*SCALES, "corpus BLEU"]:
        trials, means = (2000, (0.8,)) if kind == "corpus BLEU" else (4000, (0.5, 0.8))
        for repetitions in (1, 3):
            rates = [max(false_alarms(kind, n, mean, repetitions, trials) for mean in means) for n in (20, 200, 1000)]
            caught = [power(kind, n, 0.8, repetitions, trials // 4, loss=0.1) for n in (50, 200)]
            cells = [*(f"{rate:.1%}" for rate in rates), *(f"{rate:.0%}" for rate in caught)]
            print(f"| {kind} | {repetitions} | {' | '.join(cells)} |", flush=True)
