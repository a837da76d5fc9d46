"""What calls cost. Unknown is None, never 0."""

from functools import cache

from evalfleet_shared.spec import ModelSpec

ASSUMED_OUTPUT_CAP = 4096  # reserved for a call that has no cap
OUTPUT_CAP_PARAMS = ("max_completion_tokens", "max_tokens", "max_output_tokens")


def output_cap(params: dict[str, object]) -> int | None:
    return next((cap for name in OUTPUT_CAP_PARAMS if isinstance(cap := params.get(name), int)), None)


def _listed(model: str, input_tokens: int, output_tokens: int, cached_tokens: int) -> float:
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached_tokens)
    return float(calc_price(usage, model).total_price)


@cache
def _is_listed(model: str) -> bool:
    try:
        _listed(model, 1, 1, 0)
    except LookupError:
        return False
    return True


def cost(spec: ModelSpec, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
    """In USD. Cached tokens are a part of the input tokens."""
    cached_tokens = min(cached_tokens, input_tokens)
    if price := spec.price:
        cached_price = price.input if price.cached_input is None else price.cached_input
        fresh_tokens = input_tokens - cached_tokens
        return (fresh_tokens * price.input + cached_tokens * cached_price + output_tokens * price.output) / 1e6
    return _listed(spec.model, input_tokens, output_tokens, cached_tokens) if _is_listed(spec.model) else None
