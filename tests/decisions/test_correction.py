"""The corrected pass rate's interval. correction_simulation.py prints the longer simulations."""

import itertools

import numpy as np
import pytest

from decisions import correction_simulation as simulation
from evalfleet_collector.analysis.summary.corrected_rules import corrected_verdict, labels_needed
from evalfleet_collector.stats.correction import Stratum, Tally, tally_of
from evalfleet_collector.stats.intervals import wilson
from evalfleet_collector.stats.units import Units

# True passes, false passes, false fails and true fails, among the labelled items and among all.
LABELLED, WHOLE = np.array([27, 2, 3, 8]), np.array([347, 2, 3, 88])


def test_the_textbook_form_gives_the_interval_of_ppi_python():
    assert simulation.textbook(LABELLED, WHOLE) == pytest.approx([0.701446, 0.907409], abs=1e-6)


def test_with_many_labels_it_is_the_textbook_interval():
    labelled, whole = (each[0] for each in simulation.samples("90% right", 0.7, 1_000_000, 100_000, 1))
    ours, textbook = simulation.tally(labelled, whole).interval(), simulation.textbook(labelled, whole)
    assert ours == pytest.approx(textbook, abs=0.02 * np.ptp(textbook))


def test_the_estimate_weighs_the_labels_under_each_verdict():
    assert simulation.tally(LABELLED, WHOLE).pass_rate == pytest.approx((349 * 27 / 29 + 91 * 3 / 11) / 440)


@pytest.mark.parametrize("judge", simulation.BIASED)
def test_it_covers_the_truth_under_a_biased_judge(judge):
    for rate, items, labels in itertools.product((0.5, 0.7, 0.85, 0.95), (300, 10_000), (50, 100, 200)):
        assert min(simulation.coverage(judge, rate, items, labels, 2000)) >= 0.93, (rate, items, labels)


def test_the_textbook_interval_does_not():
    assert simulation.coverage("10 points high, by false passes", 0.9, 1000, 50, 2000, simulation.textbook)[0] < 0.9


@pytest.mark.parametrize("judge", simulation.OTHERS)
def test_it_covers_from_twenty_labels_whatever_the_judge(judge):
    for rate, labels in itertools.product((0.5, 0.95), (20, 30)):
        assert min(simulation.coverage(judge, rate, 1000, labels, 1500)) >= 0.93, (rate, labels)


@pytest.mark.parametrize("items", simulation.ITEMS)
def test_a_good_judge_makes_it_narrower_than_the_labels_alone(items):
    corrected, *alone = simulation.widths(items, 500)
    assert all((corrected < widths).mean() > 0.98 for widths in alone)


def test_it_holds_its_estimate_within_the_scale_and_is_never_a_point():
    generator = np.random.default_rng(1)
    for _ in range(3000):
        counts = generator.choice([0, 0, 1, 2, 40], (2, 4)).tolist()
        strata = [Stratum(sum(each), *each[:3]) for each in counts]
        errored, absent = generator.choice([0, 0, 5], 2).tolist()
        if items := sum(stratum.items for stratum in strata) + errored + absent:
            tally = Tally(*strata, items)
            (low, high), (same_low, higher) = tally.interval(), tally.interval(errored)
            assert 0 <= low == same_low <= tally.pass_rate <= high <= higher + 1e-12 <= 1 + 1e-12
            assert high - low > 0.01


def test_with_every_item_labelled_the_judge_no_longer_matters():
    for cells in ([70, 10, 5, 15], [0, 25, 75, 0], [75, 25, 0, 0]):
        tally = simulation.tally(cells, cells)
        assert (tally.pass_rate, *tally.interval()) == pytest.approx((0.75, *wilson(75, 100)))


def test_skipped_items_fail_at_one_end_and_pass_at_the_other():
    def interval(passed, failed, skipped):
        return Tally(Stratum(800, passed, failed, skipped), Stratum(200, 2, 8), 1000).interval()

    assert interval(30, 2, 8) == (interval(30, 10, 0)[0], interval(38, 2, 0)[1])


@pytest.mark.parametrize("units", ["100 examples, 3 repetitions", "30 clusters of 10", "50 clusters, long-tailed"])
def test_it_respects_units(units):
    for rate, shared_errors in ((0.5, False), (0.8, True)):
        assert simulation.clustered_coverage(simulation.UNITS[units], rate, 200, 1000, 0.5, shared_errors) >= 0.925
    assert simulation.clustered_coverage(simulation.UNITS[units], 0.8, 200, 300, ignore=True) < 0.9


def test_copies_of_an_item_tell_no_more_than_the_item():
    passes = np.arange(40).repeat(5).reshape(40, 5) < 30
    everything = np.ones_like(passes)
    tally = tally_of(passes, everything, passes, ~passes, ~everything, Units(40))
    assert tally.interval() == pytest.approx(wilson(30, 40))


def test_the_labels_needed_are_enough_if_the_rates_hold_and_somewhat_fewer_are_not():
    def after(labels):
        scale = labels / 50
        return Tally(Stratum(1600, 36 * scale, 4 * scale), Stratum(400, 2 * scale, 8 * scale), 2000)

    for bar, verdict in ((0.7, "pass"), (0.82, "fail")):
        more = labels_needed(after(50), 0, bar)
        assert corrected_verdict(after(50 + more), 0, bar) == verdict
        assert corrected_verdict(after(50 + 0.85 * more), 0, bar) == "inconclusive"
    assert labels_needed(after(50), 0, 0.755) is None


def test_the_labels_needed_allow_for_what_they_will_show_of_the_clusters():
    generator = np.random.default_rng(2)
    passes, order = generator.random((4000, 1)) < 0.8, generator.permutation(4000)[:, None]

    def after(labels):
        drawn, units = order < labels, Units.of(np.arange(4000) // 100)
        return tally_of(passes, order >= 0, drawn & passes, drawn & ~passes, order < 0, units)

    more = labels_needed(after(20), 0, 0.72)
    assert corrected_verdict(after(2 * (20 + more)), 0, 0.72) == "pass"


def test_the_labels_needed_settle_a_verdict_about_half_the_time():
    as_advised, by_twice = simulation.settled_as_advised("90% right", 0.8, 0.72, 2000, 400)
    assert 0.35 < as_advised < 0.7 < by_twice


def test_looking_after_every_label_passes_more_often_by_chance_than_following_the_advice():
    schedules = [100], None, range(20, 300, 4)
    once, advised, always = (simulation.false_passes("90% right", 0.8, looks, 300) for looks in schedules)
    assert once <= 0.03
    assert advised <= 0.05 < always
