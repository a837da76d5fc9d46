import pytest

from evalfleet_shared.prices import cost
from evalfleet_shared.spec.experiment import ModelSpec


@pytest.mark.parametrize(
    ("model", "dollars"), [("gpt-4o-mini", 0.15), ("text-embedding-3-small", 0.02), ("home-made", None)]
)
def test_a_million_input_tokens_cost_the_listed_price_or_an_unknown_one(model, dollars):
    assert cost(ModelSpec(model=model), 1_000_000, 0) == pytest.approx(dollars)


def test_a_stated_price_wins_and_cached_tokens_are_part_of_the_input():
    model = ModelSpec(model="gpt-4o-mini", price={"input": 2, "output": 10, "cached_input": 1})
    assert cost(model, 3_000_000, 1_000_000, cached_tokens=1_000_000) == 15
