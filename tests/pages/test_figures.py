"""A figure that is rounded for people never contradicts its outcome."""

import math
import random

import pytest

from evalfleet_collector.formatting import apart, beside, percent, score, threshold


def read(shown):
    return float(shown.replace(",", "").removesuffix("%"))


def side(value, bar):
    return (value > bar) - (value < bar)


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (score(0.4996, 0.5), "0.4996"),
        (score(0.4996), "0.500"),
        (score(0.25, 0.5), "0.250"),
        (score(3.0, 3), "3"),
        (score(0.7 + 0.1, 0.8), "0.7999999999999999"),  # an item is compared exactly, so this one failed
        (beside(0.7 + 0.1, 0.8), "0.800"),  # a gate allows for rounding, so this one passed
        (beside(0.7999999999, 0.8), "0.7999999999"),
        (beside(0.12345, 0.12345), "0.12345"),
        (beside(1234.4, 1234.2), "1,234.4"),
        (percent(0.7996, 0.8), "79.96%"),
        (percent(0.9996, 1), "99.96%"),
        (percent(0.9996, 0.9999), "99.96%"),
        (percent(0.9996, 0.5), "99.96%"),
        (percent(0.29, 0.29), "29.0%"),
        (percent(0.0001, 0), "0.01%"),
        (threshold(0.50000001), "0.50000001"),
        (threshold(4.0), "4"),
        (apart(0.5001, 0.4999), ("0.5001", "0.4999")),
        (apart(1.0, 0.0, score), ("1", "0")),
    ],
)
def test_a_value_has_the_digits_that_its_threshold_calls_for(shown, expected):
    assert shown == expected


def test_what_is_read_is_on_the_same_side_of_the_threshold_as_what_was_measured():
    chance = random.Random(0)
    for _ in range(3000):
        bar = round(chance.uniform(-1, 1), chance.randint(1, 8)) * 10 ** chance.randint(-9, 11)
        value = chance.choice([bar, math.nextafter(bar, 0), bar * (1 + chance.gauss(0, 0.1 ** chance.randint(1, 9)))])
        assert side(read(score(value, bar)), read(threshold(bar))) == side(value, bar)
        assert side(*map(read, apart(value, bar))) == side(value, bar)
        least, share = chance.randint(0, 1000) / 1000, chance.randint(0, 30_000) / 30_000
        assert side(read(percent(share, least)), round(100 * least, 1)) == side(share, least)
