"""The names of `langsmith.run_helpers`, at the same path."""

from typing import TYPE_CHECKING

from evalfleet.langsmith.run_tree import get_current_run_tree
from evalfleet.langsmith.tracing import trace, traceable
from evalfleet.runs.unsupported import missing_import

__all__ = ["get_current_run_tree", "trace", "traceable"]


if not TYPE_CHECKING:  # a type checker should still report a misspelt name

    def __getattr__(name: str) -> object:
        raise missing_import(__name__, name)
