"""Seeded runs on three workers, of which none or one is sick."""

import itertools
import random
from collections import deque

import pytest
from scipy.stats import fisher_exact

from evalfleet.runs.triage.error_rates import ErrorRates, fisher_p
from evalfleet.runs.triage.outcomes import Outcome

WORKERS = ("a", "b", "c")


def run(items, fails, dice, weights=(1, 1, 1)):
    """Deals runs of items as a fleet does. Returns the workers taken out, and the errors that stand."""
    rates, queue, errors, out = ErrorRates(), deque(range(items)), {}, set()

    def again(numbers):
        queue.extendleft(item for item in numbers if errors.pop(item, None))

    while queue:
        [worker] = dice.choices(WORKERS, weights)
        for item in [queue.popleft() for _ in range(min(len(queue), dice.randint(1, 16)))]:
            if worker in out or worker in rates.avoided_by(item):
                queue.appendleft(item)
                continue
            if failed := fails(worker, item):
                errors[item] = worker
            rates.observe(worker, item, Outcome(None, str(failed) if failed else None))
        at_end = not queue
        rates.weigh_second_opinions(at_end)
        for record in rates.sick(at_end):
            out.add(record.worker)
            again(record.errors)
            rates.dismiss(record.worker)
        for record in rates.recovered(at_end):
            again(record.items_in_doubt)
            record.acquit()
        for record, numbers in list(rates.suspects(set(WORKERS) - out, at_end)):
            again(numbers)
            rates.ask_second_opinion(record, numbers)
    return out, len(errors)


@pytest.mark.parametrize("counts", [(5, 5, 0, 20), (30, 100, 20, 200), (1, 3, 1, 4), (0, 10, 5, 10)])
def test_the_chance_is_that_of_fishers_exact_test(counts):
    failed, tried, others_failed, others_tried = counts
    table = [[failed, tried - failed], [others_failed, others_tried - others_failed]]
    assert fisher_p(*counts) == pytest.approx(fisher_exact(table, alternative="greater").pvalue)


@pytest.mark.parametrize("items", [1, 4, 30, 600])
def test_a_worker_that_always_fails_leaves_no_error_however_short_the_run(items):
    for seed in range(30):
        out, errors = run(items, lambda worker, _: worker == "a", random.Random(seed), weights=(20, 1, 1))
        assert (out <= {"a"}, errors) == (True, 0)


@pytest.mark.parametrize(
    "fails",
    [
        pytest.param(lambda worker, item: worker == "a" and item > 1000, id="from mid-run"),
        pytest.param(lambda worker, item: worker == "a" and item % 3 == 0, id="on a third of the rows"),
        pytest.param(lambda worker, item: worker in "ab", id="as does a second worker"),
    ],
)
def test_a_worker_that_fails(fails):
    for seed in range(10):
        out, errors = run(2000, fails, random.Random(seed))
        assert ("a" in out, "c" in out, errors) == (True, False, 0)


def test_the_rows_own_errors_stand_beside_a_sick_workers():
    for seed in range(10):
        assert run(1000, lambda worker, item: worker == "a" or item % 10 == 0, random.Random(seed)) == ({"a"}, 100)


@pytest.mark.parametrize("bad_rows", [range(297, 300), range(0, 300, 2)], ids=["the last three", "every other one"])
def test_bad_rows_do_not_acquit_a_worker_that_fails_fast(bad_rows):
    def fails(worker, item):
        return "ImportError" if worker == "a" else item in bad_rows and "ValueError"

    outcomes = [run(300, fails, random.Random(seed), weights=(40, 1, 1)) for seed in range(10)]
    assert outcomes == [({"a"}, len(bad_rows))] * 10


def test_the_errors_of_a_worker_that_recovers_are_run_again():
    def with_a_bad_spell(seed):
        calls = itertools.count()
        return run(3000, lambda worker, _: worker == "a" and 200 < next(calls) < 216, random.Random(seed))

    runs = [with_a_bad_spell(seed) for seed in range(20)]
    assert {errors for _, errors in runs} == {0}
    assert sum(not out for out, _ in runs) >= 10  # in the others, the spell went on after the second opinion


def test_blocks_of_bad_rows_blame_no_worker():
    for seed in range(30):
        assert run(1500, lambda _, item: item // 50 % 5 == 0, random.Random(seed)) == (set(), 300)


@pytest.mark.parametrize("rate", [0.02, 0.3, 0.8])
def test_a_flaky_step_seldom_blames_a_worker(rate):
    dice = random.Random(0)
    blamed = [run(500, lambda *_: dice.random() < rate, dice)[0] for _ in range(100)]
    assert sum(map(bool, blamed)) <= 2
