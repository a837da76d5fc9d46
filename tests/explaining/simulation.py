"""Simulates a pass rate in two runs, with one planted cause or none, and explains it with the real analysis.

`python -m explaining.simulation`, from `tests/`, prints the figures of docs/explain.md.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from evalfleet_collector.analysis.explanation.attribution import attribute
from evalfleet_collector.analysis.explanation.observations import Observations, Scores
from evalfleet_collector.stats.units import Units

NAMED = ("target", "judge", "data", "errors")
PLANTED = {
    "target": "target",
    "judge": "judge",
    "added": "data",
    "removed": "data",
    "edited": "data",
    "errors": "errors",
}
RATE = 0.8  # of good answers


@dataclass(frozen=True)
class Setting:
    reworded: float = 1.0  # about the share of answers whose text differs from run to run
    redrawn: float = 0.3  # and of those that are good or bad independently of the last run's
    flips: float = 0.03  # the share of verdicts that are wrong by chance
    errors: float = 0.01
    examples: int = 300
    rejudge: int = 100
    metrics: int = 1
    drop: float = 0.15
    cluster: int = 1  # examples that move together
    uneven: bool = False  # two of the 20 topics pass half the time and are redrawn in every run


NOISE = {
    "none": Setting(reworded=0, redrawn=0, flips=0, errors=0),
    "low": Setting(reworded=0.5, redrawn=0.1, flips=0.01),
    "usual": Setting(),
    "high": Setting(redrawn=1, flips=0.05),
}


def draw(rng, planted, setting):
    """Returns the observations of one metric, and the slices. `planted` may list several causes, or a slice."""
    causes = planted.split("+") if planted else []
    n, size = setting.examples, setting.cluster

    def chance(p):
        return rng.random(n // size).repeat(size) < p

    def verdicts(good):
        return good ^ (rng.random(n) < setting.flips)

    topics = np.arange(n) // size % 20
    is_hard = (topics >= 18) & setting.uneven
    rate = np.where(is_hard, 0.5, RATE)
    drop = setting.drop / max(1, len(causes)) / (1 - 2 * setting.flips)  # so that the verdicts show all of it
    in_base, in_candidate, edited = np.ones(n, bool), np.ones(n, bool), np.zeros(n, bool)
    before = chance(rate)
    if "added" in causes:
        in_base = chance(2 / 3)
        rate = np.where(in_base, rate, rate - 3 * drop)
        before = np.where(in_base, before, chance(rate))
    if "removed" in causes:  # mostly good ones, until the rate of the rest is lower by the drop
        kept = (RATE - drop) / (1 - RATE + drop) * (1 - RATE) / RATE
        in_candidate = ~before | chance(kept)
    redrawn = chance(setting.redrawn) | is_hard
    after, reworded = np.where(redrawn, chance(rate), before), redrawn | chance(setting.reworded - setting.redrawn)
    if setting.reworded == 1:
        reworded[:] = True
    if "removed" in causes:  # those that are left are the hard ones, and stay so
        after = np.where(redrawn, chance(RATE - drop), before)
    broken = chance(drop / RATE) if "target" in causes else (topics == 0) & chance(0.85) & ("slice" in causes)
    after, reworded = after & ~broken, reworded | broken
    if "edited" in causes:
        edited = chance(1 / 3)
        after &= ~(edited & chance(3 * drop / RATE))
    # A stricter judge fails certain answers, and another wording of one may get past it.
    strict = chance(drop / RATE) & ("judge" in causes)
    strict_now = np.where(reworded, chance(drop / RATE) & ("judge" in causes), strict)
    errored = chance(setting.drop / len(causes) / RATE) if "errors" in causes else np.zeros(n, bool)
    scored = [present & (rng.random(n) >= setting.errors) for present in (in_base, in_candidate & ~errored)]
    old, new = verdicts(before) & scored[0], verdicts(after & ~strict_now) & scored[1]
    useful = rng.permutation(np.flatnonzero(scored[0] & scored[1] & ~edited))
    sample = useful[reworded[useful]][: setting.rejudge]
    rejudged = np.full(n, np.nan)
    rejudged[sample] = verdicts(before & ~strict)[sample]
    seen = Observations(
        measure="pass_rate",
        span=1,
        units=Units.of(np.arange(n) // size),
        scorer="variable",
        base=Scores(in_base, scored[0] * 1.0, old * 1.0),
        candidate=Scores(in_candidate, scored[1] * 1.0, new * 1.0),
        regraded=old * 1.0,
        edited=edited,
        broken=np.zeros(n, bool),
        identical=~reworded,
        judged=np.ones(n, bool),
        fresh=np.ones(n),
        rejudged=rejudged,
    )
    cells = {"topic": topics, "language": rng.integers(5, size=n), "tier": rng.integers(2, size=n)}
    return seen, {name: {str(v): np.flatnonzero(each == v) for v in np.unique(each)} for name, each in cells.items()}


def explanations(planted, setting, draws, seed=0):
    """Yields the explanation of a metric, corrected as one of `setting.metrics`."""
    rng = np.random.default_rng(seed)
    for _ in range(draws):
        yield attribute(*draw(rng, planted, setting), setting.metrics)


def causes(planted, setting, draws):
    counts = Counter(each.cause for each in explanations(planted, setting, draws))
    return Counter({cause: count / draws for cause, count in counts.items()})


def power(planted, setting, draws):
    """Returns how often the planted cause is named, and how often another is."""
    shares = causes(planted, setting, draws)
    right = shares[PLANTED[planted]]
    return right, sum(shares[cause] for cause in NAMED) - right


def false_alarms(setting, draws):
    """Returns the share of runs in which any metric has a cause, a slice or a drift, or is even `unclear`."""
    found = explanations(None, setting, draws * setting.metrics)
    alarms = [each.cause != "noise" or bool(each.slices) or each.judge.finding == "drifted" for each in found]
    return np.reshape(alarms, (draws, -1)).any(axis=1).mean()


def slice_found(setting, draws):
    """Returns how often the planted slice is listed, and how often another is."""
    found = [{(s.column, s.value) for s in each.slices} for each in explanations("slice", setting, draws)]
    return np.mean([("topic", "0") in each for each in found]), np.mean([bool(f - {("topic", "0")}) for f in found])


def main(draws=1000):
    for name, noise in NOISE.items():
        setting = replace(noise, metrics=3)
        print(f"Noise: {name}")
        for planted in PLANTED:
            print("  {}: {:.1%}, wrong {:.1%}".format(planted, *power(planted, setting, draws)))
        for examples in (300, 1000):
            found = slice_found(replace(setting, examples=examples), draws)
            print("  a slice of {}: {:.1%}, another {:.1%}".format(examples // 20, *found))
        for label, each in (("nothing", setting), ("nothing, with two noisy slices", replace(setting, uneven=True))):
            print(f"  {label}: {false_alarms(each, draws):.1%}", flush=True)


if __name__ == "__main__":
    main()
