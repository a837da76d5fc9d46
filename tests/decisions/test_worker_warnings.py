"""Seeded deals of runs of items to three workers."""

import numpy as np
import pytest

from evalfleet_collector.analysis.summary.worker_warnings import odd_workers

ITEMS = 5000
ROWS = np.arange(ITEMS, dtype=float)


def deals():
    for dice in map(np.random.default_rng, range(50)):
        yield dice, np.repeat(dice.integers(3, size=ITEMS), dice.integers(1, 16, size=ITEMS))[:ITEMS]


@pytest.mark.parametrize("trend", [ROWS, -ROWS, ROWS // 100 % 2, ROWS % 3, 0 * ROWS])
@pytest.mark.parametrize("noise", [0, 1])
def test_the_order_of_the_dataset_blames_no_worker(trend, noise):
    assert not any(odd_workers(codes, trend + noise * dice.normal(size=ITEMS)) for dice, codes in deals())


@pytest.mark.parametrize("always", [0, 1])
def test_a_worker_that_fails_or_passes_everything_is_found(always):
    for dice, codes in deals():
        found = odd_workers(codes, np.where(codes == 1, always, dice.random(ITEMS) < 0.6).astype(float))
        assert found == [1]
