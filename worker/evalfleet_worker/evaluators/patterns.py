"""Users' patterns. They run in the `regex` package with a timeout, since `re` can freeze the whole process."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, TypeVar

import regex
from pydantic import AfterValidator

from evalfleet_worker.errors import StepError

T = TypeVar("T")

AT_ONCE = 0.005  # seconds for which a pattern may hold up the event loop
TIMEOUT = 1.0


@lru_cache(maxsize=1024)
def compiled(pattern: str, ignore_case: bool = False) -> regex.Pattern[str]:
    try:
        return regex.compile(pattern, regex.IGNORECASE if ignore_case else 0)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"the pattern is malformed: {error}") from None


def _checked(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError(r"holds a backspace. In double quotes \b means that, so put the pattern in single quotes")
    compiled(pattern)
    return pattern


Pattern = Annotated[str, AfterValidator(_checked)]


def last_capture(pattern: str, text: str, timeout: float) -> str | None:
    """The first group of the last match, or all of the match if the pattern has no group."""
    expression = compiled(pattern)
    last = deque(expression.finditer(text, timeout=timeout, concurrent=timeout > AT_ONCE), maxlen=1)
    return last[0][1 if expression.groups else 0] if last else None


def first_match(pattern: str, text: str, timeout: float, ignore_case: bool = False) -> str | None:
    found = compiled(pattern, ignore_case).search(text, timeout=timeout, concurrent=timeout > AT_ONCE)
    return found[0] if found else None


async def within_timeout(matching: Callable[[float], T]) -> T:
    """`matching` takes a timeout. One that is not done at once starts again in a thread. Raises StepError."""
    try:
        return matching(AT_ONCE)
    except TimeoutError:
        try:
            return await asyncio.to_thread(matching, TIMEOUT)
        except TimeoutError:
            raise StepError(f"the pattern took longer than {TIMEOUT:g} s") from None
