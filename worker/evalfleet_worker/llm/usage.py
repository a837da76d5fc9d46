"""Reads the tokens that a reply says it used."""

from typing import Any

from evalfleet_shared.prices import output_cap
from evalfleet_worker.llm.meter import Usage


def read_usage(reply: dict[str, Any]) -> Usage | None:
    """Reads the token counts of Chat Completions or the Responses API, and DeepSeek's count of cache hits."""
    usage = reply.get("usage")
    if not isinstance(usage, dict):
        return None
    input_tokens = usage.get("prompt_tokens", usage.get("input_tokens"))
    output_tokens = usage.get("completion_tokens", usage.get("output_tokens")) or 0
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    cached_tokens = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
    counts: tuple[Any, Any, Any] = (input_tokens, output_tokens, cached_tokens)
    return Usage(*counts) if all(isinstance(count, int) and 0 <= count < 2**31 for count in counts) else None


def reached_output_cap(request: dict[str, Any], usage: Usage | None) -> bool:
    """llama.cpp's Responses API calls a reply complete even when the cap has cut it off."""
    return bool(usage and (cap := output_cap(request)) and usage.output_tokens >= cap)
