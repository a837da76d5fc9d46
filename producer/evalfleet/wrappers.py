"""Puts a user's own calls under the fleet's limits, and records them. Outside an item, nothing is changed."""

from typing import TYPE_CHECKING

from evalfleet.langsmith.tracing import traceable
from evalfleet.langsmith.wrap_openai import wrap_openai
from evalfleet.runs.unsupported import missing_import

__all__ = ["traceable", "wrap_openai"]


if not TYPE_CHECKING:  # a type checker should still report a misspelt name

    def __getattr__(name: str) -> object:
        raise missing_import(__name__, name)
