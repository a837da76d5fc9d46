"""Prices model calls. An unknown cost is None, never 0."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial

from evalfleet_shared.spec.experiment import ModelSpec

ASSUMED_OUTPUT_CAP = 4096  # reserved for a call that has no cap
OUTPUT_CAP_PARAMS = ("max_completion_tokens", "max_tokens", "max_output_tokens")


def output_cap(params: dict[str, object]) -> int | None:
    return next((cap for name in OUTPUT_CAP_PARAMS if isinstance(cap := params.get(name), int)), None)


def _list_price(model: str, provider: str | None, input_tokens: int, output_tokens: int, cached_tokens: int) -> float:
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached_tokens)
    return float(calc_price(usage, model, provider_id=provider).total_price)


@cache
def _pricer(model: str) -> Callable[[int, int, int], float] | None:
    for provider in (None, "openai"):  # the names of OpenAI's embedding models do not identify their provider
        with suppress(LookupError):
            _list_price(model, provider, 1, 1, 0)
            return lru_cache(maxsize=4096)(partial(_list_price, model, provider))
    return None


def cost(spec: ModelSpec, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
    """Returns the cost in USD. Cached tokens are a part of the input tokens."""
    cached_tokens = min(cached_tokens, input_tokens)
    if price := spec.price:
        cached_price = price.input if price.cached_input is None else price.cached_input
        fresh_tokens = input_tokens - cached_tokens
        return (fresh_tokens * price.input + cached_tokens * cached_price + output_tokens * price.output) / 1e6
    pricer = _pricer(spec.model)
    return pricer(input_tokens, output_tokens, cached_tokens) if pricer else None
