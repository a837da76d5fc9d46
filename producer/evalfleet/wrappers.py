"""Puts a user's own calls under the fleet's limits, and records them. Outside an item, nothing is changed."""

from evalfleet.langsmith.tracing import traceable
from evalfleet.langsmith.wrap_openai import wrap_openai

__all__ = ["traceable", "wrap_openai"]
