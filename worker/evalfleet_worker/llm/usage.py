"""Reads what a reply says that it is billed for."""

from typing import Any

from evalfleet_shared.prices import Usage, output_cap

_INPUT, _OUTPUT = ("prompt_tokens", "input_tokens"), ("completion_tokens", "output_tokens")
_CACHE_READS = ("prompt_cache_hit_tokens", "cache_read_input_tokens")  # DeepSeek; gateways to Anthropic
_TICKS_PER_USD = 1e10  # xAI


def read_usage(reply: dict[str, Any]) -> Usage | None:
    """Reads a reply of Chat Completions, the Responses API or embeddings. Returns None if it lacks usable counts."""
    usage = _object(reply, "usage")
    given, made = (_first(usage, *names) for names in (_INPUT, _OUTPUT))
    if given is None and "data" in reply:  # some embedding servers give only the total
        given = usage.get("total_tokens")
    made = made or 0
    if not (_is_count(given) and _is_count(made)):
        return None
    inputs, outputs = (_object(usage, *(f"{name}_details" for name in names)) for names in (_INPUT, _OUTPUT))
    total = _count(usage, "total_tokens")
    cached = _count(usage, "cache_read_input_tokens") + _count(usage, "cache_creation_input_tokens")
    if total == given + made + cached:  # Portkey leaves Anthropic's cache out of the input's count, as Anthropic does
        given += cached
    hidden = _hidden_tokens(given, made, total, _count(outputs, "reasoning_tokens"))
    return Usage(
        input_tokens=given,
        output_tokens=made + hidden,
        cached_tokens=_count(inputs, "cached_tokens") or _count(usage, *_CACHE_READS),
        cache_write_tokens=_count(inputs, "cache_write_tokens") or _count(usage, "cache_creation_input_tokens"),
        input_audio_tokens=_count(inputs, "audio_tokens"),
        output_audio_tokens=_count(outputs, "audio_tokens"),
        hidden_tokens=hidden,
        service_tier=_text(reply, "service_tier"),
        model=_text(reply, "model"),
        reported_cost=_reported_cost(usage),
    )


def hit_a_limit(reply: dict[str, Any]) -> bool:
    """Returns whether the reply says that any of its choices was cut off."""
    choices = reply["choices"] if isinstance(reply.get("choices"), list) else []
    if any(isinstance(choice, dict) and choice.get("finish_reason") == "length" for choice in choices):
        return True
    return (
        reply.get("status") == "incomplete" and _object(reply, "incomplete_details").get("reason") != "content_filter"
    )


def reached_output_cap(request: dict[str, Any], usage: Usage | None) -> bool:
    """llama.cpp's Responses API calls a reply complete even when the cap has cut it off.

    A count above the cap shows no such thing: xAI's cap leaves out the reasoning.
    """
    return usage is not None and usage.output_tokens - usage.hidden_tokens == output_cap(request)


def _hidden_tokens(given: int, made: int, total: int, reasoning: int) -> int:
    """Gemini and xAI leave reasoning out of the output's count, but not out of the total."""
    if total > given + made:
        return total - given - made
    return reasoning if reasoning > made else 0  # it cannot be a part of a smaller count


def _reported_cost(usage: dict[str, Any]) -> float | None:
    if _is_amount(ticks := usage.get("cost_in_usd_ticks")):
        return float(ticks or 0) / _TICKS_PER_USD
    # Only OpenRouter's `cost`, which comes with these fields, is known to be in USD.
    if usage.keys().isdisjoint(("is_byok", "cost_details")):
        return None
    amounts: list[Any] = [usage.get("cost")]
    if usage.get("is_byok"):  # with the user's own key, `cost` is only OpenRouter's fee
        amounts.append(_object(usage, "cost_details").get("upstream_inference_cost"))
    return sum(amounts) if all(map(_is_amount, amounts)) else None


def _first(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _object(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return value if isinstance(value := _first(fields, *names), dict) else {}


def _count(fields: dict[str, Any], *names: str) -> int:
    return int(value) if _is_count(value := _first(fields, *names)) else 0


def _text(fields: dict[str, Any], name: str) -> str | None:
    return value if isinstance(value := fields.get(name), str) and value else None


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**31


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 2**63
