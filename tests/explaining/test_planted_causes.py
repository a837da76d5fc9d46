"""How often the analysis names a planted cause, and how often it names one that is not there."""

from dataclasses import replace

import numpy as np
import pytest

from evalfleet_collector.analysis.explanation.attribution import attribute
from evalfleet_collector.analysis.explanation.decomposition import decompose
from evalfleet_collector.analysis.explanation.observations import Observations, Scores
from evalfleet_collector.stats.units import Units
from explaining.simulation import NOISE, PLANTED, Setting, causes, draw, explanations, false_alarms, power, slice_found

USUAL = Setting()


@pytest.mark.parametrize("planted", PLANTED)
def test_a_planted_cause_is_named_nine_times_in_ten(planted):
    right, wrong = power(planted, USUAL, 500 if planted == "judge" else 150)
    assert right >= 0.9
    assert wrong <= 0.03


@pytest.mark.parametrize(
    "setting",
    [
        replace(USUAL, metrics=3),
        replace(NOISE["low"], uneven=True),
        replace(USUAL, cluster=10),
        replace(USUAL, errors=0.15),
    ],
    ids=["three metrics", "noisier slices", "clusters", "many errors"],
)
def test_with_nothing_planted_little_is_named(setting):
    assert false_alarms(setting, 300) <= 0.05


def test_a_drop_in_one_of_twenty_slices_is_found_and_one_in_all_of_them_is_not():
    found, others = slice_found(NOISE["low"], 150)
    assert found >= 0.9
    assert others <= 0.02
    assert np.mean([bool(each.slices) for each in explanations("target", NOISE["none"], 150)]) <= 0.02


def test_a_slice_that_got_worse_is_found_sooner_than_one_that_got_better():
    rng = np.random.default_rng(0)
    drawn = [draw(rng, "slice", NOISE["high"]) for _ in range(100)]
    worse, better = (sum(bool(attribute(*each, 3, higher).slices) for each in drawn) for higher in (True, False))
    assert worse >= better + 10


@pytest.mark.parametrize("rejudge", [0, 5])
def test_with_little_or_no_evidence_on_the_judge_the_target_is_never_blamed(rejudge):
    assert set(causes("judge", replace(USUAL, rejudge=rejudge), 60)) == {"unclear"}


def test_identical_answers_stand_in_where_they_are_the_majority():
    setting = replace(NOISE["low"], reworded=0.2, rejudge=0)
    assert power("target", setting, 60)[0] >= 0.9
    assert power("judge", setting, 60)[0] >= 0.9


def test_a_judge_that_drifted_is_hardly_ever_called_stable():
    assert "stable" not in {each.judge.finding for each in explanations("judge", USUAL, 150)}


@pytest.mark.parametrize("measure", ["mean", "pass_rate"])
def test_the_parts_add_up_whatever_the_runs_hold(measure):
    rng = np.random.default_rng(0)
    for _ in range(200):
        n = rng.choice([1, 2, 5, 40])

        def mask(n=n):
            return rng.random(n) < rng.choice([0, 0.3, 0.8, 1])

        def scores(present, n=n):
            scored = rng.integers(1, 4, n) / 3 * (present & (mask() | mask()))
            return Scores(present, scored, rng.random(n) * (scored > 0))

        in_base = mask()
        base, candidate = scores(in_base), scores(mask() | ~in_base)
        seen = Observations(
            measure=measure,
            span=1,
            units=Units.of(rng.integers(rng.choice([2, 1000]), size=n)),
            scorer=rng.choice(["fixed", "altered", "variable"]),
            base=base,
            candidate=candidate,
            regraded=base.means * mask(),
            edited=mask(),
            broken=mask() & mask(),
            identical=mask(),
            judged=mask(),
            fresh=mask() * 1.0,
            rejudged=np.where(mask(), rng.random(n), np.nan),
        )
        found = attribute(seen, {"half": {"first": np.arange(n // 2), "second": np.arange(n // 2, n)}}, 1)
        if found.base is None or found.candidate is None:
            assert (found.cause, found.delta, found.parts) == ("errors", None, {})
            continue
        split = decompose(seen)
        for total in (found.delta, split.total.value, sum(effect.value for effect in split.parts.values())):
            assert total == pytest.approx(found.candidate - found.base, abs=1e-9)
        assert sum(found.parts.values()) == pytest.approx(found.delta, abs=1e-12)
        assert sum(found.data.values()) == pytest.approx(found.parts["data"], abs=1e-9)
        assert np.isfinite([found.ci95, *found.parts_ci95.values()]).all()
