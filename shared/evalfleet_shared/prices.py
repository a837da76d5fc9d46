"""Prices model calls. An unknown cost is None, never 0."""

import os
import time
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from evalfleet_shared.spec.experiment import ModelSpec, Price

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

OPENAI_URL = "https://api.openai.com/v1"
ASSUMED_OUTPUT_CAP = 4096  # the least that is reserved for a call with no cap, until replies show what it needs
OUTPUT_CAP_PARAMS = ("max_completion_tokens", "max_tokens", "max_output_tokens")

HOW_TO_PRICE = "Give it `price: {input: ..., output: ...}` under `models`, in USD per million tokens."

_STANDARD_TIERS = (None, "auto", "default", "standard", "on_demand")
_TIERS_AT_THE_STANDARD_PRICE = {("groq", "flex")}
_PRICE_SECONDS = 900  # some prices depend on the date, or on the time of day


class Usage(NamedTuple):
    """What a call is billed for. The first two counts include the others."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    input_audio_tokens: int = 0
    output_audio_tokens: int = 0
    hidden_tokens: int = 0  # reasoning that the provider bills beside its count of the output
    service_tier: str | None = None
    model: str | None = None  # the one that answered
    reported_cost: float | None = None  # the provider's own figure


def output_cap(params: dict[str, object]) -> int | None:
    """Some local servers take -1 for no cap."""
    return next((cap for name in OUTPUT_CAP_PARAMS if isinstance(cap := params.get(name), int) and cap > 0), None)


def endpoint_of(spec: ModelSpec) -> str:
    """Returns where this process sends the model's calls."""
    return spec.base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL


def billed(spec: ModelSpec, usage: Usage) -> float | None:
    """Returns the cost in USD of a call that this process makes."""
    if spec.price:
        return _at_stated_price(spec.price, usage)
    if usage.reported_cost is not None:
        return usage.reported_cost
    # The reply's name comes first, since an alias or an Azure deployment may stand for any model.
    for model in filter(None, (usage.model, spec.model)):
        if (listed := _at_list_price(model, endpoint_of(spec), usage)) is not None:
            return listed
    return None


def budgeted(spec: ModelSpec, usage: Usage) -> float | None:
    """Returns what a budget counts. Where the cost is unknown, as at a gateway, that is the maker's list price."""
    known = billed(spec, usage)
    return _at_list_price(spec.model, None, usage) if known is None else known


def cost(spec: ModelSpec, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
    """Estimates a call that a worker will make. With no `base_url`, it takes the model to be at its maker's."""
    usage = Usage(input_tokens, output_tokens, cached_tokens)
    return _at_stated_price(spec.price, usage) if spec.price else _at_list_price(spec.model, spec.base_url, usage)


def _at_stated_price(price: Price, usage: Usage) -> float:
    read = min(usage.cached_tokens, usage.input_tokens)
    written = min(usage.cache_write_tokens, usage.input_tokens - read)
    parts = (
        (usage.input_tokens - read - written, price.input),
        (read, price.cached_input),
        (written, price.cache_write),
        (usage.output_tokens, price.output),
    )
    return sum(tokens * (price.input if rate is None else rate) for tokens, rate in parts) / 1e6


def _at_list_price(model: str, url: str | None, usage: Usage) -> float | None:
    return _look_up(model, url, usage, int(time.time() / _PRICE_SECONDS))


@lru_cache(maxsize=4096)
def _look_up(model: str, url: str | None, usage: Usage, period: int) -> float | None:
    # The names of OpenAI's embedding models do not identify their provider.
    for provider in [{"provider_api_url": url}] if url else [{}, {"provider_id": "openai"}]:
        with suppress(LookupError, ValueError):  # the latter for counts that contradict each other
            found = _calculate(model, usage, provider)
            return float(found.total_price) if _covers_tier(found, usage.service_tier) else None
    return None


def _calculate(model: str, usage: Usage, provider: dict[str, Any]) -> "PriceCalculation":
    import genai_prices

    read = min(usage.cached_tokens, usage.input_tokens)
    parts = {
        "cache_read_tokens": read,
        "cache_write_tokens": min(usage.cache_write_tokens, usage.input_tokens - read),
        "input_audio_tokens": usage.input_audio_tokens,
        "output_audio_tokens": usage.output_audio_tokens,
    }
    counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    counts |= {name: count for name, count in parts.items() if count}
    if read and usage.input_audio_tokens:  # no reply says how they overlap, so the overlap is taken as the least
        counts["cache_audio_read_tokens"] = max(0, read + usage.input_audio_tokens - usage.input_tokens)
    context = {"service_tier": usage.service_tier} if usage.service_tier else None
    return genai_prices.calc_price(genai_prices.Usage(**counts), model, price_context=context, **provider)


def _covers_tier(found: "PriceCalculation", tier: str | None) -> bool:
    """genai-prices gives the standard price for a tier that it does not know."""
    if tier in _STANDARD_TIERS or (found.provider.id, tier) in _TIERS_AT_THE_STANDARD_PRICE:
        return True
    return any(variant.when.get("service_tier") == tier for variant in found.model.price_variants or ())
